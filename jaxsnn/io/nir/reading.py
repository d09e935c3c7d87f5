"""NIR graphs as networks: neuron nodes become populations, and all that lies between them folds into projections."""

import graphlib
import math
import warnings
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxsnn._util import checks
from jaxsnn.io.nir.chains import Chain, multiplied_out, product, shared
from jaxsnn.io.nir.graph import MAX_CONNECTIONS, MAX_VALUES, GraphNode, check_size, naming, per_element, read_graph
from jaxsnn.io.nir.layers import LAYERS, Layer, Matrix
from jaxsnn.io.nir.neurons import NEURONS, discretize, neuron_shape, without_round_off
from jaxsnn.io.nir.settings import Reading, Resets, choose_reading
from jaxsnn.models.lif import Leaky
from jaxsnn.network.network import Network
from jaxsnn.network.neuron import Neuron
from jaxsnn.network.projection import Projection
from jaxsnn.network.projections import Dense, Sparse
from jaxsnn.network.units import steps_in
from jaxsnn.network.windows import Shape


class Term(NamedTuple):
    """weights @ source(t − delay). The source None is the constant 1."""

    source: str | None
    delay: int
    # A chain is multiplied out as late as can be, since it may turn out to be a projection with shared weights.
    weights: Chain | Matrix | Callable[..., Projection]


Signal = list[Term]  # their sum


class Imported(NamedTuple):
    net: Network
    input_shapes: dict[str, Shape]  # of one step
    outputs: list[str]  # the population behind each Output node
    reading: Reading


def from_nir(
    graph: Any,
    dt: float | None = None,
    reset: Resets = None,
    *,
    source: str | None = None,
    single_spike: bool = False,
    min_v: float | None = None,
) -> Network:
    """The network of a NIR graph, with the neurons of the tool that wrote it.

    Args:
        graph: The path of a .nir file, or a `nir.NIRGraph`.
        dt: The time step in seconds that the tool ran and exported with. It may be left out for snnTorch,
            Sinabs and Spyx, and for a file that records it.
        reset: Replaces the source's default reset, which a file can't record: "zero", "subtract", "none",
            "snntorch-subtract", "snntorch-zero", "snntorch-subtract-no-delay", or the number to reset to.
            A mapping sets it by node name, with "*" for the other nodes.
        source: The tool that wrote the graph: "snntorch", "norse", "rockpool", "sinabs", "spyx" or
            "spikingjelly", or "nir" for NIR's own equations. It is needed unless the metadata names it, as
            that of `to_nir` does, or `reset` is one of snnTorch's.
        single_spike: The Sinabs or Rockpool neurons were built to fire at most once in a step.
        min_v: A floor under v in every spiking neuron, which a file can't record. It is −1 in a network that Sinabs's
            `from_model` converted.

    Returns:
        A network whose populations and inputs have the names of their nodes.
    """
    return import_nir(graph, dt, reset, source=source, single_spike=single_spike, min_v=min_v).net


