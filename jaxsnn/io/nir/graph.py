"""A NIR graph as one flat set of nodes, read from a file or from the `nir` package's objects.

Files are read as plain fields, because `nir.read` refuses many that exporters have written.
"""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import nir
import numpy as np

from jaxsnn._util import checks
from jaxsnn.io.nir.hdf5 import read_fields

# A shape or a kernel size takes a few bytes to state, so these limits are checked before anything is built.
MAX_CONNECTIONS = 10**8  # of one layer; a whole graph may have twice as many
MAX_VALUES = 10**7  # in the signals of all nodes together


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

    @property
    def notes(self) -> Mapping[str, Any]:
        """What `to_nir` put in the node's metadata, since NIR has no field for it."""
        metadata = self.fields.get("metadata")
        notes = metadata.get("jaxsnn") if isinstance(metadata, Mapping) else None
        return notes if isinstance(notes, Mapping) else {}


class Graph(NamedTuple):
    nodes: dict[str, GraphNode]  # those of a nested graph are named "graph.node"
    metadata: Mapping[str, Any]
    version: str  # of the `nir` package that wrote it


def read_graph(graph: Any) -> Graph:
    """Flatten a `nir.NIRGraph` or a .nir file. The nodes are in order of name."""
    if isinstance(graph, nir.NIRGraph):
        contents = {"node": graph.to_dict(), "version": nir.version}
    elif isinstance(graph, str | os.PathLike):
        contents = read_fields(graph)
    else:
        raise ValueError(f"expected a nir.NIRGraph or the path of a .nir file; got {type(graph).__name__}")
    nodes: dict[str, GraphNode] = {}
    try:
        _flatten(contents["node"], "", nodes)
        metadata = {**contents["node"].get("metadata", {})}
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{graph} is not a whole NIR graph: {error!r}") from None
    return Graph(dict(sorted(nodes.items())), metadata, str(contents["version"]))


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
        if not isinstance(child["type"], str):
            raise ValueError(f"the type of NIR node {prefix + name!r} is not text")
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


@contextmanager
def naming(name: str, node: GraphNode) -> Iterator[None]:
    """Put the node's name in front of any error about it."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"NIR node {name!r} ({node.kind}): {error}") from None


def check_size(what: str, count: int, limit: int = MAX_CONNECTIONS) -> None:
    if count > limit:
        raise ValueError(f"it has {count:,} {what}; the limit is {limit:,}")


def per_element(name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A field's values with an entry per element of a signal. Exporters write scalars, and add or drop a batch axis."""
    size = int(np.prod(shape))
    if values.size == size:
        return values.ravel()
    try:
        return np.broadcast_to(values, shape).ravel()
    except ValueError:
        raise ValueError(f"{name} has shape {values.shape}, and the signal that arrives {shape}") from None
