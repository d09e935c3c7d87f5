"""NIR graphs as networks: neuron nodes become populations, and all that lies between them folds into projections."""

import graphlib
import math
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxsnn._util import checks
from jaxsnn.io.nir.graph import GraphNode, check_size, per_element, read_graph
from jaxsnn.io.nir.layers import LAYERS, Layer, Matrix, Shape
from jaxsnn.io.nir.neurons import NEURONS, discretize, looks_like_snntorch, neuron_shape
from jaxsnn.models.lif import Leaky
from jaxsnn.network.network import Network
from jaxsnn.network.neuron import Neuron
from jaxsnn.network.projections import Dense, Projection, Sparse
from jaxsnn.network.units import steps_in

RESETS = ("zero", "subtract", "snntorch-zero", "snntorch-subtract")

# A signal is a sum of matrix @ source(t − delay), by source and delay. The source None is the constant 1.
Signal = dict[tuple[str | None, int], Matrix]


class Imported(NamedTuple):
    net: Network
    input_shapes: dict[str, Shape]
    outputs: list[str]  # the population behind each Output node


def from_nir(graph: Any, dt: float, reset: str | None = None) -> Network:
    """The network of a .nir file or a `nir.NIRGraph`, in steps of `dt` seconds.

    NIR stores no time step, and only a reset to a value. `reset` replaces that with "subtract", or with
    what snnTorch does for its two reset mechanisms: "snntorch-subtract" (its default) and "snntorch-zero".
    """
    return import_nir(graph, dt, reset).net


def import_nir(graph: Any, dt: float, reset: str | None = None) -> Imported:
    check_dt(dt)
    checks.one_of("reset", reset or "zero", RESETS)
    nodes = read_graph(graph)
    for name, node in nodes.items():
        if node.kind not in ("Input", *NEURONS, *LAYERS):
            raise ValueError(f"NIR node {name!r} is a {node.kind}, which jaxsnn can't run")
    layers = _layers(nodes)
    arriving = _fold(nodes, layers, dt)

    populations: dict[str, Neuron] = {}
    outputs, links = [], {}
    for name, signal in arriving.items():
        node, shape = nodes[name], layers[name].shape
        if node.kind == "Output" and (source := _passed_on(signal)) and nodes[source].kind in NEURONS:
            outputs.append(source)
            continue
        offset = _dense(signal.pop((None, 0), np.zeros(math.prod(shape)))).ravel()
        with _naming(name, node):
            if node.kind == "Output":
                outputs.append(name)
                populations[name], gain = Leaky(len(offset), decay=0.0, bias=offset), np.ones_like(offset)
            else:
                populations[name], gain = discretize(node, shape, offset, dt, _reset_options(name, nodes, reset))
        links[name] = {key: sparse.diags_array(gain) @ matrix for key, matrix in signal.items()}
    if reset is None and any(map(looks_like_snntorch, nodes.values())):
        warnings.warn(
            "this graph looks like snnTorch's, which doesn't record its reset, and was read with a reset to zero; "
            "set reset to 'snntorch-subtract' (its default), 'snntorch-zero' or 'zero'",
            stacklevel=3,
        )
    inputs = {name: layer.shape for name, layer in layers.items() if nodes[name].kind == "Input"}
    return Imported(_connect(populations, links, inputs), inputs, outputs)


def check_dt(dt: float) -> None:
    if not isinstance(dt, int | float | np.number) or not 0 < dt < math.inf:
        raise ValueError(f"dt is {dt!r}; expected the time step in seconds, such as 1e-4, which NIR does not store")


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


@contextmanager
def _naming(name: str, node: GraphNode) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"NIR node {name!r} ({node.kind}): {error}") from None


def _layers(nodes: dict[str, GraphNode]) -> dict[str, Layer]:
    """Each node's output shape, and its matrix if it is stateless, in order of distance from the inputs."""
    targets: dict[str, list[str]] = {name: [] for name in nodes}
    for name, node in nodes.items():
        for source in node.sources:
            targets[source].append(name)
    layers: dict[str, Layer] = {}
    neurons = sorted((name for name in nodes if nodes[name].kind in NEURONS), key=lambda n: bool(nodes[n].sources))
    for roots in [name for name in nodes if nodes[name].kind == "Input"], *([name] for name in neurons):
        queue: list[tuple[str, Shape | None]] = [(name, None) for name in roots]
        for name, arriving in queue:
            if name not in layers:
                with _naming(name, nodes[name]):
                    layers[name] = _layer(nodes[name], arriving)
                    check_size("values", math.prod(layers[name].shape))
                queue += [(target, layers[name].shape) for target in targets[name]]
    for name, node in nodes.items():
        with _naming(name, node):
            if name not in layers:
                raise ValueError("no input or neuron leads to it")
            shapes = {source: layers[source].shape for source in node.sources if source in layers}
            own = [layers[name].shape] * (node.kind in NEURONS)
            if len(set(map(math.prod, [*shapes.values(), *own]))) > 1 or (shapes and node.kind == "Input"):
                raise ValueError(f"it can't add up the signals that arrive, whose shapes are {shapes}")
    return layers


def _layer(node: GraphNode, arriving: Shape | None) -> Layer:
    if node.kind == "Input":
        lengths = node.numbers("shape").ravel().tolist()
        return Layer(tuple(checks.whole_number("a length in its shape", n, low=1) for n in lengths) or (1,))
    if node.kind in NEURONS:
        return Layer(neuron_shape(node, arriving))
    assert arriving is not None
    return LAYERS[node.kind](node, arriving)


