"""Writing LLVM IR: loops, addresses, and vectors in memory."""

import functools
import mmap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir

INDEX, BYTE, BIT, POINTER = ir.IntType(64), ir.IntType(8), ir.IntType(1), ir.PointerType()
CACHE_LINE = 64

Index = Any  # a Python integer or a 64-bit value


class Place(NamedTuple):
    """Where the first sample's row is, and how many bytes further on the next sample's."""

    pointer: Any
    stride: int = 0


@functools.cache
def processor_features() -> str:
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM can't list them on every system, and then goes by the processor's name
        return ""


def optimized(source: str, machine: Any) -> Any:
    """LLVM IR as a module for a target machine."""
    module = binding.parse_assembly(source, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False  # done as it is written
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


def register_lanes(dtype: np.dtype) -> int:
    """How many values to treat as one register. LLVM splits them where registers are narrower."""
    return (64 if "+avx512f" in processor_features() else 32) // dtype.itemsize


def vector_type(dtype: np.dtype, lanes: int) -> Any:
    if dtype.kind == "f":
        return ir.VectorType(ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType(), lanes)
    return ir.VectorType(BIT if dtype == bool else ir.IntType(8 * dtype.itemsize), lanes)


def as_index(value: Index) -> Any:
    return INDEX(value) if isinstance(value, int) else value


class Code(ir.IRBuilder):
    """The body of a function, as it is written."""

    @classmethod
    def of_function(cls, module: Any, name: str, returns: Any, pointers: int = 1) -> tuple[Any, ...]:
        """The empty body of a new function of so many pointers, and those pointers."""
        function = ir.Function(module, ir.FunctionType(returns, [POINTER] * pointers), name)
        # LLVM keeps the vectors that it has no register for on the stack. One that straddles two pages is very slow.
        function.attributes.alignstack = CACHE_LINE
        return cls(function.append_basic_block()), *function.args

    def variable(self, initial: Any) -> Any:
        """A variable for `load` and `store`, which LLVM keeps in a register."""
        with self.goto_entry_block():
            self.position_at_start(self.block)
            variable = self.alloca(initial.type)
        self.store(initial, variable)
        return variable

    @contextmanager
    def repeat(self, condition: Callable[[], Any]) -> Iterator[None]:
        test, body, after = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        self.cbranch(condition(), body, after)
        self.position_at_end(body)
        yield
        self.branch(test)
        self.position_at_end(after)

    @contextmanager
    def range(self, stop: Index, stride: int = 1, start: Index = 0) -> Iterator[Any]:
        counter = self.variable(as_index(start))
        with self.repeat(lambda: self.icmp_signed("<", self.load(counter), as_index(stop))):
            current = self.load(counter)
            yield current
            self.store(self.add(current, INDEX(stride)), counter)

    def times(self, count: Index) -> AbstractContextManager[Any]:
        """`range(count)`, with no loop around a single turn."""
        return nullcontext(0) if isinstance(count, int) and count == 1 else self.range(count)

    def split(self, items: Index, part: Any, parts: Any) -> AbstractContextManager[Any]:
        """A loop over one of so many equal parts of the items."""
        start, stop = self.part(items, part, parts)
        return self.range(stop, start=start)

    def part(self, items: Index, part: Any, parts: Any) -> list[Any]:
        """Where one of so many equal parts of the items starts, and where it stops."""
        return [self.sdiv(self.mul(self.add(part, INDEX(end)), as_index(items)), parts) for end in (0, 1)]

    @contextmanager
    def edges_of(self, sender: Any, post: Any, offsets: Any, targets: int) -> Iterator[tuple[Any, Any]]:
        """A loop over a sender's edges, which gives each one's position and target."""
        first, stop = (self.read_index(offsets, self.add(sender, INDEX(end))) for end in (0, 1))
        with self.range(stop, start=first) as edge:
            target = self.read_index(post, edge)
            # An index that was traced has never been checked, and may point anywhere.
            with self.if_then(self.icmp_unsigned("<", target, INDEX(targets)), likely=True):
                yield edge, target

    @contextmanager
    def each_bit(self, mask: Any) -> Iterator[Any]:
        """A loop over the positions of the bits that are set, from the lowest."""
        bits = self.variable(mask)
        with self.repeat(lambda: self.any_bit(bits)):
            yield self.pop_lowest_bit(bits)

    def any_bit(self, variable: Any) -> Any:
        word = self.load(variable)
        return self.icmp_unsigned("!=", word, word.type(0))

    def pop_lowest_bit(self, variable: Any) -> Any:
        """Clear the lowest bit that is set, and give its position."""
        word = self.load(variable)
        self.store(self.and_(word, self.sub(word, word.type(1))), variable)
        return self.cttz(word, BIT(0))

    @contextmanager
    def countdown(self, stop: Index) -> Iterator[Any]:
        with self.range(stop) as done:
            yield self.sub(self.sub(as_index(stop), INDEX(1)), done)

    def blocks(self, width: int, lanes: int, vectors: int = 1) -> Iterator[list[tuple[Any, int]]]:
        """Cover `width` entries with the starts and lengths of vectors: those of a loop's turn, then those left.

        Every length is a power of two, since LLVM may take any other apart into scalars.
        """
        done = width // (lanes * vectors) * (lanes * vectors)
        if done:
            with self.range(done, lanes * vectors) as first:
                yield [(self.add(first, INDEX(number * lanes)), lanes) for number in range(vectors)]
        rest = []
        while done < width:
            rest.append((INDEX(done), min(lanes, 1 << (width - done).bit_length() - 1)))
            done += rest[-1][1]
        if rest:
            yield rest

    def least(self, a: Index, b: Index) -> Any:
        return self.select(self.icmp_signed("<", as_index(a), as_index(b)), as_index(a), as_index(b))

    def flat(self, row: Any, width: int, column: Any) -> Any:
        """The position of an entry in a table that is stored row by row."""
        return self.add(self.mul(row, INDEX(width)), column)

    def at(self, pointer: Any, count: Index, size: int = 1) -> Any:
        """The address `count` × `size` bytes on."""
        offset = INDEX(count * size) if isinstance(count, int) else count if size == 1 else self.mul(count, INDEX(size))
        return self.gep(pointer, [offset], source_etype=BYTE)

    def read(self, pointer: Any, start: Index, dtype: np.dtype, lanes: int) -> Any:
        stored = ir.VectorType(BYTE, lanes) if dtype == bool else vector_type(dtype, lanes)
        vector = self.load(self.at(pointer, start, dtype.itemsize), typ=stored, align=1)
        return self.icmp_unsigned("!=", vector, stored(None)) if dtype == bool else vector

    def read_index(self, pointer: Any, position: Index) -> Any:
        """An entry of an int32 array."""
        return self.sext(self.load(self.at(pointer, position, 4), typ=ir.IntType(32)), INDEX)

    def write(self, vector: Any, pointer: Any, start: Index, dtype: np.dtype) -> None:
        vector = self.zext(vector, ir.VectorType(BYTE, vector.type.count)) if dtype == bool else vector
        self.store(vector, self.at(pointer, start, dtype.itemsize), align=1)

    def splat(self, single: Any, lanes: int) -> Any:
        """A vector of one lane in every lane."""
        return self.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), lanes)([0] * lanes))

    def intrinsic(self, name: str, *args: Any, **options: Any) -> Any:
        """Call one of LLVM's functions on vectors, such as "fmuladd". A reduction gives a scalar."""
        kind = next(arg.type for arg in args if isinstance(arg.type, ir.VectorType))
        returns = kind.element if name.startswith("vector.reduce") else kind
        return self._external(f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", returns, *args, **options)

    def _external(self, name: str, returns: Any, *args: Any, **options: Any) -> Any:
        signature = ir.FunctionType(returns, [arg.type for arg in args])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), args, **options)

    def copy(self, to: Any, origin: Any, size: int) -> None:
        self._external("llvm.memcpy.p0.p0.i64", ir.VoidType(), to, origin, INDEX(size), BIT(0))

    def clear(self, pointer: Any, size: int, byte: int = 0) -> None:
        self._external("llvm.memset.p0.i64", ir.VoidType(), pointer, BYTE(byte), INDEX(size), BIT(0))

    def prefer_huge_pages(self, pointer: Any, size: Any) -> None:
        """Fresh memory costs a fault for each page. Like NumPy, ask Linux for huge ones if there are megabytes."""
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with self.if_then(self.icmp_signed(">", size, INDEX(4 * 2**20))):
                skipped = self.and_(self.neg(self.ptrtoint(pointer, INDEX)), INDEX(mmap.PAGESIZE - 1))
                whole = self.and_(self.sub(size, skipped), INDEX(-mmap.PAGESIZE))
                advice = ir.IntType(32)(mmap.MADV_HUGEPAGE)
                self._external("madvise", advice.type, self.at(pointer, skipped), whole, advice)

    def prefetch(self, pointer: Any) -> None:
        read, keep, data = map(ir.IntType(32), (0, 3, 1))
        self._external("llvm.prefetch.p0", ir.VoidType(), pointer, read, keep, data)
