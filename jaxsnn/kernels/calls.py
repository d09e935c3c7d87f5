"""Compiling a kernel for this processor, and calling it from a JAX program."""

import ctypes
import hashlib
import threading
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from llvmlite import binding

from jaxsnn.kernels.code import processor_features
from jaxsnn.kernels.handler import write_handler
from jaxsnn.kernels.layout import Memory

_LEAST_BYTES = 2**20  # that a worker passes over, to repay waking its thread
_engines: dict[str, Any] = {}  # they own the code, which XLA may call until the process ends
_compiling = threading.Lock()


def workers_for(cores: int, items: int, bytes_each: int) -> int:
    return max(1, min(cores, items, items * bytes_each // _LEAST_BYTES))


def call(
    emit: Callable[[Memory, Any, Any], None], arguments: Any, results: Any, workers: int, reused: Mapping[int, int] = {}
) -> Any:
    """Each worker runs the code that `emit` writes for the addresses of two pytrees: arguments and results.

    `reused` maps the positions of arguments, as leaves, to those of the results that take over their memory.
    """
    (arrays, given), (shapes, wanted) = jax.tree.flatten(arguments), jax.tree.flatten(results)
    handler = write_handler(
        lambda memory, reads, writes: emit(
            memory, jax.tree.unflatten(given, reads), jax.tree.unflatten(wanted, writes)
        ),
        len(arrays),
        len(shapes),
    )
    name = f"jaxsnn_{hashlib.sha256(handler.source.encode()).hexdigest()}"
    with _compiling:
        if name not in _engines:
            _engines[name] = _compile(handler.source)
            address = _engines[name].get_function_address("handler")
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(address)))
    shapes.append(jax.ShapeDtypeStruct((handler.shared_bytes + workers * handler.worker_bytes,), np.uint8))
    kernel = jax.ffi.ffi_call(name, shapes, vmap_method="sequential", input_output_aliases=dict(reused))
    return jax.tree.unflatten(wanted, kernel(*arrays, np.int32(workers))[:-1])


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
