"""The kernel that repeats a step, one sample after another on each core."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsnn.kernels import calls
from jaxsnn.kernels.code import INDEX
from jaxsnn.kernels.layout import Frame, Memory, filling, given, read_lengths, reading, updating, writing
from jaxsnn.kernels.stages import emit_step
from jaxsnn.kernels.step import Arguments, Step, rows_of, shapes_of


def forward(
    step: Step, arrays: Arguments, steps: int, interval: int | None, cores: int
) -> tuple[list[Array], list[Array], Any]:
    """The last carry, the stacked y, and with an `interval`, the carry's frame at every so many steps."""
    samples, frame = len(arrays.carry[0]), Frame(rows_of(step.inputs.carry))

    def emit(memory: Memory, arguments: Any, results: Any) -> None:
        code, (pointers, lengths), (last, ys, checkpoints) = memory.code, arguments, results
        count, period = read_lengths(code, lengths, 2)
        room = memory.take(frame.size)
        carry = frame.places(code, room)
        with memory.share(samples) as sample:
            emit_step(memory, reading(code, step.inputs.carry, pointers.carry, sample), filling(carry))
            with code.range(count) as time:
                if interval:
                    with code.if_then(code.icmp_signed("==", code.srem(time, period), INDEX(0))):
                        number = code.flat(code.sdiv(time, period), samples, sample)
                        code.copy(code.at(checkpoints, number, frame.size), room.pointer, frame.size)
                position = code.flat(time, samples, sample)
                outputs = [*updating(carry, step.carry), *writing(code, step.y, ys, position)]
                emit_step(memory, given(code, step, pointers, position) | carry, outputs)
            emit_step(memory, carry, writing(code, step.inputs.carry, last, sample))

    checkpoints = interval and jax.ShapeDtypeStruct((-(-steps // interval), samples, frame.size), np.uint8)
    results = shapes_of(step.carry, samples), shapes_of(step.y, steps, samples), checkpoints
    workers = calls.workers_for(cores, samples, steps * (frame.size + Frame(rows_of((step.inputs.x, step.y))).size))
    return calls.call(emit, (arrays, np.array([steps, interval or 0], np.int32)), results, workers)
