"""Where rows are in memory: in the arrays of the call, or in the kernel's own."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from jaxsnn.backends.kernels.code import CACHE_LINE, INDEX, Code, Index, Place
from jaxsnn.backends.kernels.device import Device
from jaxsnn.backends.kernels.rows import Row, width_of
from jaxsnn.backends.kernels.step import Arguments, Step, rows_of


class Output(NamedTuple):
    """A row to write to a place that holds `width` entries."""

    row: Row
    place: Place
    width: int
    replaces: Row | None = None  # the known row that is there now


class Memory:
    """Hands out the working memory at `pointer` to one `job` out of so many `jobs`, and its part of the work."""

    job: Any
    jobs: Any
    fault: Any  # on a CPU, a word that fails the call if it is set
    subroutines: dict[Any, tuple[Any, int]] | None = None  # if stages are functions: each, and its working bytes

    def __init__(self, code: Code, device: Device, pointer: Any) -> None:
        self.code, self.device, self.pointer, self.size = code, device, pointer, 0

    def own_items(self, items: Index) -> AbstractContextManager[Any]:
        """A loop over those of the items that fall to this job."""
        return self.code.split(items, self.job, self.jobs)

    def take(self, size: int, samples: int = 1) -> Place:
        place = Place(self.code.at(self.pointer, self.size), spaced(size))
        self.size += samples * place.stride
        return place


class Frame:
    """A layout for some rows of one sample, one after another in memory."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.offsets, self.size = {}, 0
        for row in rows:
            self.offsets[row] = self.size
            self.size += spaced(row.width * row.dtype.itemsize)

    def places(self, code: Code, frames: Place, number: Any = 0) -> dict[Row, Place]:
        """Where each row is in frame `number`, if frames follow each other from `frames` on."""
        frame = code.at(frames.pointer, number, self.size)
        return {row: Place(code.at(frame, offset), frames.stride) for row, offset in self.offsets.items()}


def writing(code: Code, arrays: Any, pointers: Any, position: Any = None) -> Iterator[Output]:
    """An output for each row of the traced `arrays`, in the call's buffers at `pointers`.

    A buffer stacks an array for every step and sample, and `position` picks one. Without a position, the array is
    shared by all, and is known by its first row alone.
    """
    for array, pointer in zip(arrays, pointers, strict=True):
        if array is not None:
            width = width_of(array.shape)
            rows, size = array.rows.flat[: 1 if position is None else None], width * array.dtype.itemsize
            stride = 0 if position is None else len(rows) * size
            for number, row in enumerate(rows):
                yield Output(row, Place(code.at(code.at(pointer, position or 0, stride), number, size), stride), width)


def reading(code: Code, arrays: Any, pointers: Any, position: Any = None) -> dict[Row, Place]:
    """Where the rows of the traced `arrays` are in the call's buffers, as in `writing`."""
    return {output.row: output.place for output in writing(code, arrays, pointers, position)}


def given(code: Code, step: Step, pointers: Arguments, position: Any) -> dict[Row, Place]:
    """What a step reads from the call: the shared arrays, and its x."""
    return reading(code, step.inputs.shared, pointers.shared) | reading(code, step.inputs.x, pointers.x, position)


def fetch_next_x(memory: Memory, step: Step, pointers: Arguments, position: Any, samples: int) -> None:
    """Ask for a sample's next x. The other samples' lie in between, so the processor can't foresee it."""
    code = memory.code
    for array, pointer in zip(step.inputs.x, pointers.x, strict=True):
        memory.device.fetch_early(code, code.at(pointer, code.add(position, INDEX(samples)), array.bytes), array.bytes)


def filling(places: Mapping[Row, Place]) -> list[Output]:
    """Outputs that put each row in its place."""
    return [Output(row, place, row.width) for row, place in places.items()]


def updating(places: Mapping[Row, Place], arrays: Any) -> list[Output]:
    """The rows of `arrays`, each in the place of the old row at its position."""
    return [Output(new, places[old], old.width, old) for old, new in zip(places, rows_of(arrays), strict=True)]


def spaced(size: int) -> int:
    """An odd number of cache lines, so that rows that are read together don't compete for the same sets."""
    return (-(-size // CACHE_LINE) | 1) * CACHE_LINE
