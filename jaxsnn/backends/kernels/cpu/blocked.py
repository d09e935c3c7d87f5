"""The product of many rows of spikes with a large matrix, a block of the matrix at a time.

A block stays in the nearest cache while every row adds the weights of its events. So the time follows the spikes, and
is about that of a matrix product if all sources fire. Each sum goes through its sources in rising order.
"""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsnn.backends.kernels import calls
from jaxsnn.backends.kernels.code import BIT, INDEX, register_lanes, vector_type
from jaxsnn.backends.kernels.cpu.events import masks
from jaxsnn.backends.kernels.device import Device, Work
from jaxsnn.backends.kernels.layout import Memory
from jaxsnn.backends.kernels.operations import add_event

_SOURCES = INDEX.width  # of a block: one for each bit of a mask
_VECTORS = 8  # across a block, so that the processor has independent sums to overlap
_ROWS = 256  # that share the work of fetching a block

Vectors = list[tuple[Any, int]]  # the start and the length of each


def product(device: Device, rows: Array, matrix: Array) -> Array:
    """rows @ matrix. There is no derivative."""
    jobs = device.jobs(Work(len(rows), matrix.nbytes))
    tiles = -(-len(rows) // (jobs * _ROWS)) * jobs
    shapes, count = (jax.typeof(rows), jax.typeof(matrix)), len(rows)

    def emit(memory: Memory, arguments: Any, result: Any) -> None:
        writer = _Writer(*shapes, memory, arguments)
        with memory.own_items(tiles) as tile:
            first, stop = memory.code.part(count, tile, INDEX(tiles))
            writer.emit(first, stop, result)

    result = jax.ShapeDtypeStruct((len(rows), matrix.shape[1]), matrix.dtype)
    return calls.call(device, emit, (rows, matrix), result, Work(tiles, matrix.nbytes * (len(rows) // tiles)))


class _Writer:
    def __init__(self, rows: Any, matrix: Any, memory: Memory, arguments: Any) -> None:
        self.code, self.kind, self.dtype, (self.signals, self.matrix) = memory.code, rows.dtype, matrix.dtype, arguments
        (self.sources, self.targets), self.lanes = matrix.shape, register_lanes(matrix.dtype)
        self.blocks, self.span = -(-self.sources // _SOURCES), _VECTORS * self.lanes * self.dtype.itemsize
        sizes = _SOURCES * self.span, _ROWS * self.span, self.blocks * _ROWS * 8
        self.block, self.sums, self.masks = (memory.take(size).pointer for size in sizes)

    def emit(self, first: Any, stop: Any, result: Any) -> None:
        """The rows from `first` to `stop`, for one range of targets after another."""
        code, count = self.code, self.code.sub(stop, first)
        only_ones = self._find_events(first, count)
        for vectors in code.blocks(self.targets, self.lanes, _VECTORS):
            within = [(code.sub(start, vectors[0][0]), length) for start, length in vectors]
            with code.range(count) as row:
                zeros = [vector_type(self.dtype, length)(None) for _, length in within]
                self._write(zeros, code.at(self.sums, row, self.span), within)
            with code.range(self.blocks) as block:
                self._fetch(block, count, vectors, within)
                # Spikes are floats where they may carry gradients, and are added faster if no value is read.
                with code.if_else(only_ones) as branches:
                    for branch, kind in zip(branches, (np.dtype(bool), self.kind), strict=True):
                        with branch:
                            self._add(block, first, count, within, kind)
            with code.range(count) as row:
                own = code.at(result, code.add(first, row), self.targets * self.dtype.itemsize)
                self._write(self._read(code.at(self.sums, row, self.span), within), own, vectors)

    def _find_events(self, first: Any, count: Any) -> Any:
        """Make a mask for each row and block, and tell whether every event has the value 1."""
        code, others = self.code, self.code.variable(INDEX(0))
        with code.range(count) as row:
            signal = self._signal(code.add(first, row)), self.sources, self.kind
            for source, mask in masks(code, *signal):
                code.store(mask, self._mask(code.udiv(source, INDEX(_SOURCES)), row))
            for source, not_one in masks(code, *signal, other_than=1):
                mask = code.load(self._mask(code.udiv(source, INDEX(_SOURCES)), row), typ=INDEX)
                code.store(code.or_(code.load(others), code.and_(mask, not_one)), others)
        return BIT(1) if self.kind == bool else code.not_(code.any_bit(others))

    def _fetch(self, block: Any, count: Any, vectors: Vectors, within: Vectors) -> None:
        """Copy the weights of the block's sources that fire in any row, so that they lie together."""
        code, needed = self.code, self.code.variable(INDEX(0))
        with code.range(count) as row:
            code.store(code.or_(code.load(needed), code.load(self._mask(block, row), typ=INDEX)), needed)
        with code.each_bit(code.load(needed)) as bit:
            weights = code.at(self.matrix, code.flat(block, _SOURCES, bit), self.targets * self.dtype.itemsize)
            self._write(self._read(weights, vectors), code.at(self.block, bit, self.span), within)

    def _add(self, block: Any, first: Any, count: Any, within: Vectors, kind: np.dtype) -> None:
        code = self.code
        with code.range(count) as row:
            sums, signal = code.at(self.sums, row, self.span), self._signal(code.add(first, row))
            totals = [code.variable(total) for total in self._read(sums, within)]
            with code.each_bit(code.load(self._mask(block, row), typ=INDEX)) as bit:
                source, weights = code.flat(block, _SOURCES, bit), code.at(self.block, bit, self.span)
                for total, term in zip(totals, self._read(weights, within), strict=True):
                    code.store(add_event(code, code.load(total), term, self.dtype, signal, source, kind), total)
            self._write([code.load(total) for total in totals], sums, within)

    def _signal(self, row: Any) -> Any:
        return self.code.at(self.signals, row, self.sources * self.kind.itemsize)

    def _mask(self, block: Any, row: Any) -> Any:
        return self.code.at(self.masks, self.code.flat(block, _ROWS, row), 8)

    def _read(self, pointer: Any, vectors: Vectors) -> list[Any]:
        return [self.code.read(pointer, start, self.dtype, length) for start, length in vectors]

    def _write(self, values: list[Any], pointer: Any, vectors: Vectors) -> None:
        for value, (start, _) in zip(values, vectors, strict=True):
            self.code.write(value, pointer, start, self.dtype)
