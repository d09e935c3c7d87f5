"""The kernel that repeats a step, one sample after another on each core."""

import functools
import math
from typing import Any

import jax
from jax import Array

from jaxsnn.kernels import calls
from jaxsnn.kernels.code import INDEX
from jaxsnn.kernels.layout import Frame, Memory, filling, given, packed, reading, unpacked, updating, writing
from jaxsnn.kernels.stages import emit_step
from jaxsnn.kernels.step import Arguments, Step, rows_of, shapes_of


def forward(
    step: Step, arrays: Arguments, steps: int, interval: int | None, cores: int
) -> tuple[list[Array], list[Array], Any]:
    """The last carry, the stacked y, and with an `interval`, the carry's frame at every so many steps."""
    samples, frame = len(arrays.carry[0]), Frame(rows_of(step.inputs.carry))
    checkpoints = interval and jax.ShapeDtypeStruct((-(-steps // interval), samples, frame.size), "uint8")
    shapes = shapes_of(step.carry, samples), shapes_of(step.y, steps, samples), checkpoints
    sizes = [math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves((arrays, shapes))]
    passed = steps * (frame.size + Frame(rows_of((step.inputs.x, step.y))).size)

    def run(arrays: Arguments, copies: int, results: Any, mapped: list[bool]) -> Any:
        """Under `vmap` there are several copies of the call, and the `mapped` arrays have a first axis over them."""
        numbers = packed(steps, interval or 0, copies, *(size * own for size, own in zip(sizes, mapped, strict=True)))
        emit = functools.partial(_emit, step, frame, samples)
        return calls.call(emit, (arrays, numbers), results, calls.workers_for(cores, copies * samples, passed))

    alone = jax.custom_batching.custom_vmap(lambda arrays: run(arrays, 1, shapes, [False] * len(sizes)))

    @alone.def_vmap
    def _(copies: int, mapped: Any, arrays: Arguments) -> Any:
        all_results = jax.tree.map(lambda _: True, shapes)
        return run(arrays, copies, shapes_of(shapes, copies), jax.tree.leaves((mapped, all_results))), all_results

    return alone(arrays)


def _emit(step: Step, frame: Frame, samples: int, memory: Memory, arguments: Any, results: Any) -> None:
    code, room = memory.code, memory.take(frame.size)
    firsts, structure = jax.tree.flatten((arguments[0], results))
    steps, interval, copies, *strides = unpacked(code, arguments[1], 3 + len(firsts))
    carry = frame.places(code, room)
    if (kept := results[-1]) is not None:
        stretches = code.sdiv(steps, interval)
        code.prefer_huge_pages(kept, code.mul(code.mul(stretches, copies), INDEX(samples * frame.size)))
    with memory.share(code.mul(copies, INDEX(samples))) as item:
        copy, sample = code.sdiv(item, INDEX(samples)), code.srem(item, INDEX(samples))
        own = [code.at(first, code.mul(copy, stride)) for first, stride in zip(firsts, strides, strict=True)]
        pointers, (last, ys, checkpoints) = jax.tree.unflatten(structure, own)
        emit_step(memory, reading(code, step.inputs.carry, pointers.carry, sample), filling(carry))
        with code.range(steps) as time:
            if checkpoints is not None:
                with code.if_then(code.icmp_signed("==", code.srem(time, interval), INDEX(0))):
                    number = code.flat(code.sdiv(time, interval), samples, sample)
                    code.copy(code.at(checkpoints, number, frame.size), room.pointer, frame.size)
            position = code.flat(time, samples, sample)
            outputs = [*updating(carry, step.carry), *writing(code, step.y, ys, position)]
            emit_step(memory, given(code, step, pointers, position) | carry, outputs)
        emit_step(memory, carry, writing(code, step.inputs.carry, last, sample))
