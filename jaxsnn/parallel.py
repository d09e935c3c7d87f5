"""Independent tiles of work on every core and device."""

import os
import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

Tile = TypeVar("Tile")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers() -> list[Any]:
    """The device of each worker thread. XLA spreads small operations poorly, so each core gets a thread."""
    devices = jax.local_devices()
    count = max(cores(), len(devices)) if devices[0].platform == "cpu" else len(devices)
    return [devices[index % len(devices)] for index in range(count)]


def tile_size(total: int, largest: int) -> int:
    """A size of at most `largest` that gives every worker as many tiles."""
    count = len(workers())
    return -(-total // (-(-total // (max(1, largest) * count)) * count))


def map_tiles(function: Callable[[Tile], Result], tiles: Iterable[Tile]) -> Iterator[Result]:
    """`map`, in order, on worker threads that inherit the caller's 64-bit mode. Few tiles wait at a time."""
    devices = workers()
    x64 = jax.config.jax_enable_x64
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in devices:
        idle.put(device)

    def work(tile: Tile) -> Result:
        device = idle.get()
        try:
            with jax.enable_x64(x64), jax.default_device(device):
                return jax.block_until_ready(function(tile))
        finally:
            idle.put(device)

    pool = ThreadPoolExecutor(len(devices))
    waiting: deque[Future[Result]] = deque()
    try:
        for tile in tiles:
            waiting.append(pool.submit(work, tile))
            if len(waiting) > 2 * len(devices):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