def _fold(nodes: dict[str, GraphNode], layers: dict[str, Layer], dt: float) -> dict[str, Signal]:
    """What arrives at each neuron and Output node, in terms of the inputs and the neurons."""
    stateless = {name: node.sources for name, node in nodes.items() if node.kind in LAYERS}
    try:
        order = list(graphlib.TopologicalSorter(stateless).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"the NIR loop {' → '.join(map(repr, error.args[1]))} has no neuron in it") from None
    signals: dict[str, Signal] = {}

    def arriving(name: str) -> Signal:
        return _sum([term for source in nodes[name].sources for term in signals[source].items()])

    for name in nodes.keys() - stateless.keys():
        signals[name] = {(name, 0): sparse.eye_array(math.prod(layers[name].shape), format="csr")}
    for name in filter(stateless.__contains__, order):
        node, layer, signal = nodes[name], layers[name], arriving(name)
        with _naming(name, node):
            if node.kind == "Delay":
                signal = _delayed(signal, per_element("delay", node.numbers("delay"), layer.shape), dt)
            if layer.matrix is not None:
                signal = {key: _product(layer.matrix, matrix) for key, matrix in signal.items()}
            if layer.bias is not None and layer.bias.any():
                signal = _sum([*signal.items(), ((None, 0), layer.bias[:, None])])
        signals[name] = signal
    return {name: arriving(name) for name in layers if nodes[name].kind in (*NEURONS, "Output")}


def _sum(terms: list[tuple[tuple[str | None, int], Matrix]]) -> Signal:
    total: Signal = {}
    for key, matrix in terms:
        total[key] = total[key] + matrix if key in total else matrix
    return total


def _product(a: Matrix, b: Matrix) -> Matrix:
    entries = a.shape[0] * b.shape[1]
    if sparse.issparse(a) and sparse.issparse(b):
        entries = min(entries, int(np.diff(b.tocsr().indptr)[a.tocsr().indices].sum()) // 4)
    check_size("connections, joined with the nodes before it", entries)
    return a @ b


def _delayed(signal: Signal, delays: np.ndarray, dt: float) -> Signal:
    distinct, terms = np.unique(delays), []
    for (source, before), matrix in signal.items():
        matrix = matrix if len(distinct) == 1 else sparse.csr_array(matrix)
        for delay in distinct:
            rows = sparse.diags_array((delays == delay).astype(float), format="csr") @ matrix
            terms.append(((source, before + int(steps_in(delay, dt, "the delay"))), rows))
    return _sum(terms)


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _passed_on(signal: Signal) -> str | None:
    """The source that a signal is a plain copy of."""
    if len(signal) != 1:
        return None
    (((source, delay), matrix),) = signal.items()
    rows, columns = matrix.shape
    identity = rows == columns == (matrix != 0).sum() and (matrix.diagonal() == 1).all()
    return source if identity and not delay and sparse.issparse(matrix) else None


def _reset_options(name: str, nodes: dict[str, GraphNode], reset: str | None) -> dict[str, Any]:
    if reset == "snntorch-zero":
        # All of snnTorch's neurons but Leaky also lose the next step's input. It names recurrent ones so.
        recurrent = name.endswith(".lif") and f"{name[:-4]}.w_rec" in nodes
        return {"reset": "zero", "refractory": 2 if recurrent or nodes[name].kind == "CubaLIF" else None}
    return {"reset": "subtract_late" if reset == "snntorch-subtract" else reset} if reset else {}


def _connect(populations: dict[str, Neuron], links: dict[str, Signal], inputs: dict[str, Shape]) -> Network:
    closing = _closing_loops(links)
    constant = unused_name("constant", [*populations, *inputs])
    projections: dict[str, Projection] = {}
    for target, signal in links.items():
        for source in dict.fromkeys(source for source, _ in signal):
            parts = [(d or int((s, target) in closing), matrix) for (s, d), matrix in signal.items() if s == source]
            if source is None:  # a bias that is delayed
                source, populations[constant] = constant, Leaky(1, decay=0.0, bias=1.0)
            name = unused_name(f"{source}_to_{target}", [*populations, *projections])
            projections[name] = _projection(source, target, parts)
    return Network(populations, projections, {name: math.prod(shape) for name, shape in inputs.items()})


def _closing_loops(links: dict[str, Signal]) -> set[tuple[str, str]]:
    """The undelayed links that lead back, walking from the inputs. They carry the previous step's output."""
    closing, done = set(), set()

    def visit(source: str, path: set[str]) -> None:
        done.add(source)
        for target in (target for target, signal in links.items() if (source, 0) in signal):
            if target in path:
                closing.add((source, target))
            elif target not in done:
                visit(target, path | {target})

    for name in links:
        if name not in done:
            visit(name, {name})
    return closing


def _projection(source: str, target: str, parts: list[tuple[int, Matrix]]) -> Projection:
    if len(parts) == 1 and not sparse.issparse(parts[0][1]):
        return Dense(source, target, np.ascontiguousarray(parts[0][1].T), parts[0][0])
    by_source = [(delay, sparse.csr_array(matrix.T).tocoo()) for delay, matrix in parts]
    columns = ((m.row, m.col, m.data, np.full(m.nnz, delay, np.int32)) for delay, m in by_source)
    return Sparse(source, target, *map(np.concatenate, zip(*columns, strict=True)))
