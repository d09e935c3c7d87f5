"""A stage as a function of its own, which all stages that are alike share.

LLVM's time grows far faster than the length of a function, so a network of many populations can't be a single one.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from jaxsnn.backends.kernels.code import Code, Place
from jaxsnn.backends.kernels.layout import Memory
from jaxsnn.backends.kernels.rows import Row


class Stage(NamedTuple):
    """Rows to compute for so many samples, with the places of all that they read and write."""

    rows: Sequence[Row]
    places: Mapping[Row, Place]
    replaced: Mapping[Row, Any]
    samples: int = 1

    def structure(self) -> Hashable:
        """All that its code depends on, with a number in place of each row."""
        rows = dict.fromkeys(each for row in self.rows for each in (*row.args, row))
        numbers: dict[Any, int] = {row: number for number, row in enumerate(rows)}
        strides = {row: place.stride for row, place in self.places.items()}
        kinds = tuple(
            (row.dtype, row.width, strides.get(row), row.op == "constant" and repr(row.value)) for row in rows
        )
        operations = tuple(
            (row.op, repr(row.value), *map(numbers.get, (row, self.replaced.get(row), *row.args))) for row in self.rows
        )
        return kinds, operations, self.samples


def emit_call(emit: Callable[[Memory, Stage], None], memory: Memory, stage: Stage) -> None:
    """Call a function whose body is what `emit` writes for the stage."""
    assert memory.subroutines is not None
    if (key := stage.structure()) not in memory.subroutines:
        name = f"stage{len(memory.subroutines)}"
        code, working, *pointers = Code.of_function(memory.code.module, name, ir.VoidType(), 1 + len(stage.places))
        code.function.attributes.add("noinline")
        places = {row: Place(x, place.stride) for (row, place), x in zip(stage.places.items(), pointers, strict=True)}
        emit(own := Memory(code, memory.device, working), stage._replace(places=places))
        code.ret_void()
        memory.subroutines[key] = code.function, own.size
    function, size = memory.subroutines[key]
    memory.code.call(function, [memory.take(size).pointer, *(place.pointer for place in stage.places.values())])
    memory.code.function.attributes.add("optnone")  # it does little but call, and is long
