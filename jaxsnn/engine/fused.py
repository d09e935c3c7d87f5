"""Running a network as one CPU kernel: the scheduler's step in the form that a kernel takes."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util.pytree import Node, evolve, static
from jaxsnn.engine.kernel_programs import for_one_kernel
from jaxsnn.engine.lanes import Progress, Recorded, Setup, Watch, advance_lanes, windows
from jaxsnn.kernels.rows import Unsupported


def fuse(setup: Setup, progress: Progress, differentiable: bool) -> "Fused | None":
    """None if the step does what no kernel can."""
    signals = _windows.eval_shape(setup, progress, 1)
    return _trace.eval_shape(setup.programs, setup.watch, progress, signals, differentiable).kernel


class _Found(Node):
    kernel: "Fused | None" = static()


_windows = jax.jit(windows, static_argnames="length")


@functools.partial(jax.jit, static_argnames="differentiable")
def _trace(programs: Any, watch: Watch, progress: Progress, signals: Any, differentiable: bool) -> _Found:
    """Under jit for its cache of traces: like runs get the same kernel, and so compile once."""
    try:
        return _Found(Fused(programs, watch, progress, signals, differentiable))
    except Unsupported:  # a user's neuron or surrogate may need what only XLA has
        return _Found(None)


class Fused:
    """The scheduler's chunk of one step and one sample, which a kernel repeats."""

    def __init__(self, programs: Any, watch: Watch, progress: Progress, signals: Any, differentiable: bool) -> None:
        from jaxsnn.kernels.scan import Scan  # only now, since loading LLVM takes time

        self.batch = progress.divergence.shape
        whole = evolve(watch, traces=dict.fromkeys(watch.traces), lengths=None)

        def step(shared: Any, carry: Any, signals: Any) -> Any:
            progress, own, lengths = carry
            programs = jax.tree.map(lambda a, b: b if a is None else a, shared, own, is_leaf=lambda x: x is None)
            progress, recorded = advance_lanes(programs, evolve(whole, lengths=lengths), progress, signals, 1)
            return (progress, own, lengths), recorded

        shared, carry, xs = self._arguments(programs, watch, progress, signals)
        first = jax.tree.map(lambda x: x[0], carry), jax.tree.map(lambda x: x[0, 0], xs)
        self.scan = Scan(step, shared, *first, differentiable)

    def run(
        self, setup: Setup, progress: Progress, length: int, interval: int
    ) -> tuple[Progress, tuple[Recorded, ...]]:
        """As `run_chunk`. Backpropagation keeps the state at every `interval` steps."""
        # Float sums start from zero at each call, so that a large total doesn't swallow each step's part.
        start = _with_float_sums(jnp.zeros_like, progress)
        shared, carry, signals = self._arguments(setup.programs, setup.watch, start, windows(setup, progress, length))
        (after, _, _), ys = self.scan(shared, carry, signals, length, interval, setup.cores)
        lanes = jax.tree.map(lambda y: y.reshape(length, *self.batch, -1), ys)
        wanted = {path: slice(None) if neurons is None else neurons for path, neurons in setup.watch.traces.items()}
        recorded = tuple({path: trace[..., wanted[path]] for path, trace in lane.items()} for lane in lanes)
        return _with_float_sums(jnp.add, jax.tree.map(self._as_batch, after, progress), progress), recorded

    def _arguments(self, programs: Any, watch: Watch, progress: Progress, signals: Any) -> Any:
        """What all samples share; what each carries, with a sweep's own operands; and each one's inputs."""
        programs = tuple(map(for_one_kernel, programs))
        swept = tuple(
            evolve(
                jax.tree.map(lambda _: False, program),
                populations=jax.tree.map(lambda x: math.prod(np.shape(x)[:-1]) > 1, program.populations),
            )
            for program in programs
        )
        shared = jax.tree.map(lambda x, own: None if own else x, programs, swept)
        own = jax.tree.map(lambda x, own: x if own else None, programs, swept)
        xs = jax.tree.map(lambda x: self._by_sample(x).swapaxes(0, 1)[:, :, None], signals)
        return shared, jax.tree.map(self._by_sample, (progress, own, watch.lengths)), xs

    def _by_sample(self, x: Any) -> Array:
        """A first axis over the samples, each of which is a batch of one."""
        rank, samples = len(self.batch), math.prod(self.batch)
        if np.ndim(x) <= rank:  # a clock, or a number for each sample
            return jnp.broadcast_to(x, self.batch).reshape(samples, *[1] * np.ndim(x))
        leading, width = x.shape[: -1 - rank], x.shape[-1]
        x = jnp.broadcast_to(x, (*leading, *self.batch, width)).reshape(*leading, samples, *[1] * rank, width)
        return jnp.moveaxis(x, len(leading), 0)

    def _as_batch(self, x: Array, like: Any) -> Array:
        """The reverse. What all samples share is taken from the first."""
        rank, shape = len(self.batch), np.shape(like)
        if len(shape) <= rank:
            return x.reshape(shape) if shape else x[0]
        leading = shape[: -1 - rank]
        return jnp.moveaxis(x, 0, len(leading)).reshape(*leading, *self.batch, -1)[tuple(map(slice, shape))]


def _with_float_sums(function: Any, progress: Progress, *others: Progress) -> Progress:
    def new(*sums: Array) -> Array:
        return function(*sums) if sums[0].dtype.kind == "f" else sums[0]

    alike = zip(*(each.lanes for each in (progress, *others)), strict=True)
    return evolve(
        progress, lanes=tuple(evolve(x[0], sums=jax.tree.map(new, *(lane.sums for lane in x))) for x in alike)
    )
