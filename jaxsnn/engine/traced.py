"""A whole run as a pure function, for a user's jit, vmap and grad."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxsnn.engine import back_ends, chunks
from jaxsnn.engine.fused import Fused
from jaxsnn.engine.lanes import Progress, Recorded, Setup, run_chunk
from jaxsnn.engine.late_choice import choose_late
from jaxsnn.kernels import CHECKPOINTS
from jaxsnn.pytree import evolve

_FEWEST_STEPS = 16  # that repay copying the state into a kernel and out

Result = tuple[Progress, tuple[Recorded, ...]]


@functools.partial(jax.jit, static_argnames=("steps", "chunk"))
def run(setup: Setup, progress: Progress, steps: int, chunk: int | None) -> Result:
    """Backpropagation keeps one state per chunk, and recomputes the rest."""

    def by_xla(setup: Setup, progress: Progress, for_gradients: bool) -> Result:
        length = chunks.choose(setup, progress, steps, chunk, for_gradients=for_gradients)
        return _in_chunks(functools.partial(run_chunk, setup), progress, steps, length)

    def by_kernel(setup: Setup, progress: Progress, kernel: Fused, interval: int) -> Result:
        interval = min(steps, chunk or interval)
        length = chunks.per_traced_call(setup, progress, steps, interval)
        return _in_chunks(functools.partial(kernel.run, setup, interval=interval), progress, steps, length)

    def without_derivative(copies: int) -> Callable[[Setup, Progress], Result] | None:
        def advance(setup: Setup, progress: Progress) -> Result:
            setup, kernel = back_ends.without_derivative(evolve(setup, copies=copies), progress, steps)
            return by_kernel(setup, progress, kernel, 4) if kernel else by_xla(setup, progress, for_gradients=False)

        return advance if copies * work >= back_ends.LONG_RUN else None

    usual = functools.partial(by_xla, for_gradients=setup.programs[0].arithmetic.spike_dtype != bool)
    if kernel := back_ends.for_derivatives(setup, progress):
        on_cpu = functools.partial(by_kernel, kernel=kernel, interval=chunks.between_checkpoints(steps) + 1)
        return lax.platform_dependent(setup, progress, cpu=on_cpu, default=usual)
    if steps < _FEWEST_STEPS or jax.default_backend() != "cpu":
        return usual(setup, progress)
    work = steps * chunks.values_per_step(setup, progress)
    return choose_late(usual, without_derivative, setup, progress)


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
