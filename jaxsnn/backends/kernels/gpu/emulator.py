"""Running a GPU kernel's own code on the CPU, to check it without a card.

Each phase runs for one thread after another, in an order that changes from phase to phase, so a missing barrier gives
wrong results. Working memory starts as rubbish, and every access is checked against its buffer. What this can't show
is the launch, the barriers' own instructions, the memory model and the speed.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from jax import Array
from llvmlite import ir

from jaxsnn.backends.kernels.code import INDEX, Code, Index, as_index
from jaxsnn.backends.kernels.cpu.device import Cpu
from jaxsnn.backends.kernels.device import Launch, Work
from jaxsnn.backends.kernels.gpu.crew import MASK, SHARED_BYTES, WARP, CrewCode
from jaxsnn.backends.kernels.gpu.device import Gpu
from jaxsnn.backends.kernels.layout import Memory
from jaxsnn.backends.plan import Plan
from jaxsnn.backends.primitive import Target

_PRIMES = 2_654_435_761, 2_246_822_519  # larger than any crew, so stepping by either visits every thread once


def device_for(plan: Plan) -> "Emulator":
    assert plan.crews is not None
    return Emulator(plan.crews)


@dataclass(frozen=True)
class Emulator(Gpu):
    def launch(self, launch: Launch, arrays: Sequence[Array], target: Target) -> Sequence[Array]:
        crews = min(launch.copies * launch.jobs, self.crews.most)

        def emit(host: Memory, arguments: Sequence[Any], results: Sequence[Any]) -> None:
            nowhere, shared = host.take(8).pointer, host.take(SHARED_BYTES).pointer if self.crews.blocks == 1 else None
            code = _EmulatedCode(host, nowhere, self.crews.block * self.crews.blocks)
            pairs = zip([*arguments[:-1], *results], [*arrays, *launch.results], strict=True)
            buffers = [code.within(pointer, math.prod(x.shape) * x.dtype.itemsize) for pointer, x in pairs]
            own = code.at(host.pointer, host.size)
            with code.shuffled(crews) as crew:
                spoiling = code.block
                code.position_at_end(rest := code.append_basic_block())
                host.size += self.emit_crew(code, launch, buffers, arguments[-1], crew, own, shared).size
                with code.goto_block(spoiling):  # only now is the memory's size known
                    Code.clear(code, host.pointer, host.size, 0x7F)
                    code.branch(rest)
            host.code.position_at_end(code.block)

        strides = [0] * (len(arrays) + 1 + len(launch.results))
        on_one_core = Launch(emit, launch.results, launch.reused, Work(1, 0), 1, 1, strides)
        return Cpu(1).launch(on_one_core, [*arrays, launch.numbers(crews)], target)  # type: ignore[list-item]


class _EmulatedCode(CrewCode):
    """It goes on where the `host`'s code has got to."""

    def __init__(self, host: Memory, nowhere: Any, threads: int) -> None:
        super().__init__(host.code.block)
        self.threads, self.fault = threads, host.fault
        self.phases, self.nowhere = self.variable(INDEX(0)), nowhere

    @contextmanager
    def shuffled(self, count: int) -> Iterator[Any]:
        """A loop over the numbers below `count`, in another order each time."""
        self.store(turn := self.add(self.load(self.phases), INDEX(1)), self.phases)
        stride = self.select(self.trunc(turn, ir.IntType(1)), INDEX(_PRIMES[0]), INDEX(count - _PRIMES[1] % count))
        with self.range(count) as number:
            yield self.urem(self.mul(self.add(number, self.mul(turn, INDEX(7))), stride), INDEX(count))

    def each_thread(self) -> Any:
        return self.shuffled(self.threads)

    def vote(self, choice: Any, mask: Any, entry: Any) -> None:
        word = self.at(mask, self.udiv(entry, INDEX(WARP)), WARP // 8)
        bit = self.shl(MASK(1), self.trunc(self.urem(entry, INDEX(WARP)), MASK))
        before = self.load(word, typ=MASK)
        self.store(self.select(choice, self.or_(before, bit), self.and_(before, self.not_(bit))), word)

    def within(self, pointer: Any, size: Index) -> Any:
        pointer = super().at(pointer, 0)
        pointer.buffer = pointer, as_index(size)
        return pointer

    def at(self, pointer: Any, count: Index, size: int = 1) -> Any:
        moved = super().at(pointer, count, size)
        moved.buffer = getattr(pointer, "buffer", None)
        return moved

    def checked(self, pointer: Any, kind: Any) -> Any:
        """An access that is out of bounds or misaligned fails the call, and goes nowhere."""
        if getattr(pointer, "buffer", None) is None:
            return pointer
        (first, size), element = pointer.buffer, getattr(kind, "element", kind)
        width = INDEX(getattr(element, "width", 32 if isinstance(element, ir.FloatType) else 64) // 8)
        offset = self.sub(self.ptrtoint(pointer, INDEX), self.ptrtoint(first, INDEX))
        inside = self.and_(
            self.icmp_signed(">=", offset, INDEX(0)), self.icmp_signed("<=", self.add(offset, width), size)
        )
        good = self.and_(inside, self.icmp_signed("==", self.urem(offset, width), INDEX(0)))
        ir.IRBuilder.store(self, INDEX(1), self.select(good, self.nowhere, self.fault))
        return self.select(good, pointer, self.nowhere)
