"""The one reader of tables: delimited text, Excel workbooks, Parquet and Feather."""

from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

from jaxsnn._util.files import PathLike
from jaxsnn.data.columns import Wanted
from jaxsnn.data.delimited import parse_text
from jaxsnn.data.packing import unpack
from jaxsnn.data.table import Table
from jaxsnn.data.workbook import read_workbook

_PARQUET = (".parquet", ".pq")
_FEATHER = (".feather", ".arrow")


def read_table(path: PathLike, wanted: Wanted, sheet: str | None = None) -> Table:
    """The wanted columns of a file, whose suffix tells its format. `sheet` names a workbook's sheet."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, wanted, sheet)
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise ValueError(f"{path} is a spreadsheet in a format that is not read: save it as .xlsx or CSV")
    if sheet is not None:
        raise ValueError(f"the sheet {sheet!r} was asked for, but {path} is not an .xlsx workbook")
    if suffix in _PARQUET + _FEATHER:
        return _read_columnar(path, wanted, suffix in _PARQUET)
    return parse_text(unpack(path), str(path), wanted)


def _read_columnar(path: Path, wanted: Wanted, parquet: bool) -> Table:
    with pa.OSFile(str(path)) as stream:
        try:
            file = pa.parquet.ParquetFile(stream) if parquet else pa.ipc.open_file(stream)
            names = (file.schema_arrow if parquet else file.schema).names
            places = wanted.places(str(path), names)
            chosen = [names[place] for place in places.values()]
            distinct = sorted(set(chosen))
            cells = file.read(distinct) if parquet else pa.feather.read_table(stream, distinct)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is truncated, damaged or not a {path.suffix} file: {error}") from error
    return Table.of(str(path), names, places, cells.select(chosen))
