"""Run a network as one CPU kernel, where all its projections take the event route in float32."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn.arithmetic.floats import Float
from jaxsnn.engine.lanes import Progress, Recorded, Setup, advance_lanes, windows
from jaxsnn.engine.wiring import Matrix
from jaxsnn.kernels import products
from jaxsnn.kernels.rows import Unsupported
from jaxsnn.pytree import evolve

_LONGEST_DELAY = 8  # a kernel moves a source's whole past at every step
_FEWEST_SAMPLES_PER_CORE = 6


class _KernelMatrix(Matrix):
    def product(self, signal: Array, weights: Array) -> Array:
        return products.product(signal, weights)


def suits(setup: Setup) -> bool:
    program, *others = setup.programs
    arithmetic = program.arithmetic
    return (
        jax.default_backend() == "cpu"
        and isinstance(arithmetic, Float)
        and arithmetic.dtype == "float32"
        and not others
        and not setup.stacked
        and bool(program.links)
        and all(isinstance(link.wiring, Matrix) and link.wiring.events for link in program.links.values())
        and all(link.delays[-1] <= _LONGEST_DELAY for link in program.links.values())
    )


def fuse(setup: Setup, progress: Progress) -> "Fused | None":
    """The kernel for this run, if there is one. A user's neuron or surrogate may need what only XLA has."""
    try:
        return Fused(setup, progress) if suits(setup) else None
    except Unsupported:
        return None


class Fused:
    """The scheduler's chunk of one step and one sample, which the kernel repeats."""

    def __init__(self, setup: Setup, progress: Progress) -> None:
        from jaxsnn.kernels.scan import Scan  # only now, since loading LLVM takes time

        self.batch = progress.divergence.shape
        whole = evolve(setup.watch, traces=dict.fromkeys(setup.watch.traces))

        def step(program: Any, carry: Any, signals: Any) -> Any:
            progress, lengths = carry
            progress, (recorded,) = advance_lanes((program,), evolve(whole, lengths=lengths), progress, (signals,), 1)
            return (progress, lengths), recorded

        carry, signals = jax.eval_shape(lambda: jax.tree.map(lambda x: x[0], self._first(setup, progress)))
        differentiable = setup.programs[0].arithmetic.spike_dtype != bool
        self.scan = Scan(step, _program(setup), carry, signals, differentiable)

    def run(self, setup: Setup, progress: Progress, length: int, interval: int) -> tuple[Progress, tuple[Recorded]]:
        """As `run_chunk`. Backpropagation keeps the state at every `interval` steps."""
        carry, signals = self._carry(setup, progress), self._signals(setup, progress, length)
        samples = math.prod(self.batch)
        # XLA runs the shares on different cores, since they don't depend on each other.
        count = max(1, min(setup.cores, samples // _FEWEST_SAMPLES_PER_CORE))
        edges = np.linspace(0, samples, count + 1).astype(int).tolist()
        shares = [
            self.scan(_program(setup), _take(carry, 0, *ends), _take(signals, 1, *ends), length, interval)
            for ends in itertools.pairwise(edges)
        ]
        after, _ = jax.tree.map(lambda *x: jnp.concatenate(x), *(carry for carry, _ in shares))
        traces = jax.tree.map(lambda *x: jnp.concatenate(x, 1), *(traces for _, traces in shares))
        recorded = {
            path: traces[path].reshape(length, *self.batch, -1)[..., slice(None) if neurons is None else neurons]
            for path, neurons in setup.watch.traces.items()
        }
        return jax.tree.map(self._as_batch, after, progress), (recorded,)

    def _first(self, setup: Setup, progress: Progress) -> Any:
        return self._carry(setup, progress), jax.tree.map(lambda x: x[0], self._signals(setup, progress, 1))

    def _carry(self, setup: Setup, progress: Progress) -> Any:
        return jax.tree.map(self._by_sample, (progress, setup.watch.lengths))

    def _signals(self, setup: Setup, progress: Progress, length: int) -> Any:
        shape = (length, math.prod(self.batch), *[1] * (1 + len(self.batch)))
        return jax.tree.map(lambda x: x.reshape(*shape, x.shape[-1]), windows(setup, progress, length)[0])

    def _by_sample(self, x: Any) -> Array:
        """A first axis over the samples, each of which is a batch of one. The batch axis is the last but one."""
        if not self.batch or not np.ndim(x):
            return jnp.broadcast_to(x, (math.prod(self.batch), *np.shape(x)))
        axis = max(0, x.ndim - 2)
        return jnp.expand_dims(jnp.moveaxis(x, axis, 0), axis + 1)

    def _as_batch(self, x: Array, like: Any) -> Array:
        if not self.batch or not np.ndim(like):
            return x[0]
        axis = max(0, like.ndim - 2)
        return jnp.moveaxis(x.squeeze(axis + 1), 0, axis)


def _program(setup: Setup) -> Any:
    (program,) = setup.programs
    links = {name: evolve(x, wiring=_KernelMatrix(x.wiring.fan_in, True)) for name, x in program.links.items()}
    return evolve(program, links=links, for_kernel=True)


def _take(tree: Any, axis: int, start: int, stop: int) -> Any:
    return jax.tree.map(lambda x: jax.lax.slice_in_dim(x, start, stop, axis=axis), tree)
