"""Compiling kernels for this processor, and freeing each once no program can call it.

XLA never forgets a handler, so only one is registered, and it passes each call on to a kernel. As XLA compiles a
program, it asks which kernel each call means, and tells when that program is gone.
"""

import ctypes
import hashlib
import threading
import weakref
from typing import Any, NamedTuple

import jax
from llvmlite import binding

from jaxsnn.backends.kernels.code import optimized, processor_features
from jaxsnn.backends.kernels.cpu import disk_cache, ffi
from jaxsnn.backends.kernels.cpu.handler import Slot, write_dispatcher

TARGET = "jaxsnn_kernel"
# What the machine code depends on, beside the source. Several machines may share one cache.
_COMPILER = binding.llvm_version_info, binding.get_process_triple(), binding.get_host_cpu_name(), processor_features()


class Claim:
    """Keeps a kernel loaded from the moment that a program is lowered, before XLA has heard of it."""

    def __init__(self, key: int) -> None:
        self.key = key


class _Kernel(NamedTuple):
    engine: Any  # owns the machine code
    slot: Slot
    claims: weakref.WeakSet[Claim]


_kernels: dict[int, _Kernel] = {}
_lock = threading.Lock()


def load(source: str) -> Claim:
    """Compile the LLVM IR of a kernel, unless it is loaded already."""
    digest = hashlib.sha256(f"{_COMPILER}\0{source}".encode()).digest()
    claim = Claim(int.from_bytes(digest[:8], signed=True))
    with _lock:
        if claim.key not in _kernels:
            engine = _link(disk_cache.cached(f"{TARGET}-{digest.hex()}", lambda: _compile(source)))
            _kernels[claim.key] = _Kernel(engine, Slot(engine.get_function_address("handler")), weakref.WeakSet())
        _kernels[claim.key].claims.add(claim)
    free_unused()
    return claim


def free_unused() -> int:
    """Free the kernels of programs that JAX has dropped, and tell how many stay."""
    with _lock:
        for key, (_, slot, claims) in list(_kernels.items()):
            if not claims and slot.acquired == slot.released:
                del _kernels[key]
        return len(_kernels)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(ffi.Frame))
def _instantiate(pointer: Any) -> int | None:
    frame = pointer[0]
    if frame.extension_start:  # XLA only asks for the version, which the other handler answers
        return type(_instantiate)(_dispatcher.get_function_address("execute"))(pointer)
    with _lock:
        if (kernel := _kernels.get(frame.attrs.attrs[0][0].value[0])) is None:
            message = b"this program calls a jaxsnn kernel of another process; use jax.export to move programs"
            return ffi.ask(frame, "Error_Create", message=message, errc=ffi.NOT_FOUND)
        kernel.slot.acquired += 1
    state = {"type_id": ctypes.addressof(_slot_type), "state": ctypes.addressof(kernel.slot)}
    return ffi.ask(frame, "State_Set", ctx=frame.ctx, stage=ffi.INSTANTIATE, **state)


def _machine() -> Any:
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(binding.get_host_cpu_name(), processor_features(), jit=True)


def _compile(source: str) -> bytes:
    machine = _machine()
    return machine.emit_object(optimized(source, machine))


def _link(object_code: bytes) -> Any:
    engine = binding.create_mcjit_compiler(binding.parse_assembly("", binding.create_context()), _machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return engine


def _register() -> None:
    execute, release = map(_dispatcher.get_function_address, ("execute", "release"))
    info = ffi.TypeInfo(ctypes.sizeof(ffi.TypeInfo), deleter=release)
    # XLA may drop its programs after Python has cleared this module, and then calls `release` on their slots.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((_dispatcher, info, _slot_type, _kernels, _instantiate)))

    def capsule(address: int) -> Any:
        return jax.ffi.pycapsule(ctypes.c_void_p(address))

    jax.devices("cpu")  # or JAX would put off the registration, and its errors with it
    addresses = {"type_id": ctypes.addressof(_slot_type), "type_info": ctypes.addressof(info)}
    jax.ffi.register_ffi_type(f"{TARGET}_slot", {key: capsule(x) for key, x in addresses.items()})  # type: ignore[arg-type]
    jax.ffi.register_ffi_target(TARGET, {"instantiate": jax.ffi.pycapsule(_instantiate), "execute": capsule(execute)})


_slot_type = ctypes.c_int64(0)  # XLA fills in the number of the type
binding.initialize_native_target()
binding.initialize_native_asmprinter()
_dispatcher = _link(_compile(write_dispatcher(ctypes.addressof(_slot_type))))
_register()