def import_nir(
    graph: Any,
    dt: float | None = None,
    reset: Resets = None,
    *,
    source: str | None = None,
    single_spike: bool = False,
    min_v: float | None = None,
) -> Imported:
    """`from_nir`, and what else the command needs to know about the graph."""
    written = read_graph(graph)
    for name, node in written.nodes.items():
        if node.kind not in ("Input", *NEURONS, *LAYERS):
            raise ValueError(f"NIR node {name!r} is a {node.kind}, which jaxsnn can't run")
    reading = choose_reading(written, source, dt, reset, single_spike, min_v)
    nodes = reading.tool.repair(written.nodes)
    layers = _layers(nodes)

    populations: dict[str, Neuron] = {}
    outputs, links = [], {}
    sizes = {name: math.prod(layer.shape) for name, layer in layers.items()}
    for name, signal in _fold(nodes, layers, sizes, reading.dt).items():
        node, shape = nodes[name], layers[name].shape
        if node.kind == "Output" and (sender := _passed_on(signal, sizes)) and nodes[sender].kind in NEURONS:
            outputs.append(sender)
            continue
        if reading.tool.fires_late and name in reading.resets:
            # Firing on the previous step's v is the same as hearing everything one step later.
            signal = [term._replace(delay=term.delay + 1) for term in signal]
        offset = next((_dense(term.weights).ravel() for term in signal if term[:2] == (None, 0)), np.zeros(sizes[name]))
        with naming(name, node):
            if node.kind == "Output":
                outputs.append(name)
                populations[name], gain = Leaky(len(offset), decay=0.0, bias=offset), np.ones_like(offset)
            else:
                populations[name], gain = discretize(name, nodes, shape, offset, reading)
            links[name] = _weighted([term for term in signal if term[:2] != (None, 0)], gain, sizes)
    inputs = {name: layer.shape for name, layer in layers.items() if nodes[name].kind == "Input"}
    net = _connect(populations, links, inputs)
    if reading.source == "jaxsnn" and "source" in written.metadata:
        net = without_round_off(net)
    return Imported(net, inputs, outputs, reading)


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _layers(nodes: dict[str, GraphNode]) -> dict[str, Layer]:
    """Each node's output shape, and its matrix if it is stateless, in order of distance from the inputs."""
    targets: dict[str, list[str]] = {name: [] for name in nodes}
    for name, node in nodes.items():
        for source in node.sources:
            targets[source].append(name)
    layers: dict[str, Layer] = {}
    connections = 0
    neurons = sorted((name for name in nodes if nodes[name].kind in NEURONS), key=lambda n: bool(nodes[n].sources))
    for roots in [name for name in nodes if nodes[name].kind == "Input"], *([name] for name in neurons):
        queue: list[tuple[str, Shape | None]] = [(name, None) for name in roots]
        for name, arriving in queue:
            if name not in layers:
                with naming(name, nodes[name]):
                    layers[name] = _layer(nodes[name], arriving)
                    connections += (own := 0 if layers[name].slide else layers[name].connections)
                    check_size("connections", own)
                    check_size("connections, with the nodes before it", connections, 2 * MAX_CONNECTIONS)
                queue += [(target, layers[name].shape) for target in targets[name]]
    values = 0
    for name, layer in layers.items():
        values += math.prod(layer.shape)
        with naming(name, nodes[name]):
            check_size("values, with the nodes before it", values, MAX_VALUES)
    for name, node in nodes.items():
        with naming(name, node):
            if name not in layers:
                raise ValueError("no input or neuron leads to it")
            shapes = {source: layers[source].shape for source in node.sources if source in layers}
            neuron = [layers[name].shape] * (node.kind in NEURONS)
            if len(set(map(math.prod, [*shapes.values(), *neuron]))) > 1 or (shapes and node.kind == "Input"):
                raise ValueError(f"it can't add up the signals that arrive, whose shapes are {shapes}")
    return layers


def _layer(node: GraphNode, arriving: Shape | None) -> Layer:
    if node.kind == "Input":
        check_size("axes", np.size(node.field("shape")), 32)
        lengths = node.numbers("shape").ravel().tolist()
        return Layer(tuple(checks.whole_number("a length in its shape", n, low=1) for n in lengths) or (1,))
    if node.kind in NEURONS:
        return Layer(neuron_shape(node, arriving))
    assert arriving is not None
    return LAYERS[node.kind](node, arriving)


def _fold(nodes: dict[str, GraphNode], layers: dict[str, Layer], sizes: dict[str, int], dt: float) -> dict[str, Signal]:
    """What arrives at each neuron and Output node, in terms of the inputs and the neurons."""
    stateless = {name: node.sources for name, node in nodes.items() if node.kind in LAYERS}
    try:
        order = list(graphlib.TopologicalSorter(stateless).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"the NIR loop {' → '.join(map(repr, error.args[1]))} has no neuron in it") from None
    signals: dict[str, Signal] = {}

    def arriving(name: str) -> Signal:
        with naming(name, nodes[name]):
            return _sum([term for source in nodes[name].sources for term in signals[source]], sizes)

    for name in nodes.keys() - stateless.keys():
        signals[name] = [Term(name, 0, ())]
    for name in filter(stateless.__contains__, order):
        node, layer, signal = nodes[name], layers[name], arriving(name)
        with naming(name, node):
            if node.kind == "Delay":
                signal = _delayed(signal, per_element("delay", node.numbers("delay"), layer.shape), sizes, dt)
            if layer.factors is not None:
                layer.factors()  # so that a mistake in them is reported under this node's name
            if layer.matrix is not None:
                signal = [_through(layer, term) for term in signal]
            if layer.bias is not None and (bias := layer.bias()).any():
                signal = _sum([*signal, Term(None, 0, bias[:, None])], sizes)
            # Branches with different delays or kernels double the terms each time that they part and join.
            check_size("sources at different delays", len(signal), 10**4)
        signals[name] = signal
    return {name: arriving(name) for name in layers if nodes[name].kind in (*NEURONS, "Output")}


