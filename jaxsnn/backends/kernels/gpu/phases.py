"""A step's stages as tasks for a crew, put into as few phases as their reads and writes allow."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jaxsnn.backends.kernels import elementwise, operations
from jaxsnn.backends.kernels.code import BIT, INDEX, Place, vector_type
from jaxsnn.backends.kernels.gpu.crew import MASK, WARP, CrewMemory
from jaxsnn.backends.kernels.gpu.sums import IntegerSums
from jaxsnn.backends.kernels.rows import ELEMENTWISE, Row

_EDGES_AT_ONCE = 4  # that a thread reads before it uses the first, so that its waits for memory overlap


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
    joined = ([row for stage in alike for row in stage] for _, alike in itertools.groupby(stages, _loop_of))
    for task in (task for stage in joined for task in writer.of(stage)):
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


def _loop_of(stage: Sequence[Row]) -> Any:
    """Equal for stages that can share their loop, such as the products with each limb of a weight."""
    row = stage[0]
    shared = {"by_events": row.args[:1], "by_edges": row.args[1:], "copy": ()}
    return (row.op, row.width, shared[row.op]) if len(stage) == 1 and row.op in shared else row


def _conflicts(earlier: Task, later: Task) -> Iterator[bool]:
    """For each buffer that both touch and one writes, whether that needs a barrier."""
    for first, second in (earlier.writes, later.reads), (earlier.reads, later.writes), (earlier.writes, later.writes):
        yield from (not (first[buffer] and second[buffer]) for buffer in first.keys() & second.keys())


def _words(signal: Row) -> int:
    return -(-signal.width // WARP)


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
        return getattr(self, f"_{row.op}")(*stage)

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
            results = self.addresses[row] if count == 1 else self.memory.take(count * dtype.itemsize).pointer
            yield Task(functools.partial(level, terms, width, results, count), {terms: False}, {results: True})
            terms, width = results, count

    _reduce_min = _reduce_sum

    def _by_events(self, *rows: Row) -> Iterator[Task]:
        """A thread for each target adds its weights from the sources that fire, in their order."""
        code, signal, width = self.code, rows[0].args[0], rows[0].width

        def emit() -> None:
            with code.each(width) as target:
                totals = {row: code.variable(vector_type(row.dtype, 1)(None)) for row in rows}
                with self._each_event(signal) as source:
                    for row, total in totals.items():
                        weight = code.read(self.addresses[row.args[1]], code.flat(source, width, target), row.dtype, 1)
                        added = self._plus(code.load(total), signal, source, weight, row.dtype)
                        code.store(operations.saturated(code, added, row.value), total)
                for row, total in totals.items():
                    code.write(code.load(total), self.addresses[row], target, row.dtype)

        yield from self._with_events([signal], Task(emit, self._any(*(row.args[1] for row in rows)), self._own(*rows)))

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

    def _by_edges(self, *rows: Row) -> Iterator[Task]:
        """The edges of each spike are added to their targets as integers, so that the order does not matter."""
        code, width = self.code, rows[0].width
        sums = {row: IntegerSums(self.memory, width, row.dtype) for row in rows}
        buffers = [buffer for each in sums.values() for buffer in each.buffers]

        def clear() -> None:
            with code.each(width) as target:
                for each in sums.values():
                    each.clear(target)

        def read(edge: Any) -> list[Any]:
            return [code.read(self.addresses[row.args[0]], edge, row.dtype, 1) for row in rows]

        def add(signal: Row, source: Any, edge: Any, target: Any, weights: list[Any]) -> None:
            for row, weight in zip(rows, weights, strict=True):
                sums[row].add(target, self._plus(weight.type(None), signal, source, weight, row.dtype))

        def finish() -> None:
            with code.each(width) as target:
                for row in rows:
                    code.write(sums[row].total(target), self.addresses[row], target, row.dtype)

        yield Task(clear, {}, dict.fromkeys(buffers, True))
        scatter = functools.partial(self._along_edges, rows[0], width, read, add)
        weights = self._any(*(row.args[0] for row in rows))
        yield from self._with_events(rows[0].args[3:], Task(scatter, weights, dict.fromkeys(buffers, False)))
        yield Task(finish, dict.fromkeys(buffers, True), self._own(*rows))

    def _edges_outer(self, row: Row) -> Iterator[Task]:
        code, dtype, cotangent, totals = self.code, row.dtype, row.args[0], self.addresses[row]

        def add(signal: Row, source: Any, edge: Any, target: Any, total: Any) -> None:
            own = code.read(self.addresses[cotangent], target, dtype, 1)
            code.write(self._plus(total, signal, source, own, dtype), totals, edge, dtype)

        read = functools.partial(code.read, totals, dtype=dtype, lanes=1)
        emit = functools.partial(self._along_edges, row, cotangent.width, read, add)
        yield from self._with_events(row.args[3:], Task(emit, self._any(cotangent), self._any(row)))

    def _along_edges(self, row: Row, targets: int, read: Callable[[Any], Any], visit: Callable[..., None]) -> None:
        """`visit(signal, source, edge, target, read(edge))` for each edge of each spike.

        Squads of one or more warps share out the words of the masks, and a squad's threads the edges of each spike.
        """
        code, (_, post, offsets, *signals) = self.code, row.args
        words, warps = _words(signals[0]), code.threads // WARP
        squads = min(warps, words * len(signals))
        size, at_once = warps // squads * WARP, max(1, _EDGES_AT_ONCE // len(signals))
        squad, member = code.udiv(code.thread, INDEX(size)), code.urem(code.thread, INDEX(size))

        def deliver(signal: Row, source: Any, sender: Any) -> None:
            first, stop = (code.read_index(self.addresses[offsets], code.add(sender, INDEX(end))) for end in (0, 1))
            with code.range(stop, size * at_once, start=code.add(first, member)) as start:
                edges = [code.add(start, INDEX(size * turn)) for turn in range(at_once)]
                within = [code.least(edge, code.sub(stop, INDEX(1))) for edge in edges]
                found = [(code.read_index(self.addresses[post], edge), read(edge)) for edge in within]
                for edge, (target, value) in zip(edges, found, strict=True):
                    # An index that was traced has never been checked, and may point anywhere.
                    real = code.and_(code.icmp_signed("<", edge, stop), code.icmp_unsigned("<", target, INDEX(targets)))
                    with code.if_then(real):
                        visit(signal, source, edge, target, value)

        with code.if_then(code.icmp_signed("<", squad, INDEX(squads))):
            for delay, signal in enumerate(signals):
                first_word = code.urem(code.add(squad, INDEX(-delay * words % squads)), INDEX(squads))
                with self._each_event(signal, first_word, squads) as source:
                    deliver(signal, source, code.add(source, INDEX(delay * signal.width)))

    def _with_events(self, signals: Sequence[Row], task: Task) -> Iterator[Task]:
        """`task`, after those that pack each signal's non-zero entries into a mask with a bit for each."""
        code = self.code

        def pack(signal: Row) -> None:
            with code.each(_words(signal) * WARP) as entry:
                fires = code.variable(BIT(0))
                with code.if_then(code.icmp_signed("<", entry, INDEX(signal.width))):
                    value = code.read(self.addresses[signal], entry, signal.dtype, 1)
                    value = operations.convert(code, value, signal.dtype, np.dtype(bool))
                    code.store(code.extract_element(value, INDEX(0)), fires)
                code.vote(code.load(fires), self.masks[signal], entry)

        for signal in signals:
            if signal not in self.masks:
                self.masks[signal] = self.memory.take(_words(signal) * WARP // 8).pointer
                yield Task(functools.partial(pack, signal), self._own(signal), {self.masks[signal]: False})
        values = self._any(*(signal for signal in signals if signal.dtype != bool))
        yield task._replace(reads={**task.reads, **values, **{self.masks[signal]: False for signal in signals}})

    @contextmanager
    def _each_event(self, signal: Row, first: Any = 0, stride: int = 1) -> Iterator[Any]:
        """A loop over the positions of a signal's non-zero entries, in every `stride`-th word of its mask."""
        code = self.code
        with (
            code.range(_words(signal), stride, start=first) as number,
            code.each_bit(code.load(code.at(self.masks[signal], number, WARP // 8), typ=MASK)) as bit,
        ):
            yield code.flat(number, WARP, code.zext(bit, INDEX))

    def _plus(self, total: Any, signal: Row, source: Any, weight: Any, dtype: np.dtype) -> Any:
        return operations.add_event(self.code, total, weight, dtype, self.addresses[signal], source, signal.dtype)

    def _own(self, *rows: Row) -> dict[Any, bool]:
        return {self.addresses[row]: True for row in rows}

    def _any(self, *rows: Row) -> dict[Any, bool]:
        return {self.addresses[row]: False for row in rows}
