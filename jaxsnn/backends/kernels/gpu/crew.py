"""Writing the code of a crew of threads, for a GPU or for its emulation."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from jaxsnn.backends.kernels.code import INDEX, Code, Index, Place
from jaxsnn.backends.kernels.device import Device
from jaxsnn.backends.kernels.layout import Memory, spaced

WARP = 32
MASK = ir.IntType(WARP)  # a bit for each thread of a warp
SHARED_BYTES = 48 * 2**10  # that every GPU gives a block without being asked for more
_WORD = np.dtype(np.int32)


class CrewCode(Code):
    """Outside a phase, all threads compute the same values, and write nothing."""

    threads: int
    thread: Any = None  # within a phase, this thread's number in the crew

    @abstractmethod
    def each_thread(self) -> AbstractContextManager[Any]:
        """Code that every thread runs, given its number, and a barrier after it."""

    @abstractmethod
    def vote(self, choice: Any, mask: Any, entry: Any) -> None:
        """Write `choice` to bit number `entry` from the address `mask` on. A whole warp does so, for its entries."""

    @contextmanager
    def phase(self) -> Iterator[None]:
        with self.each_thread() as self.thread:
            yield
        self.thread = None

    def each(self, width: Index) -> AbstractContextManager[Any]:
        """A loop over this thread's entries of a row. An entry falls to the same thread in every phase."""
        return self.range(width, self.threads, start=self.thread)

    def blocks(self, width: int, lanes: int, vectors: int = 1) -> Iterator[list[tuple[Any, int]]]:
        with self.each(width) as entry:
            yield [(entry, 1)]

    def copy(self, to: Any, origin: Any, size: int) -> None:
        with self.phase(), self.each(size // 4) as word:
            self.write(self.read(origin, word, _WORD, 1), to, word, _WORD)

    def clear(self, pointer: Any, size: int, byte: int = 0) -> None:
        with self.phase(), self.each(size // 4) as word:
            self.store(ir.IntType(32)(byte * 0x01010101), self.at(pointer, word, 4))

    def prefer_huge_pages(self, pointer: Any, size: Any) -> None:
        """The memory is not this process's."""

    def add_atomically(self, pointer: Any, value: Any) -> None:
        """Whole numbers only: they give the same sum in any order."""
        self.atomic_rmw("add", self.checked(pointer, value.type), value, "monotonic")

    def within(self, pointer: Any, size: Index) -> Any:
        """`pointer`, as the start of a buffer of `size` bytes."""
        return pointer

    def checked(self, pointer: Any, kind: Any) -> Any:
        """`pointer`, about to be used for a value of that type."""
        return pointer

    # A GPU splits an access that is not known to be aligned into single bytes, so these two never say that it isn't.

    def load(self, pointer: Any, name: str = "", align: int | None = None, typ: Any = None) -> Any:
        return super().load(self.checked(pointer, typ), name, None, typ)

    def store(self, value: Any, pointer: Any, align: int | None = None) -> Any:
        assert self.thread is not None or isinstance(pointer, ir.AllocaInstr), "a write outside every phase"
        return super().store(value, self.checked(pointer, value.type))


class CrewMemory(Memory):
    """A crew's working memory. What fits is in the block's shared memory, if the crew is one block."""

    code: CrewCode

    def __init__(self, code: CrewCode, device: Device, pointer: Any, shared: Any | None) -> None:
        super().__init__(code, device, pointer)
        self.shared, self.shared_size = shared, 0

    def take(self, size: int, samples: int = 1) -> Place:
        if self.shared is None or self.shared_size + spaced(size) > SHARED_BYTES:
            pointer = super().take(size).pointer
        else:
            pointer = self.code.at(self.shared, INDEX(self.shared_size))
            self.shared_size += spaced(size)
        return Place(self.code.within(pointer, size))
