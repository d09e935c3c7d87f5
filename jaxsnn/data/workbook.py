"""A table on one sheet of an Excel workbook."""

import csv
import io
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

from jaxsnn.data.columns import Wanted
from jaxsnn.data.delimited import header_names, parse_text
from jaxsnn.data.table import Table, listed

MAX_BYTES = 1 << 30  # of XML: a full sheet of a million rows and twenty columns


def read_workbook(path: Path, wanted: Wanted, sheet: str | None) -> Table:
    """The named sheet, or else the only one that has the required columns."""
    texts = _sheets_as_text(path, sheet)
    if len(texts) > 1:
        headers = {name: header_names(text, wanted) for name, text in texts.items()}
        # Many sheets have an empty first column, so an unnamed index counts only if nothing better is found.
        fitting = [name for name, names in headers.items() if wanted.met_by(list(filter(None, names)))]
        fitting = fitting or [name for name, names in headers.items() if wanted.met_by(names)]
        if len(fitting) != 1:
            found = "several sheets" if fitting else "no sheet"
            raise ValueError(
                f"{path} has {found} with the columns {listed(names[0] for names in wanted.required.values())}: "
                f"pass sheet= to choose among {listed(map(repr, fitting or texts))}, or save one as its own file"
            )
        texts = {fitting[0]: texts[fitting[0]]}
    if not texts:
        raise ValueError(f"{path} is empty")
    ((name, text),) = texts.items()
    return parse_text(text, f"{path}[{name}]", wanted)


def _sheets_as_text(path: Path, only: str | None) -> dict[str, bytes]:
    """Each sheet that holds anything as CSV, so that it meets the same checks as a text file."""
    import openpyxl  # slow to import, and rarely needed

    with path.open("rb") as stream, warnings.catch_warnings():
        # It warns of styles and extensions that it would lose on saving, and nothing is saved here.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            size = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
            sheets = (
                [] if size > MAX_BYTES else openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            )
            texts = {sheet.title: _as_text(sheet) for sheet in sheets if only in (None, sheet.title)}
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, SyntaxError, ValueError) as error:
            raise ValueError(f"{path} is truncated, damaged, encrypted or not a {path.suffix} file: {error}") from error
    if size > MAX_BYTES:
        raise ValueError(f"{path} unpacks past a workbook's limit of {MAX_BYTES / 2**30:g} GiB: save it as CSV")
    if only is not None and not texts:
        raise ValueError(f"{path} has no sheet {only!r}. Its sheets are {listed(repr(each.title) for each in sheets)}")
    return {name: text for name, text in texts.items() if text}


def _as_text(sheet: Any) -> bytes:
    sheet.reset_dimensions()  # some programs record too small a size, which would cut the rows short
    rows = [
        cells
        for row in sheet.iter_rows(values_only=True)
        if (cells := {place: _cell_text(value) for place, value in enumerate(row) if value is not None})
    ]
    used = sorted({place for row in rows for place in row})
    text = io.StringIO()
    csv.writer(text).writerows(map(row.get, used) for row in rows)
    return text.getvalue().encode()


def _cell_text(value: object) -> str:
    if isinstance(value, int | float) and abs(value) >= 1e15:
        return f"{value:.14e}"  # a spreadsheet keeps 15 digits, and in this form the number is refused as an id
    return " ".join(str(value).splitlines())
