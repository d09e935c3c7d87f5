"""From a job to the back end that runs it. Kernels are loaded only here, and only once a plan wants them."""

import functools
import importlib
import warnings
from dataclasses import replace
from types import ModuleType

import jax

from jaxsnn.backends import plan as planning
from jaxsnn.backends.job import Job
from jaxsnn.backends.plan import ALL_KERNELS, Plan, make_plan
from jaxsnn.backends.xla import Xla
from jaxsnn.engine.lanes import Carry, Setup
from jaxsnn.network.network import Network


def select(setup: Setup, carry: Carry, job: Job) -> tuple[Plan, Setup]:
    """The job's plan, and the setup with that back end. A back end that was named and can't be used is an error."""
    plan, setup = plan_and_build(setup, carry, job)
    if plan.refusal:
        raise ValueError(plan.refusal)
    return plan, setup


def plan_and_build(setup: Setup, carry: Carry, job: Job) -> tuple[Plan, Setup]:
    """What kernels can't do shows only when they are built. Each such obstacle is added to the job, for a new plan."""
    while (plan := make_plan(job)).backend == "kernel" or plan.sleeping:
        built = _build(setup, carry, plan, job)
        if isinstance(built, Setup):
            return plan, built
        if ALL_KERNELS in built and job.request.backend == "auto":
            warn_once(built[ALL_KERNELS])
        job = replace(job, obstacles={**job.obstacles, **built})
    return plan, setup.on(Xla())


def _build(setup: Setup, carry: Carry, plan: Plan, job: Job) -> Setup | dict[str, str]:
    kernels = load("kernels.backend")
    devices = load("kernels.gpu.emulator" if job.request.emulated else f"kernels.{job.platform}.device")
    if isinstance(kernels, str) or isinstance(devices, str):
        return {ALL_KERNELS: kernels if isinstance(kernels, str) else str(devices)}
    return kernels.build(setup, carry, plan, job, devices.device_for(plan))


@functools.cache
def load(name: str) -> ModuleType | str:
    """A module of this package that depends on LLVM or on JAX's internals, or why it did not load."""
    try:
        with jax.core.eval_context():
            return importlib.import_module(f"jaxsnn.backends.{name}")
    except Exception as error:
        return f"kernels did not load with jax {jax.__version__} ({type(error).__name__}: {error})"


def warn_once(why: str) -> None:
    if not _warned:
        _warned.append(why)
        warnings.warn(f"{why}. Networks run on XLA alone, which may be slower", RuntimeWarning, stacklevel=2)


_warned: list[str] = []


def tile_limit(net: Network, samples: int = 1, weights: int = 0, *, for_gradients: bool = False) -> int:
    """`plan.tile_limit` for a network on this machine."""
    neurons = sum(population.size for population in net.populations.values())
    return planning.tile_limit(neurons, jax.default_backend(), samples, weights, for_gradients=for_gradients)
