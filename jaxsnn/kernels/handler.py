"""The code around a kernel that speaks XLA's foreign function interface, and starts its workers.

The last argument is the number of workers, and the last result is their memory. They run on XLA's thread pool. None
waits for another: the one that ends last tells XLA, through a future, that the results are there.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from jaxsnn.kernels.code import INDEX, POINTER, Code
from jaxsnn.kernels.layout import Memory, spaced

# Byte offsets in the structures of xla/ffi/api/c_api.h, whose layout is stable within a major version.
_API_VERSION = (0, 3)
_FRAME_EXTENSION, _FRAME_API, _FRAME_CONTEXT, _FRAME_ARGUMENTS, _FRAME_RESULTS, _FRAME_FUTURE = 8, 16, 24, 72, 112, 168
_API_DESTROY_ERROR, _API_SCHEDULE, _API_CREATE_FUTURE, _API_COMPLETE_FUTURE = 64, 136, 152, 160
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_VERSION, _BUFFER_DATA = 8, 24, 24, 24
_METADATA_REQUEST = 1

# What the workers share, at the start of their memory, since the call's frame is gone once the handler returns.
_API, _FUTURE, _WORKERS, _STARTED, _ENDED, _WORKER_BYTES, _BUFFERS = range(0, 56, 8)
_INT = ir.IntType(32)


class Handler(NamedTuple):
    source: str  # LLVM IR, with the function "handler"
    shared_bytes: int
    worker_bytes: int


def write_handler(emit: Callable[[Memory, list[Any], list[Any]], None], arguments: int, results: int) -> Handler:
    """`emit` writes one worker's code, given the addresses of that many arguments and results."""
    task = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [POINTER]), "task")
    task.attributes.add("noinline")
    code, (team,) = Code(task.append_basic_block()), task.args
    shared_bytes = spaced(_BUFFERS + 8 * (arguments + results))
    worker, workers = _count_one(code, team, _STARTED), _field(code, team, _WORKERS, INDEX)
    own_bytes = _field(code, team, _WORKER_BYTES, INDEX)
    memory = Memory(code, code.at(code.at(team, shared_bytes), code.mul(worker, own_bytes)), worker, workers)
    code.prefer_huge_pages(memory.pointer, own_bytes)
    buffers = [_field(code, team, _BUFFERS + 8 * number) for number in range(arguments + results)]
    emit(memory, buffers[:arguments], buffers[arguments:])
    ended = code.add(_count_one(code, team, _ENDED), INDEX(1))
    with code.if_then(code.and_(code.icmp_signed("==", ended, workers), code.icmp_signed(">", workers, INDEX(1)))):
        _ask_xla(code, _field(code, team, _API), _API_COMPLETE_FUTURE, _field(code, team, _FUTURE))
    code.ret_void()
    _write_start(task, arguments, results, memory.size)
    return Handler(str(task.module), shared_bytes, memory.size)


def _write_start(task: Any, arguments: int, results: int, worker_bytes: int) -> None:
    handler = ir.Function(task.module, ir.FunctionType(POINTER, [POINTER]), "handler")
    code, (frame,) = Code(handler.append_basic_block()), handler.args
    _answer_metadata_request(code, frame)
    *reads, count = _addresses(code, _field(code, frame, _FRAME_ARGUMENTS), arguments + 1)
    *writes, team = _addresses(code, _field(code, frame, _FRAME_RESULTS), results + 1)
    api, workers = _field(code, frame, _FRAME_API), code.read_index(count, 0, np.dtype(np.int32))
    fields = {_API: api, _WORKERS: workers, _STARTED: INDEX(0), _ENDED: INDEX(0), _WORKER_BYTES: INDEX(worker_bytes)}
    for offset, value in (fields | {_BUFFERS + 8 * n: buffer for n, buffer in enumerate(reads + writes)}).items():
        code.store(value, code.at(team, offset))
    with code.if_then(code.icmp_signed(">", workers, INDEX(1))):
        _, future = _ask_xla(code, api, _API_CREATE_FUTURE, POINTER(None))
        code.store(future, code.at(team, _FUTURE))
        code.store(future, code.at(frame, _FRAME_FUTURE))
    with code.range(workers, start=1):
        error, _ = _ask_xla(code, api, _API_SCHEDULE, _field(code, frame, _FRAME_CONTEXT), task, team)
        with code.if_then(_is_set(code, error)):  # there is no pool
            _ask_xla(code, api, _API_DESTROY_ERROR, error)
            code.call(task, [team])
    code.call(task, [team])
    code.ret(POINTER(None))


def _ask_xla(code: Code, api: Any, function: int, *pointers: Any) -> tuple[Any, Any]:
    """Call one of XLA's functions on a structure of `pointers`. Gives its error, and what it left in the first."""
    fields = [INDEX(16 + 8 * len(pointers)), POINTER(None), *pointers]  # after its size, and no extension
    structure = ir.LiteralStructType([field.type for field in fields])(None)
    for number, field in enumerate(fields):
        structure = code.insert_value(structure, field, number)
    request = code.variable(structure)
    signature = ir.FunctionType(POINTER, [request.type])
    error = code.call(_field(code, api, function, signature.as_pointer()), [request])
    return error, code.extract_value(code.load(request), 2)


def _answer_metadata_request(code: Code, frame: Any) -> None:
    """XLA's first call asks which version of the interface the handler speaks."""
    extension = _field(code, frame, _FRAME_EXTENSION)
    with (
        code.if_then(_is_set(code, extension)),
        code.if_then(code.icmp_signed("==", _field(code, extension, _EXTENSION_TYPE, _INT), _INT(_METADATA_REQUEST))),
    ):
        version = code.at(_field(code, extension, _EXTENSION_METADATA), _METADATA_VERSION)
        code.store(ir.ArrayType(_INT, 2)(_API_VERSION), version)
        code.ret(POINTER(None))


def _count_one(code: Code, team: Any, offset: int) -> Any:
    """Add one, and give the count before. Whoever counts later sees all that this worker wrote."""
    return code.atomic_rmw("add", code.at(team, offset), INDEX(1), "acq_rel")


def _is_set(code: Code, pointer: Any) -> Any:
    return code.icmp_unsigned("!=", code.ptrtoint(pointer, INDEX), INDEX(0))


def _field(code: Code, structure: Any, offset: int, kind: Any = POINTER) -> Any:
    return code.load(code.at(structure, offset), typ=kind)


def _addresses(code: Code, buffers: Any, count: int) -> list[Any]:
    return [_field(code, _field(code, buffers, 8 * number), _BUFFER_DATA) for number in range(count)]
