"""Everything that a run carries from one step to the next."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxsnn._util.pytree import Node, array_module, evolve, static
from jaxsnn.arithmetic.base import Arithmetic, Real
from jaxsnn.arithmetic.ops import Ops
from jaxsnn.engine.encoding import Encoded
from jaxsnn.engine.feeds import Signal
from jaxsnn.network.network import Network
from jaxsnn.network.neuron import Countdown


class State(Node):
    clock: Any  # steps since the start, as an int32
    variables: dict[str, dict[str, Any]]  # by population: [*batch, size]
    history: dict[str, Signal]  # by source, as far back as its longest delay: [delay, *batch, size]
    tallies: dict[str, dict[str, Any]]  # by population and input, since the start: [*batch, size]
    batch: tuple[int, ...] = static()
    arithmetic: Arithmetic = static()


def start(net: Network, arithmetic: Arithmetic, batch: tuple[int, ...], input_batch: tuple[int, ...]) -> State:
    """The state before the first step of an encoded network."""
    ops = Ops(arithmetic, {}, np.int32(0))  # type: ignore[arg-type]
    sizes = net.sizes
    variables = {
        name: store_all(ops, population.model.start(population.load(ops)), (*batch, sizes[name]))
        for name, population in net.populations.items()
    }
    history: dict[str, Signal] = {}
    for source, size in sizes.items():
        depth = max((p.delays[-1] for p in net.projections.values() if p.source == source), default=0)
        if depth and source in net.populations:
            history[source] = _silence(net.populations[source], arithmetic, (depth, *batch, size))
        elif depth:
            history[source] = np.zeros((depth, *input_batch, size), bool)
    tallies = {
        name: {key: np.full((*batch, size), tally.start) for key, tally in arithmetic.tallies.items()}
        for name, size in sizes.items()
    }
    return State(np.int32(0), variables, history, tallies, batch, arithmetic)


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


def adopted(state: State, arithmetic: Arithmetic) -> State:
    """The same state for an arithmetic with the same storage, whose spikes may have another dtype."""
    dtype = arithmetic.spike_dtype
    history = {
        source: past.astype(dtype)
        if source in state.variables and not isinstance(past, Real) and past.dtype != dtype
        else past
        for source, past in state.history.items()
    }
    return evolve(state, history=history, arithmetic=arithmetic)


def _silence(population: Encoded, arithmetic: Arithmetic, shape: tuple[int, ...]) -> Signal:
    if population.output == "spikes":
        return np.zeros(shape, arithmetic.spike_dtype)
    return Real(_broadcast(arithmetic.encode(np.zeros(())), shape))


def _broadcast(tree: Any, shape: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: array_module(x).broadcast_to(x, shape), tree)
