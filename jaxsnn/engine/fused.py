"""Running a network as one CPU kernel: when that pays, and the scheduler's step in the form that a kernel takes."""

import itertools
import math
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn.arithmetic.floats import Float
from jaxsnn.engine.chunks import values_per_step
from jaxsnn.engine.lanes import Progress, Recorded, Setup, advance_lanes, windows
from jaxsnn.engine.program import Link, Program
from jaxsnn.engine.wiring import Edges, Matrix
from jaxsnn.kernels import products
from jaxsnn.kernels.rows import Unsupported
from jaxsnn.pytree import evolve

_LONGEST_DELAY = 8  # a kernel moves a source's whole past at every step
_CACHED_WEIGHTS = 2**15  # within a core's cache, adding a row per spike never loses much to a matrix product
_LONG_RUN = 2**22  # neuron-steps; a shorter run gains more from XLA's compilation cache, which holds no kernels
_FEWEST_SAMPLES_PER_CORE = 6

_known: dict[Any, "Fused | None"] = {}
_tracing = threading.Lock()


def fuse(setup: Setup, progress: Progress, steps_on_host: int = 0) -> "Fused | None":
    """The kernel for a run, if it has one. A long run on the host needs no projection to ask for events."""
    links = [link for program in setup.programs for link in program.links.values()]
    unasked = [link for link in links if not (isinstance(link.wiring, Matrix) and link.wiring.events)]
    if not (
        jax.default_backend() == "cpu"
        and all(map(_has_rules, setup.programs))
        and all(map(_is_simple, links))
        and ((links and not unasked) or steps_on_host * values_per_step(setup, progress) >= _LONG_RUN)
        and all(link.wiring.events or _is_small(link) for link in unasked)
    ):
        return None
    feeds = [{name: evolve(feed, source=None) for name, feed in lane.items()} for lane in setup.feeds]
    leaves, structure = jax.tree.flatten((setup.programs, feeds, setup.watch, progress))
    key = structure, tuple((x.shape, x.dtype) for x in map(jax.typeof, leaves)), jax.enable_x64.value
    with _tracing:
        if key not in _known:
            try:
                _known[key] = Fused(setup, progress)
            except Unsupported:  # a user's neuron or surrogate may need what only XLA has
                _known[key] = None
        return _known[key]


def _has_rules(program: Program) -> bool:
    arithmetic = program.arithmetic
    return arithmetic.spike_dtype == bool or (isinstance(arithmetic, Float) and arithmetic.dtype == "float32")


def _is_simple(link: Link) -> bool:
    return len(link.delays) == 1 and link.delays[0] <= _LONGEST_DELAY and not link.swept


def _is_small(link: Link) -> bool:
    return isinstance(link.wiring, Matrix) and max(map(np.size, jax.tree.leaves(link.weights))) <= _CACHED_WEIGHTS


class Fused:
    """The scheduler's chunk of one step and one sample, which a kernel repeats."""

    def __init__(self, setup: Setup, progress: Progress) -> None:
        from jaxsnn.kernels.scan import Scan  # only now, since loading LLVM takes time

        self.batch = progress.divergence.shape
        whole = evolve(setup.watch, traces=dict.fromkeys(setup.watch.traces), lengths=None)

        def step(shared: Any, carry: Any, signals: Any) -> Any:
            progress, own, lengths = carry
            programs = jax.tree.map(lambda a, b: b if a is None else a, shared, own, is_leaf=lambda x: x is None)
            progress, recorded = advance_lanes(programs, evolve(whole, lengths=lengths), progress, signals, 1)
            return (progress, own, lengths), recorded

        def first_sample(setup: Setup, progress: Progress) -> Any:
            shared, carry, signals = self._arguments(setup, progress, 1)
            return shared, jax.tree.map(lambda x: x[0], carry), jax.tree.map(lambda x: x[0, 0], signals)

        differentiable = setup.programs[0].arithmetic.spike_dtype != bool
        self.scan = Scan(step, *jax.eval_shape(first_sample, setup, progress), differentiable)

    def run(
        self, setup: Setup, progress: Progress, length: int, interval: int
    ) -> tuple[Progress, tuple[Recorded, ...]]:
        """As `run_chunk`. Backpropagation keeps the state at every `interval` steps."""
        shared, carry, signals = self._arguments(setup, progress, length)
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
        return jax.tree.map(self._as_batch, after, progress), recorded

    def _arguments(self, setup: Setup, progress: Progress, length: int) -> Any:
        """What all samples share; what each carries, with a sweep's own operands; and each one's inputs."""
        programs = tuple(map(_for_kernel, setup.programs))
        swept = tuple(
            evolve(
                jax.tree.map(lambda _: False, program),
                populations=jax.tree.map(lambda x: math.prod(np.shape(x)[:-1]) > 1, program.populations),
            )
            for program in programs
        )
        shared = jax.tree.map(lambda x, own: None if own else x, programs, swept)
        own = jax.tree.map(lambda x, own: x if own else None, programs, swept)
        signals = jax.tree.map(
            lambda x: self._by_sample(x).swapaxes(0, 1)[:, :, None], windows(setup, progress, length)
        )
        return shared, jax.tree.map(self._by_sample, (progress, own, setup.watch.lengths)), signals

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


def _for_kernel(program: Program) -> Program:
    def rewired(link: Link) -> Link:
        kind = _KernelMatrix if isinstance(link.wiring, Matrix) else _KernelEdges
        return evolve(link, wiring=kind(**vars(link.wiring)))

    return evolve(program, links={name: rewired(link) for name, link in program.links.items()}, for_kernel=True)


def _take(tree: Any, axis: int, start: int, stop: int) -> Any:
    return jax.tree.map(lambda x: lax.slice_in_dim(x, start, stop, axis=axis), tree)
