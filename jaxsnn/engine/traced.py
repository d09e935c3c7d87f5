"""A whole run as a pure function, for a user's jit, vmap and grad."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxsnn.engine import back_ends, chunks
from jaxsnn.engine.lanes import Progress, Recorded, Setup, run_chunk
from jaxsnn.kernels import CHECKPOINTS

Result = tuple[Progress, tuple[Recorded, ...]]


@functools.partial(jax.jit, static_argnames=("steps", "chunk"))
def run(setup: Setup, progress: Progress, steps: int, chunk: int | None) -> Result:
    """Backpropagation keeps one state per chunk, and recomputes the rest."""

    def by_xla(setup: Setup, progress: Progress) -> Result:
        has_surrogate = setup.programs[0].arithmetic.spike_dtype != bool
        length = chunks.choose(setup, progress, steps, chunk, for_gradients=has_surrogate)
        return _in_chunks(functools.partial(run_chunk, setup), progress, steps, length)

    if (kernel := back_ends.in_trace(setup, progress)) is None:
        return by_xla(setup, progress)

    def by_kernel(setup: Setup, progress: Progress) -> Result:
        interval = min(steps, chunk or chunks.between_checkpoints(steps) + 1)
        length = chunks.per_traced_call(setup, progress, steps, interval)
        return _in_chunks(functools.partial(kernel.run, setup, interval=interval), progress, steps, length)

    return lax.platform_dependent(setup, progress, cpu=by_kernel, default=by_xla)


def _in_chunks(advance: Callable[[Progress, int], Any], progress: Progress, steps: int, chunk: int) -> Result:
    count, rest = divmod(steps, chunk)
    pieces = []
    if count > 1:
        policy = jax.checkpoint_policies.save_only_these_names(CHECKPOINTS)
        body = jax.checkpoint(lambda progress, _: advance(progress, chunk), prevent_cse=False, policy=policy)
        progress, stacked = lax.scan(body, progress, None, count)
        pieces.append(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), stacked))
    for length in [chunk] * (count == 1) + [rest] * (rest > 0):
        progress, recorded = advance(progress, length)
        pieces.append(recorded)
    return progress, jax.tree.map(lambda *x: jnp.concatenate(x), *pieces)
