"""Wirings: the linear maps behind projections, and the choice of route for each platform."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util.pytree import Node, array_module, static
from jaxsnn.network import event_loops

_MAX_EDGE_VALUES = 2**24  # how many products `segment_sum` forms at once


class Matrix(Node):
    fan_in: int = static()
    events: bool = static()

    weight_rank = 2

    @property
    def prefers_float(self) -> bool:
        return not self.events

    def product(self, signal: Array, weights: Array) -> Array:
        rows = signal.reshape(-1, signal.shape[-1])
        return (_matmul_by_events if self.events else _matmul)(rows, weights).reshape(*signal.shape[:-1], -1)

    def load(self, weights: np.ndarray) -> float:
        return float(np.abs(weights, dtype=np.float64).sum(-2).max())


class Edges(Node):
    """Edges sorted by source. Those of source s are `offsets[s]` up to `offsets[s + 1]`."""

    pre: Any
    post: Any
    offsets: Any
    targets: int = static()
    fan_in: int = static()
    events: bool = static()

    weight_rank = 1
    prefers_float = False

    @staticmethod
    def of(pre: Any, post: Any, sources: int, targets: int, fan_in: int, events: bool) -> "Edges":
        xp = array_module(pre)
        offsets = xp.searchsorted(pre, xp.arange(sources + 1, dtype=np.int32)).astype(np.int32)
        return Edges(pre, post, offsets, targets, fan_in, events)

    @staticmethod
    def with_room(pre: np.ndarray, post: np.ndarray, sources: int, targets: int, fan_in: int) -> "Edges":
        """Edges for the event route, in arrays of one of few lengths, since each length compiles anew.

        The spare edges come after the last source's, where no spike reaches them.
        """
        spare = (0, power_of_two(len(pre), 4 * sources) - len(pre))
        pre, post = np.pad(pre, spare, constant_values=sources), np.pad(post, spare)
        return Edges.of(pre.astype(np.int32), post.astype(np.int32), sources, targets, fan_in, events=True)

    def product(self, signal: Array, weights: Array) -> Array:
        if weights.size == 0:
            return jnp.zeros((*signal.shape[:-1], self.targets), weights.dtype)
        rows = signal.reshape(-1, signal.shape[-1])
        return (_edges_by_events if self.events else _segment_sum)(self, rows, weights).reshape(*signal.shape[:-1], -1)

    def load(self, weights: np.ndarray) -> float:
        sets = np.abs(np.atleast_2d(weights), dtype=np.float64)
        return float(max(np.bincount(self.post, magnitudes, 1).max() for magnitudes in sets))


def power_of_two(count: int, least: int) -> int:
    """The smallest that is at least both."""
    return 1 << (max(count, least) - 1).bit_length()


def _matmul(signal: Array, weights: Array) -> Array:
    # The highest precision keeps a GPU from dropping to TF32.
    return jnp.matmul(signal.astype(weights.dtype), weights, precision=lax.Precision.HIGHEST)


@jax.custom_vjp
def _matmul_by_events(signal: Array, weights: Array) -> Array:
    by_events = event_loops.one_by_one(event_loops.add_rows, rows_stack=True)
    return lax.platform_dependent(signal, weights, cpu=by_events, default=_matmul)


def _matmul_forward(signal: Any, weights: Any) -> tuple[Array, tuple[Array | None, Array | None]]:
    kept = (signal.value if weights.perturbed else None, weights.value if signal.perturbed else None)
    return _matmul_by_events(signal.value, weights.value), kept


def _matmul_backward(kept: tuple[Array | None, Array | None], cotangent: Any) -> tuple[Array | None, Array | None]:
    if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
        return None, None
    signal, weights = kept
    by_events = event_loops.one_by_one(partial(event_loops.add_rows, transpose=True), rows_stack=False)
    return (
        None if weights is None else _times_transposed(cotangent, weights),
        None
        if signal is None
        else lax.platform_dependent(signal, cotangent, cpu=by_events, default=lambda s, c: _matmul(s.T, c)),
    )


def _times_transposed(rows: Array, weights: Array) -> Array:
    """rows @ weights.T. A CPU repacks the right factor at every call, so the smaller one goes there."""
    if len(rows) >= min(weights.shape):
        return _matmul(rows, weights.T)
    return lax.optimization_barrier(_matmul(weights, lax.optimization_barrier(rows.T))).T


_matmul_by_events.defvjp(_matmul_forward, _matmul_backward, symbolic_zeros=True)


def _segment_sum(edges: Edges, signal: Array, weights: Array) -> Array:
    def some_rows(rows: Array) -> Array:
        # With the rows on the last axis, an edge moves one run of memory.
        products = rows.T[edges.pre].astype(weights.dtype) * weights[:, None]
        return jax.ops.segment_sum(products, edges.post, edges.targets).T

    parts = min(len(signal), -(-len(signal) * len(weights) // _MAX_EDGE_VALUES))
    padded = jnp.pad(signal, ((0, -len(signal) % parts), (0, 0))).reshape(parts, -1, signal.shape[1])
    return lax.map(jax.checkpoint(some_rows), padded).reshape(-1, edges.targets)[: len(signal)]


@jax.custom_jvp
def _edges_by_events(edges: Edges, signal: Array, weights: Array) -> Array:
    by_events = event_loops.one_by_one(partial(event_loops.scatter_edges, targets=edges.targets), rows_stack=True)
    return lax.platform_dependent(
        edges, signal, weights, cpu=lambda e, s, w: by_events(s, w, e.post, e.offsets), default=_segment_sum
    )


@_edges_by_events.defjvp
def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    return _edges_by_events(*primals), jax.jvp(_segment_sum, primals, tangents)[1]
