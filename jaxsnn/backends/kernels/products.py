"""The products that a kernel recognises in a jaxpr. They take single rows of signal, and run in kernels only.

Edges are as `jaxsnn.network.wiring.Edges` has them: `post` and `offsets`, with a sender for each source and delay.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive


def _primitive(name: str, result: Callable[..., tuple[Sequence[int], Any]]) -> Primitive:
    primitive = Primitive(name)
    primitive.def_abstract_eval(lambda *arrays, **sizes: jax.core.ShapedArray(*result(*arrays, **sizes)))
    return primitive


def _row(like: Any, width: int, dtype: Any) -> tuple[Sequence[int], Any]:
    return (*like.shape[:-1], width), dtype


_by_events = _primitive("by_events", lambda signal, matrix, **_: _row(signal, matrix.shape[1], matrix.dtype))
_transposed = _primitive("transposed", lambda cotangent, matrix: _row(cotangent, matrix.shape[0], matrix.dtype))
_outer = _primitive("outer", lambda signal, cotangent: ((signal.shape[-1], cotangent.shape[-1]), cotangent.dtype))
_by_edges = _primitive("by_edges", lambda weights, _, __, *signals, targets: _row(signals[0], targets, weights.dtype))
_by_taps = _primitive("by_taps", lambda weights, *_, targets: ((targets,), weights.dtype))
_edges_transposed = _primitive(
    "edges_transposed", lambda *arrays, sources, first: _row(arrays[3], sources, arrays[3].dtype)
)
_edges_outer = _primitive("edges_outer", lambda cotangent, post, *_: (post.shape, cotangent.dtype))


@jax.custom_vjp
def by_matrix(signal: Array, matrix: Array) -> Array:
    """signal @ matrix, at a cost that follows the signal's non-zero entries."""
    return _by_events.bind(signal, matrix)


def _matrix_gradients(kept: tuple[Array, Array], cotangent: Array) -> tuple[Array | None, Array]:
    signal, matrix = kept
    return _transposed.bind(cotangent, matrix) if signal.dtype.kind == "f" else None, _outer.bind(signal, cotangent)


by_matrix.defvjp(lambda signal, matrix: (_by_events.bind(signal, matrix), (signal, matrix)), _matrix_gradients)


def by_matrix_within(limits: tuple[int, int], signal: Array, matrix: Array) -> Array:
    """`by_matrix` for integers, whose total saturates at the limits after each source."""
    return _by_events.bind(signal, matrix, limits=limits)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def by_edges(targets: int, weights: Array, post: Array, offsets: Array, signals: Sequence[Array]) -> Array:
    """Each target's sum over the edges of the sources that fire. `signals` has a row for each delay."""
    return _by_edges.bind(weights, post, offsets, *signals, targets=targets)


def _edge_gradients(targets: int, kept: Any, cotangent: Array) -> tuple[Any, ...]:
    weights, post, offsets, signals = kept
    sources = signals[0].shape[-1]
    of_signals = [
        _edges_transposed.bind(weights, post, offsets, cotangent, sources=sources, first=delay * sources)
        if signal.dtype.kind == "f"
        else None
        for delay, signal in enumerate(signals)
    ]
    return _edges_outer.bind(cotangent, post, offsets, *signals), None, None, of_signals


by_edges.defvjp(lambda targets, *arrays: (by_edges(targets, *arrays), arrays), _edge_gradients)


def by_taps(targets: int, weights: Array, post: Array, offsets: Array, signal: Array, rows: Array) -> Array:
    """`by_edges` for any number of delays, each of which reads one of the `rows` of `signal`. It has no derivative."""
    return _by_taps.bind(weights, post, offsets, signal, rows, targets=targets)
