"""Writing tables, figures and summary.json. In a job of several processes, only the first writes."""

import csv
import io
import platform
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxsnn._util import hosts
from jaxsnn._util.files import atomic_path, check_replaceable, json_object, write_json

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_DPI = 130
_FIGURE_MARK = "Drawn by jaxsnn"
# A spreadsheet may also begin a cell after a semicolon, a tab or a line break.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=\s*[=+\-@])|^(?=[\t\r])")


def check_results_folder(out: Path, summary_key: str, tables: Mapping[str, str], figures: Iterable[str] = ()) -> None:
    """Refuse, before the work starts, a folder in which the results would replace someone else's files.

    Args:
        out: The folder.
        summary_key: A result or a setting in summary.json that tells this command's summary from others'.
        tables: For each CSV file's name, the columns that tell it from other tables, with spaces between them.
        figures: The names of the figures.
    """
    check_replaceable(out / "summary.json", partial(_is_summary, summary_key))
    for name, columns in tables.items():
        check_replaceable(out / name, partial(_has_columns, columns))
    for name in figures:
        check_replaceable(out / name, is_figure)


def _is_summary(key: str, path: Path) -> bool:
    match summary := json_object(path):
        case {"versions": {"jaxsnn-engine": _}, "settings": dict(settings)}:
            return key in summary | settings
    return False


def _has_columns(columns: str, path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        return set(columns.split()) <= set(next(csv.reader(io.StringIO(file.read(2**16), newline=""))))


def is_figure(path: Path) -> bool:
    """Whether `write_figure` wrote the file. Pictures of pixels are known by their unusual resolution."""
    from PIL import Image

    if path.suffix.lower() in (".pdf", ".svg"):
        return _FIGURE_MARK.encode() in path.read_bytes()
    try:
        with Image.open(path) as image:
            plotted = image.format == "JPEG" or "Matplotlib" in image.info.get("Software", "")
            return plotted and round(image.info.get("dpi", [0])[0]) == _DPI
    except (Image.UnidentifiedImageError, Image.DecompressionBombError):
        return False


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """Write a CSV file, without the index, in which text that a spreadsheet would run as a formula stays text."""
    table = table.apply(lambda column: column if column.dtype.kind in "biuf" else column.map(_as_text))
    _write(path, lambda scratch: table.rename(columns=_as_text).to_csv(scratch, index=False))


def _as_text(cell: Any) -> Any:
    return _FORMULA_START.sub("'", str(cell)) if isinstance(cell, str | Path) else cell


def write_figure(path: Path, figure: "Figure") -> None:
    marked: Any = {"Creator": _FIGURE_MARK} if path.suffix.lower() in (".pdf", ".svg") else None
    _write(path, lambda scratch: figure.savefig(scratch, dpi=_DPI, metadata=marked))


def write_summary(out: Path, settings: Mapping[str, Any], results: Mapping[str, Any]) -> None:
    """Write `out`/summary.json: the results, with the settings, versions and device behind them."""
    import jax

    versions = {name: version(name) for name in ("jaxsnn-engine", "jax", "jaxlib", "numpy")}
    versions["python"] = platform.python_version()
    summary = {**results, "settings": settings, "versions": versions, "device": jax.devices()[0].device_kind}
    if hosts.is_first():
        write_json(out / "summary.json", summary)


def _write(path: Path, save: Callable[[Path], object]) -> None:
    if hosts.is_first():
        with atomic_path(path) as scratch:
            save(scratch)
