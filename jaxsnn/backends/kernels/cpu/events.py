"""The code of the products whose cost follows a signal's non-zero entries. `products` says what each computes."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from jaxsnn.backends.kernels.code import CACHE_LINE, INDEX, Code, Index, as_index, register_lanes, vector_type
from jaxsnn.backends.kernels.layout import Memory
from jaxsnn.backends.kernels.operations import add_event, compare, saturated
from jaxsnn.backends.kernels.rows import Row

_POSITION_BYTES = INDEX.width // 8
_TOTALS = 14  # registers that one turn over the events can fill, of x86's sixteen
_EVENTS_AHEAD = 8  # the edges of the event so far ahead are fetched from memory early
_EDGES_PER_LINE, _EDGES_FETCHED = 16, 1024

Addresses = Mapping[Row, Any]


class Events:
    """The non-zero entries of the `signal` at an address, listed in order, for a product in `dtype`.

    With `taps`, the signal is `delays` rows of a ring at that address, listed as if they followed each other. `taps` is
    the address of those rows' numbers.
    """

    def __init__(
        self, memory: Memory, signal: Row, address: Any, dtype: np.dtype, taps: Any = None, delays: int = 1
    ) -> None:
        self.code = code = memory.code
        self.signal, self.address, self.dtype, self.taps = signal, address, dtype, taps
        self.positions = memory.take(delays * signal.width * _POSITION_BYTES).pointer
        count = code.variable(INDEX(0))

        def take_lowest(start: Any, bits: Any) -> None:
            number = code.load(count)
            code.store(code.add(number, code.zext(code.any_bit(bits), INDEX)), count)
            code.store(code.add(start, code.pop_lowest_bit(bits)), code.at(self.positions, number, _POSITION_BYTES))

        with code.times(delays) as tap:
            for first, mask in masks(code, self._row(tap), signal.width, signal.dtype):
                start, bits = code.flat(as_index(tap), signal.width, first), code.variable(mask)
                take_lowest(start, bits)  # most words have one event or none, and then no branch is mispredicted
                with code.repeat(functools.partial(code.any_bit, bits)):
                    take_lowest(start, bits)
        self.count = code.load(count)

    def source(self, number: Any) -> Any:
        return self.code.load(self.code.at(self.positions, number, _POSITION_BYTES), typ=INDEX)

    def add(self, total: Any, source: Any, weights: Any) -> Any:
        """total + the source's value × weights"""
        code, row, width = self.code, self.address, INDEX(self.signal.width)
        if self.taps is not None:
            row, source = self._row(code.udiv(source, width)), code.urem(source, width)
        return add_event(code, total, weights, self.dtype, row, source, self.signal.dtype)

    def _row(self, tap: Index) -> Any:
        number = 0 if self.taps is None else self.code.read_index(self.taps, tap)
        return self.code.at(self.address, number, self.signal.width * self.signal.dtype.itemsize)


def masks(code: Code, address: Any, width: int, dtype: np.dtype, other_than: int = 0) -> Iterator[tuple[Any, Any]]:
    """A loop over a signal, 64 entries at a time. It gives their start, and a bit for each other than that value."""

    def bits(first: Any, start: Any, lanes: int) -> Any:
        entries = code.read(address, start, dtype, lanes)
        active = compare(code, "!=", entries, entries.type(other_than), dtype)
        return code.shl(code.zext(code.bitcast(active, ir.IntType(lanes)), INDEX), code.sub(start, first))

    for vectors in code.blocks(width, INDEX.width):
        yield vectors[0][0], functools.reduce(code.or_, (bits(vectors[0][0], *vector) for vector in vectors))


def emit_by_events(memory: Memory, row: Row, addresses: Addresses) -> None:
    """Sum the rows of a matrix that the signal picks."""
    code, events, dtype = memory.code, Events(memory, row.args[0], addresses[row.args[0]], row.dtype), row.dtype
    lanes = register_lanes(dtype)
    for vectors in code.blocks(row.width, lanes, _TOTALS if row.width <= _TOTALS * lanes else 8):
        totals = [code.variable(vector_type(dtype, lanes)(None)) for _, lanes in vectors]
        with code.range(events.count) as number:
            source = events.source(number)
            weights = code.at(addresses[row.args[1]], source, row.width * dtype.itemsize)
            for total, (start, length) in zip(totals, vectors, strict=True):
                added = events.add(code.load(total), source, code.read(weights, start, dtype, length))
                code.store(saturated(code, added, row.value), total)
        for total, (start, _) in zip(totals, vectors, strict=True):
            code.write(code.load(total), addresses[row], start, dtype)


