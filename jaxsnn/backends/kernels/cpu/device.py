"""The CPU as a device for kernels."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsnn.backends.kernels import elementwise
from jaxsnn.backends.kernels.code import CACHE_LINE, INDEX, Code, Place
from jaxsnn.backends.kernels.cpu import events, loading, transposed
from jaxsnn.backends.kernels.cpu.handler import write_handler
from jaxsnn.backends.kernels.cpu.subroutines import Stage, emit_call
from jaxsnn.backends.kernels.device import Device, Launch, Team, Work
from jaxsnn.backends.kernels.layout import Memory
from jaxsnn.backends.kernels.rows import ELEMENTWISE, Row
from jaxsnn.backends.plan import BYTES_PER_THREAD, Plan
from jaxsnn.backends.primitive import Target

_BY_EVENTS = {
    "by_events": events.emit_by_events,
    "by_edges": events.emit_by_edges,
    "outer": events.emit_outer,
    "by_taps": events.emit_by_taps,
    "edges_outer": events.emit_edges_outer,
}
_TRANSPOSED = {"transposed": transposed.emit_matrix, "edges_transposed": transposed.emit_edges}
_FETCHED_BYTES = 1024  # of a longer row, the processor fetches the rest by itself


def device_for(plan: Plan) -> "Cpu":
    return Cpu(plan.cores)


@dataclass(frozen=True)
class Cpu(Device):
    cores: int

    largest_team = transposed.MOST_SAMPLES

    def fetch_early(self, code: Code, pointer: Any, size: int) -> None:
        with code.range(min(size, _FETCHED_BYTES) + CACHE_LINE - 1, CACHE_LINE) as offset:
            code.prefetch(code.at(pointer, offset))

    def jobs(self, work: Work) -> int:
        return max(1, min(self.cores, work.items, work.items * work.bytes_each // BYTES_PER_THREAD))

    def packed_for_transposing(self, matrix: Array) -> Array:
        return transposed.panels(matrix)

    def emit_stages(
        self,
        memory: Memory,
        stages: Sequence[Sequence[Row]],
        places: Mapping[Row, Place],
        replaced: Mapping[Row, Any],
        team: Team,
    ) -> None:
        code = memory.code
        emit = _emit_stage if memory.subroutines is None else functools.partial(emit_call, _emit_stage)
        for stage in stages:
            used = {each: places[each] for row in stage for each in (*row.args, row) if each in places}
            if stage[0].op in _TRANSPOSED:
                for size in sorted(team.sizes):
                    with code.if_then(code.icmp_signed("==", team.count, INDEX(size))):
                        emit(memory, Stage(stage, used, replaced, size))
                continue
            with code.times(team.count) as sample:
                own = {each: Place(code.at(place.pointer, sample, place.stride)) for each, place in used.items()}
                emit(memory, Stage(stage, own, replaced))

    def launch(self, launch: Launch, arrays: Sequence[Array], target: Target) -> Sequence[Array]:
        handler = write_handler(self, launch, len(arrays))
        target.keep_alive(claim := loading.load(handler.source))
        threads = self.jobs(
            Work(launch.copies * launch.jobs, launch.work.items * launch.work.bytes_each // launch.jobs)
        )
        memory = jax.ShapeDtypeStruct((handler.shared_bytes + threads * handler.thread_bytes,), np.uint8)
        kernel = jax.ffi.ffi_call(loading.TARGET, [*launch.results, memory], input_output_aliases=dict(launch.reused))
        return kernel(*arrays, launch.numbers(threads), key=np.int64(claim.key))[:-1]


def _emit_stage(memory: Memory, stage: Stage) -> None:
    code, row, addresses = memory.code, stage.rows[0], {each: place.pointer for each, place in stage.places.items()}
    if row.op in ELEMENTWISE:
        elementwise.emit_pass(code, stage.rows, addresses, stage.replaced)
    elif row.op in _BY_EVENTS:
        _BY_EVENTS[row.op](memory, row, addresses)
    elif row.op in _TRANSPOSED:
        _TRANSPOSED[row.op](memory, row, stage.places, stage.samples)
    else:
        elementwise.emit_reduction(code, row, addresses)
