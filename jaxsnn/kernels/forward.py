"""The kernel that repeats a step, one sample after another."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsnn.kernels import calls
from jaxsnn.kernels.code import INDEX
from jaxsnn.kernels.layout import Frame, Memory, filling, given, reading, updating, writing
from jaxsnn.kernels.stages import emit_step
from jaxsnn.kernels.step import Arguments, Step, rows_of, shapes_of


def forward(step: Step, arrays: Arguments, steps: int, interval: int | None) -> tuple[list[Array], list[Array], Any]:
    """The last carry, the stacked y, and with an `interval`, the carry's frame at every so many steps."""
    samples, frame = len(arrays.carry[0]), Frame(rows_of(step.inputs.carry))

    def emit(memory: Memory, pointers: Arguments, results: Any) -> None:
        code, (last, ys, checkpoints) = memory.code, results
        room = memory.take(frame.size)
        carry = frame.places(code, room)
        with code.range(samples) as sample:
            emit_step(memory, reading(code, step.inputs.carry, pointers.carry, sample), filling(carry))
            with code.range(steps) as time:
                if interval:
                    with code.if_then(code.icmp_signed("==", code.srem(time, INDEX(interval)), INDEX(0))):
                        number = code.flat(code.sdiv(time, INDEX(interval)), samples, sample)
                        code.copy(code.at(checkpoints, number, frame.size), room.pointer, frame.size)
                position = code.flat(time, samples, sample)
                outputs = [*updating(carry, step.carry), *writing(code, step.y, ys, position)]
                emit_step(memory, given(code, step, pointers, position) | carry, outputs)
            emit_step(memory, carry, writing(code, step.inputs.carry, last, sample))

    checkpoints = interval and jax.ShapeDtypeStruct((-(-steps // interval), samples, frame.size), np.uint8)
    return calls.call(emit, arrays, (shapes_of(step.carry, samples), shapes_of(step.y, steps, samples), checkpoints))
