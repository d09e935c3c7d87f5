"""Compiling a kernel for this processor, and calling it through XLA's foreign function interface."""

import ctypes
import hashlib
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from llvmlite import binding, ir

from jaxsnn.kernels.code import INDEX, POINTER, Code, processor_features
from jaxsnn.kernels.layout import Memory

# Byte offsets in the structures of xla/ffi/api/c_api.h, whose layout is stable within a major version.
_API_VERSION = (0, 3)
_FRAME_EXTENSION, _FRAME_ARGUMENTS, _FRAME_RESULTS, _BUFFER_DATA = 8, 72, 112, 24
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_VERSION = 8, 24, 24
_METADATA_REQUEST = 1
_INT = ir.IntType(32)
_engines: dict[str, Any] = {}  # they own the code, which XLA may call until the process ends
_compiling = threading.Lock()


def call(emit: Callable[[Memory, Any, Any], None], arguments: Any, results: Any) -> Any:
    """Run the code that `emit` writes for the addresses of two pytrees: the arguments, and results of these shapes."""
    (arrays, given), (shapes, wanted) = jax.tree.flatten(arguments), jax.tree.flatten(results)
    handler = ir.Function(ir.Module(), ir.FunctionType(POINTER, [POINTER]), "handler")
    code, (frame,) = Code(handler.append_basic_block()), handler.args
    _answer_metadata_request(code, frame)
    reads = _addresses(code, _field(code, frame, _FRAME_ARGUMENTS), len(arrays))
    *writes, work = _addresses(code, _field(code, frame, _FRAME_RESULTS), len(shapes) + 1)
    memory = Memory(code, work)
    emit(memory, jax.tree.unflatten(given, reads), jax.tree.unflatten(wanted, writes))
    code.ret(POINTER(None))
    source = str(handler.module)
    name = f"jaxsnn_{hashlib.sha256(source.encode()).hexdigest()}"
    with _compiling:
        if name not in _engines:
            _engines[name] = _compile(source)
            address = _engines[name].get_function_address("handler")
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(address)))
    shapes.append(jax.ShapeDtypeStruct((memory.size,), np.uint8))
    return jax.tree.unflatten(wanted, jax.ffi.ffi_call(name, shapes, vmap_method="sequential")(*arrays)[:-1])


def _field(code: Code, structure: Any, offset: int, kind: Any = POINTER) -> Any:
    return code.load(code.at(structure, offset), typ=kind)


def _addresses(code: Code, buffers: Any, count: int) -> list[Any]:
    return [_field(code, _field(code, buffers, 8 * number), _BUFFER_DATA) for number in range(count)]


def _answer_metadata_request(code: Code, frame: Any) -> None:
    """XLA's first call asks which version of the interface the handler speaks."""
    extension = _field(code, frame, _FRAME_EXTENSION)
    with (
        code.if_then(code.icmp_unsigned("!=", code.ptrtoint(extension, INDEX), INDEX(0))),
        code.if_then(code.icmp_signed("==", _field(code, extension, _EXTENSION_TYPE, _INT), _INT(_METADATA_REQUEST))),
    ):
        version = code.at(_field(code, extension, _EXTENSION_METADATA), _METADATA_VERSION)
        code.store(ir.ArrayType(_INT, 2)(_API_VERSION), version)
        code.ret(POINTER(None))


def _compile(source: str) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(binding.get_host_cpu_name(), processor_features(), jit=True)
    module = binding.parse_assembly(source, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False  # done as it is written
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine
