"""Segments: as many chunks as one compiled call runs before it returns to Python."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxsnn._util import parallel
from jaxsnn._util.pytree import evolve
from jaxsnn.backends.plan import SEGMENT_SECONDS, Plan
from jaxsnn.engine.chunks import run_chunks
from jaxsnn.engine.lanes import Carry, Recorded, Setup

_run_chunks = parallel.jit(run_chunks, static_argnames=("chunk", "room"))


class Segment(NamedTuple):
    """What was recorded from step `start` on."""

    start: int
    steps: int
    recorded: tuple[Recorded, ...]  # by lane; rows past `steps` are padding
    columns: dict[str, np.ndarray]  # by path: which neurons those are, where only some were stepped


class Runner:
    """Takes a planned setup through segments, and keeps the carry between them."""

    def __init__(self, plan: Plan, setup: Setup, carry: Carry) -> None:
        self.setup, self.carry, self.chunk = setup, carry, plan.chunk
        self.fewest, self.room = (max(1, steps // plan.chunk) for steps in plan.segment)

    def segments(self, start: int, stop: int) -> Iterator[Segment]:
        # Programs and event lists go to the device once, and dense inputs a segment at a time.
        feeds = tuple(
            {k: f if f.bytes_per_step else jax.device_put(f) for k, f in lane.items()} for lane in self.setup.feeds
        )
        self.setup = evolve(self.setup, programs=jax.device_put(self.setup.programs), feeds=feeds)
        count = self.fewest
        while start < stop:
            began = time.perf_counter()
            self.carry, segment = self.attempt(start, min(stop, start + count * self.chunk))
            start += segment.steps
            yield segment
            # Waiting here keeps the host from running ahead, with an input queued for every segment.
            jax.block_until_ready(self.carry)
            # The cost of a step follows its spikes, so only the clock tells how many steps Ctrl-C can wait for.
            count = max(self.fewest, min(self.room, int(count * SEGMENT_SECONDS / (time.perf_counter() - began))))

    def attempt(self, start: int, stop: int) -> tuple[Carry, Segment]:
        """The next segment, which ends at `stop` or before. `self.carry` stays as it is."""
        parallel.stop_if_abandoned()
        chunk, room = (self.chunk, self.room) if stop - start >= self.chunk else (stop - start, 1)
        count = min(room, (stop - start) // chunk)
        feeds = tuple({k: feed.cut(start, chunk * room) for k, feed in lane.items()} for lane in self.setup.feeds)
        carry, recorded = _run_chunks(evolve(self.setup, feeds=feeds), self.carry, chunk, room, np.int32(count))
        return carry, Segment(start, count * chunk, recorded, {})
