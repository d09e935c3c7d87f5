"""The options that commands share, in groups."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Context, Option

import jaxsnn as snn
from jaxsnn._util import hosts
from jaxsnn._util.files import check_replaceable, to_json
from jaxsnn._util.results import is_figure, write_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")

Json = Annotated[bool, Option("--json", help="Print one JSON document instead of text.")]
Rounding = Annotated[
    str | None, Option(metavar="RULE", help="Of products: floor (default), nearest, even, zero or stochastic.")
]
Overflow = Annotated[str | None, Option(metavar="RULE", help="saturate (default) or wrap.")]


def _use_backend(context: Context, name: str | None) -> None:
    """Make it the default for every run that the command makes."""
    if name is not None:
        before = os.environ.get("JAXSNN_BACKEND", "")
        context.call_on_close(lambda: os.environ.update(JAXSNN_BACKEND=before))
        os.environ["JAXSNN_BACKEND"] = name


Backend = Annotated[
    Literal["auto", "xla", "kernel", "emulated"] | None,
    Option(
        callback=_use_backend, case_sensitive=False, help="What executes the run. Default: $JAXSNN_BACKEND, else auto."
    ),
]


@dataclasses.dataclass
class Data:
    input: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help=".npy or .npz of [steps, channels] or [samples, steps, channels], "
            "tonic's frames or events, or SHD-style .h5.",
        ),
    ] = None
    key: Annotated[str | None, Option(metavar="NAME", help="The array to take from a .npz file.")] = None
    time_first: Annotated[bool, Option("--time-first", help="The array is [steps, samples, channels].")] = False
    bin_ms: Annotated[float | None, Option(metavar="MS", help="The bins for events. Default: --dt.")] = None
    sensor: Annotated[
        str | None, Option(metavar="W,H,P", help="tonic's sensor_size, where the events and the network don't tell it.")
    ] = None
    labels: Annotated[
        str | None, Option(metavar="NAME", help="The labels in a .npz file, or `none` to run without. Default: labels.")
    ] = None
    steps: Annotated[
        int | None, Option(metavar="N", min=1, help="Run the first N steps. Without --input, N steps of silence.")
    ] = None
    samples: Annotated[int | None, Option(metavar="N", min=1, help="Run the first N samples.")] = None


@dataclasses.dataclass
class Numbers:
    format: Annotated[
        str | None,
        Option(
            "--format",
            "--arithmetic",
            metavar="FORMAT",
            help="Qm.n, float32 or float64. Default: that of a quantized network, else Q16.16 (float32 for run).",
        ),
    ] = None
    weights: Annotated[str | None, Option(metavar="Qm.n", help="The weights' own format.")] = None
    coefficients: Annotated[str | None, Option(metavar="Qm.n", help="The decays' own format.")] = None
    layer: Annotated[
        list[str] | None,
        Option(metavar="PATH=Qm.n", help="One layer's own format, such as hidden.state=Q4.6 or in.weights=Q0.4."),
    ] = None
    rounding: Rounding = None
    overflow: Overflow = None
    chip: Annotated[
        str | None,
        Option(
            "--chip", metavar="NAME", help="Map to xylo-audio2, xylo-audio3, xylo-imu or loihi, in place of a format."
        ),
    ] = None

    def arithmetic(self, net: "snn.Network | None", default: str = "Q16.16") -> Any:
        """What the options name. Without --format or --chip: the network's own format or chip, else `default`."""
        rules = {name: value for name, value in vars(self).items() if name not in ("format", "chip") and value}
        chip, quantized = self.chip, None if net is None or self.format else net.encoding
        if chip is None and net is not None and not (net.encoding or self.format):
            chip = next(iter(net.populations.values())).arithmetic
        if chip is not None:
            from jaxsnn.chips.names import resolve_chip

            if self.format or rules:
                raise ValueError(f"--chip has its own arithmetic; leave out --{min(rules, default='format')}")
            return resolve_chip(chip)
        name = self.format or default
        if quantized is None and name.lower() in ("float32", "float64"):
            if rules:
                raise ValueError(f"--{min(rules)} is for fixed point; pass a --format such as Q16.16")
            return snn.Float(name.lower())
        if layers := rules.pop("layer", None):
            rules["layers"] = [text.partition("=")[::2] for text in layers]
        return snn.Fixed(name, **rules) if quantized is None else snn.Fixed(**vars(quantized) | rules)


@dataclasses.dataclass
class Show:
    json: Json = False
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the result: .png, .pdf, .svg or .jpg.")] = None

    def __post_init__(self) -> None:
        if self.plot and self.plot.suffix.lower() not in _PICTURES:
            raise ValueError(f"--plot is {self.plot}; expected a name that ends in {', '.join(_PICTURES)}")
        if self.plot:
            check_replaceable(self.plot, is_figure)

    def __call__(self, text: str, document: Any, draw: Callable[[], "Figure"] | None = None) -> None:
        if not hosts.is_first():
            return
        if self.plot and draw:
            write_figure(self.plot, draw())
        print(to_json(document) if self.json else text)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each dataclass parameter as its fields, and pass the command the dataclass."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def spread(**given: Any) -> None:
        built = {name: group(**{key: given.pop(key) for key in fields[name]}) for name, group in groups.items()}
        command(**built, **given)

    flat = [p.replace(kind=p.KEYWORD_ONLY) for name in own for p in fields.get(name, {name: own[name]}).values()]
    spread.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    spread.__annotations__ = {p.name: p.annotation for p in flat}
    return spread
