"""Where rows are in memory: in the arrays of the call, or in the kernel's own."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from jaxsnn.kernels.code import INDEX, Code, Index, Place, as_index
from jaxsnn.kernels.rows import Row, width_of
from jaxsnn.kernels.step import Arguments, Step, rows_of

_CACHE_LINE = 64


class Output(NamedTuple):
    """A row to write to a place that holds `width` entries."""

    row: Row
    place: Place
    width: int
    replaces: Row | None = None  # the known row that is there now


class Memory:
    """Hands out the working memory of one of a kernel's workers, and its share of the work."""

    def __init__(self, code: Code, pointer: Any, worker: Any, workers: Any) -> None:
        self.code, self.pointer, self.size, self.worker, self.workers = code, pointer, 0, worker, workers

    def share(self, items: Index) -> AbstractContextManager[Any]:
        """A loop over this worker's items."""
        ends = (self.code.mul(self.code.add(self.worker, INDEX(end)), as_index(items)) for end in (0, 1))
        start, stop = (self.code.sdiv(end, self.workers) for end in ends)
        return self.code.range(stop, start=start)

    def take(self, size: int, samples: int = 1) -> Place:
        place = Place(self.code.at(self.pointer, self.size), spaced(size))
        self.size += samples * place.stride
        return place


class Frame:
    """Rows of one sample, one after another."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.offsets, self.size = {}, 0
        for row in rows:
            self.offsets[row] = self.size
            self.size += spaced(row.width * row.dtype.itemsize)

    def places(self, code: Code, frames: Place, number: Any = 0) -> dict[Row, Place]:
        """The rows of one among the frames that each sample has."""
        frame = code.at(frames.pointer, number, self.size)
        return {row: Place(code.at(frame, offset), frames.stride) for row, offset in self.offsets.items()}


def writing(code: Code, arrays: Any, pointers: Any, position: Any = None) -> Iterator[Output]:
    """Each row of the arrays, for entry `position` of their stacks. Without one they are shared, and whole."""
    for array, pointer in zip(arrays, pointers, strict=True):
        if array is not None:
            width = width_of(array.shape)
            rows, size = array.rows.flat[: 1 if position is None else None], width * array.dtype.itemsize
            stride = 0 if position is None else len(rows) * size
            for number, row in enumerate(rows):
                yield Output(row, Place(code.at(code.at(pointer, position or 0, stride), number, size), stride), width)


def reading(code: Code, arrays: Any, pointers: Any, position: Any = None) -> dict[Row, Place]:
    return {output.row: output.place for output in writing(code, arrays, pointers, position)}


def given(code: Code, step: Step, pointers: Arguments, position: Any) -> dict[Row, Place]:
    """What a step reads from the call: the shared arrays, and its x."""
    return reading(code, step.inputs.shared, pointers.shared) | reading(code, step.inputs.x, pointers.x, position)


def packed(*numbers: int) -> np.ndarray:
    """Lengths as an argument, so that one kernel serves runs of any length. JAX may have no 64-bit arrays."""
    return np.array(numbers, np.int64).view(np.int32)


def unpacked(code: Code, pointer: Any, count: int) -> list[Any]:
    return [code.load(code.at(pointer, position, 8), typ=INDEX, align=4) for position in range(count)]


def filling(places: Mapping[Row, Place]) -> list[Output]:
    return [Output(row, place, row.width) for row, place in places.items()]


def updating(places: Mapping[Row, Place], arrays: Any) -> list[Output]:
    """The rows of `arrays`, each in the place of the old row at its position."""
    return [Output(new, places[old], old.width, old) for old, new in zip(places, rows_of(arrays), strict=True)]


def spaced(size: int) -> int:
    """An odd number of cache lines, so that rows that are read together don't compete for the same sets."""
    return (-(-size // _CACHE_LINE) | 1) * _CACHE_LINE
