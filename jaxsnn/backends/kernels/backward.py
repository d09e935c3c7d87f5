"""The kernel that backpropagates. From each checkpoint it replays the steps onto a tape, and walks that back."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsnn.backends.kernels import calls
from jaxsnn.backends.kernels.code import INDEX, Code, Place
from jaxsnn.backends.kernels.device import Device, Team, Work, packed, unpacked
from jaxsnn.backends.kernels.layout import (
    Frame,
    Memory,
    Output,
    fetch_next_x,
    filling,
    given,
    reading,
    updating,
    writing,
)
from jaxsnn.backends.kernels.rows import Row, ancestors
from jaxsnn.backends.kernels.stages import emit_step
from jaxsnn.backends.kernels.step import Arguments, Step, rows_of, shapes_of


def backward(
    step: Step,
    arrays: Arguments,
    wanted: Arguments,
    checkpoints: Array,
    cotangents: Any,
    steps: int,
    interval: int,
    device: Device,
) -> Arguments:
    """The gradients of the carry and of the `wanted` arrays, from the cotangents of the last carry and of y."""
    layout = _Layout(step, wanted, samples := checkpoints.shape[1], steps, interval, device)
    shared = dict(zip((array.rows.flat[0] for array in step.inputs.shared), arrays.shared, strict=True))
    panels = [device.packed_for_transposing(shared[row]) for row in layout.matrices]
    of_shared, of_carry, of_x = layout.gradients
    shapes = Arguments(shapes_of(of_shared, layout.jobs), shapes_of(of_carry, samples), shapes_of(of_x, steps, samples))
    tape = jax.ShapeDtypeStruct((layout.jobs, interval + 1, max(layout.sizes), layout.taped.size), np.uint8)
    arguments = arrays, panels, checkpoints, cotangents, packed(steps, interval)
    found, _ = calls.call(device, lambda *call: _Writer(layout, *call).emit(), arguments, (shapes, tape), layout.work)
    return found._replace(shared=jax.tree.map(lambda parts: parts.sum(0), found.shared))


class _Layout:
    """What is computed and taped, and how the samples are split into teams."""

    def __init__(self, step: Step, wanted: Arguments, samples: int, steps: int, interval: int, device: Device) -> None:
        assert step.derivative is not None
        self.step, self.cotangents, self.samples = step, step.derivative, samples
        self.gradients = jax.tree.map(lambda keep, array: array if keep else None, wanted, step.derivative.gradients)
        rows = rows_of(self.gradients)
        self.products, self.carried = step.kept_for(rows)
        self.matrices = [*{row.args[1]: None for row in ancestors(rows) if row.op == "transposed"}]
        self.checkpoint = Frame(rows_of(step.inputs.carry))
        self.taped = Frame([*self.checkpoint.offsets, *self.products])
        # Each job sums the gradients of the shared arrays by itself, so it needs enough samples to repay that.
        most = device.largest_team
        own = sum(x.bytes for x in jax.tree.leaves(self.gradients.shared)) + (interval + 1) * self.taped.size
        self.work = Work(max(1, samples // most), min(most, samples) * steps * step.bytes, own)
        self.jobs = device.jobs(self.work)
        in_teams = any(row.op.endswith("transposed") for row in ancestors(rows))
        self.teams = min(samples, -(-samples // (most * self.jobs)) * self.jobs) if in_teams else samples
        self.sizes = {samples // self.teams, -(-samples // self.teams)}


class _Writer:
    def __init__(self, layout: _Layout, memory: Memory, arguments: Any, results: Any) -> None:
        self.layout, self.memory, self.code = layout, memory, memory.code
        self.pointers, self.panels, self.checkpoints, (self.last, self.ys), lengths = arguments
        self.results, tapes = results
        self.steps, self.interval = unpacked(self.code, lengths, 2)
        frames = self.code.mul(memory.job, self.code.add(self.interval, INDEX(1)))
        self.tape = self.code.at(tapes, frames, max(layout.sizes) * layout.taped.size)
        self.totals = jax.tree.map(
            lambda array, pointer: self.code.at(pointer, memory.job, array.bytes),
            layout.gradients.shared,
            self.results.shared,
        )
        frame = Frame(rows_of(layout.cotangents.carry))
        self.cotangents = frame.places(self.code, memory.take(frame.size, max(layout.sizes)))

    def emit(self) -> None:
        code, layout, carry = self.code, self.layout, self.layout.cotangents.carry
        steps, interval = self.steps, self.interval
        jax.tree.map(lambda array, pointer: code.clear(pointer, array.bytes), layout.gradients.shared, self.totals)
        with self.memory.own_items(layout.teams) as number:
            first, stop = code.part(layout.samples, number, INDEX(layout.teams))
            team = Team(code.sub(stop, first), layout.sizes)
            emit_step(self.memory, reading(code, carry, self.last, first), filling(self.cotangents), team)
            with code.countdown(code.add(code.sdiv(code.sub(steps, INDEX(1)), interval), INDEX(1))) as number_kept:
                start = code.mul(number_kept, interval)
                length = code.least(interval, code.sub(steps, start))
                with code.range(team.count) as member:
                    self._replay(number_kept, start, length, code.add(first, member), member)
                with code.countdown(length) as turn:
                    self._step_back(turn, code.flat(code.add(start, turn), layout.samples, first), team)
            emit_step(self.memory, self.cotangents, writing(code, carry, self.results.carry, first), team)

    def _replay(self, number_kept: Any, start: Any, length: Any, sample: Any, member: Any) -> None:
        code, layout, size = self.code, self.layout, self.layout.checkpoint.size
        checkpoint = code.at(self.checkpoints, code.flat(number_kept, layout.samples, sample), size)
        code.copy(code.at(self.tape, member, layout.taped.size), checkpoint, size)
        with code.range(length) as turn:
            now, later = self._frames(turn, member)
            position = code.flat(code.add(start, turn), layout.samples, sample)
            fetch_next_x(self.memory, layout.step, self.pointers, position, layout.samples)
            known = given(code, layout.step, self.pointers, position)
            outputs = filling({row: now[row] for row in layout.products})
            outputs += [Output(new, later[row], row.width) for row, new in layout.carried.items()]
            emit_step(self.memory, known | {row: now[row] for row in layout.carried}, outputs)

    def _step_back(self, turn: Any, position: Any, team: Team) -> None:
        code, layout = self.code, self.layout
        now, later = self._frames(turn, INDEX(0))
        additions = list(_adding(code, layout.gradients.shared, self.totals))
        known = {new: later[row] for row, new in layout.carried.items() if new.args} | now | self.cotangents
        known |= given(code, layout.step, self.pointers, position)
        known |= reading(code, layout.cotangents.y, self.ys, position)
        known |= dict(zip(layout.matrices, map(Place, self.panels), strict=True))
        known |= {each.replaces: each.place for each in additions if each.replaces}
        outputs = [*updating(self.cotangents, layout.gradients.carry), *additions]
        emit_step(self.memory, known, [*outputs, *writing(code, layout.gradients.x, self.results.x, position)], team)

    def _frames(self, turn: Any, member: Any) -> tuple[dict[Row, Place], dict[Row, Place]]:
        """The tape's rows before a step and after it, for a team's samples from `member` on."""
        code, frame = self.code, self.layout.taped
        numbers = (code.flat(each, max(self.layout.sizes), member) for each in (turn, code.add(turn, INDEX(1))))
        now, later = (frame.places(code, Place(self.tape, frame.size), number) for number in numbers)
        return now, later


def _adding(code: Code, arrays: Any, pointers: Any) -> Iterator[Output]:
    """Outputs that add to shared arrays. Each has a row of its own, even where two arrays get equal gradients."""
    for row, place, width, _ in writing(code, arrays, pointers):
        total = Row("input", (), row.dtype, width)
        op, args = (row.op, row.args) if row.op.endswith("outer") else ("add", (total, row))
        yield Output(Row(op, args, row.dtype, width), place, width, total)
