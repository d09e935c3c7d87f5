"""Lanes: runs that go side by side on the same inputs, with what is gathered from each chunk.

`simulate` has one lane. A comparison has two, one per arithmetic.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util.paths import field_of, owner_of
from jaxsnn._util.pytree import Node, evolve, static
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.engine import state as states
from jaxsnn.engine.advance import Traces, advance
from jaxsnn.engine.backend import Backend
from jaxsnn.engine.delays import Signal
from jaxsnn.engine.feeds import Feed, Inputs, make_feed, widen
from jaxsnn.engine.program import Program, build
from jaxsnn.engine.stacked_inputs import StackedPoisson
from jaxsnn.engine.state import State
from jaxsnn.network.network import Network

Recorded = dict[str, Array]  # by path: [steps, *batch, neurons]


class Watch(Node):
    """What to gather, beside spike counts."""

    traces: dict[str, Any]  # by path: the neurons to record, or None for all
    means: tuple[str, ...] = static()
    lengths: Any = None  # each sample's number of steps; later ones count for nothing


class Lane(Node):
    """The state of one arithmetic's run, and what has been gathered from it."""

    state: State
    counts: dict[str, Any]  # by spiking population
    sums: dict[str, Any]  # by path, as the arithmetic accumulates them

    def totals(self, path: str) -> tuple[Any, float]:
        """A watched variable's sum over the steps, and the real value of its unit."""
        population, variable = owner_of(path), field_of(path)
        if variable == "spikes":
            return self.counts[population], 1.0
        return self.state.arithmetic.at(population).totals(self.sums[path])


class Carry(Node):
    """What changes from one chunk to the next."""

    lanes: tuple[Lane, ...]
    step: Any  # steps done in this run
    divergence: Any  # the first step at which two lanes' spikes differ, or −1: [*batch]


class Setup(Node):
    """What stays the same through a run: each lane's program and feeds."""

    programs: tuple[Program, ...]
    feeds: tuple[dict[str, Feed], ...]
    watch: Watch

    @property
    def backend(self) -> Backend:
        return self.programs[0].backend

    def on(self, backend: Backend) -> "Setup":
        return evolve(self, programs=tuple(evolve(program, backend=backend) for program in self.programs))


def prepare(
    nets: Sequence[Network], inputs: Inputs, watch: Watch, state: State | None = None, stack: int | None = None
) -> tuple[Setup, Carry]:
    """A lane for each encoded network, from `state` or from the start.

    With `stack`, the swept leaves have a first axis over that many configurations, which leads the batch.
    """
    programs, feeds, lanes = zip(*(_lane(net, inputs, watch, state, stack) for net in nets), strict=True)
    divergence = np.full((*([stack] if stack else []), *inputs.batch), -1, np.int32)
    return Setup(programs, feeds, watch), Carry(lanes, np.int32(0), divergence)


def next_inputs(setup: Setup, carry: Carry, steps: int) -> list[dict[str, Signal]]:
    """Each lane's inputs for the next `steps` steps."""
    return [
        {name: x.window(carry.step, steps, lane.state.clock, program.arithmetic.at(name)) for name, x in feeds.items()}
        for program, feeds, lane in zip(setup.programs, setup.feeds, carry.lanes, strict=True)
    ]


def advance_lanes(
    programs: Sequence[Program], watch: Watch, carry: Carry, inputs: Sequence[dict[str, Signal]], steps: int
) -> tuple[Carry, tuple[Recorded, ...]]:
    """Advance every lane by `steps` steps on its `inputs`, and gather what is watched."""
    ends = None if watch.lengths is None else watch.lengths - carry.step
    lanes, recorded, spikes = [], [], []
    for program, signals, lane in zip(programs, inputs, carry.lanes, strict=True):
        arithmetic = program.arithmetic
        state, traces = advance(program, lane.state, signals, steps, [*watch.traces, *watch.means], ends)
        spikes.append({name: _masked(traces[name]["spikes"], watch, carry.step) for name in lane.counts})
        counts = {name: program.backend.count(name, count, spikes[-1][name]) for name, count in lane.counts.items()}
        sums = {
            path: arithmetic.accumulate(total, _masked(_trace(traces, path, arithmetic), watch, carry.step))
            for path, total in lane.sums.items()
        }
        lanes.append(Lane(state, counts, sums))
        recorded.append({path: _trace(traces, path, arithmetic, neurons) for path, neurons in watch.traces.items()})
    divergence = carry.divergence
    if len(spikes) == 2 and spikes[0]:
        first = functools.reduce(jnp.minimum, [_first_difference(x, spikes[1][name]) for name, x in spikes[0].items()])
        divergence = jnp.where((divergence < 0) & (first < steps), carry.step + first, divergence)
    return Carry(tuple(lanes), carry.step + steps, divergence), tuple(recorded)


