"""One sample's step and its derivative, traced into rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsnn.backends.kernels.rows import Graph, Row, Unsupported, ancestors
from jaxsnn.backends.plan import WEIGHTS_PER_VISIT


class Arguments(NamedTuple):
    """A step's arguments as flat lists. The entries may be arrays, or their shapes, addresses or gradients."""

    shared: Sequence[Any]  # the same for all samples and steps: single rows, and matrices for the products
    carry: Sequence[Any]
    x: Sequence[Any]


@dataclass(frozen=True)
class Traced:
    """An array of one sample and step, as the rows that compute it."""

    rows: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Derivative(NamedTuple):
    carry: Sequence[Any]  # the cotangents of the next carry and of y, with None for what is no float
    y: Sequence[Any]
    gradients: Arguments


class Step:
    """`function(shared, carry, x)`, which gives `(carry, y)` for one sample and step, as a graph of rows.

    It is traced on examples of those arguments, and raises `Unsupported` if no kernel can do it.
    """

    def __init__(self, function: Callable[..., Any], shared: Any, carry: Any, x: Any, differentiable: bool) -> None:
        leaves, structures = zip(*map(jax.tree.flatten, (shared, carry, x)), strict=True)

        @jax.jit  # so that it is traced once for both directions
        def forward(*leaves: Any) -> Any:
            carry, y = function(*map(jax.tree.unflatten, structures, leaves))
            return jax.tree.leaves(carry), y

        self.graph, shapes = Graph(), shapes_of(Arguments(*leaves))
        self.inputs = Arguments(self._new(shapes.shared, whole=True), self._new(shapes.carry), self._new(shapes.x))
        self.carry, y = self._evaluate(forward, *self.inputs)
        self.y, self.y_structure = jax.tree.flatten(y)
        if shapes_of(self.carry) != shapes_of(self.inputs.carry):
            raise Unsupported("a carry that changes its type")
        self.derivative = self._differentiate(forward) if differentiable else None

    @property
    def bytes(self) -> int:
        """About what a step of one sample carries, reads and writes."""
        own = sum(x.bytes for x in (*self.carry, *self.inputs.x, *self.y))
        return own + sum(x.bytes for x in self.inputs.shared) // WEIGHTS_PER_VISIT

    def kept_for(self, results: Sequence[Row]) -> tuple[list[Row], dict[Row, Row]]:
        """What `results` need of a step going forward: event products, and carried rows with their next values."""
        following = dict(zip(rows_of(self.inputs.carry), rows_of(self.carry), strict=True))
        carried: dict[Row, Row] = {}
        while new := [row for row in ancestors([*results, *carried.values()]) if row in following.keys() - carried]:
            carried |= {row: following[row] for row in new}
        later = set(carried.values())
        return [
            row for row in ancestors(results, later) if row.op in ("by_events", "by_edges") and row not in later
        ], carried

    def _differentiate(self, forward: Callable[..., Any]) -> Derivative:
        def backward(inputs: Arguments, cotangents: Any) -> Arguments:
            def of_floats(floats: Arguments) -> Any:
                carry, y = forward(*jax.tree.map(lambda x, new: x if new is None else new, inputs, floats))
                return floats_of((carry, jax.tree.leaves(y)))

            return jax.vjp(of_floats, floats_of(inputs))[1](cotangents)[0]

        carry, y = self._new(floats_of((self.carry, self.y)))
        return Derivative(carry, y, self._evaluate(backward, self.inputs, (carry, y)))

    def _new(self, shapes: Any, whole: bool = False) -> Any:
        return jax.tree.map(lambda x: Traced(self.graph.input(x, whole), x.shape, x.dtype), shapes)

    def _evaluate(self, function: Callable[..., Any], *arguments: Any) -> Any:
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*shapes_of(arguments))
        results = iter(self.graph.evaluate(jaxpr, [x.rows for x in jax.tree.leaves(arguments)]))
        return jax.tree.map(lambda x: Traced(next(results), x.shape, x.dtype), shapes)


def floats_of(tree: Any) -> Any:
    """The same pytree, with None for what has no derivative."""
    return jax.tree.map(lambda x: x if x.dtype.kind == "f" else None, tree)


def shapes_of(tree: Any, *leading: int) -> Any:
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((*leading, *x.shape), jax.dtypes.canonicalize_dtype(x.dtype)), tree
    )


def rows_of(tree: Any) -> list[Row]:
    return [row for array in jax.tree.leaves(tree) for row in array.rows.flat]
