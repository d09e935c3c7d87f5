"""Step only the neurons that activity has reached, with exactly the result of stepping all.

A neuron whose state is a fixed point of its step stays there until input arrives. So a segment may
run on an active set: the restless neurons, those that have fired, and their targets. When a
neuron fires for the first time its targets were missing, so the set grows and the segment is
replayed. The set never shrinks: under `floor`, a negative value does not decay back to rest.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsnn._util.paths import owner_of
from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.ops import NoStream
from jaxsnn.backends.job import Job, describe
from jaxsnn.backends.plan import LEAST_SAVING, REBUILD_WORK, SMALLEST_ACTIVE_SET, make_plan
from jaxsnn.backends.selection import select
from jaxsnn.backends.xla import Xla
from jaxsnn.drivers.segments import Runner, Segment
from jaxsnn.engine.advance import advance
from jaxsnn.engine.encoding import take_neurons
from jaxsnn.engine.lanes import Carry, Setup
from jaxsnn.engine.program import Link, Program
from jaxsnn.engine.state import State
from jaxsnn.network.wiring import Edges, power_of_two, senders_of

Members = dict[str, np.ndarray]  # by population: the rising indices of the neurons that are stepped


class ActiveSet:
    """Runs a job for as long as it pays to leave most neurons of the `sleeping` populations out."""

    def __init__(self, setup: Setup, carry: Carry, job: Job, sleeping: Collection[str]) -> None:
        self.setup, self.carry, self.job, self.program = setup, carry, job, setup.programs[0]
        # The neurons whose edges are in the set. Restless ones, and those that inputs reach, will likely fire.
        self.senders = {name: np.zeros(self.program.populations[name].size, bool) for name in sleeping}
        self.senders = self._reached()
        self.rested: list[Any] = []  # by lane: the tallies after a step at rest
        for program, lane in zip(setup.programs, carry.lanes, strict=True):
            try:
                restless, rested = _rest(evolve(program, links={}, backend=Xla()), evolve(lane.state, key=None))
            except NoStream:  # a neuron that draws random numbers is never at rest
                restless, rested = dict.fromkeys(sleeping, True), None
            self.rested.append(rested)
            self.senders = {name: known | np.asarray(restless[name]) for name, known in self.senders.items()}

    def run(self, on_segment: Callable[[Segment], None]) -> tuple[Carry, int]:
        """Run until the end, or until the set no longer pays. Returns the carry and the steps done."""
        steps, width = self.job.steps, self.job.width
        chunk = make_plan(replace(self.job, active_set=True)).chunk
        request = self.job.request._replace(chunk=chunk)
        done, stride, whole, rebuilt = 0, 4 * chunk, None, 0
        plans = {}
        # Rebuilding may use up half of what has been saved, and an advance of a tenth of the run.
        while done < steps and rebuilt <= width * (done / 2 + steps / 10) and (members := self._members()):
            rebuilt += REBUILD_WORK
            whole = whole or jax.tree.map(np.array, self.carry)
            setup = self._restricted(members)
            carry = _each_population(lambda name, x: x.take(members[name], -1), members, whole)
            if (sizes := tuple(map(len, members.values()))) not in plans:
                plan, planned = select(setup, carry, replace(describe(setup, carry, steps, request), active_set=True))
                plans[sizes] = plan, planned.backend
            runner = Runner(plans[sizes][0], setup.on(plans[sizes][1]), carry)
            recorded = {path: owner_of(path) for path, some in self.setup.watch.traces.items() if some is None}
            columns = {path: members[name] for path, name in recorded.items() if name in members}
            while done < steps:
                after, segment = runner.attempt(done, min(done + stride, steps))
                if self._found_senders(after, members):
                    stride = max(4, stride // chunk // 2) * chunk
                    break
                runner.carry, done, stride = after, done + segment.steps, 2 * max(segment.steps, chunk)
                on_segment(segment._replace(columns=columns))
            if done and self.rested:
                # Whoever is outside the set has now rested, which may set a tally such as its margin.
                for lane in whole.lanes:
                    rested = self.rested.pop(0)
                    lane.state.tallies.update({name: jax.tree.map(np.array, rested[name]) for name in members})
            put_back = functools.partial(_put_back, members)
            whole = _each_population(put_back, members, jax.device_get(runner.carry), whole)
        return whole or self.carry, done

    def _members(self) -> Members:
        if any(LEAST_SAVING * np.count_nonzero(known) > len(known) for known in self.senders.values()):
            return {}  # without following their edges
        members = {}
        for name, awake in self._reached().items():
            for path, neurons in self.setup.watch.traces.items():
                if neurons is not None and owner_of(path) == name:
                    awake[neurons] = True
            capacity = power_of_two(int(awake.sum()), SMALLEST_ACTIVE_SET)
            if LEAST_SAVING * capacity > len(awake):
                return {}
            # Sleeping neurons fill the spare places, so no place is a special case.
            awake[np.flatnonzero(~awake[:capacity])[: capacity - np.count_nonzero(awake)]] = True
            members[name] = np.flatnonzero(awake)
        return members

    def _reached(self) -> dict[str, np.ndarray]:
        reached = {name: senders.copy() for name, senders in self.senders.items()}
        for link in self.program.links.values():
            if link.target in reached:
                reached[link.target][link.wiring.post[self._live_edges(link)]] = True  # type: ignore[attr-defined]
        return reached

    def _live_edges(self, link: Link) -> np.ndarray:
        edges: Any = link.wiring
        if link.source not in self.senders:
            return np.arange(len(edges.post))
        rows = _senders(np.flatnonzero(self.senders[link.source]), len(self.senders[link.source]), link)
        counts = edges.offsets[rows + 1] - edges.offsets[rows]
        return np.repeat(edges.offsets[rows] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())

    def _found_senders(self, active: Carry, members: Members) -> bool:
        found = False
        for lane in active.lanes:
            for name, indices in members.items():
                fired = indices[np.asarray(lane.counts[name]).reshape(-1, len(indices)).any(0)]
                found |= not self.senders[name][fired].all()
                self.senders[name][fired] = True
        return found

    def _restricted(self, members: Members) -> Setup:
        programs = tuple(
            evolve(
                program,
                populations=program.populations
                | {name: program.populations[name].subset(members[name]) for name in members},
                neurons=program.neurons | {name: program.neurons[name][members[name]] for name in members},
                links={name: self._link(link, members) for name, link in program.links.items()},
            )
            for program in self.setup.programs
        )
        traces = {
            path: neurons if neurons is None or name not in members else np.searchsorted(members[name], neurons)
            for path, neurons in self.setup.watch.traces.items()
            for name in [owner_of(path)]
        }
        return evolve(self.setup, programs=programs, watch=evolve(self.setup.watch, traces=traces))

    def _link(self, link: Link, members: Members) -> Link:
        if link.source not in members and link.target not in members:
            return link
        edges: Any = link.wiring
        live = self._live_edges(link)
        post, senders, targets = edges.post[live], len(edges.offsets) - 1, edges.targets
        if link.target in members:
            post, targets = _places(members[link.target], targets)[post], len(members[link.target])
        if link.source not in members:
            return evolve(link, wiring=evolve(edges, post=post, targets=targets))
        rows = _senders(members[link.source], len(self.senders[link.source]), link)
        pre = senders_of(edges.pre[live], None if edges.lag is None else edges.lag[live], edges.sources)
        wiring = Edges.padded(_places(rows, senders)[pre], post, len(rows), targets, edges.fan_in)
        weights = take_neurons(link.weights, len(edges.post), np.resize(live, len(wiring.post)))
        return evolve(link, wiring=wiring, weights=weights)


@jax.jit
def _rest(unconnected: Program, state: State) -> tuple[dict[str, Any], dict[str, Any]]:
    """Who is restless without input or has spikes on their way, and the tallies after one such step."""
    first, traces = advance(unconnected, evolve(state, history={}), {}, 1, ())
    second, _ = advance(unconnected, first, {}, 1, ())
    restless = {}
    for name in unconnected.spiking:
        before, after = (state.variables[name], first.tallies[name]), (first.variables[name], second.tallies[name])
        on_their_way = state.history[name].rows if name in state.history else None
        signs = jax.tree.leaves((jax.tree.map(jnp.not_equal, before, after), traces[name], on_their_way))
        restless[name] = functools.reduce(jnp.logical_or, [x.reshape(-1, x.shape[-1]).any(0) for x in signs])
    return restless, first.tallies


def _each_population(function: Callable[..., Any], members: Members, first: Carry, *rest: Carry) -> Carry:
    """`first`, with `function(name, *arrays)` in place of each per-neuron array of the populations in `members`."""

    def visit(path: Any, *arrays: Any) -> Any:
        owner = next((key.key for key in path if isinstance(key, jax.tree_util.DictKey)), None)
        summed = any(getattr(key, "name", None) == "sums" for key in path)
        return function(owner, *arrays) if owner in members and not summed and np.ndim(arrays[0]) else arrays[0]

    return jax.tree_util.tree_map_with_path(visit, first, *rest)


def _put_back(members: Members, name: str, active: np.ndarray, whole: np.ndarray) -> np.ndarray:
    whole[..., members[name]] = active
    return whole


def _senders(neurons: np.ndarray, size: int, link: Link) -> np.ndarray:
    """These neurons at each of the link's delays, as `Edges` numbers them."""
    return (np.arange(len(link.delays))[:, None] * size + neurons).ravel()


def _places(some: np.ndarray, size: int) -> np.ndarray:
    """Where each of `size` indices is among `some`, if it is."""
    places = np.zeros(size, np.int32)
    places[some] = np.arange(len(some))
    return places
