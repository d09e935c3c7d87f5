"""The options that choose an arithmetic, for a command that takes several."""

import dataclasses
import itertools
from typing import Annotated

from typer import Option

from jaxsnn.cli.options import Numbers


@dataclasses.dataclass
class Formats(Numbers):
    format: Annotated[
        list[str] | None,
        Option(
            "--format",
            "--arithmetic",
            metavar="FORMATS",
            help="One or more of Qm.n, float32 and float64, such as Q8.8,Q16.16. Default: Q16.16.",
        ),
    ] = None  # type: ignore[assignment]
    rounding: Annotated[
        list[str] | None,
        Option(metavar="RULES", help="One or more of floor (default), nearest, even, zero, stochastic."),
    ] = None  # type: ignore[assignment]
    chip: Annotated[
        list[str] | None,
        Option("--chip", metavar="NAMES", help="One or more of xylo-audio2, xylo-audio3, xylo-imu and loihi."),
    ] = None  # type: ignore[assignment]

    def each(self) -> list[Numbers]:
        """Every format with every rounding rule, and then every chip."""
        chips = [Numbers(chip=name) for name in _items(self.chip) if name is not None]
        if chips and self == Formats(chip=self.chip):
            return chips
        return [
            Numbers(name, self.weights, self.coefficients, self.layer, rule, self.overflow)
            for name, rule in itertools.product(_items(self.format), _items(self.rounding))
        ] + chips


def _items(given: list[str] | None) -> list[str | None]:
    """An option may be repeated, and may list several values with commas."""
    return [item.strip() for text in given for item in text.split(",")] if given else [None]
