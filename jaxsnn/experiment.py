"""What the experiment scripts and the command share: options, start-up and summary.json."""

import platform
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import platformdirs
import typer

from jaxsnn import hosts
from jaxsnn.console import one_line_errors
from jaxsnn.files import atomic_path, to_json

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Out = Annotated[Path, typer.Option(help="Folder for the tables, figures and summary.json.")]
Quick = Annotated[bool, typer.Option("--quick", help="Run the same code at a small size, in seconds.")]
Data = Annotated[Path | None, typer.Option(help="Data folder. Default: $JAXSNN_DATA, else the user's cache.")]


class _SpacedLists(typer.core.TyperCommand):
    """Reads `--seeds 1 2 3` as `--seeds 1 --seeds 2 --seeds 3`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = {name for option in self.params if option.multiple for name in option.opts}
        spread: list[str] = []
        option = None
        for word in args:
            if word.startswith("--"):
                option = word
            elif option in lists and spread[-1] != option:
                spread.append(option)
            spread.append(word)
        return super().parse_args(ctx, spread)


def run(main: Callable[..., None]) -> None:
    """Run `main` as a script whose options are its parameters."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command(cls=_SpacedLists)(main)
    with one_line_errors():
        start()
        app()


def start() -> None:
    """Join a multi-host job if there is one, and keep compiled programs between runs."""
    import jax

    hosts.join()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("jaxsnn") / "xla"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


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
