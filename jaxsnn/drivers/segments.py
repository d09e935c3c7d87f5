"""Segments: as many chunks as one compiled call runs before it returns to Python."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util import parallel
from jaxsnn._util.paths import field_of, owner_of
from jaxsnn._util.pytree import evolve
from jaxsnn.engine.chunks import values_per_step
from jaxsnn.engine.fused import Fused
from jaxsnn.engine.lanes import Progress, Recorded, Setup, run_chunk

_SEGMENT_VALUES = 2**26  # neuron-steps, few enough for progress bars and Ctrl-C
_SEGMENT_BYTES = 2**24  # of inputs and recordings


class Segment(NamedTuple):
    """What was recorded from step `start` on."""

    start: int
    steps: int
    recorded: tuple[Recorded, ...]  # by lane; rows past `steps` are padding
    columns: dict[str, np.ndarray]  # by path, where only some neurons were stepped


class Runner:
    """Runs a fixed set of neurons, in segments of at most `longest` steps."""

    def __init__(self, setup: Setup, progress: Progress, chunk: int, longest: int, kernel: Fused | None = None) -> None:
        self.setup, self.progress, self.chunk, self.kernel = setup, progress, chunk, kernel
        longest = min(longest, _SEGMENT_VALUES // values_per_step(setup, progress))
        self.capacity = max(1, min(longest, _SEGMENT_BYTES // _bytes_per_step(setup, progress)) // chunk)

    def segments(self, start: int, stop: int) -> Iterator[Segment]:
        # Programs and event lists go to the device once, and dense inputs a piece at a time.
        feeds = tuple(
            {k: f if f.bytes_per_step else jax.device_put(f) for k, f in lane.items()} for lane in self.setup.feeds
        )
        self.setup = evolve(self.setup, programs=jax.device_put(self.setup.programs), feeds=feeds)
        while start < stop:
            # Waiting here keeps the host from running ahead, with a piece of input queued for every segment.
            jax.block_until_ready(self.progress)
            self.progress, segment = self.attempt(start, stop)
            start += segment.steps
            yield segment

    def attempt(self, start: int, stop: int) -> tuple[Progress, Segment]:
        """The next segment, which ends at `stop` or before. `self.progress` stays as it is."""
        length, capacity = (self.chunk, self.capacity) if stop - start >= self.chunk else (stop - start, 1)
        count = min(capacity, (stop - start) // length)
        feeds = tuple(
            {k: feed.piece(start, length * capacity) for k, feed in lane.items()} for lane in self.setup.feeds
        )
        setup = evolve(self.setup, feeds=feeds)
        progress, recorded = _run(setup, self.progress, np.int32(count), length, capacity, self.kernel)
        return progress, Segment(start, count * length, recorded, {})


@functools.partial(parallel.jit, static_argnames=("length", "capacity", "kernel"))
def _run(
    setup: Setup, progress: Progress, count: Array, length: int, capacity: int, kernel: Fused | None
) -> tuple[Progress, Any]:
    """`count` chunks, out of at most `capacity`. The count is not static, so a short last segment compiles nothing."""
    advance = run_chunk if kernel is None else functools.partial(kernel.run, interval=length)
    one_chunk = jax.jit(functools.partial(advance, length=length))  # traced once, for its shapes and for the loop

    def body(index: Array, carry: tuple[Progress, Any]) -> tuple[Progress, Any]:
        progress, recorded = one_chunk(setup, carry[0])
        return progress, jax.tree.map(
            lambda x, new: lax.dynamic_update_index_in_dim(x, new, index, 0), carry[1], recorded
        )

    empty = jax.tree.map(
        lambda x: jnp.zeros((capacity, *x.shape), x.dtype), jax.eval_shape(one_chunk, setup, progress)[1]
    )
    progress, recorded = lax.fori_loop(np.int32(0), count, body, (progress, empty))
    return progress, jax.tree.map(lambda x: x.reshape(capacity * length, *x.shape[2:]), recorded)


def _bytes_per_step(setup: Setup, progress: Progress) -> int:
    total = 1 + sum(feed.bytes_per_step for feeds in setup.feeds for feed in feeds.values())
    for path, neurons in setup.watch.traces.items():
        population, variable = owner_of(path), field_of(path)
        width = setup.programs[0].populations[population].size if neurons is None else len(neurons)
        total += width * progress.divergence.size * (1 if variable == "spikes" else 8)
    return total
