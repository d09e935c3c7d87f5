"""The one reader of tables: delimited text as people save it, Parquet and Feather."""

import codecs
import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet

from jaxsnn._util.files import PathLike
from jaxsnn.data.packing import unpack
from jaxsnn.data.table import Table, fold, listed

# For each role, the names that its column may have, best first.
Columns = Mapping[str, Sequence[str]]

_SEPARATORS = ",\t;| "
_HEADER_LINES = 100  # how far down the header may be
_HEADER_BYTES = 1 << 17  # also the csv module's limit on a field


def read_table(path: PathLike, required: Columns, optional: Columns, prefix: str | None = None) -> Table:
    """Read the wanted columns of a file, and any whose name starts with `prefix`, each as its own role."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix not in (".parquet", ".pq", ".feather", ".arrow"):
        return parse_text(unpack(path), str(path), required, optional, prefix)
    parquet = suffix in (".parquet", ".pq")
    with pa.OSFile(str(path)) as stream:
        try:
            file = pa.parquet.ParquetFile(stream) if parquet else pa.ipc.open_file(stream)
            names = (file.schema_arrow if parquet else file.schema).names
            places = _choose_columns(str(path), names, required, optional, prefix)
            headers = {role: names[place] for role, place in places.items()}
            wanted = sorted(set(headers.values()))
            cells = file.read(wanted) if parquet else pa.feather.read_table(stream, wanted)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is truncated, damaged or not a {suffix} file: {error}") from error
    return _by_role(str(path), headers, cells.select(list(headers.values())))


def parse_text(
    content: bytes | bytearray, source: str, required: Columns, optional: Columns, prefix: str | None = None
) -> Table:
    """`read_table` for UTF-8 text in memory. Every cell stays text until a role asks for more."""
    try:
        head = codecs.getincrementaldecoder("utf-8-sig")().decode(content[:_HEADER_BYTES])
    except UnicodeDecodeError as error:
        raise ValueError(f"{source} is not UTF-8 text: save it as CSV UTF-8, Parquet or Feather") from error
    if not head.strip():
        usual = listed(names[0] for names in required.values())
        raise ValueError(f"{source} is empty, expected a table with the columns {usual}")
    lines = re.split(r"\r\n?|\n", head, maxsplit=_HEADER_LINES)[:_HEADER_LINES]
    line, separator, names = _find_header(lines, {**optional, **required})
    places = _choose_columns(source, names, required, optional, prefix)
    ragged = []

    def skip_if_blank(row: pa.csv.InvalidRow) -> str:
        if not row.text.strip(_SEPARATORS):
            return "skip"
        ragged.append(f"the row {row.text!r:.120} has {row.actual_columns} cells, expected {len(names)}")
        return "error"

    numbered = [str(place) for place in range(len(names))]
    wanted = [numbered[place] for place in places.values()]
    # An Arrow thread that lets go of a Python object while Python exits aborts the process. So the text
    # moves into Arrow's own memory, and parsing, which holds `skip_if_blank`, stays on this thread.
    text = pa.allocate_buffer(len(content) + 1)
    with pa.FixedSizeBufferWriter(text) as writer:
        writer.writelines([content, b"\n"])
    del content
    # Arrow rejects a file with no rows, so it parses the header as a row too.
    try:
        cells = pa.csv.read_csv(
            pa.BufferReader(text),
            pa.csv.ReadOptions(use_threads=False, skip_rows=line, column_names=numbered),
            pa.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank),
            pa.csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
        )
    except pa.ArrowInvalid as error:
        cause = f"{ragged[0]}. Is the file truncated, or a separator unquoted?" if ragged else error
        raise ValueError(f"{source}: {cause}") from error
    return _by_role(source, {role: names[place] for role, place in places.items()}, cells.slice(1))


def _by_role(source: str, headers: dict[str, str], cells: pa.Table) -> Table:
    return Table(source, headers, cells.rename_columns(list(headers))).tidied()


def _find_header(lines: Sequence[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The line and the separator that give the most known names, and the names on that line."""
    known = {fold(name) for names in columns.values() for name in names}
    readings = [
        (line, separator, [name.strip(' "') for name in next(csv.reader([text], delimiter=separator))])
        for line, text in enumerate(lines)
        for separator in _SEPARATORS
        # Spaces separate cells only where nothing else could.
        if text.strip() and (separator != " " or re.fullmatch(r"[^,\t;|]+\S", text))
    ]

    def merit(reading: tuple[int, str, list[str]]) -> tuple[int, bool, int]:
        _, separator, names = reading
        return len(known.intersection(map(fold, names))), separator != " ", len(names)

    return max(readings, key=merit, default=(0, ",", []))


def _choose_columns(
    source: str, names: Sequence[str], required: Columns, optional: Columns, prefix: str | None
) -> dict[str, int]:
    folded = [fold(name) for name in names]
    extra = {
        re.sub(r"\s+", "_", name.strip().lower()): [name]
        for name in names
        if prefix and fold(name).startswith(fold(prefix))
    }
    places = {}
    for role, choices in {**optional, **extra, **required}.items():
        name = next((name for name in choices if fold(name) in folded), None)
        if name is None and role in required:
            raise ValueError(f"{source} has no column {' or '.join(choices)}. Its columns are {listed(names, 30)}")
        if name is not None:
            if folded.count(fold(name)) > 1:
                raise ValueError(f"{source} has {folded.count(fold(name))} columns {name}, expected one")
            places[role] = folded.index(fold(name))
    return places
