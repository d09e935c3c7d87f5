"""The products that a kernel recognises in a jaxpr. They take one row of signal, and run in kernels only."""

from collections.abc import Callable

import jax
from jax import Array
from jax.extend.core import Primitive


def _primitive(name: str, shape: Callable[..., tuple[int, ...]]) -> Primitive:
    primitive = Primitive(name)
    primitive.def_abstract_eval(
        lambda a, b, *_, **sizes: jax.core.ShapedArray(shape(a.shape, b.shape, **sizes), b.dtype)
    )
    return primitive


_by_events = _primitive("by_events", lambda signal, matrix: (*signal[:-1], matrix[1]))
_transposed = _primitive("transposed", lambda cotangent, matrix: (*cotangent[:-1], matrix[0]))
_outer = _primitive("outer", lambda signal, cotangent: (signal[-1], cotangent[-1]))
_by_edges = _primitive("by_edges", lambda signal, weights, targets: (*signal[:-1], targets))


def by_edges(signal: Array, weights: Array, post: Array, offsets: Array, targets: int) -> Array:
    """The edges of source s are `offsets[s]` up to `offsets[s + 1]`. It has no derivative."""
    return _by_edges.bind(signal, weights, post, offsets, targets=targets)


@jax.custom_vjp
def by_matrix(signal: Array, matrix: Array) -> Array:
    """signal @ matrix, at a cost that follows the signal's non-zero entries."""
    return _by_events.bind(signal, matrix)


def _backward(kept: tuple[Array, Array], cotangent: Array) -> tuple[Array | None, Array]:
    signal, matrix = kept
    return _transposed.bind(cotangent, matrix) if signal.dtype.kind == "f" else None, _outer.bind(signal, cotangent)


by_matrix.defvjp(lambda signal, matrix: (_by_events.bind(signal, matrix), (signal, matrix)), _backward)
