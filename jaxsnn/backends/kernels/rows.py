"""A jaxpr for one sample as a graph of rows. A row is an array's last axis: an entry per neuron.

Reshaping and slicing only rearrange rows, so they are done here, and cost nothing later.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax.extend.core import Literal
from jax.lax import RoundingMethod

from jaxsnn._util.pytree import is_traced

COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OF_FLOATS = {"div", "abs", "fma", "round"}
_SHIFTS = {"shift_left", "shift_right_logical", "shift_right_arithmetic"}
_OF_BITS = {"and", "or", "xor", "not", "clz", "mulhi", "lookup", *_SHIFTS}
_CASTS = {"copy", "convert_element_type", "bitcast_convert_type"}
ELEMENTWISE = {*COMPARISONS, *_OF_FLOATS, *_OF_BITS, *_CASTS, "add", "sub", "mul", "neg", "max", "min", "select_n"}
REWRITTEN = {"add_any", "stop_gradient", "square", "integer_pow"}
_PRODUCTS = {"by_events", "transposed", "outer", "by_edges", "by_taps", "edges_transposed", "edges_outer"}
_REDUCTIONS = {"reduce_sum": ("add", "f"), "reduce_min": ("min", "iu")}  # how two combine, and the kinds along a row
CALLS = {"jit", "closed_call", "checkpoint", "remat2", "custom_jvp_call", "custom_vjp_call"}
_serial = itertools.count()


class Unsupported(Exception):
    """The step does something that only XLA can."""


@dataclass(frozen=True, eq=False)
class Row:
    """A value along the last axis. One of width 1 stands for any number of equal entries."""

    op: str
    args: tuple["Row", ...]
    dtype: np.dtype
    width: int
    value: Any = None  # of a constant, or a product's first sender or limits; for "lookup", its table
    serial: int = field(default_factory=lambda: next(_serial))  # rises from arguments to results

    @property
    def is_zero(self) -> bool:
        return self.op == "constant" and self.value == 0


def ancestors(rows: Iterable[Row], known: Any = ()) -> list[Row]:
    """`rows` and all that they are computed from, in order, going no further back than the `known` ones."""
    found, frontier = set(), set(rows)
    while frontier:
        found |= frontier
        frontier = {arg for row in frontier if row not in known for arg in row.args} - found
    return sorted(found, key=lambda row: row.serial)


def _filled(shape: Sequence[int], rows: Iterable[Row]) -> np.ndarray:
    """An array of `shape` is held as an array of its rows, with a last axis of length 1."""
    return np.fromiter(rows, object).reshape(_held(shape))


def _count_rows(shape: Sequence[int]) -> int:
    return math.prod(shape[:-1])


def width_of(shape: Sequence[int]) -> int:
    return shape[-1] if shape else 1


def _held(shape: Sequence[int]) -> tuple[int, ...]:
    return (*shape[:-1], 1) if shape else ()


class Graph:
    """Equal expressions are one row, so a derivative shares the rows of the step that it repeats."""

    def __init__(self) -> None:
        self.rows: dict[Any, Row] = {}

    def input(self, aval: Any, whole: bool) -> np.ndarray:
        """The rows of an argument. A `whole` one is known by its first row alone."""
        count = _count_rows(_checked(aval).shape)
        rows = [Row("input", (), aval.dtype, width_of(aval.shape)) for _ in range(1 if whole else count)]
        return _filled(aval.shape, rows * (count if whole else 1))

    def evaluate(self, closed: Any, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.constvars, map(self._literal, getattr(closed, "consts", ())), strict=True))
        known.update(zip(jaxpr.invars, arguments, strict=True))

        def read(atom: Any) -> np.ndarray:
            dtype = atom.aval.dtype
            return self._literal(np.asarray(atom.val, dtype)) if isinstance(atom, Literal) else known[atom]

        for equation in jaxpr.eqns:
            known.update(zip(equation.outvars, self._apply(equation, [*map(read, equation.invars)]), strict=True))
        return [*map(read, jaxpr.outvars)]

    def _apply(self, equation: Any, arrays: list[np.ndarray]) -> list[np.ndarray]:
        op, params = equation.primitive.name, equation.params
        if op in CALLS:
            return self.evaluate(params.get("jaxpr") or params["call_jaxpr"], arrays)
        if op == "platform_index":
            return [self._literal(np.int32(0))]
        if op == "cond" and None in (params.get("branches_platforms") or ()):  # a kernel is a platform of its own
            return self.evaluate(params["branches"][params["branches_platforms"].index(None)], arrays[1:])
        if equation.effects or not equation.outvars:
            raise Unsupported(op)
        avals = [_checked(var.aval) for var in equation.outvars]
        shape, dtype, width = avals[0].shape, avals[0].dtype, width_of(avals[0].shape)
        before = equation.invars[0].aval.shape if arrays else ()
        if op in _PRODUCTS:
            widths = (width_of(var.aval.shape) for var in equation.invars)
            args = tuple(self._widened(x.flat[0], each) for x, each in zip(arrays, widths, strict=True))
            # An array of several rows, such as a matrix, can only be read from the call's own buffers.
            if any(x.size > 1 and (x.flat[0].op != "input" or x.flat[0] is not x.flat[-1]) for x in arrays):
                raise Unsupported("a product with a computed matrix")
            product = self._row(op, args, dtype, width, params.get("first", params.get("limits")))
            return [_filled(shape, [product] * _count_rows(shape))]
        if op in _REDUCTIONS:
            return [self._reduced(op, arrays[0], before, params["axes"], dtype).reshape(_held(shape))]
        if op == "iota" and shape[params["dimension"]] == 1:
            return [self._literal(np.zeros(shape, dtype))]
        if (moved := _rearranged(op, params, arrays, before, shape)) is not None:
            return moved
        if op not in ELEMENTWISE | REWRITTEN:
            raise Unsupported(op)
        each = np.frompyfunc(lambda *args: self._elementwise(op, params, args, dtype), len(arrays), 1)
        return [np.broadcast_to(np.asarray(each(*arrays), object), _held(shape))]

    def _elementwise(self, op: str, params: Any, args: tuple[Row, ...], dtype: np.dtype) -> Row:
        if op in ("add", "add_any"):
            return self._add(*args)
        if op in ("stop_gradient", "copy") or (op == "convert_element_type" and args[0].dtype == dtype):
            return args[0]
        # x − stop_gradient(x) only carries a derivative, so nothing that it multiplies has to be computed.
        zero = self._row("constant", (), dtype, 1, 0)
        if (op == "sub" and args[0] is args[1]) or (op == "mul" and zero in args):
            return zero
        if op == "square" or (op == "integer_pow" and params["y"] > 0):
            return functools.reduce(lambda a, b: self._row("mul", (a, b), dtype), args * params.get("y", 2))
        if op in ("max", "min"):  # a constant in front spares the test for NaN
            args = tuple(sorted(args, key=lambda row: row.op != "constant"))
        if (
            op not in ELEMENTWISE
            or (op in _OF_FLOATS and dtype.kind != "f")
            or (op == "select_n" and args[0].dtype != bool)
            or (op == "round" and params["rounding_method"] != RoundingMethod.TO_NEAREST_EVEN)
            or (op == "bitcast_convert_type" and args[0].dtype.itemsize != dtype.itemsize)
        ):
            raise Unsupported(op)
        return self._row(op, args, dtype, value=params.get("table"))

    def _add(self, a: Row, b: Row) -> Row:
        if a.is_zero or b.is_zero:
            return b if a.is_zero else a
        # Fused here and never by LLVM, so that a step that is recomputed rounds as it did the first time.
        for product, other in ((a, b), (b, a)):
            if product.op == "mul" and a.dtype.kind == "f":
                return self._row("fma", (*product.args, other), a.dtype)
        return self._row("add", (a, b), a.dtype)

    def _reduced(self, op: str, rows: np.ndarray, shape: Any, axes: Sequence[int], dtype: np.dtype) -> np.ndarray:
        combine, kinds = _REDUCTIONS[op]
        pairwise = np.frompyfunc(lambda a, b: self._elementwise(combine, {}, (a, b), dtype), 2, 1)
        for axis in axes:
            rows = pairwise.reduce(rows, axis, keepdims=True)
        if len(shape) - 1 not in axes or shape[-1] == 1:
            return rows
        if dtype.kind not in kinds:
            raise Unsupported(op)
        return _filled(rows.shape, (self._row(op, (self._widened(x, shape[-1]),), dtype, 1) for x in rows.flat))

    def _widened(self, row: Row, width: int) -> Row:
        """A row that can be read from memory."""
        return row if row.width == width and row.op != "constant" else self._row("copy", (row,), row.dtype, width)

    def _literal(self, value: Any) -> np.ndarray:
        value = None if is_traced(value) else np.asarray(value)
        if value is None or len({x.tobytes() for x in value.flat}) != 1:
            raise Unsupported("an array that the step closes over")
        row = self._row("constant", (), _checked(value).dtype, 1, value.flat[0].item())
        return _filled(value.shape, [row] * _count_rows(value.shape))

    def _row(self, op: str, args: tuple[Row, ...], dtype: np.dtype, width: int = 0, value: Any = None) -> Row:
        key = (op, args, dtype, width or max(arg.width for arg in args))
        return self.rows.setdefault((*key, repr(value)), Row(*key, value))  # by its text, since 0.0 == −0.0


def _rearranged(op: str, params: Any, arrays: list[np.ndarray], before: Any, shape: Any) -> list[np.ndarray] | None:
    """The results of an operation that only moves whole rows, or None for any other."""
    last = len(shape) - 1
    if op == "broadcast_in_dim":
        lengths = dict(zip(params["broadcast_dimensions"], _held(before), strict=True))
        if width_of(before) == 1 or last in lengths:
            return [np.broadcast_to(arrays[0].reshape([lengths.get(i, 1) for i in range(last + 1)]), _held(shape))]
    if op not in ("reshape", "squeeze", "slice", "concatenate", "split", "pad") or width_of(before) != width_of(shape):
        return None
    padding = params.get("padding_config") or [(0, 0, 0)]
    if (params.get("dimensions") and op == "reshape") or any(padding[-1]) or np.min(padding) < 0:
        return None
    if op == "concatenate":
        return [np.concatenate(arrays, params["dimension"])]
    if op == "split":
        return np.split(arrays[0], np.cumsum(params["sizes"])[:-1], params["axis"])
    if op == "slice":
        ranges = map(slice, params["start_indices"], params["limit_indices"], params["strides"] or [1] * len(shape))
        return [arrays[0][tuple(ranges)]]
    if op == "pad":
        padded = np.full(_held(shape), arrays[1].item(), object)
        inner = [
            slice(low, n - high, gap + 1) for (low, high, gap), n in zip(params["padding_config"], shape, strict=True)
        ]
        padded[tuple(inner)] = arrays[0]
        return [padded]
    return [arrays[0].reshape(_held(shape))]


def _checked(aval: Any) -> Any:
    if not (aval.dtype in (np.float32, np.float64) or getattr(aval.dtype, "kind", "?") in "biu") or 0 in aval.shape:
        raise Unsupported(str(aval))
    return aval
