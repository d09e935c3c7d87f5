"""The code between XLA and a kernel: it finds the kernel's arrays, and starts its threads.

The threads are those of XLA's pool, and take equal numbers of jobs. None waits for another: the one that ends last
tells XLA, through a future, that the results are there.

Beside the kernel's own arrays, the last argument holds the launch's numbers, and the last result is the
threads' working memory.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from jaxsnn.backends.kernels.code import BYTE, INDEX, POINTER, Code, Index
from jaxsnn.backends.kernels.cpu import ffi
from jaxsnn.backends.kernels.device import Device, Launch, unpacked
from jaxsnn.backends.kernels.layout import Memory, spaced
from jaxsnn.backends.plan import INLINED_ARRAYS

# Byte offsets of what the threads share. It is at the start of the working memory, since XLA's call frame is gone
# once the handler has returned.
_API, _FUTURE, _STARTED, _ENDED, _FAULT, _THREAD_BYTES, _BUFFERS = range(0, 56, 8)
_INT = ir.IntType(32)


class Slot(ctypes.Structure):
    """A loaded kernel's address, and how many calls in compiled programs have taken it up and have let it go."""

    _fields_ = (("handler", ctypes.c_void_p), ("acquired", ctypes.c_int64), ("released", ctypes.c_int64))


class Handler(NamedTuple):
    source: str  # LLVM IR, with the function "handler"
    shared_bytes: int
    thread_bytes: int


def write_handler(device: Device, launch: Launch, arguments: int) -> Handler:
    """The kernel of a launch with so many arguments."""
    code, shared = Code.of_function(ir.Module(), "task", ir.VoidType())
    code.function.attributes.add("noinline")
    count = arguments + (results := len(launch.results))
    *buffers, numbers = (_field(code, shared, _BUFFERS + 8 * number) for number in range(count + 1))
    (threads,) = unpacked(code, numbers, 1)
    thread, thread_bytes = _count_one(code, shared, _STARTED), _field(code, shared, _THREAD_BYTES, INDEX)
    own = code.at(code.at(shared, shared_bytes := spaced(_BUFFERS + 8 * (count + 1))), code.mul(thread, thread_bytes))
    code.prefer_huge_pages(own, thread_bytes)
    memory = Memory(code, device, own)
    memory.fault = code.at(shared, _FAULT)
    memory.subroutines = {} if count > INLINED_ARRAYS else None
    launch.emit_jobs(memory, buffers, numbers, thread)
    ended = code.add(_count_one(code, shared, _ENDED), INDEX(1))
    with code.if_then(code.and_(code.icmp_signed("==", ended, threads), code.icmp_signed(">", threads, INDEX(1)))):
        _ask_xla(code, _field(code, shared, _API), "Future_SetAvailable", future=_field(code, shared, _FUTURE))
    code.ret_void()
    _write_start(code.function, arguments, results, memory.size)
    return Handler(str(code.module), shared_bytes, memory.size)


def write_dispatcher(slot_type: int) -> str:
    """The one handler that XLA knows, "execute", and "release", which XLA calls as it drops a compiled call.

    `slot_type` is the address of the number by which XLA knows a `Slot`.
    """
    code, slot = Code.of_function(ir.Module(), "release", ir.VoidType())
    _count_one(code, slot, Slot.released.offset)
    code.ret_void()
    code, frame = Code.of_function(code.module, "execute", POINTER)
    _answer_version_request(code, frame)
    api, context = (_field(code, frame, field.offset) for field in (ffi.Frame.api, ffi.Frame.ctx))
    type_id = code.inttoptr(INDEX(slot_type), POINTER)
    error, answer = _ask_xla(code, api, "State_Get", ctx=context, stage=_INT(ffi.INSTANTIATE), type_id=type_id)
    with code.if_then(_is_set(code, error)):
        code.ret(error)
    handler = _field(code, answer("state"), Slot.handler.offset, code.function.ftype.as_pointer())
    code.ret(code.call(handler, [frame]))
    return str(code.module)


