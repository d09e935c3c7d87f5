"""Delimited text, such as CSV, as people save and type it."""

import codecs
import itertools
import re

import pyarrow as pa
import pyarrow.csv

from jaxsnn.data.columns import Wanted
from jaxsnn.data.header import SEPARATORS, Header, find_header, first_row, is_comment, refuse_rows_above
from jaxsnn.data.headerless import find_separator, name_edge_columns
from jaxsnn.data.quotes import check_quotes
from jaxsnn.data.table import Table, listed

_HEADER_LINES = 100  # how far down the header may be
_HEADER_BYTES = 1 << 17  # also the csv module's limit on a field

# Each pattern starts with its # and looks back from there, which lets the search skip ahead quickly.
# Under a header, #3 may be a cell, so a comment needs a space after its #.
_COMMENT_LINE = re.compile(rb"#(?<![^\r\n]#) [^\r\n]*")
_ANY_COMMENT = re.compile(rb"#(?:(?<![^\r\n]#)(?!N/A|[A-Z/0]+[!?])|(?<=[ \t]#) )[^\r\n]*")


def parse_text(content: bytes | bytearray, source: str, wanted: Wanted) -> Table:
    """The wanted columns of UTF-8 text. Every cell stays text until a role asks for more."""
    try:
        content, header = _lay_out(content, source, wanted)
    except UnicodeDecodeError as error:
        raise ValueError(f"{source} is not UTF-8 text: save it as CSV UTF-8, .xlsx, Parquet or Feather") from error
    places = wanted.places(source, header.names)
    line_ends = (end.end() for end in re.finditer(rb"\r\n?|\n|\Z", content))
    start = max(itertools.islice(line_ends, header.lines), default=0)
    check_quotes(content, start, header.separator, len(header.names), source)

    # Arrow rejects a text with no rows, so a row of the columns' numbers goes first.
    numbers = [str(place) for place in range(len(header.names))]
    parts = [f"{header.separator.join(numbers)}\n".encode(), memoryview(content)[start:], b"\n"]
    # An Arrow thread that lets go of a Python object while Python exits aborts the process. So the text
    # moves into Arrow's own memory, and parsing, which calls back into Python, stays on this thread.
    text = pa.allocate_buffer(len(parts[0]) + len(content) - start + 1)
    with pa.FixedSizeBufferWriter(text) as writer:
        writer.writelines(parts)
    del content, parts, line_ends
    cells = _parse_rows(text, header, numbers, [numbers[place] for place in places.values()], source)
    return Table.of(source, header.names, places, cells.slice(1))


def header_names(content: bytes, wanted: Wanted) -> list[str]:
    """The names on the line that is most likely the text's header."""
    return find_header(_first_lines(content), wanted.known).names


def _first_lines(content: bytes | bytearray) -> list[str]:
    head = codecs.getincrementaldecoder("utf-8")().decode(content[:_HEADER_BYTES])
    return re.split(r"\r\n?|\n", head, maxsplit=_HEADER_LINES)[:_HEADER_LINES]


def _lay_out(content: bytes | bytearray, source: str, wanted: Wanted) -> tuple[bytes | bytearray, Header]:
    """The text without its comments and alignment, with every line still in its place, and its header."""
    if content.startswith(codecs.BOM_UTF8):
        content = content[len(codecs.BOM_UTF8) :]
    lines = _first_lines(content)
    if not any(map(str.strip, lines)):
        usual = listed(names[0] for names in wanted.required.values())
        raise ValueError(f"{source} is empty, expected a table with the columns {usual}")
    header = find_header(lines, wanted.known)
    if wanted.given_names is not None:
        header = Header(list(wanted.given_names), find_separator(first_row(lines)), 0)
    elif wanted.edge_list and not wanted.met_by(header.names):
        content, header = name_edge_columns(content, lines, wanted.known, source) or (content, header)
    if wanted.met_by(header.names):
        refuse_rows_above(header, lines, source)
    if b"#" in content:
        content = (_COMMENT_LINE if header.lines else _ANY_COMMENT).sub(b"", content)
    # Under a header of single spaces, two spaces stand around an empty cell.
    if header.separator == " " and (not header.lines or re.search(r"^ |  | $", lines[header.lines - 1])):
        content = _single_spaced(content)
    return content, header


def _single_spaced(content: bytes | bytearray) -> bytes | bytearray:
    content = content.replace(b"\t", b" ")
    while b"  " in content:
        content = content.replace(b"  ", b" ")
    for line_end in (b"\n", b"\r"):
        content = content.replace(b" " + line_end, line_end).replace(line_end + b" ", line_end)
    return content.strip(b" ")


def _parse_rows(text: pa.Buffer, header: Header, names: list[str], kept: list[str], source: str) -> pa.Table:
    ragged = []

    def skip_if_no_row(row: pa.csv.InvalidRow) -> str:
        if not row.text.strip(SEPARATORS) or is_comment(row.text):
            return "skip"
        ragged.append(f"the row {row.text!r:.120} has {row.actual_columns} cells, expected {len(names)}")
        return "error"

    try:
        return pa.csv.read_csv(
            pa.BufferReader(text),
            pa.csv.ReadOptions(use_threads=False, column_names=names),
            pa.csv.ParseOptions(
                delimiter=header.separator, newlines_in_values=True, invalid_row_handler=skip_if_no_row
            ),
            pa.csv.ConvertOptions(include_columns=kept, column_types=dict.fromkeys(kept, pa.string())),
        )
    except pa.ArrowInvalid as error:
        cause = f"{ragged[0]}. Is the file truncated, a separator unquoted, or a note without #?" if ragged else error
        raise ValueError(f"{source}: {cause}") from error
