"""The options that name a network, and opening it."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Option

import jaxsnn as snn

if TYPE_CHECKING:
    from jaxsnn.data.input_files import InputShape
    from jaxsnn.io.nir.settings import Reading


@dataclasses.dataclass
class Model:
    model: Annotated[Path | None, Argument(metavar="MODEL", help="A network that snn.save wrote, or a .nir file.")] = (
        None
    )
    source: Annotated[
        str | None,
        Option(
            metavar="TOOL",
            help="What wrote the .nir file: snntorch, norse, rockpool, sinabs, spyx or spikingjelly, or nir for "
            "NIR's own equations.",
        ),
    ] = None
    dt: Annotated[
        float | None,
        Option(metavar="SECONDS", help="The time step of a .nir file, unless the file or its source tells it."),
    ] = None
    reset: Annotated[
        list[str] | None,
        Option(
            metavar="[NODE=]MODE",
            help="Replaces the source's default reset: zero, subtract, none, snntorch-subtract, snntorch-zero, "
            "snntorch-subtract-no-delay, or the number to reset to. Repeat it for several nodes.",
        ),
    ] = None
    single_spike: Annotated[
        bool, Option("--single-spike", help="The Sinabs or Rockpool neurons were built to fire at most once in a step.")
    ] = False
    min_v: Annotated[
        float | None,
        Option(metavar="V", help="A floor under v in a .nir file's spiking neurons: -1 if Sinabs converted an ANN."),
    ] = None
    decision: Annotated[
        str | None,
        Option(metavar="NAME", help="The output population, or a variable such as out.u. Default: the last layer."),
    ] = None


class OpenedModel(NamedTuple):
    net: "snn.Network"
    shapes: dict[str, "InputShape"]  # what each input takes
    decision: str | None  # the path of the variable that is the output
    dt: float | None = None  # in seconds, for a NIR file
    reading: "Reading | None" = None  # how a NIR file was read, for reports to quote


def open_model(model: Model) -> OpenedModel:
    import h5py

    from jaxsnn.data.input_files import InputShape
    from jaxsnn.network.variables import decision_path

    if (path := model.model) is None:
        raise ValueError("name a MODEL: a network that snn.save wrote, or a .nir file")
    if path.suffix.lower() != ".nir" and not h5py.is_hdf5(path):
        nir_options = {"--source": model.source, "--reset": model.reset, "--single-spike": model.single_spike}
        nir_options["--min-v"] = model.min_v is not None
        if given := [name for name, value in nir_options.items() if value]:
            raise ValueError(f"{given[0]} is for .nir files; {path} keeps its own neurons")
        net = snn.load(path)
        shapes = {name: InputShape((channels,), at_least) for name, channels, at_least in net.inputs}
        return OpenedModel(net, shapes, decision_path(net, model.decision))
    from jaxsnn.io.nir.reading import import_nir

    net, frames, outputs, reading = import_nir(
        path,
        model.dt,
        _resets(model.reset or []),
        source=model.source,
        single_spike=model.single_spike,
        min_v=model.min_v,
    )
    decision = decision_path(net, model.decision or (outputs[0] if len(outputs) == 1 else None))
    # The dt of 1 that Sinabs and Spyx write counts steps. Taken as a second, it would bin a recording wrongly.
    seconds = model.dt if reading.tool.dt == 1 else reading.dt
    return OpenedModel(net, {name: InputShape(frame) for name, frame in frames.items()}, decision, seconds, reading)


def _resets(options: list[str]) -> dict[str, str | float]:
    resets: dict[str, str | float] = {}
    for option in options:
        node, _, mode = option.rpartition("=")
        if (node := node or "*") in resets:
            raise ValueError(f"--reset is given twice for {'all nodes' if node == '*' else repr(node)}")
        try:
            resets[node] = float(mode)
        except ValueError:
            resets[node] = mode
    return resets
