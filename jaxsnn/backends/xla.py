"""The reference back end: `lax.scan` and XLA's own operations, on any device and under every JAX transformation."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsnn._util import memory
from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.limbs import Limbs
from jaxsnn.backends.bundles import Bundles
from jaxsnn.backends.plan import DEVICE_BYTES_PER_VALUE, UNROLLED_STEPS
from jaxsnn.backends.scatter import gather, scatter_add
from jaxsnn.engine import lanes
from jaxsnn.engine.backend import Backend, Step
from jaxsnn.engine.lanes import Carry, Recorded, Setup
from jaxsnn.engine.program import Link
from jaxsnn.network.plastic import POST, TwoWayEdges
from jaxsnn.network.wiring import Edges, Wiring


@dataclass(frozen=True)
class Xla(Backend):
    """Off the CPU, it spares launches and never waits for the host. That formulation runs on any device too."""

    platform: str = field(default_factory=lambda: jax.default_backend(), kw_only=True)

    def run_chunk(self, setup: Setup, carry: Carry, steps: int) -> tuple[Carry, tuple[Recorded, ...]]:
        setup = setup if self.platform == "cpu" else arranged_for_gpu(setup)
        return lanes.advance_lanes(setup.programs, setup.watch, carry, lanes.next_inputs(setup, carry, steps), steps)

    def loop(self, body: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any, length: int) -> tuple[Any, Any]:
        if self.platform == "cpu" or length == 1:
            return super().loop(body, carry, xs, length)
        # A turn is a block, whose own steps are unrolled already. They are the first axis of what it gives.
        block = jax.jit(body)
        steps = len(jax.tree.leaves(block.eval_shape(carry, jax.tree.map(lambda x: x[0], xs))[1])[0])
        return lax.scan(block, carry, xs, length, unroll=_unroll(length, UNROLLED_STEPS // steps))

    def product(self, projection: str, wiring: Wiring, signal: Array, weights: Array) -> Array:
        return wiring.product(signal, weights)

    def scan(self, population: str, step: Step, operands: Any, carry: Any, xs: Any, steps: int) -> tuple[Any, Any]:
        # Backpropagation keeps only a step's inputs: storing its intermediates costs more than redoing them.
        checkpoint = functools.partial(jax.checkpoint, prevent_cse=False)
        if self.platform == "cpu" or steps == 1:
            return self.loop(checkpoint(functools.partial(step, operands)), carry, xs, steps)
        body = _with_gradients_summed_last(step, operands, jax.tree.leaves(carry)[0].shape)
        # Two or three turns are not worth the launches of a loop.
        unroll = steps if steps < 3 * UNROLLED_STEPS else _unroll(steps, UNROLLED_STEPS)
        return lax.scan(checkpoint(body), carry, xs, steps, unroll=unroll)

    def count(self, population: str, counts: Array, spikes: Array) -> Array:
        if spikes.dtype.kind == "f":
            return counts + spikes.sum(0)
        if self.platform != "cpu" and len(spikes) < 256:
            # For a reduction, XLA would store the spikes with the steps last, and each step's writes would scatter.
            return functools.reduce(jnp.add, spikes.astype(counts.dtype), counts)
        narrow = jnp.uint8 if spikes.dtype == bool and len(spikes) < 256 else jnp.int32  # bytes are summed far faster
        spikes = spikes if spikes.dtype.kind == "u" else spikes.astype(bool)
        return counts + jnp.sum(spikes, axis=0, dtype=narrow).astype(counts.dtype)


def arranged_for_gpu(setup: Setup) -> Setup:
    """The same run, with its edges in bundles, one delivery for all limbs of a weight, and no loop over events."""
    programs = tuple(evolve(p, links={name: _for_gpu(link) for name, link in p.links.items()}) for p in setup.programs)
    return without_input_loops(evolve(setup, programs=programs))


def without_input_loops(setup: Setup) -> Setup:
    """The same run, with each chunk's events read in one go, so that a GPU doesn't wait for its host."""
    feeds = tuple({name: evolve(feed, without_loop=True) for name, feed in lane.items()} for lane in setup.feeds)
    return evolve(setup, feeds=feeds)


class _ReplayableEdges(TwoWayEdges):
    """Plastic edges whose float sums, and those of their gradients, don't depend on the order of a GPU's threads."""

    def at_edges(self, values: Array, side: int) -> Array:
        ends = self.ends[side]
        return jnp.moveaxis(gather(jnp.moveaxis(values, -1, 0), (ends,), len(ends)), 0, -1)

    def by_target(self, terms: Array) -> Array:
        shape = self.sizes[POST], *terms.shape[:-1]
        return jnp.moveaxis(scatter_add(jnp.moveaxis(terms, -1, 0), (self.ends[POST],), shape, self.fan_in), 0, -1)


def _for_gpu(link: Link) -> Link:
    def is_limbs(x: Any) -> bool:
        return isinstance(x, Limbs)

    if isinstance(link.wiring, TwoWayEdges):
        return evolve(link, wiring=_ReplayableEdges(**vars(link.wiring)))
    if not isinstance(link.wiring, Edges) or not len(link.wiring.pre):
        return link
    wiring = Bundles.from_edges(link.wiring, memory.device_bytes() // DEVICE_BYTES_PER_VALUE)
    weights = jax.tree.map(lambda x: x.join() if is_limbs(x) else x, link.weights, is_leaf=is_limbs)
    return evolve(link, wiring=wiring, weights=weights)


def _unroll(length: int, ideal: int) -> int:
    """How many turns of a loop to run as one. A remainder is compiled a second time, so a near divisor is better."""
    return next((turns for turns in range(ideal * 3 // 2, ideal // 2, -1) if length % turns == 0), max(1, ideal))


def _with_gradients_summed_last(step: Step, operands: Any, shape: tuple[int, ...]) -> Any:
    """`step` for a loop that gathers its operands' gradients in the state's `shape`, and sums those once at its end.

    Summing over samples and neurons at every step would cost launches that nothing can be fused with.
    """
    leaves, structure = jax.tree.flatten(operands)
    spread = [jnp.broadcast_to(x, shape) if x.dtype.kind == "f" else None for x in leaves]

    def body(carry: Any, x: Any) -> tuple[Any, Any]:
        used = [leaf if wide is None else _broadcast(leaf, wide) for leaf, wide in zip(leaves, spread, strict=True)]
        return step(jax.tree.unflatten(structure, used), carry, x)

    return body


@jax.custom_jvp
def _broadcast(x: Array, spread: Array) -> Array:
    """`spread`, which is a broadcast of `x`. Its value is read from `x`, and its derivative from `spread`."""
    return jnp.broadcast_to(x, spread.shape)


_broadcast.defjvp(lambda primals, tangents: (_broadcast(*primals), tangents[1]))
