"""The options by which the connectome experiments choose their graph."""

from pathlib import Path
from typing import Annotated

import typer

from jaxsnn import data

Connections = Annotated[Path | None, typer.Option(help="An edge list. Default: FlyWire 783, downloaded once.")]
Neurons = Annotated[Path | None, typer.Option(help="The neuron list that goes with --connections.")]
Partial = Annotated[bool, typer.Option("--partial", help="The data folder's graph within the hemispheres.")]
Synthetic = Annotated[bool, typer.Option("--synthetic", help="A generated graph of FlyWire's size.")]


def choose_graph(
    connections: Path | None, neurons: Path | None, partial: bool, synthetic: bool, quick: bool, folder: Path | None
) -> data.Connectome:
    """A quick run that names no graph gets a small synthetic one."""
    if (connections is not None) + partial + synthetic > 1:
        raise ValueError("give only one of --connections, --partial and --synthetic")
    if connections is not None:
        return data.read_connectome(connections, neurons)
    if neurons is not None:
        raise ValueError("--neurons needs --connections")
    if quick and not partial:
        return data.synthetic_connectome(2000, 54_000)
    return data.synthetic_connectome() if synthetic else data.load_flywire(folder, partial=partial)
