"""How many steps the scheduler takes at once."""

import math
from typing import Any

import jax

from jaxsnn._util import checks
from jaxsnn._util.paths import field_of, owner_of
from jaxsnn.engine.lanes import Progress, Setup
from jaxsnn.network.network import Network
from jaxsnn.network.poisson import Poisson
from jaxsnn.network.schedule import block_length

MAX_CHUNK = 2**15 - 1  # fixed-point sums over a chunk stay exact
_LONGEST = 128
_CACHED_VALUES = 2**17  # per chunk, for XLA on a CPU
_STORED_VALUES = 2**26  # per chunk, where only memory limits them
_TRACED_BYTES, _HOST_BYTES = 2**26, 2**24  # that one call of a kernel reads and writes
_STREAMED_STATES = 3  # or so many times the bytes of a large state, which each call copies
_DRAW_BYTES = 16  # that XLA takes to draw one spike or none
_LONGEST_SUM = 2048  # steps: a kernel adds them one by one, and a float32 total would drift
_REPAYS_COMPILING = 2**30  # neuron-steps
_TILE_VALUES = 10_000
_KEPT_VALUES = 2**22  # backpropagation keeps a run this small whole, and recomputes nothing
_KEPT_STEPS = 256  # and no longer one, since a user's vmap may multiply it


def tile_limit(net: Network, samples: int = 1, own_weights: int = 0, *, for_gradients: bool = False) -> int:
    """How many copies of `net`, each with `samples` samples and `own_weights` weights, to run at once."""
    values = sum(population.size for population in net.populations.values()) * samples
    if jax.default_backend() != "cpu":
        return max(1, _STORED_VALUES // (16 * values + own_weights))
    # Enough to fill the cache, and to keep a large matrix product busy if memory allows.
    return max(
        1,
        min(
            max(_TILE_VALUES // values, (32 if for_gradients else 128) // samples), 2**22 // (8 * values + own_weights)
        ),
    )


def values_per_step(setup: Setup, progress: Progress) -> int:
    """The neurons and channels of one lane, over the batch."""
    sizes = [p.size for p in setup.programs[0].populations.values()] + [f.channels for f in setup.feeds[0].values()]
    return sum(sizes) * progress.divergence.size * setup.copies


def check(chunk: Any) -> int | None:
    return None if chunk is None else checks.whole_number("chunk", chunk, 1, MAX_CHUNK)


def between_checkpoints(steps: int) -> int:
    """Backpropagation keeps a state per checkpoint and every value between two: least for about √steps."""
    return math.isqrt(steps) // 2


def per_traced_call(setup: Setup, progress: Progress, steps: int, unit: int) -> int:
    """The steps of one call of a kernel within a trace: all, or a multiple of `unit`."""
    longest = min(_LONGEST_SUM, _TRACED_BYTES // _streamed_bytes(setup, progress))
    return steps if steps <= longest else min(steps, unit * max(1, longest // unit))


def per_host_call(setup: Setup, progress: Progress, steps: int) -> int:
    """Enough steps to repay copying the state into a kernel and out. They divide `steps` if they can."""
    room = max(_HOST_BYTES, _STREAMED_STATES * sum(x.nbytes for x in jax.tree.leaves(progress)))
    limits = _STORED_VALUES // values_per_step(setup, progress), room // _streamed_bytes(setup, progress)
    longest = max(1, min(steps, _LONGEST, *limits))
    return next((length for length in range(longest, longest // 2, -1) if steps % length == 0), longest)


def _streamed_bytes(setup: Setup, progress: Progress) -> int:
    """A step's inputs and recordings, over the batch. A kernel records whole populations."""
    program, total = setup.programs[0], 1
    for feed in setup.feeds[0].values():
        each = _DRAW_BYTES if isinstance(feed.source, Poisson) else 8 if feed.kind is None else feed.kind.itemsize
        total += feed.channels * each
    for path in setup.watch.traces:
        each = 1 if field_of(path) == "spikes" and program.arithmetic.spike_dtype == bool else 8
        total += program.populations[owner_of(path)].size * each
    return total * progress.divergence.size * setup.copies


def choose(setup: Setup, progress: Progress, steps: int, chunk: int | None, *, for_gradients: bool = False) -> int:
    """The user's chunk length, or one that suits the cache and the delays, and divides `steps` if it can."""
    if chunk is not None:
        return min(steps, chunk)
    if for_gradients and steps <= _KEPT_STEPS and steps * values_per_step(setup, progress) <= _KEPT_VALUES:
        return steps
    periods = [group.period for group in setup.programs[0].groups if group.period]
    ideal = (_CACHED_VALUES if jax.default_backend() == "cpu" else _STORED_VALUES) // values_per_step(setup, progress)
    shortest = between_checkpoints(steps) if for_gradients else 4
    ideal = min(max(1, ideal, shortest, *periods), _LONGEST, steps)
    # A last, shorter chunk compiles a second program. With kernels that is quick, and a long run repays it.
    repaid = setup.programs[0].back_end == "kernels" and steps * values_per_step(setup, progress) > _REPAYS_COMPILING

    def cost(length: int) -> float:
        exchanges = sum(math.log(min(period, ideal) / block_length(length, period)) for period in periods)
        second_program = 0.75 * (steps % length > 0 and not repaid)
        return abs(math.log(length / ideal)) + exchanges + second_program

    return min(range(max(1, ideal // 2), min(2 * ideal, steps) + 1), key=cost)