def _write_start(task: Any, arguments: int, results: int, thread_bytes: int) -> None:
    code, frame = Code.of_function(task.module, "handler", POINTER)
    reads = _field(code, frame, ffi.Frame.args.offset + ffi.Arguments.args.offset)
    writes = _field(code, frame, ffi.Frame.rets.offset + ffi.Results.rets.offset)
    numbers, shared = _data(code, reads, arguments), _data(code, writes, results)
    for first, buffers, count in (0, reads, arguments), (arguments, writes, results):
        with code.range(count) as number:
            code.store(_data(code, buffers, number), code.at(code.at(shared, _BUFFERS + 8 * first), number, 8))
    api, context = (_field(code, frame, field.offset) for field in (ffi.Frame.api, ffi.Frame.ctx))
    fields = {_API: api, _STARTED: INDEX(0), _ENDED: INDEX(0), _FAULT: INDEX(0), _THREAD_BYTES: INDEX(thread_bytes)}
    fields[_BUFFERS + 8 * (arguments + results)] = numbers
    for offset, value in fields.items():
        code.store(value, code.at(shared, offset))
    (threads,) = unpacked(code, numbers, 1)
    with code.if_then(code.icmp_signed(">", threads, INDEX(1))):
        future = _ask_xla(code, api, "Future_Create")[1]("future")
        code.store(future, code.at(shared, _FUTURE))
        code.store(future, code.at(frame, ffi.Frame.future.offset))
    with code.range(threads, start=1):
        error, _ = _ask_xla(code, api, "ThreadPool_Schedule", ctx=context, task=task, data=shared)
        with code.if_then(_is_set(code, error)):  # there is no pool
            _ask_xla(code, api, "Error_Destroy", error=error)
            code.call(task, [shared])
    code.call(task, [shared])
    with code.if_then(code.icmp_signed("!=", _field(code, shared, _FAULT, INDEX), INDEX(0))):
        text = bytearray(b"a jaxsnn kernel reached outside a buffer\0")
        message = ir.GlobalVariable(code.module, ir.ArrayType(BYTE, len(text)), "message")
        message.initializer = message.value_type(text)
        code.ret(_ask_xla(code, api, "Error_Create", message=message, errc=_INT(ffi.OUT_OF_RANGE))[0])
    code.ret(POINTER(None))


def _ask_xla(code: Code, api: Any, function: str, **fields: Any) -> tuple[Any, Callable[[str], Any]]:
    """Call one of XLA's functions. Gives its error, and a way to read the pointers that it answered with."""
    layout = ffi.REQUESTS[function]
    request = code.variable(ir.ArrayType(INDEX, ctypes.sizeof(layout) // 8)(None))
    request = code.gep(request, [INDEX(0)], source_etype=BYTE)
    request.type = POINTER
    for name, value in {"struct_size": INDEX(ctypes.sizeof(layout)), **fields}.items():
        code.store(value, code.at(request, getattr(layout, name).offset))
    callee = _field(code, api, getattr(ffi.Api, function).offset, ir.FunctionType(POINTER, [POINTER]).as_pointer())
    return code.call(callee, [request]), lambda name: _field(code, request, getattr(layout, name).offset)


def _answer_version_request(code: Code, frame: Any) -> None:
    """XLA's first call only asks which version of the interface the handler speaks."""
    extension = _field(code, frame, ffi.Frame.extension_start.offset)
    with code.if_then(_is_set(code, extension)):
        kind = _field(code, extension, ffi.Extension.type.offset, _INT)
        with code.if_then(code.icmp_signed("==", kind, _INT(ffi.METADATA_REQUEST))):
            metadata = _field(code, extension, ffi.MetadataRequest.metadata.offset)
            version = code.at(metadata, ffi.Metadata.api_version.offset + ffi.Version.major_version.offset)
            code.store(ir.ArrayType(_INT, 2)(ffi.VERSION), version)
            code.ret(POINTER(None))


def _count_one(code: Code, structure: Any, offset: int) -> Any:
    """Add one, and give the count before. Whoever counts later sees all that this thread wrote."""
    return code.atomic_rmw("add", code.at(structure, offset), INDEX(1), "acq_rel")


def _is_set(code: Code, pointer: Any) -> Any:
    return code.icmp_unsigned("!=", code.ptrtoint(pointer, INDEX), INDEX(0))


def _field(code: Code, structure: Any, offset: int, kind: Any = POINTER) -> Any:
    return code.load(code.at(structure, offset), typ=kind)


def _data(code: Code, buffers: Any, number: Index) -> Any:
    """The address of the data of one of XLA's buffers."""
    return _field(code, code.load(code.at(buffers, number, 8), typ=POINTER), ffi.Buffer.data.offset)
