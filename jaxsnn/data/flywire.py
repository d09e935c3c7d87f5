"""The FlyWire connectome of the adult fly brain, release 783."""

from dataclasses import replace

import numpy as np

from jaxsnn._util.files import PathLike
from jaxsnn.data.connectome import Connectome
from jaxsnn.data.edge_list import read_connectome
from jaxsnn.data.lookup import DataFile, locate
from jaxsnn.data.neuron_classes import select_neurons
from jaxsnn.data.table import Where

_CODEX = ("https://storage.googleapis.com/flywire-data/codex/data/fafb/783/",)
CONNECTIONS = DataFile(
    "flywire/connections_princeton.csv.gz",
    _CODEX,
    "sha256:445f996bf6c4b1803b9ba186189138a3061ff8623aa94c0abcf38af30a5bd48b",
)
NEURONS = DataFile(
    "flywire/neurons.csv.gz",
    _CODEX,
    "sha256:6a6b3759e635f0f35a677d169052362131ec61d95f55919298b55c43fce4e719",
)
CLASSIFICATION = DataFile(
    "flywire/classification.csv.gz",
    _CODEX,
    "sha256:e946b552f4056dfc977707be0674609832c3f64332a22d69dc0d9615e7aae663",
)
PARTIAL_CONNECTIONS = DataFile("flywire/connections_within_hemispheres.parquet")


def load_flywire(data: PathLike | None = None, *, partial: bool = False, min_synapses: int = 1) -> Connectome:
    """Load the FlyWire connectome, release 783.

    Args:
        data: The data folder. By default $JAXSNN_DATA, or else the cache, which is filled by download.
        partial: Read a local graph with no edges between the hemispheres, in place of the whole one.
        min_synapses: Drop the pairs whose total is lower. Their neurons stay.

    Returns:
        A `Connectome` of 139,255 neurons, with signs from their transmitters.
    """
    connections, neurons = locate([PARTIAL_CONNECTIONS if partial else CONNECTIONS, NEURONS], data)
    graph = read_connectome(connections, neurons, min_synapses=min_synapses)
    name = "partial FlyWire 783, with no edges between the hemispheres" if partial else "FlyWire 783"
    return replace(graph, origin=f"{name}: {graph.origin}")


def select_flywire(where: Where, data: PathLike | None = None) -> np.ndarray:
    """Find neurons by their classes in FlyWire's classification.

    Args:
        where: Conditions such as ["sub_class=sugar/water", "side=left"], as for `select_neurons`.
        data: The data folder. By default $JAXSNN_DATA, or else the cache, which is filled by download.

    Returns:
        The ascending ids, int64 [neurons].
    """
    return select_neurons(locate([CLASSIFICATION], data)[0], where)
