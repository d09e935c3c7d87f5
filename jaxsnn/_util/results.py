"""Writing tables, figures and summary.json. In a job of several processes, only the first writes."""

import platform
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxsnn._util import hosts
from jaxsnn._util.files import atomic_path, to_json

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """Write a CSV file in which text that a spreadsheet would run as a formula stays text."""
    text = table.select_dtypes(include=["object", "string"]).columns
    table = table.assign(**{name: table[name].replace(r"^([=+\-@\t\r])", r"'\1", regex=True) for name in text})
    _write(path, lambda scratch: table.to_csv(scratch, index=False))


def write_figure(path: Path, figure: "Figure") -> None:
    _write(path, lambda scratch: figure.savefig(scratch, dpi=130))


def write_summary(out: Path, settings: Mapping[str, Any], results: Mapping[str, Any]) -> None:
    """Write `out`/summary.json: the results, with the settings, versions and device behind them."""
    import jax

    versions = {name: version(name) for name in ("jaxsnn-engine", "jax", "jaxlib", "numpy")}
    versions["python"] = platform.python_version()
    summary = {**results, "settings": settings, "versions": versions, "device": jax.devices()[0].device_kind}
    _write(out / "summary.json", lambda scratch: scratch.write_text(to_json(summary) + "\n", encoding="utf-8"))


def _write(path: Path, save: Callable[[Path], object]) -> None:
    if hosts.is_first():
        with atomic_path(path) as scratch:
            save(scratch)
