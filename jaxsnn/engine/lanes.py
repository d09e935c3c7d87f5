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

from jaxsnn._util import parallel
from jaxsnn._util.paths import field_of, owner_of
from jaxsnn._util.pytree import Node, evolve, static
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.engine import state as states
from jaxsnn.engine.advance import Traces, advance
from jaxsnn.engine.feeds import Feed, Inputs, Signal, make_feed, widen
from jaxsnn.engine.kernel_programs import scan_neurons
from jaxsnn.engine.program import Program, build
from jaxsnn.engine.state import State
from jaxsnn.network.network import Network

Recorded = dict[str, Array]  # by path: [steps, *batch, neurons]


class Watch(Node):
    """What to gather, beside spike counts."""

    traces: dict[str, Any]  # by path: the neurons to record, or None for all
    means: tuple[str, ...] = static()
    lengths: Any = None  # each sample's number of steps; later ones count for nothing


class Lane(Node):
    state: State
    counts: dict[str, Any]  # by spiking population
    sums: dict[str, Any]  # by path, as the arithmetic accumulates them

    def totals(self, path: str) -> tuple[Any, float]:
        """A watched variable's sum over the steps, and the real value of its unit."""
        population, variable = owner_of(path), field_of(path)
        return (self.counts[population], 1.0) if variable == "spikes" else self.state.arithmetic.totals(self.sums[path])


class Progress(Node):
    lanes: tuple[Lane, ...]
    step: Any  # steps done in this run
    divergence: Any  # the first step at which two lanes' spikes differ, or −1: [*batch]


class Setup(Node):
    """What stays the same through a run: each lane's program and feeds."""

    programs: tuple[Program, ...]
    feeds: tuple[dict[str, Feed], ...]
    watch: Watch
    cores: int = static()  # that the run has to itself
    copies: int = static(default=1)  # of the run, under a user's vmap, where that is known


def prepare(
    nets: Sequence[Network], inputs: Inputs, watch: Watch, state: State | None = None, stack: int | None = None
) -> tuple[Setup, Progress]:
    """A lane for each encoded network, from `state` or from the start.

    With `stack`, the swept leaves have a first axis over that many configurations, which leads the batch.
    """
    programs, feeds, lanes = zip(*(_lane(net, inputs, watch, state, stack) for net in nets), strict=True)
    divergence = np.full((*([stack] if stack else []), *inputs.batch), -1, np.int32)
    return Setup(programs, feeds, watch, parallel.free_cores()), Progress(lanes, np.int32(0), divergence)


def run_chunk(setup: Setup, progress: Progress, length: int) -> tuple[Progress, tuple[Recorded, ...]]:
    """Advance every lane by `length` steps."""
    return advance_lanes(setup.programs, setup.watch, progress, windows(setup, progress, length), length)


def windows(setup: Setup, progress: Progress, length: int) -> list[dict[str, Signal]]:
    """Each lane's inputs for the next `length` steps."""
    return [
        {name: feed.window(progress.step, length, lane.state.clock, program.arithmetic) for name, feed in feeds.items()}
        for program, feeds, lane in zip(setup.programs, setup.feeds, progress.lanes, strict=True)
    ]


def advance_lanes(
    programs: Sequence[Program], watch: Watch, progress: Progress, inputs: Sequence[dict[str, Signal]], length: int
) -> tuple[Progress, tuple[Recorded, ...]]:
    ends = None if watch.lengths is None else watch.lengths - progress.step
    lanes, recorded, spikes = [], [], []
    for program, signals, lane in zip(programs, inputs, progress.lanes, strict=True):
        arithmetic = program.arithmetic
        state, traces = advance(program, lane.state, signals, length, [*watch.traces, *watch.means], ends)
        spikes.append({name: _masked(traces[name]["spikes"], watch, progress.step) for name in lane.counts})
        counts = {name: _counted(program, count, spikes[-1][name]) for name, count in lane.counts.items()}
        sums = {
            path: arithmetic.accumulate(total, _masked(_trace(traces, path, arithmetic), watch, progress.step))
            for path, total in lane.sums.items()
        }
        lanes.append(Lane(state, counts, sums))
        recorded.append({path: _trace(traces, path, arithmetic, neurons) for path, neurons in watch.traces.items()})
    divergence = progress.divergence
    if len(spikes) == 2 and spikes[0]:
        first = functools.reduce(jnp.minimum, [_first_difference(x, spikes[1][name]) for name, x in spikes[0].items()])
        divergence = jnp.where((divergence < 0) & (first < length), progress.step + first, divergence)
    return Progress(tuple(lanes), progress.step + length, divergence), tuple(recorded)


