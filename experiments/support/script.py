"""Running an experiment as a script, and the options that all of them have."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxsnn._util.console import one_line_errors
from jaxsnn._util.startup import start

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
