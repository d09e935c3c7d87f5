"""Naming the columns of text that has no header, such as the edge lists that networkx and NumPy write."""

import ast
import csv
import functools
import io
import re
from collections.abc import Sequence

from jaxsnn.data.header import NUMBER, Header, first_row, is_comment, split_cells
from jaxsnn.data.table import fold

_WITH_ATTRIBUTES = re.compile(r"\s*([^{]+?)\s*([,;|\t ])\s*(\{.*\})\s*")
_NAME_THEM = "name its columns in order, as in columns=['pre', 'post', 'synapses']"


def find_separator(row: str) -> str:
    """A separator that gives two ids and a number, or else the first that splits the row at all."""
    readings = {separator: split_cells(row, separator) for separator in "\t;|, "}
    for separator, cells in readings.items():
        splits_a_name = separator == " " and re.search("[,;|]", "".join(cells[:2]))
        if len(cells) > 2 and NUMBER.fullmatch(cells[2]) and not splits_a_name:
            return separator
    return next((separator for separator, cells in readings.items() if len(cells) > 1), ",")


def name_edge_columns(
    content: bytes | bytearray, lines: Sequence[str], known: set[str], source: str
) -> tuple[bytes | bytearray, Header] | None:
    """The rows of an edge list that starts with `lines`, and names for their columns. None if it has a header."""
    titles = _titles(lines)
    row = first_row(lines[len(titles) :])
    for title in filter(None, titles):
        content = content.replace(title.encode(), b"", 1)
    if _WITH_ATTRIBUTES.fullmatch(row):
        return _spread_attributes(content, source)
    separator = find_separator(row)
    cells = split_cells(row, separator)
    while len(cells) > 3 and not cells[-1]:
        cells.pop()
    numeric = [bool(NUMBER.fullmatch(cell)) for cell in cells]
    is_header = not any(numeric) and (len(cells) > 2 or known.intersection(map(fold, cells)))
    if is_header or len(cells) < 2 or not all(cells[:2]):
        return None
    if len(cells) > 2 and (any(numeric[3:]) or not (numeric[2] or all(numeric[:2]))):
        raise ValueError(
            f"{source} has no header, and its {len(cells)} columns could be read several ways: {_NAME_THEM}"
        )
    # pandas numbers the columns that have no names, so 0,1,2 may be a header too.
    numbered = separator != " " and cells == ["0", "1", "2"][: len(cells)]
    may_be_header = numbered or (len(cells) == 2 and not all(numeric))
    if may_be_header and not any(_recurs(cell, content) for cell in cells[:2]):
        raise ValueError(
            f"{source} starts with {row!r:.80}, which could be a header or an edge. If it is a header, pass "
            f"pre={cells[0]!r} and post={cells[1]!r}. If not, {_NAME_THEM}"
        )
    names = ["pre", "post", "weight"][: len(cells)]
    return content, Header(names + [""] * (len(split_cells(row, separator)) - len(names)), separator, 0)


def _titles(lines: Sequence[str]) -> Sequence[str]:
    """The lines above the first edge, if each is one cell of text. With spaces, a title could be an edge."""
    for number, line in enumerate(lines):
        separator = find_separator(line)
        cells = split_cells(line, separator)
        if len(cells) > 2 and NUMBER.fullmatch(cells[2]) and separator != " " and not is_comment(line):
            return lines[:number] if all(_is_title(text, separator) for text in lines[:number]) else []
    return []


def _is_title(line: str, separator: str) -> bool:
    filled = list(filter(None, split_cells(line, separator)))
    return is_comment(line) or not filled or (len(filled) == 1 and not all(map(NUMBER.fullmatch, filled[0].split())))


def _recurs(name: str, content: bytes | bytearray) -> bool:
    """Whether `name` is an id twice or more, as a neuron's usually is and a column's is not."""
    as_id = rb'(?:^|(?<=\r))(?:[^,;|\t\r\n#]*?[,;|\t ])??[ "]*%b(?![^,;|\s"])' % re.escape(name.encode())
    found = re.finditer(as_id, content, re.MULTILINE)
    return bool(next(found, None) and next(found, None))


def _spread_attributes(content: bytes | bytearray, source: str) -> tuple[bytes, Header]:
    """Turn rows such as `a b {'weight': 3}` into CSV with a column for each attribute."""
    parse = functools.cache(_attributes)
    edges = []
    for number, text in enumerate(content.decode().splitlines(), 1):
        if not text.strip() or is_comment(text):
            continue
        parts = _WITH_ATTRIBUTES.fullmatch(text)
        ends = split_cells(parts[1], parts[2]) if parts else []
        attributes = parse(parts[3]) if parts else None
        if len(ends) != 2 or attributes is None:
            raise ValueError(f"{source}, line {number:,} is {text!r:.120}, expected two ids and a dict of attributes")
        edges.append((ends, attributes))
    keys = list(dict.fromkeys(key for _, attributes in edges for key in attributes))
    rows = io.StringIO()
    csv.writer(rows).writerows([*ends, *map(attributes.get, keys)] for ends, attributes in edges)
    return rows.getvalue().encode(), Header(["pre", "post", *map(str, keys)], ",", 0)


def _attributes(text: str) -> dict[object, object] | None:
    # NumPy's scalars print as np.float64(3.0) and np.True_.
    plain = re.sub(r"np\.(?:\w+\(([^()]*)\)|(True|False)_)", r"\1\2", text)
    try:
        attributes = ast.literal_eval(plain)
    except (ValueError, SyntaxError, TypeError):
        return None
    return attributes if isinstance(attributes, dict) else None
