"""Step only the neurons that activity has reached, with exactly the result of stepping all.

A neuron whose state is a fixed point of its step stays there until input arrives. So a segment may
run on a part of the network: the restless neurons, those that have fired, and their targets. When a
neuron fires for the first time its targets were missing, so the part grows and the segment is
replayed. The part never shrinks: under `floor`, a negative value does not decay back to rest.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsnn._util.paths import owner_of
from jaxsnn._util.pytree import evolve
from jaxsnn.drivers.segments import Runner, Segment
from jaxsnn.engine.advance import advance
from jaxsnn.engine.back_ends import with_kernels_for_parts
from jaxsnn.engine.chunks import values_per_step
from jaxsnn.engine.encoding import take_neurons
from jaxsnn.engine.lanes import Progress, Setup
from jaxsnn.engine.locality import is_local
from jaxsnn.engine.program import Link, Program
from jaxsnn.engine.state import State
from jaxsnn.network.wiring import Edges, power_of_two

_SMALLEST_PART = 2048  # parts come in powers of two, since each size compiles anew
_LEAST_WORK = 2**25  # neuron-steps: a shorter run would not repay the compiling
_REBUILD_WORK = 2**19  # the neuron-steps that take as long as building a part
_LEAST_SAVING = 4  # a part must be this many times smaller than the whole to pay for its replays
_LONGEST_SEGMENT = 256

Members = dict[str, np.ndarray]  # by population: the rising indices of the neurons that are stepped


class ActiveSet:
    def __init__(self, setup: Setup, progress: Progress, steps: int) -> None:
        self.setup, self.progress, self.steps = setup, progress, steps
        self.program = setup.programs[0]
        self.width = values_per_step(setup, progress)
        worthwhile = (
            steps * self.width >= _LEAST_WORK and jax.default_backend() == "cpu" and setup.watch.lengths is None
        )
        names = [name for name in self.program.spiking if worthwhile and _may_sleep(name, setup)]
        # The neurons whose edges are in the part. Restless ones, and those that inputs reach, will likely fire.
        self.senders = {name: np.zeros(self.program.populations[name].size, bool) for name in names}
        self.rested: list[Any] = []  # by lane: the tallies after a step at rest
        if names:
            self.senders = self._reached()
            for program, lane in zip(setup.programs, progress.lanes, strict=True):
                restless, rested = _rest(evolve(program, links={}), lane.state)
                self.rested.append(rested)
                self.senders = {name: known | np.asarray(restless[name]) for name, known in self.senders.items()}

    def run(self, chunk: int, on_segment: Callable[[Segment], None]) -> tuple[Progress, int]:
        """Run until the end, or until a part no longer pays. Returns the progress and the steps done."""
        done, stride, whole = 0, 4 * chunk, None
        # Rebuilding may use up half of what has been saved, and an advance of a tenth of the run.
        rebuilt = 0
        while (
            done < self.steps and rebuilt <= self.width * (done / 2 + self.steps / 10) and (members := self._members())
        ):
            rebuilt += _REBUILD_WORK
            whole = whole or jax.tree.map(np.array, self.progress)
            part = _each_population(lambda name, x: x.take(members[name], -1), members, whole)
            runner = Runner(with_kernels_for_parts(self._part(members)), part, chunk, _LONGEST_SEGMENT)
            recorded = {path: owner_of(path) for path, some in self.setup.watch.traces.items() if some is None}
            columns = {path: members[name] for path, name in recorded.items() if name in members}
            while done < self.steps:
                after, segment = runner.attempt(done, min(done + stride, self.steps))
                if self._found_senders(after, members):
                    stride = max(4, stride // chunk // 2) * chunk
                    break
                runner.progress, done, stride = after, done + segment.steps, 2 * max(segment.steps, chunk)
                on_segment(segment._replace(columns=columns))
            if done and self.rested:
                # Whoever is outside the part has now rested, which may set a tally such as its margin.
                for lane in whole.lanes:
                    rested = self.rested.pop(0)
                    lane.state.tallies.update({name: jax.tree.map(np.array, rested[name]) for name in members})
            whole = _each_population(
                functools.partial(_put_back, members), members, jax.device_get(runner.progress), whole
            )
        return whole or self.progress, done

    def _members(self) -> Members:
        members = {}
        for name, awake in self._reached().items():
            for path, neurons in self.setup.watch.traces.items():
                if neurons is not None and owner_of(path) == name:
                    awake[neurons] = True
            capacity = power_of_two(int(awake.sum()), _SMALLEST_PART)
            if _LEAST_SAVING * capacity > len(awake):
                return {}
            # Sleeping neurons fill the spare places, so no place is a special case.
            awake[np.flatnonzero(~awake[:capacity])[: capacity - np.count_nonzero(awake)]] = True
            members[name] = np.flatnonzero(awake)
        return members

    def _reached(self) -> dict[str, np.ndarray]:
        reached = {name: senders.copy() for name, senders in self.senders.items()}
        for link in self.program.links.values():
            if link.target in reached:
                reached[link.target][link.wiring.post[self._live_edges(link)]] = True  # type: ignore[union-attr]
        return reached

    def _live_edges(self, link: Link) -> np.ndarray:
        edges: Any = link.wiring
        if link.source not in self.senders:
            return np.arange(len(edges.post))
        rows = _rows(np.flatnonzero(self.senders[link.source]), len(self.senders[link.source]), link)
        counts = edges.offsets[rows + 1] - edges.offsets[rows]
        return np.repeat(edges.offsets[rows] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())

    def _found_senders(self, part: Progress, members: Members) -> bool:
        found = False
        for lane in part.lanes:
            for name, indices in members.items():
                fired = indices[np.asarray(lane.counts[name]).reshape(-1, len(indices)).any(0)]
                found |= not self.senders[name][fired].all()
                self.senders[name][fired] = True
        return found

    def _part(self, members: Members) -> Setup:
        programs = tuple(
            evolve(
                program,
                populations=program.populations
                | {name: program.populations[name].part(members[name]) for name in members},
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
        pre, post, sources, targets = edges.pre[live], edges.post[live], len(edges.offsets) - 1, edges.targets
        if link.target in members:
            post, targets = _places(members[link.target], targets)[post], len(members[link.target])
        if link.source not in members:
            return evolve(link, wiring=evolve(edges, post=post, targets=targets))
        rows = _rows(members[link.source], len(self.senders[link.source]), link)
        wiring = Edges.with_room(_places(rows, sources)[pre], post, len(rows), targets, edges.fan_in)
        weights = take_neurons(link.weights, len(edges.post), np.resize(live, len(wiring.post)))
        return evolve(link, wiring=wiring, weights=weights)


def _may_sleep(name: str, setup: Setup) -> bool:
    """Large, sparsely connected, and with nothing but spikes wanted from all of its neurons."""
    program, watch = setup.programs[0], setup.watch
    links = [link for link in program.links.values() if name in (link.source, link.target)]
    wanted = [*watch.means, *(path for path, neurons in watch.traces.items() if neurons is None)]
    return (
        program.populations[name].size >= _LEAST_SAVING * _SMALLEST_PART
        and all(isinstance(link.wiring, Edges) and link.wiring.events for link in links)
        # One edge's weight has the shape of a scale, and could not be told from it.
        and all(link.wiring.post.size > 1 for link in links if link.source == name)  # type: ignore[union-attr]
        and all(path == f"{name}.spikes" for path in wanted if owner_of(path) == name)
        and is_local(program.populations[name])
    )


@jax.jit
def _rest(unconnected: Program, state: State) -> tuple[dict[str, Any], dict[str, Any]]:
    """Who is restless without input or has spikes on their way, and the tallies after one such step."""
    first, traces = advance(unconnected, evolve(state, history={}), {}, 1, ())
    second, _ = advance(unconnected, first, {}, 1, ())
    restless = {}
    for name in unconnected.spiking:
        before, after = (state.variables[name], first.tallies[name]), (first.variables[name], second.tallies[name])
        signs = jax.tree.leaves((jax.tree.map(jnp.not_equal, before, after), traces[name], state.history.get(name)))
        restless[name] = functools.reduce(jnp.logical_or, [x.reshape(-1, x.shape[-1]).any(0) for x in signs])
    return restless, first.tallies


def _each_population(function: Callable[..., Any], members: Members, first: Progress, *rest: Progress) -> Progress:
    """`first`, with `function(name, *arrays)` in place of each per-neuron array of the populations in `members`."""

    def visit(path: Any, *arrays: Any) -> Any:
        owner = next((key.key for key in path if isinstance(key, jax.tree_util.DictKey)), None)
        summed = any(getattr(key, "name", None) == "sums" for key in path)
        return function(owner, *arrays) if owner in members and not summed else arrays[0]

    return jax.tree_util.tree_map_with_path(visit, first, *rest)


def _put_back(members: Members, name: str, part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    whole[..., members[name]] = part
    return whole


def _rows(neurons: np.ndarray, size: int, link: Link) -> np.ndarray:
    return (np.arange(len(link.delays))[:, None] * size + neurons).ravel()


def _places(some: np.ndarray, size: int) -> np.ndarray:
    """Where each of `size` indices is among `some`, if it is."""
    places = np.zeros(size, np.int32)
    places[some] = np.arange(len(some))
    return places
