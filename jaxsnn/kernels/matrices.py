"""The code of the three products: two that follow a signal's events, and a dense one for its cotangent."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from llvmlite import ir

from jaxsnn.kernels.code import BIT, INDEX, Code, Place, register_lanes
from jaxsnn.kernels.elementwise import convert
from jaxsnn.kernels.rows import Row

FLOAT, EVENT = np.dtype(np.float32), np.dtype(np.int64)
_AHEAD = 1024  # bytes of the matrix that are on their way from the last cache
MOST_SAMPLES = 6  # in a dense product: two registers each leave four of x86's sixteen for the factors


def emit_by_events(code: Code, row: Row, signal: Any, matrix: Any, result: Any, events: Any) -> None:
    """The sum of the matrix's rows that the signal picks, in their order. `events` is room to list them."""
    count = _list_events(code, row.args[0], signal, events)
    for start, lanes in code.blocks(row.width, 8 * register_lanes()):
        total = code.variable(ir.VectorType(ir.FloatType(), lanes)(None))
        with code.range(count) as number:
            value, weights = _event(code, row, signal, matrix, events, number)
            term = code.splat(value, lanes), code.read(weights, start, FLOAT, lanes)
            code.store(code.of_floats("fmuladd", *term, code.load(total)), total)
        code.write(code.load(total), result, start, FLOAT)


def emit_outer(code: Code, row: Row, signal: Any, cotangent: Any, matrix: Any, events: Any) -> None:
    """Add the cotangent to the matrix's rows that the signal picks."""
    with code.range(_list_events(code, row.args[0], signal, events)) as number:
        value, totals = _event(code, row, signal, matrix, events, number)
        for start, lanes in code.blocks(row.width, 4 * register_lanes()):
            term = code.splat(value, lanes), code.read(cotangent, start, FLOAT, lanes)
            code.write(code.of_floats("fmuladd", *term, code.read(totals, start, FLOAT, lanes)), totals, start, FLOAT)


def panels(matrix: Array) -> Array:
    """The matrix in the order that `emit_transposed` reads it: [panel, target, source within the panel]."""
    width = 2 * register_lanes()
    return jnp.pad(matrix, ((0, -len(matrix) % width), (0, 0))).reshape(-1, width, matrix.shape[1]).swapaxes(1, 2)


def emit_transposed(code: Code, row: Row, cotangent: Place, matrix: Any, result: Place, samples: int) -> None:
    """cotangent @ matrix.T for a few samples, which share the work of fetching the matrix."""
    depth = row.args[0].width
    factors = [code.at(cotangent.pointer, sample, cotangent.stride) for sample in range(samples)]
    for start, lanes in code.blocks(row.width, 2 * register_lanes()):
        panel = code.at(matrix, start, depth * FLOAT.itemsize)
        for sample, total in enumerate(_panel_product(code, factors, panel, depth, lanes)):
            code.write(total, code.at(result.pointer, sample, result.stride), start, FLOAT)


def _panel_product(code: Code, factors: list[Any], panel: Any, depth: int, lanes: int) -> list[Any]:
    totals = [code.variable(ir.VectorType(ir.FloatType(), lanes)(None)) for _ in factors]
    with code.range(depth) as target:
        address = code.at(panel, target, 2 * register_lanes() * FLOAT.itemsize)
        code.prefetch(code.at(address, _AHEAD))
        weights = code.read(address, 0, FLOAT, lanes)
        for factor, total in zip(factors, totals, strict=True):
            value = code.splat(code.read(factor, target, FLOAT, 1), lanes)
            code.store(code.of_floats("fmuladd", value, weights, code.load(total)), total)
    return [code.load(total) for total in totals]


def _list_events(code: Code, signal: Row, address: Any, events: Any) -> Any:
    """Write the positions of the non-zero entries to `events`, and return their number."""
    count = code.variable(INDEX(0))

    def any_left(bits: Any) -> Any:
        return code.icmp_unsigned("!=", code.load(bits), INDEX(0))

    def take_lowest(start: Any, bits: Any) -> None:
        word, number = code.load(bits), code.load(count)
        code.store(code.add(start, code.cttz(word, BIT(0))), code.at(events, number, EVENT.itemsize))
        code.store(code.add(number, code.zext(any_left(bits), INDEX)), count)
        code.store(code.and_(word, code.sub(word, INDEX(1))), bits)

    for start, lanes in code.blocks(signal.width, INDEX.width):
        active = convert(code, code.read(address, start, signal.dtype, lanes), signal.dtype, np.dtype(bool))
        bits = code.variable(code.zext(code.bitcast(active, ir.IntType(lanes)), INDEX))
        take_lowest(start, bits)  # most words have one event or none, and then no branch is mispredicted
        with code.repeat(functools.partial(any_left, bits)):
            take_lowest(start, bits)
    return code.load(count)


def _event(code: Code, row: Row, signal: Any, matrix: Any, events: Any, number: Any) -> tuple[Any, Any]:
    """An event's value, and the address of its row in the matrix."""
    dtype, source = row.args[0].dtype, code.load(code.at(events, number, EVENT.itemsize), typ=INDEX)
    value = convert(code, code.read(signal, source, dtype, 1), dtype, FLOAT)
    return value, code.at(matrix, source, row.width * FLOAT.itemsize)
