"""Independent tiles of work on every core, device and host."""

import functools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

from jaxsnn._util import hosts

Tile = TypeVar("Tile")
Result = TypeVar("Result")

_TILES_PER_ROUND = 16  # that each host runs before all exchange their results
_ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_multi_thread_eigen": False}
# XLA chooses among a GPU's kernels by timing them, and they add in different orders. cuBLAS's own choice repeats.
_UNTIMED = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_thread = threading.local()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_cores() -> int:
    """The cores that the caller has to itself: within `map_tiles`, the others are busy."""
    return 1 if _keeps_to_one_core() else cores()


def _keeps_to_one_core() -> bool:
    return getattr(_thread, "one_core", False)


def stop_if_abandoned() -> None:
    """Within `map_tiles`, end this tile's work if its result is no longer wanted: Ctrl-C reaches no worker thread."""
    if hasattr(_thread, "abandoned") and _thread.abandoned.is_set():
        raise CancelledError


def workers() -> list[Any]:
    """The device of each worker thread. XLA spreads small operations poorly, so each core gets a thread."""
    devices = jax.local_devices()
    count = max(cores(), len(devices)) if devices[0].platform == "cpu" else len(devices)
    return [devices[index % len(devices)] for index in range(count)]


def tile_size(total: int, largest: int) -> int:
    """A size of at most `largest` that gives every worker as many tiles."""
    count = len(workers())
    return -(-total // (-(-total // (max(1, largest) * count)) * count))


def jit(function: Callable[..., Result], **options: Any) -> Callable[..., Result]:
    """`jax.jit`, for calls from the host. On a GPU, it compiles to the same kernels every time.

    Within `map_tiles`, each kernel of a CPU keeps to its core: the others are busy, and asking them is slow.
    """
    shared, alone, on_gpu = (
        jax.jit(function, compiler_options=each, **options) for each in (None, _ONE_CORE, _UNTIMED)
    )
    return lambda *args: (on_gpu if jax.default_backend() == "gpu" else alone if _keeps_to_one_core() else shared)(
        *args
    )


def map_tiles(function: Callable[[Tile], Result], tiles: Sequence[Tile]) -> Iterator[Result]:
    """`map`, in order, on worker threads that inherit the caller's 64-bit mode. Few tiles wait at a time."""
    devices = workers()
    x64, abandoned = jax.enable_x64.value, threading.Event()
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in devices:
        idle.put(device)

    def work(tile: Tile) -> Result:
        device = idle.get()
        _thread.one_core = device.platform == "cpu" and len(tiles) > 1
        _thread.abandoned = abandoned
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
        # A worker that is compiling can't be stopped, so nothing waits for it.
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)


def spread_tiles(function: Callable[[Tile], Result], tiles: Sequence[Tile]) -> Iterator[Result]:
    """`map_tiles`, with each host taking a share. Every host makes the same call, and gets every result."""
    count, index = jax.process_count(), jax.process_index()
    if count == 1:
        yield from map_tiles(function, tiles)
        return
    for first in range(0, len(tiles), _TILES_PER_ROUND * count):
        some = tiles[first : first + _TILES_PER_ROUND * count]
        shares: list[list[Result]] = hosts.from_each(functools.partial(list, map_tiles(function, some[index::count])))
        yield from (shares[position % count][position // count] for position in range(len(some)))


def spread_tile_size(total: int, largest: int) -> int:
    """`tile_size` for `spread_tiles`, equal on every host."""
    return hosts.from_first(lambda: tile_size(-(-total // jax.process_count()), largest))