def _through(layer: Layer, term: Term) -> Term:
    assert layer.matrix is not None
    if isinstance(term.weights, tuple):
        return term._replace(weights=(*term.weights, layer))
    if term.source is None and layer.slide:
        return term._replace(weights=layer.slide.apply(_dense(term.weights)))
    _warn_if_untied((layer,))
    check_size("connections", layer.connections)
    return term._replace(weights=product(layer.matrix(), term.weights))


def _slides(term: Term) -> bool:
    return isinstance(term.weights, tuple) and any(layer.slide for layer in term.weights)


def _matrix(term: Term, sizes: dict[str, int]) -> Matrix:
    if not isinstance(term.weights, tuple):
        return term.weights
    matrix = multiplied_out(term.weights, sizes[str(term.source)])
    _warn_if_untied(term.weights)
    return matrix


def _warn_if_untied(chain: Chain) -> None:
    if any(layer.slide and layer.slide.kernel is not None for layer in chain):
        warnings.warn(
            "a convolution of this NIR graph was multiplied out with the nodes beside it, so its places share no "
            "weights in training; a kernel is kept where only poolings and factors per channel stand beside it",
            stacklevel=2,
        )


def _sum(terms: Signal, sizes: dict[str, int]) -> Signal:
    """The terms, with those of one source and delay added up, unless their weights are shared or may yet be."""
    total: dict[Any, Term] = {}
    for position, term in enumerate(terms):
        key = position if _slides(term) or callable(term.weights) else term[:2]
        total[key] = term._replace(weights=_matrix(total[key], sizes) + _matrix(term, sizes)) if key in total else term
    return list(total.values())


def _weighted(signal: Signal, gain: np.ndarray, sizes: dict[str, int]) -> Signal:
    """The terms times each target's gain, with every chain turned into a projection or a matrix."""

    def weights(term: Term) -> Any:
        projection = shared(term.weights, gain) if isinstance(term.weights, tuple) else None
        return projection or sparse.diags_array(gain) @ _matrix(term, sizes)

    return _sum([term._replace(weights=weights(term)) for term in signal], sizes)


def _delayed(signal: Signal, delays: np.ndarray, sizes: dict[str, int], dt: float) -> Signal:
    distinct, terms = np.unique(delays), []
    check_size("values at its different delays", len(distinct) * len(delays) * len(signal))
    for term in signal:
        longest = term.delay + int(steps_in(distinct[-1], dt, "the delay"))
        check_size("values to hold back", longest * (1 if term.source is None else sizes[term.source]))
        if len(distinct) == 1:
            terms.append(term._replace(delay=longest))
            continue
        matrix = sparse.csr_array(_matrix(term, sizes))
        for delay in distinct:
            rows = sparse.diags_array((delays == delay).astype(float), format="csr") @ matrix
            terms.append(Term(term.source, term.delay + int(steps_in(delay, dt, "the delay")), rows))
    return _sum(terms, sizes)


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _passed_on(signal: Signal, sizes: dict[str, int]) -> str | None:
    """The source that a signal is a plain copy of."""
    if len(signal) != 1 or signal[0].delay or _slides(signal[0]):
        return None
    matrix = _matrix(signal[0], sizes)
    rows, columns = matrix.shape
    identity = rows == columns == (matrix != 0).sum() and (matrix.diagonal() == 1).all()
    return signal[0].source if identity and sparse.issparse(matrix) else None


def _connect(populations: dict[str, Neuron], links: dict[str, Signal], inputs: dict[str, Shape]) -> Network:
    closing = _closing_loops(links)
    constant = unused_name("constant", [*populations, *inputs])
    projections: dict[str, Projection] = {}
    for target, signal in links.items():
        for source in dict.fromkeys(term.source for term in signal):
            # A link that closes a loop takes a step, if it has no delay of its own.
            parts = [(d or int((s, target) in closing), weights) for s, d, weights in signal if s == source]
            if source is None:  # a bias that is delayed
                source, populations[constant] = constant, Leaky(1, decay=0.0, bias=1.0)
            made = [make(source, target, delay=delay) for delay, make in parts if callable(make)]
            if matrices := [part for part in parts if not callable(part[1])]:
                made.append(_projection(source, target, matrices))
            for projection in made:
                projections[unused_name(f"{source}_to_{target}", [*populations, *projections])] = projection
    return Network(populations, projections, {name: math.prod(shape) for name, shape in inputs.items()})


def _closing_loops(links: dict[str, Signal]) -> set[tuple[str, str]]:
    """The undelayed links that lead back, walking from the inputs. They carry the previous step's output."""
    closing, done = set(), set()

    def visit(source: str, path: set[str]) -> None:
        done.add(source)
        for target in (target for target, signal in links.items() if any(t[:2] == (source, 0) for t in signal)):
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
