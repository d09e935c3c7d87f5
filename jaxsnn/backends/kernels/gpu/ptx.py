"""A crew's code as PTX, through LLVM's NVPTX target. The driver compiles that for whichever card there is."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir

from jaxsnn.backends.kernels.code import BYTE, INDEX, POINTER, optimized
from jaxsnn.backends.kernels.gpu.crew import MASK, WARP, CrewCode
from jaxsnn.backends.plan import LARGEST_BLOCK

NAME = "jaxsnn_kernel"
_TRIPLE, _OLDEST_CARD = "nvptx64-nvidia-cuda", "sm_75"
_LONGEST_WAIT = 2**28  # turns of a block that waits for the others, which is a minute or more
_INT = ir.IntType(32)


class PtxCode(CrewCode):
    """A kernel of so many `buffers`, for blocks of `block` threads.

    With `crew_blocks` above 1, the whole grid is one crew. Its last buffer is then a 64-bit counter that starts at 0.
    """

    def __init__(self, buffers: int, block: int, crew_blocks: int) -> None:
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [POINTER] * buffers), NAME)
        function.calling_convention = "ptx_kernel"
        super().__init__(function.append_basic_block())
        self.block_size, self.crew_blocks, self.threads = block, crew_blocks, block * crew_blocks
        self.block_number = self._register("ctaid")
        self.arrivals = self.variable(INDEX(0))  # that the counter shows once all blocks are at the latest barrier

    def shared_memory(self) -> Any:
        """Where the block's shared memory begins. The launch says how much there is."""
        memory = ir.GlobalVariable(self.module, ir.ArrayType(BYTE, 0), "shared", addrspace=3)
        memory.align = 16
        return self.addrspacecast(memory, POINTER)

    @contextmanager
    def each_thread(self) -> Iterator[Any]:
        # Each phase reads the thread's number anew. Otherwise LLVM would compute every address that depends on it ahead
        # of the time loop, and they would not fit the registers.
        thread = self._register("tid")
        yield thread if self.crew_blocks == 1 else self.flat(self.block_number, self.block_size, thread)
        self._wait_for_block()
        if self.crew_blocks > 1:
            self._wait_for_grid()
            self._wait_for_block()

    def vote(self, choice: Any, mask: Any, entry: Any) -> None:
        word = self._nvvm("vote.ballot.sync", MASK, MASK(-1), choice)
        with self.if_then(self.icmp_unsigned("==", self.urem(entry, INDEX(WARP)), INDEX(0))):
            self.store(word, self.at(mask, self.udiv(entry, INDEX(8))))

    def compiled(self) -> str:
        self.ret_void()
        # These bounds leave each thread 128 registers, whatever the size of a block.
        bounds = f'"nvvm.maxntid"="{self.block_size}" "nvvm.minctasm"="{LARGEST_BLOCK // self.block_size}"'
        source = str(self.module).replace(")\n{", f") {bounds}\n{{", 1)
        # llvmlite can't write a scope, and the default is the whole system's, which is slower.
        for order in "monotonic", "acquire", "acq_rel":
            source = source.replace(f" {order}", f' syncscope("device") {order}')
        return _assembly(source)

    def _wait_for_block(self) -> None:
        self._nvvm("barrier.cta.sync.aligned.all", ir.VoidType(), _INT(0))

    def _wait_for_grid(self) -> None:
        """One thread of each block counts it in, and waits for the rest. So all blocks must be resident at once."""
        counter, expected = self.function.args[-1], self.add(self.load(self.arrivals), INDEX(self.crew_blocks))
        self.store(expected, self.arrivals)
        with self.if_then(self.icmp_unsigned("==", self._register("tid"), INDEX(0))):
            self.fence("acq_rel")
            self.atomic_rmw("add", counter, INDEX(1), "monotonic")
            turns = self.variable(INDEX(0))
            with self.repeat(
                lambda: self.icmp_unsigned("<", self.load_atomic(counter, "monotonic", 8, typ=INDEX), expected)
            ):
                self.store(self.add(self.load(turns), INDEX(1)), turns)
                with self.if_then(self.icmp_unsigned(">", self.load(turns), INDEX(_LONGEST_WAIT))):
                    self._external("llvm.trap", ir.VoidType())  # an error is better than a card that hangs
            self.fence("acq_rel")

    def _register(self, name: str) -> Any:
        number = self.asm(ir.FunctionType(_INT, []), f"mov.u32 $0, %{name}.x;", "=r", [], side_effect=True)
        return self.zext(number, INDEX)

    def _nvvm(self, name: str, returns: Any, *args: Any) -> Any:
        return self._external(f"llvm.nvvm.{name}", returns, *args)


@functools.lru_cache(64)
def _assembly(source: str) -> str:
    machine = binding.Target.from_triple(_TRIPLE).create_target_machine(_OLDEST_CARD, "+ptx70")
    return machine.emit_assembly(optimized(source, machine))


binding.initialize_all_targets()
binding.initialize_all_asmprinters()