def emit_outer(memory: Memory, row: Row, addresses: Addresses) -> None:
    """Add a cotangent to the rows of a matrix that the signal picks."""
    code, events, dtype = memory.code, Events(memory, row.args[0], addresses[row.args[0]], row.dtype), row.dtype
    with code.range(events.count) as number:
        source = events.source(number)
        totals = code.at(addresses[row], source, row.width * dtype.itemsize)
        for vectors in code.blocks(row.width, 4 * register_lanes(dtype)):
            for start, lanes in vectors:
                total, cotangent = (code.read(x, start, dtype, lanes) for x in (totals, addresses[row.args[1]]))
                code.write(events.add(total, source, cotangent), totals, start, dtype)


def emit_by_edges(memory: Memory, row: Row, addresses: Addresses) -> None:
    """Add the edges of the senders that fire to their targets."""
    memory.code.clear(addresses[row], row.width * row.dtype.itemsize)
    for delay, signal in enumerate(row.args[3:]):
        _add_to_targets(memory, row, addresses, Events(memory, signal, addresses[signal], row.dtype), delay)


def emit_by_taps(memory: Memory, row: Row, addresses: Addresses) -> None:
    """The same for delays that each find their signal among the rows of a ring.

    All their events make one list, so that edges can be fetched ahead even where each delay has only a few.
    """
    ring, taps = row.args[3:]
    memory.code.clear(addresses[row], row.width * row.dtype.itemsize)
    events = Events(memory, ring, addresses[ring], row.dtype, addresses[taps], taps.width)
    _add_to_targets(memory, row, addresses, events, 0)


def emit_edges_outer(memory: Memory, row: Row, addresses: Addresses) -> None:
    """Add the cotangent of each edge's target to the gradient of its weight, for the senders that fire."""
    code, dtype = memory.code, row.dtype
    for delay, signal in enumerate(row.args[3:]):
        events = Events(memory, signal, addresses[signal], dtype)
        with _each_edge(events, delay, row, addresses, addresses[row]) as (source, edge, target):
            total, cotangent = (
                code.read(addresses[row], edge, dtype, 1),
                code.read(addresses[row.args[0]], target, dtype, 1),
            )
            code.write(events.add(total, source, cotangent), addresses[row], edge, dtype)


def _add_to_targets(memory: Memory, row: Row, addresses: Addresses, events: Events, delay: int) -> None:
    code, dtype, weights = memory.code, row.dtype, addresses[row.args[0]]
    with _each_edge(events, delay, row, addresses, weights) as (source, edge, target):
        total, weight = code.read(addresses[row], target, dtype, 1), code.read(weights, edge, dtype, 1)
        code.write(events.add(total, source, weight), addresses[row], target, dtype)


@contextmanager
def _each_edge(events: Events, delay: int, row: Row, addresses: Addresses, weights: Any) -> Iterator[Any]:
    """A loop over the edges that carry the events at one delay. It gives each one's source, position and target."""
    code, post = events.code, addresses[row.args[1]]
    offsets = code.at(addresses[row.args[2]], delay * events.signal.width, 4)
    targets = row.args[0].width if row.op == "edges_outer" else row.width

    def ahead(number: Any, distance: int) -> Any:
        return events.source(code.least(code.add(number, INDEX(distance)), code.sub(events.count, INDEX(1))))

    def fetch(edge: Any) -> None:
        code.prefetch(code.at(post, edge, 4))
        for line in range(0, _EDGES_PER_LINE * row.dtype.itemsize, CACHE_LINE):
            code.prefetch(code.at(code.at(weights, edge, row.dtype.itemsize), line))

    with code.range(events.count) as number:
        code.prefetch(code.at(offsets, ahead(number, 2 * _EVENTS_AHEAD), 4))
        coming = code.read_index(offsets, ahead(number, _EVENTS_AHEAD))
        for line in 0, 1:
            fetch(code.add(coming, INDEX(line * _EDGES_PER_LINE)))
        # The rest of a long list comes just before it is needed, so that it doesn't crowd the cache.
        first, stop = (code.read_index(offsets, code.add(ahead(number, 1), INDEX(end))) for end in (0, 1))
        stop = code.least(stop, code.add(first, INDEX(_EDGES_FETCHED)))
        with code.range(stop, _EDGES_PER_LINE, start=code.add(first, INDEX(2 * _EDGES_PER_LINE))) as edge:
            fetch(edge)
        source = events.source(number)
        with code.edges_of(source, post, offsets, targets) as (edge, target):
            yield source, edge, target
