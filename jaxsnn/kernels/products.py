"""The matrix product that a kernel recognises in a jaxpr, and the two products of its derivative."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive


def _primitive(name: str, shape: Callable[[Any, Any], tuple[int, ...]]) -> Primitive:
    primitive = Primitive(name)
    primitive.def_abstract_eval(lambda a, b: jax.core.ShapedArray(shape(a.shape, b.shape), b.dtype))
    return primitive


_by_events = _primitive("by_events", lambda signal, matrix: (*signal[:-1], matrix[1]))
_transposed = _primitive("transposed", lambda cotangent, matrix: (*cotangent[:-1], matrix[0]))
_outer = _primitive("outer", lambda signal, cotangent: (signal[-1], cotangent[-1]))


@jax.custom_vjp
def product(signal: Array, matrix: Array) -> Array:
    """signal @ matrix for one row, at a cost that follows its non-zero entries. It runs in kernels only."""
    return _by_events.bind(signal, matrix)


def _backward(kept: tuple[Array, Array], cotangent: Array) -> tuple[Array | None, Array]:
    signal, matrix = kept
    return _transposed.bind(cotangent, matrix) if signal.dtype.kind == "f" else None, _outer.bind(signal, cotangent)


product.defvjp(lambda signal, matrix: (_by_events.bind(signal, matrix), (signal, matrix)), _backward)
