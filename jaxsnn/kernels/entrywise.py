"""`lax.scan` for a step whose entries don't depend on each other: a few take all steps while they are in the cache."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsnn.kernels import calls
from jaxsnn.kernels.code import INDEX, Code
from jaxsnn.kernels.layout import Frame, Memory, filling, packed, reading, unpacked, updating, writing
from jaxsnn.kernels.rows import ELEMENTWISE, Unsupported, ancestors, width_of
from jaxsnn.kernels.scan import Scan
from jaxsnn.kernels.stages import emit_step
from jaxsnn.kernels.step import Arguments, Step, rows_of, shapes_of

_TILE = 2048  # entries


def scan(function: Callable[..., Any], shared: Any, carry: Any, xs: Any, steps: int, cores: int) -> tuple[Any, Any]:
    """Repeat `function(shared, carry, x)`, or raise `Unsupported`. There is no derivative.

    The arrays of a step broadcast against each other. A part of the carry that is broadcast must stay so.
    """
    *batch, size = shape = np.broadcast_shapes(*map(np.shape, jax.tree.leaves(carry)))
    tiles = -(-size // _TILE)
    step_of = {width: _trace(function, (shared, carry, xs), width) for width in {min(size, _TILE), size % _TILE} - {0}}
    step = step_of[min(size, _TILE)]
    arrays = Arguments(*map(jax.tree.leaves, (shared, carry, xs)))
    shapes = shapes_of(arrays.carry), [jax.ShapeDtypeStruct((steps, *shape), y.dtype) for y in step.y]

    def emit(memory: Memory, arguments: Any, results: Any) -> None:
        code, (pointers, lengths) = memory.code, arguments
        (count,) = unpacked(code, lengths, 1)
        with memory.share(math.prod(batch) * tiles) as item:
            *sample, tile = _unravel(code, item, [*batch, tiles])
            index = [*sample, column := code.mul(tile, INDEX(_TILE))]
            cursors = _Cursor(code, arrays, pointers, index), _Cursor(code, shapes, results, index)
            for width, each in step_of.items():
                with code.if_then(
                    code.icmp_signed("==", code.least(code.sub(INDEX(size), column), _TILE), INDEX(width))
                ):
                    _emit_tile(memory, each, count, *cursors)

    workers = calls.workers_for(cores, math.prod(batch) * tiles, steps * sum(array.bytes for array in step.carry))
    # What belongs to one tile alone is updated in place.
    reused = {len(arrays.shared) + number: number for number, x in enumerate(arrays.carry) if x.shape == shape}
    last, ys = calls.call(emit, (arrays, packed(steps)), shapes, workers, reused)
    return jax.tree.unflatten(jax.tree.structure(carry), last), jax.tree.unflatten(step.y_structure, ys)


def _trace(function: Callable[..., Any], arguments: Any, width: int) -> Step:
    def one_row(x: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((width,) if width_of(x.shape) > 1 else x.shape[-1:], x.dtype)

    shared, carry, x = jax.tree.map(one_row, arguments)
    step = Scan(function, shared, carry, x, differentiable=False).step
    if any(row.args and row.op not in ELEMENTWISE for row in ancestors(rows_of((step.carry, step.y)))):
        raise Unsupported("entries that depend on each other")
    return step


class _Cursor(NamedTuple):
    """One entry of several arrays, each of which may be broadcast."""

    code: Code
    arrays: Any
    pointers: Any
    entry: Sequence[Any]

    def addresses(self, time: Any) -> Any:
        def address(array: Any, pointer: Any) -> Any:
            position, index = INDEX(0), [time, *self.entry]
            for length, number in zip(array.shape, index[len(index) - array.ndim :], strict=True):
                position = self.code.flat(position, length, number) if length > 1 else position
            return self.code.at(pointer, position, array.dtype.itemsize)

        return jax.tree.map(address, self.arrays, self.pointers)


def _emit_tile(memory: Memory, step: Step, steps: Any, sources: _Cursor, results: _Cursor) -> None:
    code, frame = memory.code, Frame(rows_of(step.inputs.carry))
    carry = frame.places(code, memory.take(frame.size))
    emit_step(memory, reading(code, step.inputs.carry, sources.addresses(INDEX(0)).carry), filling(carry))
    with code.range(steps) as time:
        now, (_, ys) = sources.addresses(time), results.addresses(time)
        known = reading(code, step.inputs.shared, now.shared) | reading(code, step.inputs.x, now.x) | carry
        emit_step(memory, known, [*updating(carry, step.carry), *writing(code, step.y, ys)])
    emit_step(memory, carry, writing(code, step.inputs.carry, results.addresses(INDEX(0))[0]))


def _unravel(code: Code, position: Any, shape: Sequence[int]) -> list[Any]:
    strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return [code.srem(code.sdiv(position, INDEX(stride)), INDEX(n)) for stride, n in zip(strides, shape, strict=True)]
