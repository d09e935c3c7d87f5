"""A whole run as a pure function, for a user's jit, vmap and grad."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxsnn._util.pytree import evolve
from jaxsnn.engine import back_ends, chunks
from jaxsnn.engine.fused import Fused
from jaxsnn.engine.lanes import Progress, Recorded, Setup, run_chunk
from jaxsnn.engine.late_choice import Mapped, choose_late
from jaxsnn.kernels import CHECKPOINTS

_SHORTEST_RUN = 16  # steps; a shorter one gains too little from kernels to be given the choice
_SHORTEST_CALL = 4  # steps of a kernel that keeps no checkpoints

Result = tuple[Progress, tuple[Recorded, ...]]


@functools.partial(jax.jit, static_argnames=("steps", "chunk"))
def run(setup: Setup, progress: Progress, steps: int, chunk: int | None) -> Result:
    """Backpropagation keeps one state per chunk, and recomputes the rest."""
    has_surrogate = setup.programs[0].arithmetic.spike_dtype != bool
    usual = functools.partial(_by_xla, steps=steps, chunk=chunk, for_gradients=has_surrogate)
    if kernel := back_ends.for_derivatives(setup, progress):
        interval = chunk or chunks.between_checkpoints(steps) + 1
        on_cpu = functools.partial(_by_kernel, steps=steps, kernel=kernel, interval=interval)
        return lax.platform_dependent(setup, progress, cpu=on_cpu, default=usual)
    if steps < _SHORTEST_RUN or jax.default_backend() != "cpu":
        return usual(setup, progress)
    work = steps * chunks.values_per_step(setup, progress)

    def if_long(mapped: Mapped) -> Callable[[Setup, Progress], Result] | None:
        long = mapped.copies * work >= back_ends.LONG_RUN
        return functools.partial(_forward_only, steps=steps, chunk=chunk, mapped=mapped) if long else None

    return choose_late(usual, if_long, setup, progress)


def _forward_only(setup: Setup, progress: Progress, steps: int, chunk: int | None, mapped: Mapped) -> Result:
    sources = mapped.arguments[0].feeds[0] | mapped.results[0].lanes[0].state.variables
    shared = {name for name, own in sources.items() if not any(jax.tree.leaves(own))}
    setup, kernel = back_ends.without_derivative(evolve(setup, copies=mapped.copies), progress, steps, shared)
    if kernel:
        return _by_kernel(setup, progress, steps, kernel, chunk or _SHORTEST_CALL)
    return _by_xla(setup, progress, steps, chunk, for_gradients=False)


def _by_xla(setup: Setup, progress: Progress, steps: int, chunk: int | None, for_gradients: bool) -> Result:
    length = chunks.choose(setup, progress, steps, chunk, for_gradients=for_gradients)
    return _in_chunks(functools.partial(run_chunk, setup), progress, steps, length)


def _by_kernel(setup: Setup, progress: Progress, steps: int, kernel: Fused, interval: int) -> Result:
    interval = min(steps, interval)
    length = chunks.per_traced_call(setup, progress, steps, interval)
    return _in_chunks(functools.partial(kernel.run, setup, interval=interval), progress, steps, length)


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
