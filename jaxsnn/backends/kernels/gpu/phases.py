"""A step's stages as tasks for a crew, put into as few phases as their reads and writes allow."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jaxsnn.backends.kernels import elementwise, operations
from jaxsnn.backends.kernels.code import INDEX, Place, vector_type
from jaxsnn.backends.kernels.gpu.crew import WARP, CrewMemory
from jaxsnn.backends.kernels.rows import ELEMENTWISE, Row

_INT32, _INT64, _FLOAT64 = map(np.dtype, (np.int32, np.int64, np.float64))
_UPPER_BITS, _LOWER_BITS = 16, 40  # the fraction bits of the two integers in which floats are added along edges


class Task(NamedTuple):
    """A part of a phase. `reads` and `writes` tell for each buffer whether a thread keeps to its own entries of it."""

    emit: Callable[[], None]
    reads: Mapping[Any, bool]
    writes: Mapping[Any, bool]


def emit_stages(
    memory: CrewMemory, stages: Sequence[Sequence[Row]], places: Mapping[Row, Place], replaced: Mapping[Row, Any]
) -> None:
    writer = _Tasks(memory, {row: place.pointer for row, place in places.items()}, replaced)
    phases: list[list[Task]] = []
    for task in (task for stage in stages for task in writer.of(stage)):
        # It joins the earliest phase that it may. After a task of that phase, it may touch only its own entries.
        number = max(
            (
                number + wait
                for number, phase in enumerate(phases)
                for earlier in phase
                for wait in _conflicts(earlier, task)
            ),
            default=0,
        )
        phases += [[]] * (number == len(phases))
        phases[number].append(task)
    for phase in phases:
        with memory.code.phase():
            for task in phase:
                task.emit()


def has(row: Row) -> bool:
    return not row.args or row.op in ELEMENTWISE or hasattr(_Tasks, f"_{row.op}")


def _conflicts(earlier: Task, later: Task) -> Iterator[bool]:
    """For each buffer that both touch and one writes, whether that needs a barrier."""
    for first, second in (earlier.writes, later.reads), (earlier.reads, later.writes), (earlier.writes, later.writes):
        yield from (not (first[buffer] and second[buffer]) for buffer in first.keys() & second.keys())


class _Tasks:
    """The tasks of each kind of stage. `products` says what each product computes."""

    def __init__(self, memory: CrewMemory, addresses: dict[Row, Any], replaced: Mapping[Row, Any]) -> None:
        self.memory, self.code, self.addresses, self.replaced = memory, memory.code, addresses, replaced
        self.masks: dict[Row, Any] = {}

    def of(self, stage: Sequence[Row]) -> Iterator[Task]:
        row, addresses = stage[0], self.addresses
        if row.op in ELEMENTWISE:
            reads = {
                addresses[x]: x.width == row.width for r in stage for x in r.args if x in addresses and x not in stage
            }
            emit = functools.partial(elementwise.emit_pass, self.code, stage, addresses, self.replaced)
            return iter([Task(emit, reads, {addresses[each]: True for each in stage if each in addresses})])
        return getattr(self, f"_{row.op}")(row)

    def _reduce_sum(self, row: Row) -> Iterator[Task]:
        """A tree in which each thread combines up to a warp's worth of entries, in a fixed order."""
        code, dtype, combine = self.code, row.dtype, "add" if row.op == "reduce_sum" else "min"

        def level(terms: Any, width: int, results: Any, count: int) -> None:
            with code.each(count) as first:
                total = code.variable(code.read(terms, first, dtype, 1))
                with code.range(width, count, start=code.add(first, INDEX(count))) as entry:
                    both = [code.load(total), code.read(terms, entry, dtype, 1)]
                    code.store(operations.apply(code, combine, both, dtype, dtype), total)
                code.write(code.load(total), results, first, dtype)

        terms, width = self.addresses[row.args[0]], row.args[0].width
        while width > 1:
            count = -(-width // WARP)
            results = self.addresses[row] if count == 1 else self._buffer(count, dtype)
            yield Task(functools.partial(level, terms, width, results, count), {terms: False}, {results: True})
            terms, width = results, count

    _reduce_min = _reduce_sum

    def _by_events(self, row: Row) -> Iterator[Task]:
        """A thread for each target adds its weights from the sources that fire, in their order."""
        code, dtype, (signal, matrix) = self.code, row.dtype, row.args

        def emit() -> None:
            with code.each(row.width) as target:
                total = code.variable(vector_type(dtype, 1)(None))
                with self._each_event(signal) as source:
                    weight = code.read(self.addresses[matrix], code.flat(source, row.width, target), dtype, 1)
                    added = self._plus(code.load(total), signal, source, weight, dtype)
                    code.store(operations.saturated(code, added, row.value), total)
                code.write(code.load(total), self.addresses[row], target, dtype)

        yield from self._with_events([signal], Task(emit, self._any(matrix), self._own(row)))

    def _outer(self, row: Row) -> Iterator[Task]:
        code, dtype, (signal, cotangent), totals = self.code, row.dtype, row.args, self.addresses[row]

        def emit() -> None:
            with code.each(row.width) as target:
                own = code.read(self.addresses[cotangent], target, dtype, 1)
                with self._each_event(signal) as source:
                    total = code.read(totals, entry := code.flat(source, row.width, target), dtype, 1)
                    code.write(self._plus(total, signal, source, own, dtype), totals, entry, dtype)

        yield from self._with_events([signal], Task(emit, self._own(cotangent), self._any(row)))

    def _transposed(self, row: Row) -> Iterator[Task]:
        code, (cotangent, matrix) = self.code, row.args

        @contextmanager
        def terms(source: Any) -> Iterator[Any]:
            with code.range(cotangent.width) as target:
                yield code.flat(target, row.width, source), target

        yield self._gather(row, matrix, cotangent, terms)

    def _edges_transposed(self, row: Row) -> Iterator[Task]:
        code, (weights, post, offsets, cotangent) = self.code, row.args

        def terms(source: Any) -> Any:
            sender = code.add(source, INDEX(row.value))
            return code.edges_of(sender, self.addresses[post], self.addresses[offsets], cotangent.width)

        yield self._gather(row, weights, cotangent, terms)

    def _gather(self, row: Row, weights: Row, cotangent: Row, terms: Callable[[Any], Any]) -> Task:
        """A thread for each source adds weight × cotangent over its `terms`: positions in those two."""
        code, dtype = self.code, row.dtype

        def emit() -> None:
            with code.each(row.width) as source:
                total = code.variable(vector_type(dtype, 1)(None))
                with terms(source) as positions:
                    pairs = zip((weights, cotangent), positions, strict=True)
                    factors = (code.read(self.addresses[each], position, dtype, 1) for each, position in pairs)
                    code.store(code.intrinsic("fmuladd", *factors, code.load(total)), total)
                code.write(code.load(total), self.addresses[row], source, dtype)

        return Task(emit, self._any(weights, cotangent), self._own(row))

    def _by_edges(self, row: Row) -> Iterator[Task]:
        """A warp for each spike adds its edges to their targets, as integers, so that the order does not matter."""
        code, dtype, weights, floats = self.code, row.dtype, row.args[0], row.dtype.kind == "f"
        whole = _INT64 if floats else _INT32
        sums = [self._buffer(row.width, whole) for _ in range(1 + floats)]

        def convert(value: Any, old: np.dtype, new: np.dtype) -> Any:
            return operations.convert(code, value, old, new)

        def scaled(value: Any, bits: int) -> Any:
            return code.fmul(value, value.type([2.0**bits]))

        def clear() -> None:
            with code.each(row.width) as target:
                for each in sums:
                    code.write(vector_type(whole, 1)(None), each, target, whole)

        def add(signal: Row, source: Any, edge: Any, target: Any) -> None:
            weight = code.read(self.addresses[weights], edge, dtype, 1)
            term = self._plus(weight.type(None), signal, source, weight, dtype)
            if floats:
                exact = scaled(convert(term, dtype, _FLOAT64), _UPPER_BITS)
                upper = code.intrinsic("roundeven", exact)
                lower = code.intrinsic("roundeven", scaled(code.fsub(exact, upper), _LOWER_BITS))
                parts = [convert(each, _FLOAT64, whole) for each in (upper, lower)]
            else:
                parts = [convert(term, dtype, whole)]
            for total, part in zip(sums, (code.extract_element(x, INDEX(0)) for x in parts), strict=True):
                with code.if_then(code.icmp_signed("!=", part, part.type(0))):
                    code.add_atomically(code.at(total, target, whole.itemsize), part)

        def finish() -> None:
            with code.each(row.width) as target:
                parts = [code.read(each, target, whole, 1) for each in sums]
                if floats:
                    upper, lower = (convert(each, whole, _FLOAT64) for each in parts)
                    total = convert(
                        scaled(code.fadd(upper, scaled(lower, -_LOWER_BITS)), -_UPPER_BITS), _FLOAT64, dtype
                    )
                else:
                    total = convert(parts[0], whole, dtype)
                code.write(total, self.addresses[row], target, dtype)

        yield Task(clear, {}, dict.fromkeys(sums, True))
        scatter = functools.partial(self._along_edges, row, row.width, add)
        yield from self._with_events(row.args[3:], Task(scatter, self._any(weights), dict.fromkeys(sums, False)))
        yield Task(finish, dict.fromkeys(sums, True), self._own(row))

    def _edges_outer(self, row: Row) -> Iterator[Task]:
        code, dtype, cotangent, totals = self.code, row.dtype, row.args[0], self.addresses[row]

        def add(signal: Row, source: Any, edge: Any, target: Any) -> None:
            total, own = code.read(totals, edge, dtype, 1), code.read(self.addresses[cotangent], target, dtype, 1)
            code.write(self._plus(total, signal, source, own, dtype), totals, edge, dtype)

        emit = functools.partial(self._along_edges, row, cotangent.width, add)
        yield from self._with_events(row.args[3:], Task(emit, self._any(cotangent), self._any(row)))

    def _along_edges(self, row: Row, targets: int, visit: Callable[[Row, Any, Any, Any], None]) -> None:
        """The warps share out the spikes, and a warp's threads the edges of each."""
        code, (_, post, offsets, *signals) = self.code, row.args
        warp, lane = code.udiv(code.thread, INDEX(WARP)), code.urem(code.thread, INDEX(WARP))
        for delay, signal in enumerate(signals):
            with self._each_event(signal, warp, code.threads // WARP) as source:
                sender = code.add(source, INDEX(delay * signal.width))
                edges = code.edges_of(sender, self.addresses[post], self.addresses[offsets], targets, lane, WARP)
                with edges as (edge, target):
                    visit(signal, source, edge, target)

    def _with_events(self, signals: Sequence[Row], task: Task) -> Iterator[Task]:
        """`task`, after those that pack each signal's non-zero entries into a mask with a bit for each."""
        code = self.code

        def pack(signal: Row) -> None:
            with code.each(-(-signal.width // WARP)) as number:
                word, first = code.variable(INDEX(0)), code.mul(number, INDEX(WARP))
                with code.range(code.least(WARP, code.sub(INDEX(signal.width), first))) as bit:
                    value = code.read(self.addresses[signal], code.add(first, bit), signal.dtype, 1)
                    fires = code.extract_element(
                        operations.convert(code, value, signal.dtype, np.dtype(bool)), INDEX(0)
                    )
                    code.store(code.or_(code.load(word), code.shl(code.zext(fires, INDEX), bit)), word)
                code.store(code.load(word), code.at(self.masks[signal], number, 8))

        for signal in signals:
            if signal not in self.masks:
                self.masks[signal] = self._buffer(-(-signal.width // WARP), _INT64)
                yield Task(functools.partial(pack, signal), self._any(signal), {self.masks[signal]: True})
        values = self._any(*(signal for signal in signals if signal.dtype != bool))
        yield task._replace(reads={**task.reads, **values, **{self.masks[signal]: False for signal in signals}})

    @contextmanager
    def _each_event(self, signal: Row, first: Any = 0, stride: int = 1) -> Iterator[Any]:
        """A loop over the positions of a signal's non-zero entries, in every `stride`-th word of its mask."""
        code = self.code
        with (
            code.range(-(-signal.width // WARP), stride, start=first) as number,
            code.each_bit(code.load(code.at(self.masks[signal], number, 8), typ=INDEX)) as bit,
        ):
            yield code.flat(number, WARP, bit)

    def _plus(self, total: Any, signal: Row, source: Any, weight: Any, dtype: np.dtype) -> Any:
        return operations.add_event(self.code, total, weight, dtype, self.addresses[signal], source, signal.dtype)

    def _buffer(self, width: int, dtype: np.dtype) -> Any:
        return self.memory.take(width * dtype.itemsize).pointer

    def _own(self, *rows: Row) -> dict[Any, bool]:
        return {self.addresses[row]: True for row in rows}

    def _any(self, *rows: Row) -> dict[Any, bool]:
        return {self.addresses[row]: False for row in rows}
