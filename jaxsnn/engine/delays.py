"""Delays: each source keeps its recent output in a ring buffer, from which its projections read."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util.pytree import Node

Signal = Any  # an array of spikes or spike counts, or a `Real`: [steps, *batch, size]


class Ring(Node):
    """A source's latest steps, as far back as its longest delay. A new step overwrites the oldest."""

    rows: Signal
    oldest: Any  # that step's row; None where the rows are kept in order, which a kernel needs

    @property
    def depth(self) -> int:
        return _length(self.rows)

    def positions(self, ago: np.ndarray) -> Any:
        """The rows of the steps that were so many steps ago. The latest was 1 step ago."""
        in_order = (self.depth - ago).astype(np.int32)
        if self.oldest is None or self.depth == 1:
            return in_order
        return lax.rem(self.oldest + jnp.asarray(in_order), np.int32(self.depth))

    def after(self, signal: Signal) -> "Ring":
        """The ring once the steps of `signal` have been written to it."""
        steps, depth = _length(signal), self.depth
        if steps >= depth:
            rows = jax.tree.map(lambda new: new[steps - depth :], signal)
            return Ring(rows, None if self.oldest is None else jnp.zeros_like(self.oldest))
        if self.oldest is None:
            return Ring(jax.tree.map(lambda old, new: jnp.concatenate([old[steps:], new]), self.rows, signal), None)
        overwritten = self.positions(depth - np.arange(steps))

        def write(old: Array, new: Array) -> Array:
            if steps == 1:
                return lax.dynamic_update_slice_in_dim(old, new, self.oldest, 0, allow_negative_indices=False)
            return jnp.asarray(old).at[overwritten].set(new, unique_indices=True, mode="promise_in_bounds")

        return Ring(jax.tree.map(write, self.rows, signal), lax.rem(self.oldest + steps, np.int32(depth)))

    def in_order(self) -> "Ring":
        return Ring(_take(self.rows, self.positions(np.arange(self.depth, 0, -1))), None)


def delayed(ring: Ring | None, new: Signal | None, delays: Sequence[int], steps: int) -> tuple[Signal, Any]:
    """What a projection with these delays hears in the next `steps` steps, from the ring and the source's `new` steps.

    With one delay, that is a signal with a row for each step, and None. With several, it is a signal and its taps:
    [steps, delays] positions among its rows. So no step is copied once for each delay.
    """
    times = np.arange(steps)[:, None] - np.asarray(delays)  # the first new step is 0
    if ring is not None and len(delays) > 1 and times.max() < 0:
        return ring.rows, ring.positions(-times)
    needed, taps = np.unique(times, return_inverse=True)
    past, present = needed[needed < 0], needed[needed >= 0]
    parts = [_take(ring.rows, ring.positions(-past))] if ring is not None and len(past) else []
    parts += [_take(new, present)] if len(present) else []
    signal = jax.tree.map(lambda *rows: jnp.concatenate(rows), *parts)
    return signal, taps.reshape(times.shape).astype(np.int32) if len(delays) > 1 else None


def _take(signal: Signal, positions: Any) -> Signal:
    def take(x: Array) -> Array:
        if isinstance(positions, np.ndarray):  # known in advance, so slices will do
            runs = np.split(positions, 1 + np.flatnonzero(np.diff(positions) != 1))
            return jnp.concatenate([x[run[0] : run[-1] + 1] for run in runs])
        if len(positions) == 1:
            return lax.dynamic_slice_in_dim(x, positions[0], 1, allow_negative_indices=False)
        return jnp.asarray(x).at[positions].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.tree.map(take, signal)


def _length(signal: Signal) -> int:
    return len(jax.tree.leaves(signal)[0])
