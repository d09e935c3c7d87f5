"""Everything that a run carries from one step to the next."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsnn._util.memory import check_memory
from jaxsnn._util.pytree import Node, array_module, evolve, static
from jaxsnn.arithmetic.base import Arithmetic, Real
from jaxsnn.arithmetic.ops import Ops
from jaxsnn.arithmetic.stream import Key, Stream
from jaxsnn.engine.delays import Ring, Signal
from jaxsnn.engine.encoding import Encoded
from jaxsnn.network.network import Network
from jaxsnn.network.neuron import Countdown

SIDES = ("pre", "post")


class Synapses(NamedTuple):
    """The state of a plastic projection, as stored values. The pairs are for its senders and for its targets."""

    weights: Any  # [*batch, edges]
    traces: tuple[dict[str, Any], ...]
    tallies: tuple[dict[str, Any], ...]


class State(Node):
    """Where a run stands, as `init` and `simulate` give it. It is a pytree, so it can be the carry of a scan.

    Attributes:
        clock: The steps since the start.
        variables: By population and name, the variables that its model keeps: [*batch, neurons], as stored values.
        history: The spikes that are still on their way.
        tallies: By population and input, what the arithmetic has counted since the start, such as overflows.
        key: The seed and the number of each sample, from which its random draws follow.
        synapses: By plastic projection, its `weights` and its two sides' `traces`, as stored values.
        batch: () or (samples,).
        arithmetic: The one that the values are in.
    """

    clock: Any
    variables: dict[str, dict[str, Any]]
    history: dict[str, Ring]
    tallies: dict[str, dict[str, Any]]
    key: Key
    synapses: dict[str, Synapses]
    batch: tuple[int, ...] = static()
    arithmetic: Arithmetic = static()

    @property
    def weights(self) -> dict[str, Any]:
        """By plastic projection, the weights that it has now, as real numbers: [*batch, edges]."""
        return {name: self.arithmetic.at(name).decode(x.weights, "weight") for name, x in self.synapses.items()}

    @property
    def all_tallies(self) -> dict[str, dict[str, Any]]:
        """`tallies`, and those of each plastic projection's sides under names such as "in.pre"."""
        sides = ((name, *side) for name, x in self.synapses.items() for side in zip(SIDES, x.tallies, strict=True))
        return self.tallies | {f"{name}.{side}": tallies for name, side, tallies in sides}


def start(
    net: Network, arithmetic: Arithmetic, batch: tuple[int, ...], input_batch: tuple[int, ...], key: Key
) -> State:
    """The state before the first step of an encoded network."""
    sizes, by_delay = net.sizes, sorted(net.projections.values(), key=lambda p: p.delays[-1])
    depths = {p.source: p.delays[-1] for p in by_delay if p.delays[-1]}  # the longest delay comes last, and stays
    # A run holds two states at a time, each with at least a variable and a spike count for every neuron.
    least = 2 * math.prod(batch) * sum(size * (8 + depths.get(name, 0)) for name, size in sizes.items())
    check_memory(least, "the network's state, with the spikes that its delays hold,", "run fewer samples at once")
    key, variables = spread_key(key, batch), {}
    tallies = {name: _no_tallies(arithmetic.at(name), (*batch, size)) for name, size in sizes.items()}
    for name, population in net.populations.items():
        before: Any = np.int32(-1)
        stream = Stream(key, name, before, np.arange(sizes[name], dtype=np.int32))  # type: ignore[arg-type]
        ops = Ops(arithmetic.at(name), tallies[name], before, stream)
        variables[name] = store_all(ops, population.model.start(population.load(ops)), (*batch, sizes[name]))
        tallies[name] = ops.tallies
    history = {}
    for source, depth in depths.items():
        if source in net.populations:
            rows = _silence(net.populations[source], arithmetic, (depth, *batch, sizes[source]))
        else:
            rows = np.zeros((depth, *input_batch, sizes[source]), bool)
        history[source] = Ring(rows, np.int32(0))
    synapses = {name: _synapses(p, sizes, arithmetic, batch) for name, p in net.projections.items() if p.plastic}
    return State(np.int32(0), variables, history, tallies, key, synapses, batch, arithmetic)


