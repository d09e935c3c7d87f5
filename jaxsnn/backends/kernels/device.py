"""What differs between the processors that kernels are written for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jax import Array

from jaxsnn.backends.kernels.code import INDEX, Code, Place
from jaxsnn.backends.kernels.rows import Row
from jaxsnn.backends.primitive import Target

if TYPE_CHECKING:
    from jaxsnn.backends.kernels.layout import Memory


class Work(NamedTuple):
    """The independent items of a call, such as samples."""

    items: int
    bytes_each: int  # that an item passes over
    job_bytes: int = 0  # that each job has to itself among the results


class Team(NamedTuple):
    """The few samples that take a step together, to share a pass over the weights: `count` of them, one of `sizes`."""

    count: Any = 1
    sizes: Collection[int] = (1,)


class Launch(NamedTuple):
    """One call of a kernel. It is made of jobs, each of which does a part of the work for one copy of a vmap."""

    emit: Callable[["Memory", Sequence[Any], Sequence[Any]], None]  # writes a job, given its arguments and results
    results: Sequence[Any]  # their shapes
    reused: Mapping[int, int]  # the arguments whose memory results take over
    work: Work
    copies: int
    jobs: int  # for each copy
    strides: Sequence[int]  # the bytes from one copy to the next, in each argument and result

    def numbers(self, workers: int) -> np.ndarray:
        """The argument that `emit_jobs` reads. With it, one kernel serves any number of copies and workers."""
        return packed(workers, self.copies, self.jobs, *self.strides)

    def emit_jobs(self, memory: "Memory", buffers: Sequence[Any], numbers: Any, worker: Any) -> None:
        """The code of one worker, which is a CPU's thread or a GPU's crew: a loop over its part of the jobs."""
        code, arguments = memory.code, len(buffers) - len(self.results)
        workers, copies, memory.jobs = unpacked(code, numbers, 3)
        with code.split(code.mul(copies, memory.jobs), worker, workers) as item:
            copy, memory.job = code.sdiv(item, memory.jobs), code.srem(item, memory.jobs)
            strides = unpacked(code, numbers, 3 + len(buffers))[3:]  # here, or they would occupy registers throughout
            own = [code.at(first, code.mul(copy, stride)) for first, stride in zip(buffers, strides, strict=True)]
            self.emit(memory, own[:arguments], own[arguments:])


class Device(ABC):
    """Devices are hashable, since one is part of a back end."""

    largest_team: int

    def has(self, row: Row) -> bool:
        """Whether there is code for the row's operation."""
        return True

    @abstractmethod
    def fetch_early(self, code: Code, pointer: Any, size: int) -> None:
        """A hint that these bytes will soon be read. They may lie beyond their array."""

    @abstractmethod
    def jobs(self, work: Work) -> int:
        """Into how many jobs to split the work."""

    @abstractmethod
    def packed_for_transposing(self, matrix: Array) -> Array:
        """A [source, target] matrix in the order that this device's transposed product reads it."""

    @abstractmethod
    def emit_stages(
        self,
        memory: "Memory",
        stages: Sequence[Sequence[Row]],
        places: Mapping[Row, Place],
        replaced: Mapping[Row, Any],
        team: Team,
    ) -> None:
        """The code of a step. A stage is one product, one reduction, or elementwise rows of one width."""

    @abstractmethod
    def launch(self, launch: Launch, arrays: Sequence[Array], target: Target) -> Sequence[Array]:
        """Write and compile the kernel, and call it on `arrays`."""


def packed(*numbers: int) -> np.ndarray:
    """Lengths as an argument, so that one kernel serves runs of any length. JAX may have no 64-bit arrays."""
    return np.array(numbers, np.int64).view(np.int32)


def unpacked(code: Code, pointer: Any, count: int) -> list[Any]:
    return [code.load(code.at(pointer, position, 8), typ=INDEX, align=4) for position in range(count)]
