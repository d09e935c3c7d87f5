"""The back end that runs a whole network as one kernel: the scheduler's step for one sample, repeated."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util.pytree import cached_with_traces, evolve
from jaxsnn.backends.kernels import products
from jaxsnn.backends.kernels.device import Device
from jaxsnn.backends.kernels.rows import Unsupported
from jaxsnn.backends.kernels.scan import scan
from jaxsnn.backends.kernels.step import Step
from jaxsnn.backends.xla import Xla
from jaxsnn.engine.delays import Ring
from jaxsnn.engine.lanes import Carry, Recorded, Setup, Watch, advance_lanes, next_inputs


@dataclass(frozen=True)
class OneKernel(Xla):
    step: Step
    interval: int  # backpropagation keeps the state at every so many steps
    device: Device

    def run_chunk(self, setup: Setup, carry: Carry, steps: int) -> tuple[Carry, tuple[Recorded, ...]]:
        batch = carry.divergence.shape
        # Float sums start from zero at each call, so that a large total doesn't swallow each step's part.
        start = _with_rings(Ring.in_order, _with_float_sums(jnp.zeros_like, carry))
        shared, state, xs = _arguments(setup.programs, setup.watch, start, next_inputs(setup, carry, steps))
        (after, _, _), ys = scan(self.step, shared, state, xs, steps, min(steps, self.interval), self.device)
        after = jax.tree.map(functools.partial(_as_batch, batch), after, start)
        after = _with_rings(lambda ring: Ring(ring.rows, jnp.int32(0)), _with_float_sums(jnp.add, after, carry))
        wanted = {path: slice(None) if neurons is None else neurons for path, neurons in setup.watch.traces.items()}
        return after, tuple(
            {path: y.reshape(steps, *batch, -1)[..., wanted[path]] for path, y in x.items()} for x in ys
        )


def trace_step(setup: Setup, carry: Carry, differentiable: bool) -> Step | str:
    """The scheduler's chunk of one step and one sample, or why no kernel can do it."""
    setup = setup.on(_WithinKernel())
    signals = _next_inputs.eval_shape(setup, carry, 1)
    return _trace_step(setup.programs, setup.watch, carry, signals, differentiable)


def product_by_events(wiring: Any, signal: Array, weights: Array) -> Array:
    """`wiring.product` for one step of one sample, in the form that a kernel recognises."""
    if wiring.kind == "matrix" and wiring.limits:
        return products.by_matrix_within(wiring.limits, signal, weights)
    if wiring.kind == "matrix":
        return products.by_matrix(signal, weights)
    signals = [signal] if wiring.taps is None else [signal[row : row + 1] for row in wiring.taps[0]]
    return products.by_edges(wiring.targets, weights, wiring.post, wiring.offsets, signals)


@dataclass(frozen=True)
class _WithinKernel(Xla):
    def product(self, projection: str, wiring: Any, signal: Array, weights: Array) -> Array:
        return product_by_events(wiring, signal, weights)

    def scan(self, population: str, step: Any, operands: Any, carry: Any, xs: Any, steps: int) -> tuple[Any, Any]:
        return self.loop(functools.partial(step, operands), carry, xs, steps)


_next_inputs = jax.jit(next_inputs, static_argnames="steps")


@functools.partial(cached_with_traces, arrays=4)
def _trace_step(programs: Any, watch: Watch, carry: Carry, signals: Any, differentiable: bool) -> Step | str:
    """Like runs get the same step from the cache, and so compile once."""
    in_full = evolve(watch, traces=dict.fromkeys(watch.traces), lengths=None)

    def step(shared: Any, state: Any, signals: Any) -> Any:
        carry, own, lengths = state
        programs = jax.tree.map(lambda a, b: b if a is None else a, shared, own, is_leaf=lambda x: x is None)
        carry, recorded = advance_lanes(programs, evolve(in_full, lengths=lengths), carry, signals, 1)
        return (carry, own, lengths), recorded

    shared, state, xs = _arguments(programs, watch, _with_rings(Ring.in_order, carry), signals)
    try:
        first = jax.tree.map(lambda x: x[0], state), jax.tree.map(lambda x: x[0, 0], xs)
        return Step(step, shared, *first, differentiable)
    except Unsupported as error:  # a user's neuron or surrogate may need what only XLA has
        return f"a step uses {error}, which kernels lack"


def _arguments(programs: Any, watch: Watch, carry: Carry, signals: Any) -> Any:
    """What all samples share; what each carries, with a sweep's own operands; and each one's inputs."""
    by_sample = functools.partial(_by_sample, carry.divergence.shape)
    swept = tuple(
        evolve(
            jax.tree.map(lambda _: False, program),
            populations=jax.tree.map(lambda x: math.prod(np.shape(x)[:-1]) > 1, program.populations),
        )
        for program in programs
    )
    shared = jax.tree.map(lambda x, own: None if own else x, programs, swept)
    own = jax.tree.map(lambda x, own: x if own else None, programs, swept)
    xs = jax.tree.map(lambda x: by_sample(x).swapaxes(0, 1)[:, :, None], signals)
    return shared, jax.tree.map(by_sample, (carry, own, watch.lengths)), xs


def _by_sample(batch: tuple[int, ...], x: Any) -> Array:
    """`x` with a first axis over the samples, each of which is a batch of one."""
    rank, samples = len(batch), math.prod(batch)
    if np.ndim(x) <= rank:  # a clock, or a number for each sample
        return jnp.broadcast_to(x, batch).reshape(samples, *[1] * np.ndim(x))
    leading, width = x.shape[: -1 - rank], x.shape[-1]
    x = jnp.broadcast_to(x, (*leading, *batch, width)).reshape(*leading, samples, *[1] * rank, width)
    return jnp.moveaxis(x, len(leading), 0)


def _as_batch(batch: tuple[int, ...], x: Array, like: Any) -> Array:
    """The reverse of `_by_sample`. What all samples share is taken from the first."""
    rank, shape = len(batch), np.shape(like)
    if len(shape) <= rank:
        return x.reshape(shape) if shape else x[0]
    leading = shape[: -1 - rank]
    return jnp.moveaxis(x, 0, len(leading)).reshape(*leading, *batch, -1)[tuple(map(slice, shape))]


def _with_rings(function: Callable[[Ring], Ring], carry: Carry) -> Carry:
    return jax.tree.map(
        lambda x: function(x) if isinstance(x, Ring) else x, carry, is_leaf=lambda x: isinstance(x, Ring)
    )


def _with_float_sums(function: Callable[..., Array], carry: Carry, *others: Carry) -> Carry:
    """`carry`, with `function` of its float sums and those of the `others` in their place."""

    def new(*sums: Array) -> Array:
        return function(*sums) if sums[0].dtype.kind == "f" else sums[0]

    alike = zip(*(each.lanes for each in (carry, *others)), strict=True)
    return evolve(carry, lanes=tuple(evolve(x[0], sums=jax.tree.map(new, *(lane.sums for lane in x))) for x in alike))
