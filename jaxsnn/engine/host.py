"""The host driver: runs lanes in compiled segments of chunks, with what a pure function can't do between them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn.engine import chunks
from jaxsnn.engine.lanes import Progress, Recorded, Setup, run_chunk
from jaxsnn.pytree import evolve

_SEGMENT_VALUES = 2**26  # neuron-steps between returns to Python, for progress bars and Ctrl-C
_SEGMENT_BYTES = 2**25


class Segment(NamedTuple):
    """What was recorded from step `start` on."""

    start: int
    steps: int
    recorded: tuple[Recorded, ...]  # by lane; rows past `steps` are padding
    columns: dict[str, np.ndarray]  # by path, where only some neurons were stepped


def drive(
    setup: Setup,
    progress: Progress,
    steps: int,
    chunk: int | None = None,
    on_segment: Callable[[Segment], None] = lambda segment: None,
) -> Progress:
    """Run `steps` steps. The result holds NumPy arrays."""
    runner = Runner(setup, progress, steps, chunk)
    for segment in _one_ahead(runner.segments(0)):
        on_segment(segment)
    return jax.device_get(runner.progress)


class Runner:
    """Runs a fixed set of neurons, a segment at a time."""

    def __init__(self, setup: Setup, progress: Progress, steps: int, chunk: int | None) -> None:
        self.chunk = chunks.choose(setup, progress, steps, chunk)
        self.steps, self.progress = steps, progress
        self.setup = evolve(setup, programs=jax.device_put(setup.programs), feeds=_resident(setup.feeds))
        traced = sum(
            8
            * (setup.programs[0].populations[path.rpartition(".")[0]].size if neurons is None else len(neurons))
            // (8 if path.endswith(".spikes") else 1)
            for path, neurons in setup.watch.traces.items()
        )
        fed = sum(feed.bytes_per_step for feeds in setup.feeds for feed in feeds.values())
        longest = min(
            _SEGMENT_VALUES // chunks.values_per_step(setup, progress),
            _SEGMENT_BYTES // max(1, traced * progress.divergence.size + fed),
        )
        self.capacity = max(1, min(longest, steps) // self.chunk)

    def segments(self, start: int) -> Iterator[Segment]:
        while start < self.steps:
            self.progress, segment = self.attempt(start)
            start += segment.steps
            yield segment

    def attempt(self, start: int) -> tuple[Progress, Segment]:
        """The next segment, leaving `self.progress` as it is."""
        left = self.steps - start
        length, capacity = (self.chunk, self.capacity) if left >= self.chunk else (left, 1)
        count = min(capacity, left // length)
        feeds = tuple(
            {name: feed.piece(start, length * capacity) for name, feed in lane.items()} for lane in self.setup.feeds
        )
        progress, recorded = _run_segment(
            evolve(self.setup, feeds=feeds), self.progress, np.int32(count), length, capacity
        )
        return progress, Segment(start, count * length, recorded, {})


@functools.partial(jax.jit, static_argnames=("length", "capacity"))
def _run_segment(
    setup: Setup, progress: Progress, count: Array, length: int, capacity: int
) -> tuple[Progress, tuple[Recorded, ...]]:
    """`count` chunks, out of at most `capacity`. The count is not static, so a short last segment compiles nothing."""
    one_chunk = jax.jit(functools.partial(run_chunk, length=length))  # traced once, for its shapes and for the loop

    def body(index: Array, carry: tuple[Progress, Any]) -> tuple[Progress, Any]:
        progress, recorded = one_chunk(setup, carry[0])
        return progress, jax.tree.map(
            lambda all_, new: lax.dynamic_update_index_in_dim(all_, new, index, 0), carry[1], recorded
        )

    shapes = jax.eval_shape(one_chunk, setup, progress)[1]
    empty = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), shapes)
    progress, recorded = lax.fori_loop(np.int32(0), count, body, (progress, empty))
    return progress, jax.tree.map(lambda x: x.reshape(capacity * length, *x.shape[2:]), recorded)


def _resident(feeds: Any) -> Any:
    """Event lists go to the device once; dense inputs go a piece at a time."""
    return tuple(
        {name: feed if feed.bytes_per_step else jax.device_put(feed) for name, feed in lane.items()} for lane in feeds
    )


def _one_ahead(segments: Iterator[Segment]) -> Iterator[Segment]:
    """Launch the next segment before handing one over, so that the device works while the host records."""
    waiting = next(segments)
    for segment in segments:
        yield waiting
        waiting = segment
    yield waiting