def _lane(
    net: Network, inputs: Inputs, watch: Watch, state: State | None, stack: int | None
) -> tuple[Program, dict[str, Feed], Lane]:
    arithmetic, batch = net.encoding, inputs.batch
    assert arithmetic is not None
    # Configurations share their inputs, which are then read, drawn and weighted only once.
    batch, fed = ((stack, *batch), (1, *batch)) if stack else (batch, batch)
    if stack is None:
        _refuse_stacked(net)
    net = evolve(net, populations=jax.tree.map(functools.partial(_with_rank, len(batch) + 1), net.populations))
    fresh = states.start(net, arithmetic, batch, fed)
    if state is not None:
        states.check_fits(state, fresh)
    state = fresh if state is None else states.adopted(state, arithmetic)
    feeds, history, tallies = {}, dict(state.history), dict(state.tallies)
    for name, channels, _ in net.inputs:
        feeds[name], notes = make_feed(name, inputs.sources[name], channels, fed, arithmetic, history.get(name))
        tallies[name] = _with_input_notes(tallies[name], notes, arithmetic)
        if name in history:
            history[name] = widen(history[name], feeds[name].kind, arithmetic)
    program = build(net, arithmetic, {name: feed.kind for name, feed in feeds.items()})

    count_dtype = np.int32 if arithmetic.spike_dtype == bool else arithmetic.spike_dtype
    counts = {name: np.zeros((*batch, net.sizes[name]), count_dtype) for name in program.spiking}
    summed = [path for path in watch.means if not path.endswith(".spikes")]
    sums = {path: arithmetic.zero_total((*batch, net.sizes[owner_of(path)])) for path in summed}
    return program, feeds, Lane(evolve(state, history=history, tallies=tallies), counts, sums)


def _refuse_stacked(net: Network) -> None:
    ranks = [(p, 1) for p in net.populations.values()] + [(p, p.weight_rank) for p in net.projections.values()]
    if any(np.ndim(leaf) > rank for item, rank in ranks for leaf in jax.tree.leaves(item)):
        raise ValueError("the network's leaves are stacked over several configurations; run it under jax.vmap")


def _with_rank(rank: int, operand: Any) -> Any:
    """An operand of [neurons] or [configurations, neurons], with an axis for each of the batch's."""
    shape = np.shape(operand)
    return operand.reshape(*shape[:-1], *[1] * (rank - len(shape)), shape[-1]) if shape else operand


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


def _counted(program: Program, counts: Array, spikes: Array) -> Array:
    by_kernel = scan_neurons(program, _count_step, (), counts, spikes, len(spikes))
    return by_kernel[0] if by_kernel else counts + _count(spikes)


def _count_step(shared: Any, counts: Array, spikes: Array) -> tuple[Array, Any]:
    return counts + spikes.astype(bool).astype(counts.dtype), ()


@jax.custom_jvp
def _count(spikes: Array) -> Array:
    # Booleans are summed several times faster than floats.
    counts = jnp.sum(spikes.astype(bool), axis=0, dtype=jnp.uint8 if len(spikes) < 256 else jnp.int32)
    return counts.astype(jnp.int32 if spikes.dtype == bool else spikes.dtype)


_count.defjvps(lambda tangent, counts, spikes: tangent.sum(0) if spikes.dtype != bool else tangent[0])
