"""A NIR graph as one flat set of nodes, read from a file or from the `nir` package's objects.

Files are read as plain fields, because `nir.read` refuses many that exporters have written.
"""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import nir
import numpy as np

from jaxsnn._util import checks

MAX_VALUES = 10**8  # in one signal, or in one layer's connections


class GraphNode(NamedTuple):
    kind: str
    fields: Mapping[str, Any]
    sources: list[str]

    def numbers(self, field: str) -> np.ndarray:
        return checks.reals(field, self.field(field))

    def field(self, name: str) -> Any:
        if self.fields.get(name) is None:
            raise ValueError(f"{name} is missing")
        return self.fields[name]


def read_graph(source: Any) -> dict[str, GraphNode]:
    """The nodes of a file or a `nir.NIRGraph`. Those of a nested graph are named "graph.node"."""
    if isinstance(source, nir.NIRGraph):
        fields = source.to_dict()
    elif isinstance(source, str | os.PathLike):
        fields = _read_file(source)
    else:
        raise ValueError(f"expected a nir.NIRGraph or the path of a .nir file; got {type(source).__name__}")
    nodes: dict[str, GraphNode] = {}
    try:
        _flatten(fields, "", nodes)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{source} is not a whole NIR graph: {error!r}") from None
    return dict(sorted(nodes.items()))


def _read_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    with Path(path).open("rb") as stream:
        try:
            with h5py.File(stream) as file:
                return nir.serialization.hdf2dict(file["node"])
        except (OSError, KeyError, RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is damaged, or is not a NIR file ({error})") from None


def _flatten(graph: Mapping[str, Any], prefix: str, nodes: dict[str, GraphNode]) -> None:
    children = dict(graph["nodes"])
    edges = [tuple(end.decode() if isinstance(end, bytes) else end for end in edge) for edge in graph["edges"]]
    named = {end for edge in edges for end in edge}
    missing = {end for end in named if end not in children and end.partition(".")[0] not in children}
    unused = children.keys() - {part for end in named for part in (end, end.partition(".")[0])}
    if len(missing) == len(unused) == 1:  # as in a file of the NIR paper
        (lost,), (spare,) = missing, unused
        warnings.warn(
            f"NIR edges name {prefix + lost!r}, which does not exist; using {prefix + spare!r}, which has no edges",
            stacklevel=2,
        )
        edges = [tuple(spare if end == lost else end for end in edge) for edge in edges]

    for name, child in children.items():
        if child["type"] == "NIRGraph":
            _flatten(child, f"{prefix}{name}.", nodes)
        elif prefix + name in nodes:
            raise ValueError(f"two NIR nodes are named {prefix + name!r}")
        else:
            inner_end = prefix and child["type"] in ("Input", "Output")
            nodes[prefix + name] = GraphNode("Identity" if inner_end else child["type"], child, [])

    def resolve(end: str, kind: str) -> str:
        if end in children and children[end]["type"] == "NIRGraph":
            ends = [name for name, node in children[end]["nodes"].items() if node["type"] == kind]
            if len(ends) != 1:
                raise ValueError(
                    f"the nested graph {prefix + end!r} has {len(ends)} {kind} nodes; "
                    f"expected one, or an edge that names one as '{end}.<node>'"
                )
            end = f"{end}.{ends[0]}"
        if prefix + end not in nodes:
            raise ValueError(f"a NIR edge names {prefix + end!r}, which is not a node")
        return prefix + end

    for source, target in sorted(set(edges)):
        nodes[resolve(target, "Input")].sources.append(resolve(source, "Output"))


def check_size(what: str, count: int) -> None:
    if count > MAX_VALUES:
        raise ValueError(f"it has {count:,} {what}; the limit is {MAX_VALUES:,}")


def per_element(name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A flat array with an entry per element of a signal. Exporters write scalars, and add or drop a batch axis."""
    size = int(np.prod(shape))
    if values.size == size:
        return values.ravel()
    try:
        return np.broadcast_to(values, shape).ravel()
    except ValueError:
        raise ValueError(f"{name} has shape {values.shape}, and the signal that arrives {shape}") from None
