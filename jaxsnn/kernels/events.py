"""The code of the products whose cost follows a signal's non-zero entries."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from llvmlite import ir

from jaxsnn.kernels.code import BIT, INDEX, register_lanes, vector_type
from jaxsnn.kernels.layout import Memory
from jaxsnn.kernels.operations import convert
from jaxsnn.kernels.rows import Row

_POSITION_BYTES = INDEX.width // 8
_TOTALS = 14  # registers that one turn over the events can fill, of x86's sixteen
_EVENTS_AHEAD = 8  # their edges are on their way from memory


class _Events:
    """The non-zero entries of a product's signal, listed in order."""

    def __init__(self, memory: Memory, product: Row, addresses: Mapping[Row, Any]) -> None:
        self.code = code = memory.code
        self.signal, self.address, self.dtype = product.args[0], addresses[product.args[0]], product.dtype
        self.positions = memory.take(self.signal.width * _POSITION_BYTES).pointer
        count = code.variable(INDEX(0))

        def any_left(bits: Any) -> Any:
            return code.icmp_unsigned("!=", code.load(bits), INDEX(0))

        def take_lowest(start: Any, bits: Any) -> None:
            word, number = code.load(bits), code.load(count)
            code.store(code.add(start, code.cttz(word, BIT(0))), code.at(self.positions, number, _POSITION_BYTES))
            code.store(code.add(number, code.zext(any_left(bits), INDEX)), count)
            code.store(code.and_(word, code.sub(word, INDEX(1))), bits)

        for vectors in code.blocks(self.signal.width, INDEX.width):
            first = vectors[0][0]
            bits = code.variable(functools.reduce(code.or_, (self._bits(first, *vector) for vector in vectors)))
            take_lowest(first, bits)  # most words have one event or none, and then no branch is mispredicted
            with code.repeat(functools.partial(any_left, bits)):
                take_lowest(first, bits)
        self.count = code.load(count)

    def source(self, number: Any) -> Any:
        return self.code.load(self.code.at(self.positions, number, _POSITION_BYTES), typ=INDEX)

    def add(self, total: Any, source: Any, weights: Any) -> Any:
        """total + the source's value × weights"""
        code, floating = self.code, self.dtype.kind == "f"
        if self.signal.dtype == bool:
            return (code.fadd if floating else code.add)(total, weights)
        value = convert(code, code.read(self.address, source, self.signal.dtype, 1), self.signal.dtype, self.dtype)
        value = code.splat(value, weights.type.count)
        return (
            code.intrinsic("fmuladd", value, weights, total) if floating else code.add(total, code.mul(value, weights))
        )

    def _bits(self, first: Any, start: Any, lanes: int) -> Any:
        code, dtype = self.code, self.signal.dtype
        active = convert(code, code.read(self.address, start, dtype, lanes), dtype, np.dtype(bool))
        return code.shl(code.zext(code.bitcast(active, ir.IntType(lanes)), INDEX), code.sub(start, first))


def emit_by_events(memory: Memory, row: Row, addresses: Mapping[Row, Any]) -> None:
    """Sum the rows of a matrix that the signal picks."""
    code, events, dtype = memory.code, _Events(memory, row, addresses), row.dtype
    lanes = register_lanes(dtype)
    for vectors in code.blocks(row.width, lanes, _TOTALS if row.width <= _TOTALS * lanes else 8):
        totals = [code.variable(vector_type(dtype, lanes)(None)) for _, lanes in vectors]
        with code.range(events.count) as number:
            source = events.source(number)
            weights = code.at(addresses[row.args[1]], source, row.width * dtype.itemsize)
            for total, (start, length) in zip(totals, vectors, strict=True):
                code.store(events.add(code.load(total), source, code.read(weights, start, dtype, length)), total)
        for total, (start, _) in zip(totals, vectors, strict=True):
            code.write(code.load(total), addresses[row], start, dtype)


def emit_outer(memory: Memory, row: Row, addresses: Mapping[Row, Any]) -> None:
    """Add a cotangent to the rows of a matrix that the signal picks."""
    code, events, dtype = memory.code, _Events(memory, row, addresses), row.dtype
    with code.range(events.count) as number:
        source = events.source(number)
        totals = code.at(addresses[row], source, row.width * dtype.itemsize)
        for vectors in code.blocks(row.width, 4 * register_lanes(dtype)):
            for start, lanes in vectors:
                total, cotangent = (code.read(x, start, dtype, lanes) for x in (totals, addresses[row.args[1]]))
                code.write(events.add(total, source, cotangent), totals, start, dtype)


def emit_by_edges(memory: Memory, row: Row, addresses: Mapping[Row, Any]) -> None:
    """Add the edges of the sources that the signal picks to their targets."""
    code, events, dtype = memory.code, _Events(memory, row, addresses), row.dtype
    _, weights, post, offsets = row.args

    def entry(indices: Row, position: Any) -> Any:
        return code.read_index(addresses[indices], position, indices.dtype)

    def ahead(number: Any, distance: int) -> Any:
        return events.source(code.least(code.add(number, INDEX(distance)), code.sub(events.count, INDEX(1))))

    code.clear(addresses[row], row.width * dtype.itemsize)
    with code.range(events.count) as number:
        code.prefetch(code.at(addresses[offsets], ahead(number, 2 * _EVENTS_AHEAD), offsets.dtype.itemsize))
        coming = entry(offsets, ahead(number, _EVENTS_AHEAD))
        for array in weights, post:
            for line in 0, 64:
                code.prefetch(code.at(code.at(addresses[array], coming, array.dtype.itemsize), line))
        source = events.source(number)
        with code.range(entry(offsets, code.add(source, INDEX(1))), start=entry(offsets, source)) as edge:
            target = entry(post, edge)
            total, weight = code.read(addresses[row], target, dtype, 1), code.read(addresses[weights], edge, dtype, 1)
            code.write(events.add(total, source, weight), addresses[row], target, dtype)
