"""The traced driver: a whole run as a pure function, for the caller's jit, vmap and grad."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxsnn.backends import selection
from jaxsnn.backends.job import Job, Request, describe
from jaxsnn.backends.plan import ALL_KERNELS, why_no_kernels
from jaxsnn.engine.chunks import run_chunks
from jaxsnn.engine.lanes import Carry, Recorded, Setup

if TYPE_CHECKING:
    from jaxsnn.backends.late_choice import Use

Result = tuple[Carry, tuple[Recorded, ...]]


@functools.partial(jax.jit, static_argnames=("steps", "request"))
def run(setup: Setup, carry: Carry, steps: int, request: Request) -> Result:
    """The carry after `steps` steps, and each lane's recording."""
    job = traced_job(setup, carry, steps, request)
    # The reference is planned before it is known whether it will be differentiated.
    has_surrogate = setup.programs[0].arithmetic.spike_dtype != bool
    reference = functools.partial(
        _run, job=replace(job, request=request._replace(backend="xla"), differentiated=has_surrogate)
    )
    # The two functions below are called after this trace has ended, so they may keep only the shapes.
    like_setup, like_carry = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (setup, carry))

    def give_up(why: str) -> None:
        """Raises if kernels were asked for by name."""
        selection.select(like_setup, like_carry, replace(job, obstacles={ALL_KERNELS: why}))

    def faster(use: "Use") -> Callable[[Setup, Carry], Result] | None:
        sources = use.arguments[0].feeds[0] | use.results[0].lanes[0].state.variables
        shared = [name for name, own in sources.items() if use.copies > 1 and not any(jax.tree.leaves(own))]
        known = describe(like_setup, like_carry, steps, request, use.copies, shared)
        known = replace(known, traced=True, differentiated=use.differentiated, cores=job.cores)
        if use.differentiated and selection.select(like_setup, like_carry, known)[0].backend == "xla":
            return None
        return functools.partial(_run, job=known)

    if why := why_no_kernels(job):
        give_up(why)
    elif isinstance(late_choice := selection.load("late_choice"), str):
        give_up(late_choice)
        selection.warn_once(late_choice)
    else:
        fallback = late_choice.Fallback(
            "cuda" if request.platform == "gpu" and not request.emulated else "cpu", give_up
        )
        return late_choice.choose_late(reference, faster, fallback, setup, carry)
    return reference(setup, carry)


def traced_job(setup: Setup, carry: Carry, steps: int, request: Request) -> Job:
    """The job, as far as it is known while the run is being traced."""
    mesh, obstacles = jax.sharding.get_abstract_mesh(), {}
    if mesh.empty and jax.device_count() > 1 and request.backend == "auto":
        obstacles[ALL_KERNELS] = "with several devices the run may be sharded, and XLA can't shard a kernel"
    elif not mesh.empty and not mesh.are_all_axes_manual:
        obstacles[ALL_KERNELS] = "the run is traced under a mesh, and XLA can't shard a kernel"
    elif not mesh.empty and any(jax.typeof(x).manual_axis_type.varying for x in jax.tree.leaves((setup, carry))):
        obstacles[ALL_KERNELS] = "the run is within a shard_map that checks which values vary; pass check_vma=False"
    return replace(describe(setup, carry, steps, request), traced=True, obstacles=obstacles)


def _run(setup: Setup, carry: Carry, job: Job) -> Result:
    plan, setup = selection.select(setup, carry, job)
    count, rest = divmod(job.steps, plan.chunk)
    carry, recorded = run_chunks(setup, carry, plan.chunk, count)
    if rest:
        carry, last = run_chunks(setup, carry, rest, 1)
        recorded = jax.tree.map(lambda *x: jnp.concatenate(x), recorded, last)
    return carry, recorded
