"""The kernel that backpropagates. It replays each stretch between checkpoints onto a tape, and walks that back."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsnn.kernels import calls, dense
from jaxsnn.kernels.code import INDEX, Code, Place
from jaxsnn.kernels.layout import Frame, Memory, Output, filling, given, packed, reading, unpacked, updating, writing
from jaxsnn.kernels.rows import Row, ancestors
from jaxsnn.kernels.stages import Tile, emit_step
from jaxsnn.kernels.step import Arguments, Step, rows_of, shapes_of


def backward(
    step: Step,
    arrays: Arguments,
    wanted: Arguments,
    checkpoints: Array,
    cotangents: Any,
    steps: int,
    interval: int,
    cores: int,
) -> Arguments:
    """The gradients of the carry and of the `wanted` arrays, from the cotangents of the last carry and of y."""
    plan = _Plan(step, wanted, samples := checkpoints.shape[1], steps, cores)
    shared = dict(zip((array.rows.flat[0] for array in step.inputs.shared), arrays.shared, strict=True))
    panels = [dense.panels(shared[row]) for row in plan.transposed]
    of_shared, of_carry, of_x = plan.gradients
    shapes = Arguments(
        shapes_of(of_shared, plan.workers), shapes_of(of_carry, samples), shapes_of(of_x, steps, samples)
    )
    tape = jax.ShapeDtypeStruct((plan.workers, interval + 1, max(plan.sizes), plan.taped.size), np.uint8)
    arguments = arrays, panels, checkpoints, cotangents, packed(steps, interval)
    found, _ = calls.call(lambda *call: _Writer(plan, *call).emit(), arguments, (shapes, tape), plan.workers)
    return found._replace(shared=jax.tree.map(lambda parts: parts.sum(0), found.shared))


class _Plan:
    """What is computed and taped, and how the samples are split into tiles."""

    def __init__(self, step: Step, wanted: Arguments, samples: int, steps: int, cores: int) -> None:
        assert step.derivative is not None
        self.step, self.cotangents, self.samples = step, step.derivative, samples
        self.gradients = jax.tree.map(lambda keep, array: array if keep else None, wanted, step.derivative.gradients)
        rows = rows_of(self.gradients)
        self.products, self.carried = step.kept_for(rows)
        self.transposed = [*{row.args[1]: None for row in ancestors(rows) if row.op == "transposed"}]
        self.checkpoint = Frame(rows_of(step.inputs.carry))
        self.taped = Frame([*self.checkpoint.offsets, *self.products])
        # Each worker sums the gradients of the shared arrays by itself, so it needs enough samples to repay that.
        self.workers = calls.workers_for(
            cores, samples // dense.MOST_SAMPLES, dense.MOST_SAMPLES * steps * self.taped.size
        )
        self.tiles = -(-samples // (dense.MOST_SAMPLES * self.workers)) * self.workers if self.transposed else samples
        self.sizes = {samples // self.tiles, -(-samples // self.tiles)}


class _Writer:
    def __init__(self, plan: _Plan, memory: Memory, arguments: Any, results: Any) -> None:
        self.plan, self.memory, self.code = plan, memory, memory.code
        self.pointers, self.panels, self.checkpoints, (self.last, self.ys), lengths = arguments
        self.results, tapes = results
        self.steps, self.interval = unpacked(self.code, lengths, 2)
        frames = self.code.mul(memory.worker, self.code.add(self.interval, INDEX(1)))
        self.tape = self.code.at(tapes, frames, max(plan.sizes) * plan.taped.size)
        self.totals = jax.tree.map(
            lambda array, pointer: self.code.at(pointer, memory.worker, array.bytes),
            plan.gradients.shared,
            self.results.shared,
        )
        frame = Frame(rows_of(plan.cotangents.carry))
        self.cotangents = frame.places(self.code, memory.take(frame.size, max(plan.sizes)))

    def emit(self) -> None:
        code, plan, carry = self.code, self.plan, self.plan.cotangents.carry
        steps, interval = self.steps, self.interval
        jax.tree.map(lambda array, pointer: code.clear(pointer, array.bytes), plan.gradients.shared, self.totals)
        with self.memory.share(plan.tiles) as number:
            first, stop = (
                code.sdiv(code.flat(number, plan.samples, INDEX(x)), INDEX(plan.tiles)) for x in (0, plan.samples)
            )
            tile = Tile(code.sub(stop, first), plan.sizes)
            emit_step(self.memory, reading(code, carry, self.last, first), filling(self.cotangents), tile)
            with code.countdown(code.add(code.sdiv(code.sub(steps, INDEX(1)), interval), INDEX(1))) as stretch:
                start = code.mul(stretch, interval)
                length = code.least(interval, code.sub(steps, start))
                with code.range(tile.count) as member:
                    self._replay(stretch, start, length, code.add(first, member), member)
                with code.countdown(length) as turn:
                    self._step_back(turn, code.flat(code.add(start, turn), plan.samples, first), tile)
            emit_step(self.memory, self.cotangents, writing(code, carry, self.results.carry, first), tile)

    def _replay(self, stretch: Any, start: Any, length: Any, sample: Any, member: Any) -> None:
        code, plan, size = self.code, self.plan, self.plan.checkpoint.size
        checkpoint = code.at(self.checkpoints, code.flat(stretch, plan.samples, sample), size)
        code.copy(code.at(self.tape, member, plan.taped.size), checkpoint, size)
        with code.range(length) as turn:
            now, later = self._frames(turn, member)
            known = given(code, plan.step, self.pointers, code.flat(code.add(start, turn), plan.samples, sample))
            outputs = filling({row: now[row] for row in plan.products})
            outputs += [Output(new, later[row], row.width) for row, new in plan.carried.items()]
            emit_step(self.memory, known | {row: now[row] for row in plan.carried}, outputs)

    def _step_back(self, turn: Any, position: Any, tile: Tile) -> None:
        code, plan = self.code, self.plan
        now, later = self._frames(turn, INDEX(0))
        additions = list(_adding(code, plan.gradients.shared, self.totals))
        known = {new: later[row] for row, new in plan.carried.items() if new.args} | now | self.cotangents
        known |= given(code, plan.step, self.pointers, position) | reading(code, plan.cotangents.y, self.ys, position)
        known |= dict(zip(plan.transposed, map(Place, self.panels), strict=True))
        known |= {each.replaces: each.place for each in additions if each.replaces}
        outputs = [*updating(self.cotangents, plan.gradients.carry), *additions]
        emit_step(self.memory, known, [*outputs, *writing(code, plan.gradients.x, self.results.x, position)], tile)

    def _frames(self, turn: Any, member: Any) -> tuple[dict[Row, Place], dict[Row, Place]]:
        """The tape's rows before a step and after it, for a tile's samples from `member` on."""
        code, frame = self.code, self.plan.taped
        numbers = (code.flat(each, max(self.plan.sizes), member) for each in (turn, code.add(turn, INDEX(1))))
        now, later = (frame.places(code, Place(self.tape, frame.size), number) for number in numbers)
        return now, later


def _adding(code: Code, arrays: Any, pointers: Any) -> Iterator[Output]:
    """Outputs that add to shared arrays. Each has a row of its own, even where two arrays get equal gradients."""
    for row, place, width, _ in writing(code, arrays, pointers):
        total = Row("input", (), row.dtype, width)
        op, args = ("outer", row.args) if row.op == "outer" else ("add", (total, row))
        yield Output(Row(op, args, row.dtype, width), place, width, total)
