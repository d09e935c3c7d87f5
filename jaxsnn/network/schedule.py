"""The order in which populations run, and how often those in a loop exchange spikes."""

import functools
import graphlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol


class Connection(Protocol):
    @property
    def source(self) -> str: ...
    @property
    def target(self) -> str: ...
    @property
    def delays(self) -> tuple[int, ...]: ...
    @property
    def plastic(self) -> bool: ...


class Group(NamedTuple):
    """One population that is in no loop, or all that share loops, in the order that they step."""

    populations: tuple[str, ...]
    period: int | None  # the shortest positive delay within a loop


def groups(populations: Iterable[str], connections: Iterable[Connection]) -> tuple[Group, ...]:
    """The groups, each after all that it hears from. Names break ties, since JAX sorts dict keys."""
    names, connections = tuple(sorted(populations)), list(connections)
    edges = {(c.source, c.target, delay) for c in connections if c.source in names for delay in c.delays[:2]}
    # A target's spikes change the weights that it hears in the next step, which is a loop.
    edges |= {(c.target, c.target, 1) for c in connections if c.plastic}
    return _groups(names, tuple(sorted(edges)))


@functools.lru_cache(maxsize=256)
def _groups(names: tuple[str, ...], edges: tuple[tuple[str, str, int], ...]) -> tuple[Group, ...]:
    heard: dict[str, list[str]] = {name: [] for name in names}
    heard_at_once: dict[str, list[str]] = {name: [] for name in names}
    for source, target, delay in edges:
        heard[target].append(source)
        if delay == 0:
            heard_at_once[target].append(source)
    try:
        within_step = list(graphlib.TopologicalSorter(heard_at_once).static_order())
    except graphlib.CycleError as error:
        loop = " → ".join(map(repr, error.args[1]))
        raise ValueError(f"the loop {loop} has no delay; give one of its projections delay=1 or more") from None

    upstream = {name: _upstream(name, heard) for name in names}
    # Populations share loops exactly when they have the same ancestors, counting themselves.
    members: dict[frozenset[str], list[str]] = {}
    for name in within_step:
        members.setdefault(upstream[name], []).append(name)
    return tuple(
        Group(tuple(group), min((d for s, t, d in edges if d and s in group and t in group), default=None))
        for _, group in sorted(members.items(), key=lambda item: len(item[0]))
    )


def _upstream(name: str, heard: Mapping[str, list[str]]) -> frozenset[str]:
    found, frontier = {name}, {name}
    while frontier := {source for target in frontier for source in heard[target]} - found:
        found |= frontier
    return frozenset(found)


def block_length(chunk: int, period: int) -> int:
    """How many steps a loop runs between exchanges: as many as its delays allow that divide the chunk."""
    return next(steps for steps in range(min(chunk, period), 0, -1) if chunk % steps == 0)
