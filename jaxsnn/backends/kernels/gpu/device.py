"""An NVIDIA GPU as a device for kernels. XLA launches their PTX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn.backends.kernels.code import INDEX, Place
from jaxsnn.backends.kernels.device import Device, Launch, Team, Work, packed, unpacked
from jaxsnn.backends.kernels.gpu import phases, ptx
from jaxsnn.backends.kernels.gpu.crew import CrewCode, CrewMemory
from jaxsnn.backends.kernels.rows import Row
from jaxsnn.backends.plan import Crews, Plan
from jaxsnn.backends.primitive import Target

TARGET = "__gpu$xla.gpu.ptx"  # XLA's own name for launching PTX, with the arguments' addresses and then the results'


def device_for(plan: Plan) -> "Gpu":
    assert plan.crews is not None
    return Gpu(plan.crews)


@dataclass(frozen=True)
class Gpu(Device):
    crews: Crews

    largest_team = 1

    def has(self, row: Row) -> bool:
        return phases.has(row)

    def fetch_early(self, code: Any, pointer: Any, size: int) -> None:
        """A GPU runs other threads while one waits for memory."""

    def jobs(self, work: Work) -> int:
        return max(1, min(work.items, self.crews.most, self.crews.memory // (1 + work.job_bytes)))

    def packed_for_transposing(self, matrix: Array) -> Array:
        return matrix.T

    def emit_stages(
        self,
        memory: Any,
        stages: Sequence[Sequence[Row]],
        places: Mapping[Row, Place],
        replaced: Mapping[Row, Any],
        team: Team,
    ) -> None:
        phases.emit_stages(memory, stages, places, replaced)

    def launch(self, launch: Launch, arrays: Sequence[Array], target: Target) -> Sequence[Array]:
        # After the kernel's own arguments come the launch's numbers, the bytes of a crew and the zeroed counter.
        # After its own results come the crews' working memory and that counter again.
        count, crews = len(arrays), min(launch.copies * launch.jobs, self.crews.most)
        code = ptx.PtxCode(count + len(launch.results) + 5, self.crews.block, self.crews.blocks)
        (numbers, sizes, _, *results, working, _) = code.function.args[count:]
        crew, shared = (code.block_number, code.shared_memory()) if self.crews.blocks == 1 else (INDEX(0), None)
        own = code.at(working, code.mul(crew, *unpacked(code, sizes, 1)))
        memory = self.emit_crew(code, launch, [*code.function.args[:count], *results], numbers, crew, own, shared)
        counter = jnp.zeros(2, jnp.uint32)
        shapes = [*launch.results, jax.ShapeDtypeStruct((crews, max(1, memory.size)), np.uint8), jax.typeof(counter)]
        sizes = {
            "grid_x": crews * self.crews.blocks,
            "block_x": self.crews.block,
            "shared_mem_bytes": memory.shared_size,
        }
        sizes |= dict.fromkeys(["grid_y", "grid_z", "block_y", "block_z"], 1)
        kernel = jax.ffi.ffi_call(TARGET, shapes, input_output_aliases={**launch.reused, count + 2: len(shapes) - 1})
        attributes: dict[str, Any] = {"name": ptx.NAME, "kernel_type": "ptx", "kernel_data": code.compiled()}
        attributes |= {key: np.int32(size) for key, size in sizes.items()}
        return kernel(*arrays, launch.numbers(crews), packed(memory.size), counter, **attributes)[:-2]

    def emit_crew(
        self, code: CrewCode, launch: Launch, buffers: Sequence[Any], numbers: Any, crew: Any, own: Any, shared: Any
    ) -> CrewMemory:
        """All that crew number `crew` does, with its working memory at `own` and `shared`."""
        launch.emit_jobs(memory := CrewMemory(code, self, own, shared), buffers, numbers, crew)
        return memory
