"""A convolution by events: each source that fires adds the kernel to the places that it reaches.

Within the kernels the outputs are the last axis, so that they fill vectors. The engine has them first.
"""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from llvmlite import ir

from jaxsnn.backends.kernels import calls
from jaxsnn.backends.kernels.code import INDEX, Code, register_lanes
from jaxsnn.backends.kernels.cpu.events import Events
from jaxsnn.backends.kernels.device import Device, Work
from jaxsnn.backends.kernels.layout import Memory
from jaxsnn.backends.kernels.rows import Row
from jaxsnn.network.convolution import Conv


def product(device: Device, conv: Conv, signal: Array, weights: Array) -> Array:
    """The result of `conv.product`, for a convolution with one group."""
    kernels, (_, window, after) = _Kernels(device, conv, weights.dtype), conv.windows
    sums = jax.custom_vjp(kernels.sums)
    sums.defvjp(lambda *arrays: (kernels.sums(*arrays), arrays), kernels.gradients)
    maps = sums(signal.reshape(-1, signal.shape[-1]), jnp.asarray(weights)).reshape(-1, len(weights), *window.places)
    return (after.pool(maps) if after else maps).reshape(*signal.shape[:-1], -1)


class _Kernels:
    def __init__(self, device: Device, conv: Conv, dtype: np.dtype) -> None:
        self.device, self.conv, self.dtype = device, conv.without_pooling_after(), dtype
        self.outputs, self.channels, *_ = conv.weight_shape
        self.taps, self.places = conv.windows[1].area, math.prod(conv.windows[1].places)
        self.lanes = register_lanes(dtype)
        self.width = self.outputs + -self.outputs % self.lanes
        self.bytes = self.places * self.width * dtype.itemsize

    def sums(self, rows: Array, weights: Array) -> Array:
        def emit(memory: Memory, arguments: Any, result: Any) -> None:
            code, totals = memory.code, memory.take(self.bytes).pointer
            with memory.own_items(len(rows)) as row:
                code.clear(totals, self.bytes)
                with self._each_path(memory, rows, row, *arguments[1:]) as (add, tap, place):
                    add(totals, place, arguments[0], tap)
                maps = code.at(result, row, self.outputs * self.places * self.dtype.itemsize)
                _transpose(code, self.dtype, (self.places, self.outputs), totals, self.width, maps, self.places)

        by_tap = jnp.pad(weights.reshape(self.outputs, -1).T, ((0, 0), (0, self.width - self.outputs)))
        shape = jax.ShapeDtypeStruct((len(rows), self.outputs * self.places), self.dtype)
        return calls.call(self.device, emit, (by_tap, rows, self.conv.reach()), shape, Work(len(rows), 2 * self.bytes))

    def gradients(self, arguments: tuple[Array, Array], cotangent: Array) -> tuple[Array | None, Array]:
        (rows, weights), size = arguments, self.channels * self.taps * self.width * self.dtype.itemsize

        def emit(memory: Memory, arguments: Any, result: Any) -> None:
            code, by_place = memory.code, memory.take(self.bytes).pointer
            totals = code.at(result, memory.job, size)
            code.clear(totals, size)
            code.clear(by_place, self.bytes)
            with memory.own_items(len(rows)) as row:
                maps = code.at(arguments[0], row, self.outputs * self.places * self.dtype.itemsize)
                _transpose(code, self.dtype, (self.outputs, self.places), maps, self.places, by_place, self.width)
                with self._each_path(memory, rows, row, *arguments[1:]) as (add, tap, place):
                    add(totals, tap, by_place, place)

        work = Work(len(rows), 2 * self.bytes, size)
        shape = jax.ShapeDtypeStruct((self.device.jobs(work), self.channels * self.taps, self.width), self.dtype)
        parts = calls.call(self.device, emit, (cotangent, rows, self.conv.reach()), shape, work)
        of_weights = parts.sum(0)[:, : self.outputs].T.reshape(weights.shape)
        if rows.dtype.kind != "f":
            return None, of_weights
        # A cotangent has no zeros to skip, so matrix products carry it back.
        return jax.vjp(lambda rows: self.conv.product(rows, weights), rows)[1](cotangent)[0], of_weights

    @contextmanager
    def _each_path(self, memory: Memory, rows: Array, row: Any, signal: Any, reach: Any) -> Iterator[Any]:
        """A loop over the paths from a row's events. It gives each one's row of the weights and its place.

        It also gives a function that adds the event's value times one table's row to another's.
        """
        code, (offsets, taps, places), positions = memory.code, reach, INDEX(rows.shape[1] // self.channels)
        signal = code.at(signal, row, rows.shape[1] * rows.dtype.itemsize)
        events = Events(memory, Row("input", (), rows.dtype, rows.shape[1]), signal, self.dtype)

        def add(totals: Any, to: Any, table: Any, which: Any) -> None:
            totals, table = (code.at(*x, self.width * self.dtype.itemsize) for x in ((totals, to), (table, which)))
            for vectors in code.blocks(self.width, self.lanes, 8):
                found = [[code.read(x, start, self.dtype, lanes) for x in (totals, table)] for start, lanes in vectors]
                sums = [events.add(total, source, term) for total, term in found]
                for (start, _), total in zip(vectors, sums, strict=True):
                    code.write(total, totals, start, self.dtype)

        with code.range(events.count) as number:
            source = events.source(number)
            channel, position = code.udiv(source, positions), code.urem(source, positions)
            first, stop = (code.read_index(offsets, code.add(position, INDEX(end))) for end in (0, 1))
            with code.range(stop, start=first) as path:
                yield add, code.flat(channel, self.taps, code.read_index(taps, path)), code.read_index(places, path)


def _transpose(
    code: Code, dtype: np.dtype, shape: tuple[int, int], old: Any, old_row: int, new: Any, new_row: int
) -> None:
    """Copy a table of `shape` transposed, in square tiles. The last tile of a row or a column may overlap another."""
    side = min(register_lanes(dtype), 1 << min(shape).bit_length() - 1)
    woven = [lane // 2 + lane % 2 * side for lane in range(2 * side)]
    halves = list(
        map(functools.partial(ir.Constant, ir.VectorType(ir.IntType(32), side)), (woven[:side], woven[side:]))
    )
    with code.range(shape[0], side) as down, code.range(shape[1], side) as across:
        row, column = code.least(down, shape[0] - side), code.least(across, shape[1] - side)
        tile = [code.read(old, code.flat(code.add(row, INDEX(k)), old_row, column), dtype, side) for k in range(side)]
        for _ in range(side.bit_length() - 1):  # so many perfect shuffles make a transposition
            tile = [
                code.shuffle_vector(tile[k], tile[k + side // 2], half) for k in range(side // 2) for half in halves
            ]
        for k, vector in enumerate(tile):
            code.write(vector, new, code.flat(code.add(column, INDEX(k)), new_row, row), dtype)