def _lane(
    net: Network, inputs: Inputs, watch: Watch, state: State | None, stack: int | None
) -> tuple[Program, dict[str, Feed], Lane]:
    arithmetic, batch = net.encoding, inputs.batch
    assert arithmetic is not None
    # Configurations that share their inputs have them read, drawn and weighted only once.
    shared = not any(isinstance(source, StackedPoisson) for source in inputs.sources.values())
    batch, fed = ((stack, *batch), (1 if shared else stack, *batch)) if stack else (batch, batch)
    if stack is None:
        _refuse_stacked(net)
    net = evolve(net, populations=states.with_rank(len(batch) + 1, net.populations))
    fresh = states.start(net, arithmetic, batch, fed, inputs.key)
    if state is not None:
        states.check_fits(state, fresh)
    state = fresh if state is None else states.adopted(state, net.populations, arithmetic)
    state = state if inputs.seed is None else evolve(state, key=fresh.key)
    feeds, history, tallies = {}, dict(state.history), dict(state.tallies)
    for name, channels, _ in net.inputs:
        past = history[name].rows if name in history else None
        feeds[name], notes = make_feed(name, inputs.sources[name], channels, fed, arithmetic.at(name), past)
        tallies[name] = _with_input_notes(tallies[name], notes, arithmetic)
        if past is not None:
            history[name] = evolve(history[name], rows=widen(past, feeds[name].kind, arithmetic.at(name)))
    program = build(net, arithmetic, {name: feed.kind for name, feed in feeds.items()})

    count_dtype = np.int32 if arithmetic.spike_dtype == bool else arithmetic.spike_dtype
    counts = {name: np.zeros((*batch, net.sizes[name]), count_dtype) for name in program.spiking}
    summed = [path for path in watch.means if not path.endswith(".spikes")]
    sums = {path: arithmetic.zero_total((*batch, net.sizes[owner_of(path)])) for path in summed}
    return program, feeds, Lane(evolve(state, history=history, tallies=tallies), counts, sums)


def _refuse_stacked(net: Network) -> None:
    ranks = [(p, 1) for p in net.populations.values()] + [
        (p.weights, len(p.weight_shape)) for p in net.projections.values()
    ]
    if any(np.ndim(leaf) > rank for item, rank in ranks for leaf in jax.tree.leaves(item)):
        raise ValueError("the network's leaves are stacked over several configurations; run it under jax.vmap")


def _with_input_notes(tallies: dict[str, Any], notes: Mapping[str, Array], arithmetic: Arithmetic) -> dict[str, Any]:
    return tallies | {
        key: arithmetic.tallies[key].combine(tallies[key], x[..., : tallies[key].shape[-1]]) for key, x in notes.items()
    }


def _trace(traces: Traces, path: str, arithmetic: Arithmetic, neurons: Array | None = None) -> Array:
    population, variable = owner_of(path), field_of(path)
    trace = traces[population][variable]
    trace = trace if variable == "spikes" else arithmetic.observe(trace)
    return trace if neurons is None else trace[..., neurons]


def _masked(trace: Array, watch: Watch, start: Array) -> Array:
    if watch.lengths is None:
        return trace
    steps = (start + jnp.arange(len(trace), dtype=jnp.int32)).reshape(-1, *[1] * (trace.ndim - 1))
    return jnp.where(steps < watch.lengths[None, ..., None], trace, jnp.zeros_like(trace))


def _first_difference(a: Array, b: Array) -> Array:
    """The first step at which two chunks of spikes differ, or their length. Over time first, since that vectorises."""
    steps = np.arange(len(a) + 1, dtype=np.uint8 if len(a) < 256 else np.int32)
    return jnp.where(a != b, steps[:-1].reshape(-1, *[1] * (a.ndim - 1)), steps[-1]).min(0).min(-1).astype(jnp.int32)
