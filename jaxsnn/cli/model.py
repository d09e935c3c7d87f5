"""The options that name a network, and opening it."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

import jaxsnn as snn

if TYPE_CHECKING:
    from jaxsnn.data.input_files import InputShape


@dataclasses.dataclass
class Model:
    model: Annotated[Path | None, Argument(metavar="MODEL", help="A network that snn.save wrote, or a .nir file.")] = (
        None
    )
    dt: Annotated[float | None, Option(metavar="SECONDS", help="The time step. A .nir file needs it.")] = None
    reset: Annotated[
        str | None,
        Option(
            metavar="MODE",
            help="Replaces a .nir file's reset to a value: subtract, snntorch-subtract (snnTorch's default, "
            "which its files don't record) or snntorch-zero.",
        ),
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
    reading: Any = None  # how a NIR file was read, for reports to quote


def open_model(model: Model) -> OpenedModel:
    import h5py

    from jaxsnn.data.input_files import InputShape
    from jaxsnn.network.variables import decision_path

    if (path := model.model) is None:
        raise ValueError("name a MODEL: a network that snn.save wrote, or a .nir file")
    if path.suffix.lower() != ".nir" and not h5py.is_hdf5(path):
        if model.reset:
            raise ValueError(f"--reset is for .nir files; {path} keeps its own")
        net = snn.load(path)
        shapes = {name: InputShape((channels,), at_least) for name, channels, at_least in net.inputs}
        return OpenedModel(net, shapes, decision_path(net, model.decision))
    if model.dt is None:
        raise ValueError(f"{path} needs --dt, the time step in seconds, which NIR does not store (snnTorch's is 1e-4)")
    from jaxsnn.io.nir.reading import import_nir

    net, frames, outputs = import_nir(path, model.dt, model.reset)
    decision = decision_path(net, model.decision or (outputs[0] if len(outputs) == 1 else None))
    return OpenedModel(net, {name: InputShape(frame) for name, frame in frames.items()}, decision, model.dt)