def _no_tallies(arithmetic: Arithmetic, shape: tuple[int, ...]) -> dict[str, Any]:
    return {key: np.full(shape, tally.start) for key, tally in arithmetic.tallies.items()}


def _synapses(p: Any, sizes: Mapping[str, int], arithmetic: Arithmetic, batch: tuple[int, ...]) -> Synapses:
    shapes, zero = [(*batch, sizes[p.source] * len(p.delays)), (*batch, sizes[p.target])], np.zeros(())
    traces = [dict.fromkeys(names, arithmetic.encode(zero)) for names in p.traces]
    return Synapses(
        _broadcast(with_rank(len(batch) + 1, p.weights), (*batch, *p.weight_shape)),
        tuple(map(_broadcast, traces, shapes)),
        tuple(_no_tallies(arithmetic, shape) for shape in shapes),
    )


def with_rank(rank: int, operands: Any) -> Any:
    """Operands of [neurons] or [configurations, neurons], with an axis for each of the batch's."""
    return jax.tree.map(
        lambda x: x.reshape(*x.shape[:-1], *[1] * (rank - x.ndim), x.shape[-1]) if np.shape(x) else x, operands
    )


def spread_key(key: Key, batch: tuple[int, ...]) -> Key:
    """A key of [*batch, 1], from arrays that broadcast against the batch."""
    return Key(*(_broadcast(x[..., None], (*batch, 1)) for x in key))


def store_all(ops: Ops, values: Mapping[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    """A model's variables in stored form, with an entry per neuron."""

    def stored(name: str, value: Any) -> Any:
        if isinstance(value, Countdown):
            return Countdown(array_module(value).asarray(value.left, np.int32))
        return value if name == "spikes" else ops.store(value)

    return _broadcast({name: stored(name, value) for name, value in values.items()}, shape)


def check_fits(state: State, fresh: State) -> None:
    """Refuse a state that another network, arithmetic or batch size made."""

    def layout(of: State) -> dict[str, Any]:
        variables = {f"{p}.{name}": jax.tree.leaves(x)[0] for p in of.variables for name, x in of.variables[p].items()}
        for p, each in of.synapses.items():
            traces = {
                f"{side}.{name}": x for side, own in zip(SIDES, each.traces, strict=True) for name, x in own.items()
            }
            variables |= {
                f"{p}.{name}": jax.tree.leaves(x)[0] for name, x in ({"weights": each.weights} | traces).items()
            }
        shapes = {name: f"{x.shape} and dtype {x.dtype}" for name, x in variables.items()}
        return shapes | {f"the delay buffer of {s!r}": jax.tree.leaves(x)[0].shape for s, x in of.history.items()}

    if not isinstance(state, State):
        raise ValueError(f"state is a {type(state).__name__}; expected run.state or the result of snn.init")
    if state.arithmetic.storage != fresh.arithmetic.storage:
        raise ValueError(f"the state is in {state.arithmetic}, and this run in {fresh.arithmetic}")
    given, expected = layout(state), layout(fresh)
    for name in sorted(given | expected):
        if given.get(name) != expected.get(name):
            raise ValueError(f"in the state, {name} has shape {given.get(name)}; this run expects {expected.get(name)}")


def adopted(state: State, populations: Mapping[str, Any], arithmetic: Arithmetic) -> State:
    """The same state for an arithmetic with the same storage. Its spikes may change dtype."""
    dtypes = {name: arithmetic.dtype_of_spikes(population.count_dtype) for name, population in populations.items()}
    history = {
        source: evolve(ring, rows=ring.rows.astype(dtypes[source]))
        for source, ring in state.history.items()
        if source in dtypes and not isinstance(ring.rows, Real) and ring.rows.dtype != dtypes[source]
    }
    return evolve(state, history=state.history | history, arithmetic=arithmetic)


def _silence(population: Encoded, arithmetic: Arithmetic, shape: tuple[int, ...]) -> Signal:
    if population.output == "spikes":
        return np.zeros(shape, arithmetic.dtype_of_spikes(population.count_dtype))
    return Real(_broadcast(arithmetic.encode(np.zeros(())), shape))


def _broadcast(tree: Any, shape: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: array_module(x).broadcast_to(x, shape), tree)
