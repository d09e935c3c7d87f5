"""The kernel that backpropagates. It replays each stretch between checkpoints onto a tape, and walks that back."""

import math
from collections.abc import Iterator
from typing import Any

import jax
from jax import Array

from jaxsnn.kernels import calls, dense
from jaxsnn.kernels.code import INDEX, Code, Place
from jaxsnn.kernels.layout import Frame, Memory, Output, filling, given, reading, updating, writing
from jaxsnn.kernels.rows import Row, ancestors
from jaxsnn.kernels.stages import Tile, emit_step
from jaxsnn.kernels.step import Arguments, Step, rows_of, shapes_of


def backward(
    step: Step, arrays: Arguments, wanted: Arguments, checkpoints: Array, cotangents: Any, steps: int, interval: int
) -> Arguments:
    """The gradients of the carry and of the `wanted` arrays, from the cotangents of the last carry and of y."""
    samples = checkpoints.shape[1]
    gradients = jax.tree.map(lambda keep, gradient: gradient if keep else None, wanted, step.gradients)
    kernel = _Kernel(step, gradients, samples, steps, interval)
    shared = dict(zip((array.rows.flat[0] for array in step.inputs.shared), arrays.shared, strict=True))
    panels = [dense.panels(shared[row]) for row in kernel.transposed]
    shapes = shapes_of(gradients.shared), shapes_of(gradients.carry, samples), shapes_of(gradients.x, steps, samples)
    return calls.call(kernel.emit, (arrays, panels, checkpoints, cotangents), Arguments(*shapes))


class _Kernel:
    def __init__(self, step: Step, gradients: Arguments, samples: int, steps: int, interval: int) -> None:
        self.step, self.gradients, self.samples, self.steps, self.interval = step, gradients, samples, steps, interval
        self.products, self.carried = step.kept_for(rows_of(gradients))
        self.transposed = [*{row.args[1]: None for row in ancestors(rows_of(gradients)) if row.op == "transposed"}]
        self.checkpoint = Frame(rows_of(step.inputs.carry))
        self.taped = Frame([*self.checkpoint.offsets, *self.products])

    def emit(self, memory: Memory, arguments: Any, results: Arguments) -> None:
        code, step = memory.code, self.step
        self.memory, self.results = memory, results
        self.pointers, self.panels, self.checkpoints, (last, self.ys) = arguments
        for array, pointer in zip(self.gradients.shared, results.shared, strict=True):
            if array is not None:
                code.clear(pointer, math.prod(array.shape) * array.dtype.itemsize)
        tiles = -(-self.samples // (dense.MOST_SAMPLES if self.transposed else 1))
        sizes = {self.samples // tiles, -(-self.samples // tiles)}
        self.tapes = memory.take((self.interval + 1) * self.taped.size, max(sizes))
        frame = Frame(rows_of(step.carry_cotangents))
        self.cotangents = frame.places(code, memory.take(frame.size, max(sizes)))

        with code.range(tiles * self.samples, self.samples) as share:
            first, stop = (code.sdiv(edge, INDEX(tiles)) for edge in (share, code.add(share, INDEX(self.samples))))
            tile = Tile(code.sub(stop, first), sizes)
            emit_step(memory, reading(code, step.carry_cotangents, last, first), filling(self.cotangents), tile)
            with code.countdown(-(-self.steps // self.interval)) as stretch:
                start = code.mul(stretch, INDEX(self.interval))
                length = code.least(self.interval, code.sub(INDEX(self.steps), start))
                with code.range(tile.count) as member:
                    self._replay(stretch, start, length, code.add(first, member), member)
                with code.countdown(length) as turn:
                    self._step_back(turn, code.flat(code.add(start, turn), self.samples, first), tile)
            emit_step(memory, self.cotangents, writing(code, step.carry_cotangents, results.carry, first), tile)

    def _replay(self, stretch: Any, start: Any, length: Any, sample: Any, member: Any) -> None:
        code, size = self.memory.code, self.checkpoint.size
        tape = Place(code.at(self.tapes.pointer, member, self.tapes.stride))
        code.copy(tape.pointer, code.at(self.checkpoints, code.flat(stretch, self.samples, sample), size), size)
        with code.range(length) as turn:
            now, later = self._frames(tape, turn)
            known = given(code, self.step, self.pointers, code.flat(code.add(start, turn), self.samples, sample))
            outputs = filling({row: now[row] for row in self.products})
            outputs += [Output(new, later[row], row.width) for row, new in self.carried.items()]
            emit_step(self.memory, known | {row: now[row] for row in self.carried}, outputs)

    def _step_back(self, turn: Any, position: Any, tile: Tile) -> None:
        code, step = self.memory.code, self.step
        now, later = self._frames(self.tapes, turn)
        additions = list(_adding(code, self.gradients.shared, self.results.shared))
        known = {new: later[row] for row, new in self.carried.items() if new.args} | now | self.cotangents
        known |= given(code, step, self.pointers, position) | reading(code, step.y_cotangents, self.ys, position)
        known |= dict(zip(self.transposed, map(Place, self.panels), strict=True))
        known |= {each.replaces: each.place for each in additions if each.replaces}
        outputs = [*updating(self.cotangents, self.gradients.carry), *additions]
        emit_step(self.memory, known, [*outputs, *writing(code, self.gradients.x, self.results.x, position)], tile)

    def _frames(self, tape: Place, turn: Any) -> tuple[dict[Row, Place], dict[Row, Place]]:
        """The tape's rows before a step, and after it."""
        code = self.memory.code
        return self.taped.places(code, tape, turn), self.taped.places(code, tape, code.add(turn, INDEX(1)))


def _adding(code: Code, arrays: Any, pointers: Any) -> Iterator[Output]:
    """Outputs that add to shared arrays. An outer product does so by itself, for a whole matrix."""
    for row, place, width, _ in writing(code, arrays, pointers):
        total = Row("input", (), row.dtype, width)
        yield Output(row if row.op == "outer" else Row("add", (total, row), row.dtype, width), place, width, total)
