"""Running a network as one CPU kernel: when that pays, and the scheduler's step in the form that a kernel takes."""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.engine.chunks import values_per_step
from jaxsnn.engine.lanes import Progress, Recorded, Setup, Watch, advance_lanes, windows
from jaxsnn.engine.program import Link, Program
from jaxsnn.engine.wiring import Edges, Matrix
from jaxsnn.kernels import products
from jaxsnn.kernels.rows import Unsupported
from jaxsnn.pytree import Node, evolve, static

_LONGEST_DELAY = 8  # a kernel moves a source's whole past at every step
_CACHED_WEIGHTS = 2**15  # within a core's cache, adding a row per spike never loses much to a matrix product
_LONG_RUN = 2**22  # neuron-steps; a shorter run gains more from XLA's compilation cache, which holds no kernels
_FEWEST_SAMPLES_PER_CORE = 6


def on_host(setup: Setup, progress: Progress, steps: int) -> "Fused | None":
    """The kernel for a host run, if it has one."""
    links = _links(setup)
    long = steps * values_per_step(setup, progress) >= _LONG_RUN
    if _all_ask_for_events(links) or (long and all(link.wiring.events or _is_small_matrix(link) for link in links)):
        return _fuse(setup, progress, differentiable=False)
    return None


def in_trace(setup: Setup, progress: Progress) -> "Fused | None":
    """The kernel for a traced run, if it has one. It may be differentiated later, which a kernel does in float32."""
    (program,) = setup.programs
    floats = program.arithmetic.storage == "float32"
    if _all_ask_for_events(_links(setup)) and (floats or isinstance(program.arithmetic, Fixed)):
        return _fuse(setup, progress, differentiable=floats)
    return None


def _links(setup: Setup) -> list[Link]:
    return [link for program in setup.programs for link in program.links.values()]


def _needs_xla(link: Link) -> bool:
    return link.swept or len(link.delays) > 1 or link.delays[0] > _LONGEST_DELAY


def _all_ask_for_events(links: list[Link]) -> bool:
    return bool(links) and all(isinstance(link.wiring, Matrix) and link.wiring.events for link in links)


def _is_small_matrix(link: Link) -> bool:
    return isinstance(link.wiring, Matrix) and max(map(np.size, jax.tree.leaves(link.weights))) <= _CACHED_WEIGHTS


def _fuse(setup: Setup, progress: Progress, differentiable: bool) -> "Fused | None":
    if jax.default_backend() != "cpu" or any(map(_needs_xla, _links(setup))):
        return None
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
        samples = math.prod(self.batch)
        # XLA runs the shares on different cores, since they don't depend on each other.
        count = max(1, min(setup.cores, samples // _FEWEST_SAMPLES_PER_CORE))
        shares = [
            self.scan(shared, _take(carry, 0, *ends), _take(signals, 1, *ends), length, interval)
            for ends in itertools.pairwise(samples * number // count for number in range(count + 1))
        ]
        after = jax.tree.map(lambda *x: jnp.concatenate(x), *(carry[0] for carry, _ in shares))
        lanes = jax.tree.map(lambda *x: jnp.concatenate(x, 1).reshape(length, *self.batch, -1), *(y for _, y in shares))
        wanted = {path: slice(None) if neurons is None else neurons for path, neurons in setup.watch.traces.items()}
        recorded = tuple({path: trace[..., wanted[path]] for path, trace in lane.items()} for lane in lanes)
        return _with_float_sums(jnp.add, jax.tree.map(self._as_batch, after, progress), progress), recorded

    def _arguments(self, programs: Any, watch: Watch, progress: Progress, signals: Any) -> Any:
        """What all samples share; what each carries, with a sweep's own operands; and each one's inputs."""
        programs = tuple(map(_rewired, programs))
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


class _KernelMatrix(Matrix):
    def product(self, signal: Array, weights: Array) -> Array:
        return products.by_matrix(signal, weights)


class _KernelEdges(Edges):
    def product(self, signal: Array, weights: Array) -> Array:
        return products.by_edges(signal, weights, self.post, self.offsets, self.targets)


def _rewired(program: Program) -> Program:
    def for_kernel(link: Link) -> Link:
        kind = _KernelMatrix if isinstance(link.wiring, Matrix) else _KernelEdges
        return evolve(link, wiring=kind(**vars(link.wiring)))

    return evolve(program, links={name: for_kernel(link) for name, link in program.links.items()}, for_kernel=True)


def _with_float_sums(function: Any, progress: Progress, *others: Progress) -> Progress:
    def new(*sums: Array) -> Array:
        return function(*sums) if sums[0].dtype.kind == "f" else sums[0]

    alike = zip(*(each.lanes for each in (progress, *others)), strict=True)
    return evolve(
        progress, lanes=tuple(evolve(x[0], sums=jax.tree.map(new, *(lane.sums for lane in x))) for x in alike)
    )


def _take(tree: Any, axis: int, start: int, stop: int) -> Any:
    return jax.tree.map(lambda x: lax.slice_in_dim(x, start, stop, axis=axis), tree)
