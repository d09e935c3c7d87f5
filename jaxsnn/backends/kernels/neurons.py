"""The kernel for one population: a strip of its neurons takes all steps of a block while it is in the cache."""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxsnn._util.pytree import cached_with_traces
from jaxsnn.arithmetic.floats import Float
from jaxsnn.arithmetic.names import resolve
from jaxsnn.arithmetic.ops import Ops
from jaxsnn.arithmetic.stream import Key, Stream
from jaxsnn.backends.kernels import calls
from jaxsnn.backends.kernels.code import INDEX, Code
from jaxsnn.backends.kernels.device import Device, Work, packed, unpacked
from jaxsnn.backends.kernels.layout import Frame, Memory, filling, reading, updating, writing
from jaxsnn.backends.kernels.rows import ELEMENTWISE, Graph, Unsupported, width_of
from jaxsnn.backends.kernels.stages import emit_step
from jaxsnn.backends.kernels.step import Arguments, Step, rows_of, shapes_of
from jaxsnn.engine.encoding import Encoded
from jaxsnn.network.neuron import Countdown

_STRIP = 2048  # neurons


def why_not(population: Encoded) -> str | None:
    """Why a population can't be stepped in strips, or only where it is active. None if it can."""
    return _why_not(population.roles, population.structure)


@cached_with_traces
def _why_not(roles: Any, structure: Any) -> str | None:
    """The step is traced for an unknown number of neurons, which nothing of a set size can be combined with."""

    def step(reals: Array, steps: Array) -> None:
        arithmetic = resolve(Encoded({}, 0, roles, structure).model.arithmetic or Float(surrogate=None))
        reals, tallies = arithmetic.encode(reals), dict.fromkeys(arithmetic.tallies, steps)
        population = Encoded({key: steps if role == "steps" else reals for key, role in roles}, 0, roles, structure)
        ops = Ops(arithmetic, tallies, steps, Stream(Key(np.uint32(0), np.uint32(0)), "", steps, steps))
        del ops.clock  # so that a step which reads it fails
        model, operands = population.model, population.load(ops)
        start = model.start(operands)
        kept = {key: Countdown(steps) if isinstance(x, Countdown) else ops.load(reals) for key, x in start.items()}
        inputs = dict.fromkeys(model.ports, ops.load(reals))
        model.step(ops, operands, SimpleNamespace(**kept), SimpleNamespace(**inputs))

    def examples(shape: Any) -> list[Any]:
        return [jax.ShapeDtypeStruct(shape, kind) for kind in (np.float32, np.int32)]

    try:
        jax.eval_shape(step, *examples(jax.export.symbolic_shape("neurons")))
    except Exception:  # if the model is at fault, that shows when it is really run
        return "its step depends on the number of neurons, on their positions or on the clock"
    graph, shapes = Graph(), examples((2,))
    try:
        graph.evaluate(jax.make_jaxpr(step)(*shapes), [graph.input(x, whole=False) for x in shapes])
    except Unsupported as error:
        return f"its step uses {error}, which kernels lack"
    across = any(row.args and row.op not in ELEMENTWISE for row in graph.rows.values())
    return "its step looks across the population" if across else None


def scan(function: Callable[..., Any], shared: Any, carry: Any, xs: Any, steps: int, device: Device) -> tuple[Any, Any]:
    """Repeat `function(shared, carry, x)` for neurons that don't depend on each other. There is no derivative.

    The arrays of a step broadcast against each other. A part of the carry that is broadcast must stay so.
    """
    *batch, size = shape = np.broadcast_shapes(*map(np.shape, jax.tree.leaves(carry)))
    strips = -(-size // _STRIP)
    step_of = {
        width: _trace(function, (shared, carry, xs), width) for width in {min(size, _STRIP), size % _STRIP} - {0}
    }
    step = step_of[min(size, _STRIP)]
    arrays = Arguments(*map(jax.tree.leaves, (shared, carry, xs)))
    shapes = shapes_of(arrays.carry), [jax.ShapeDtypeStruct((steps, *shape), y.dtype) for y in step.y]

    def emit(memory: Memory, arguments: Any, results: Any) -> None:
        code, (pointers, lengths) = memory.code, arguments
        (count,) = unpacked(code, lengths, 1)
        with memory.own_items(math.prod(batch) * strips) as item:
            *sample, strip = unravel(code, item, [*batch, strips])
            index = [*sample, column := code.mul(strip, INDEX(_STRIP))]
            cursors = Cursor(code, arrays, pointers, index), Cursor(code, shapes, results, index)
            for width, each in step_of.items():
                with code.if_then(
                    code.icmp_signed("==", code.least(code.sub(INDEX(size), column), _STRIP), INDEX(width))
                ):
                    _emit_strip(memory, each, count, *cursors)

    work = Work(math.prod(batch) * strips, steps * sum(array.bytes for array in step.carry))
    # What belongs to one strip alone is updated in place.
    reused = {len(arrays.shared) + number: number for number, x in enumerate(arrays.carry) if x.shape == shape}
    last, ys = calls.call(device, emit, (arrays, packed(steps)), shapes, work, reused)
    return jax.tree.unflatten(jax.tree.structure(carry), last), jax.tree.unflatten(step.y_structure, ys)


def _trace(function: Callable[..., Any], arguments: Any, width: int) -> Step:
    def one_row(x: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((width,) if width_of(x.shape) > 1 else x.shape[-1:], x.dtype)

    shared, carry, x = jax.tree.map(one_row, arguments)
    return Step(function, shared, carry, x, differentiable=False)


class Cursor(NamedTuple):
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


def _emit_strip(memory: Memory, step: Step, steps: Any, sources: Cursor, results: Cursor) -> None:
    code, frame = memory.code, Frame(rows_of(step.inputs.carry))
    carry = frame.places(code, memory.take(frame.size))
    emit_step(memory, reading(code, step.inputs.carry, sources.addresses(INDEX(0)).carry), filling(carry))
    with code.range(steps) as time:
        now, (_, ys) = sources.addresses(time), results.addresses(time)
        known = reading(code, step.inputs.shared, now.shared) | reading(code, step.inputs.x, now.x) | carry
        emit_step(memory, known, [*updating(carry, step.carry), *writing(code, step.y, ys)])
    emit_step(memory, carry, writing(code, step.inputs.carry, results.addresses(INDEX(0))[0]))


def unravel(code: Code, position: Any, shape: Sequence[int]) -> list[Any]:
    strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return [code.srem(code.sdiv(position, INDEX(stride)), INDEX(n)) for stride, n in zip(strides, shape, strict=True)]
