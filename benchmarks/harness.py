"""How every benchmark is timed: each side in a fresh process, in one run, with all cores."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple


class Timing(NamedTuple):
    first: float  # seconds for the set-up and the first call, imports and compiling included
    later: float  # the best of the later calls
    peak_gb: float
    result: Any


def measure(prepare: Callable[..., Callable[[], Any]], *args: Any, repeats: int = 3) -> Timing:
    """Time the function that `prepare(*args)` returns. It must wait for its result, which must pickle."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, prepare, args, repeats).result()


def report(title: str, timings: Mapping[str, Timing]) -> None:
    """Print a table. The ratios are each row's time over the first row's."""
    ours = next(iter(timings.values()))
    print(f"\n{title}\n{'':<40}{'first, s':>10}{'later, s':>11}{'peak, GB':>10}{'ratio':>8}")
    for name, (first, later, peak_gb, _) in timings.items():
        print(f"{name:<40}{first:>10.2f}{later:>11.4f}{peak_gb:>10.2f}{later / ours.later:>8.2f}", flush=True)


def _measure(prepare: Callable[..., Callable[[], Any]], args: tuple[Any, ...], repeats: int) -> Timing:
    start = time.perf_counter()
    call = prepare(*args)
    result = call()
    first = time.perf_counter() - start
    later = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        later.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Timing(first, min(later, default=first), peak / 1e9, result)
