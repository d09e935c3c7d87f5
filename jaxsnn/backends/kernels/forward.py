"""The kernel that repeats a step, one sample after another on each core."""

import functools
from typing import Any

import jax
from jax import Array

from jaxsnn.backends.kernels import calls
from jaxsnn.backends.kernels.code import INDEX
from jaxsnn.backends.kernels.device import Device, Work, packed, unpacked
from jaxsnn.backends.kernels.layout import Frame, Memory, fetch_next_x, filling, given, reading, updating, writing
from jaxsnn.backends.kernels.stages import emit_step
from jaxsnn.backends.kernels.step import Arguments, Step, rows_of, shapes_of


def forward(
    step: Step, arrays: Arguments, steps: int, interval: int | None, device: Device
) -> tuple[list[Array], list[Array], Any]:
    """The last carry, the stacked y, and with an `interval`, a checkpoint of the carry at every so many steps."""
    samples, frame = len(arrays.carry[0]), Frame(rows_of(step.inputs.carry))
    checkpoints = interval and jax.ShapeDtypeStruct((-(-steps // interval), samples, frame.size), "uint8")
    shapes = shapes_of(step.carry, samples), shapes_of(step.y, steps, samples), checkpoints
    work = Work(samples, steps * step.bytes)
    return calls.call(
        device, functools.partial(_emit, step, frame, samples), (arrays, packed(steps, interval or 0)), shapes, work
    )


def _emit(step: Step, frame: Frame, samples: int, memory: Memory, arguments: Any, results: Any) -> None:
    code, room = memory.code, memory.take(frame.size)
    pointers, (last, ys, checkpoints) = arguments[0], results
    steps, interval = unpacked(code, arguments[1], 2)
    carry = frame.places(code, room)
    if checkpoints is not None:
        code.prefer_huge_pages(checkpoints, code.mul(code.sdiv(steps, interval), INDEX(samples * frame.size)))
    with memory.own_items(samples) as sample:
        emit_step(memory, reading(code, step.inputs.carry, pointers.carry, sample), filling(carry))
        with code.range(steps) as time:
            if checkpoints is not None:
                with code.if_then(code.icmp_signed("==", code.srem(time, interval), INDEX(0))):
                    number = code.flat(code.sdiv(time, interval), samples, sample)
                    code.copy(code.at(checkpoints, number, frame.size), room.pointer, frame.size)
            position = code.flat(time, samples, sample)
            fetch_next_x(memory, step, pointers, position, samples)
            outputs = [*updating(carry, step.carry), *writing(code, step.y, ys, position)]
            emit_step(memory, given(code, step, pointers, position) | carry, outputs)
        emit_step(memory, carry, writing(code, step.inputs.carry, last, sample))
