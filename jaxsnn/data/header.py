"""Finding the header of delimited text, below any titles and comments."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxsnn.data.table import fold

SEPARATORS = ",\t;| "
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")


class Header(NamedTuple):
    """How a text is laid out."""

    names: list[str]
    separator: str
    lines: int  # how many lines come before the first row


def find_header(lines: Sequence[str], known: set[str]) -> Header:
    """The line and the separator that give the most of the `known` names. Ties go to the widest, then the first."""
    readings = list(_readings(lines))

    def merit(header: Header) -> tuple[int, bool, bool, int, bool]:
        found = len(known.intersection(filter(None, map(fold, header.names))))
        found += "" in known and _starts_with_index(header, readings)
        plain = not is_comment(lines[header.lines - 1])
        return found, plain, header.separator != " ", len(header.names), any(header.names[1:])

    return max(readings, key=merit, default=Header([], ",", 0))


def first_row(lines: Sequence[str]) -> str:
    """The first line that is neither blank nor a comment, without any comment at its end."""
    rows = (re.split(r"\s#\s", line)[0] for line in lines if line.strip(SEPARATORS) and not is_comment(line))
    return next(rows, "")


def refuse_rows_above(header: Header, lines: Sequence[str], source: str) -> None:
    """What is above a header is skipped as a title, so a row of numbers there would be lost."""
    for number, line in enumerate(lines[: header.lines][:-1], 1):
        cells = split_cells(line, header.separator)
        if len(cells) == len(header.names) > 1 and all(map(NUMBER.fullmatch, cells)):
            raise ValueError(f"{source}, line {number} is a row above the header in line {header.lines}: move it below")


def is_comment(line: str) -> bool:
    """Whether the line starts with #, other than in a spreadsheet's error such as #REF!."""
    return bool(re.match(r"\s*#(?!N/A|[A-Z/0]+[!?])", line))


def split_cells(line: str, separator: str) -> list[str]:
    """The cells of one line, without their padding. A run of blanks counts as one space."""
    if separator == " ":
        line = " ".join(line.split())
    return [cell.strip(' "') for cell in next(csv.reader([line], delimiter=separator), [])]


def _readings(lines: Sequence[str]) -> Iterator[Header]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if not is_comment(line):
            # Spaces separate cells only where nothing else could.
            separators = SEPARATORS if re.fullmatch(r"[^,\t;|]+", line) else SEPARATORS.removesuffix(" ")
            yield from (Header(split_cells(line, separator), separator, number) for separator in separators)
            continue
        # NumPy writes its header as a comment. A comment can be the header if it is as wide as the row below.
        row = first_row(lines[number:])
        text = line.lstrip().removeprefix("#")
        for separator in SEPARATORS:
            for names in (split_cells(text, separator), re.findall(r"[^,;|\s]+", text)):
                if names and len(names) == len(split_cells(row, separator)):
                    yield Header([names[0] or "#", *names[1:]], separator, number)


def _starts_with_index(header: Header, readings: Sequence[Header]) -> bool:
    """Whether this is the first full line and only its first cell is empty, as above a pandas index."""
    if header.names[:1] != [""] or not all(header.names[1:]):
        return False
    above = (other for other in readings if other.lines < header.lines and other.separator == header.separator)
    return not any(len(other.names) >= len(header.names) and all(other.names[1:]) for other in above)
