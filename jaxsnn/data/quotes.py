"""Refusing stray quotes, which would make one cell of all the rows that follow them."""

import re

_QUOTED = re.compile(rb'"[^"]*+(?:""[^"]*+)*+"')
_LINE_END = re.compile(rb"\r\n?|\n")
_REST_OF_LINE = re.compile(rb"[^\r\n]*")


def check_quotes(content: bytes | bytearray, start: int, separator: str, width: int, source: str) -> None:
    """Raise an error unless each quoted cell from `start` on is closed and holds no row of `width` cells."""
    if content.find(b'"', start) < 0:
        return
    mark = separator.encode()
    edge = re.escape(mark) + rb"\r\n"
    # Plain text, a quote inside a cell, or a quoted cell that ends on its own line. The repeats are bounded
    # to keep the matcher's memory small.
    harmless = re.compile(rb'(?:[^"]++|(?<=[^%b])"|"[^"\r\n]*+(?:""[^"\r\n]*+)*+"){1,4096}' % edge)
    cell_end = re.compile(rb" *(?:[%b]|\Z)" % edge)
    while start < len(content):
        if skipped := harmless.match(content, start):
            start = skipped.end()
            continue
        cell = _QUOTED.match(content, start)
        if not cell:
            fault = "is never closed"
        elif not cell_end.match(content, cell.end()) or _holds_rows(content, cell, mark, width):
            fault = f"runs to line {_line_number(content, cell.end()):,}, which would make one cell of those rows"
        else:
            start = cell.end()
            continue
        raise ValueError(
            f"{source}, line {_line_number(content, start):,}: a quote opens a cell and {fault}. "
            "Remove the quote, or close it on that line"
        )


def _holds_rows(content: bytes | bytearray, cell: re.Match[bytes], separator: bytes, width: int) -> bool:
    """A note with line breaks is part of one row. If two of its lines are whole rows, its quotes are strays."""
    line_start = content.rfind(b"\n", 0, cell.start()) + 1
    line_start = max(line_start, content.rfind(b"\r", line_start, cell.start()) + 1)
    rest = _REST_OF_LINE.match(content, cell.end())
    before, after = _QUOTED.sub(b"", content[line_start : cell.start()]), _QUOTED.sub(b"", rest[0] if rest else b"")
    lines = _LINE_END.split(before + cell[0] + after)
    return sum(line.count(separator) == width - 1 for line in lines) > 1


def _line_number(content: bytes | bytearray, place: int) -> int:
    return 1 + max(content.count(b"\n", 0, place), content.count(b"\r", 0, place))
