"""The kernel for a projection with state: it visits only the synapses of the neurons that spike, in place."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxsnn.backends.kernels import calls, operations
from jaxsnn.backends.kernels.code import INDEX, Code, vector_type
from jaxsnn.backends.kernels.device import Device, Work
from jaxsnn.backends.kernels.layout import Memory
from jaxsnn.backends.kernels.neurons import Cursor, unravel
from jaxsnn.backends.kernels.rows import Row, ancestors
from jaxsnn.backends.kernels.step import Step, rows_of, shapes_of
from jaxsnn.network.plastic import POST, PRE, Rule, TwoWayEdges

_FIRST = INDEX(0)
_INDEX_ROW = vector_type(np.dtype(np.int32), 1)


class _Arrays(NamedTuple):
    """What a visit reads, as flat lists of arrays or of their addresses."""

    weights: Sequence[Any]
    shared: Sequence[Any]
    pre: Sequence[Any]
    post: Sequence[Any]
    spikes: Sequence[Any]


def visit(
    device: Device, edges: TwoWayEdges, side: int, rule: Rule, shared: Any, weights: Any, neurons: Any, spikes: Array
) -> tuple[Any, Any]:
    """The result of `TwoWayEdges.visit`. There is no derivative."""
    arrays = _Arrays(*map(jax.tree.leaves, (weights, shared, *neurons, spikes)))
    *batch, count = arrays.weights[0].shape
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1,), x.dtype), (shared, weights, (np.int32(0), *neurons)))
    step = Step(lambda shared, weight, x: rule(shared, x[0], weight, *x[1:]), one[0], one[1], one[2], False)
    sums = [jax.ShapeDtypeStruct((*batch, edges.sizes[POST]), term.dtype) for term in step.y]

    def emit(memory: Memory, arguments: Any, results: Any) -> None:
        code, (given, *lookup) = memory.code, arguments
        with memory.own_items(math.prod(batch)) as item:
            sample = unravel(code, item, batch)

            def at(arrays: Any, pointers: Any, column: Any = _FIRST) -> list[tuple[Any, np.dtype]]:
                places = Cursor(code, arrays, pointers, [*sample, column]).addresses(_FIRST)
                return [(place, x.dtype) for place, x in zip(places, arrays, strict=True)]

            def read(places: list[tuple[Any, np.dtype]]) -> list[Any]:
                return [code.read(place, 0, dtype, 1) for place, dtype in places]

            for place, dtype in at(sums, results[1]):
                code.clear(place, edges.sizes[POST] * dtype.itemsize)
            # The weights change in place, unless all copies of a vmap start from one array.
            for (old, dtype), (new, _) in zip(
                *(at(arrays.weights, x) for x in (given.weights, results[0])), strict=True
            ):
                with code.if_then(code.icmp_unsigned("!=", old, new)):
                    code.copy(new, old, count * dtype.itemsize)
            constants = read(at(arrays.shared, given.shared))
            with code.range(edges.sizes[side]) as neuron:
                (spike,) = read(at(arrays.spikes, given.spikes, neuron))
                fired = code.extract_element(operations.convert(code, spike, spikes.dtype, np.dtype(bool)), _FIRST)
                with code.if_then(fired), _each_edge(code, edges, side, neuron, *lookup) as (edge, pre, post):
                    own, totals = at(arrays.weights, results[0], edge), at(sums, results[1], post)
                    index = code.bitcast(code.trunc(edge, _INDEX_ROW.element), _INDEX_ROW)
                    ends = read(at(arrays.pre, given.pre, pre) + at(arrays.post, given.post, post))
                    known = _evaluate(code, step, [*constants, *read(own), index, *ends])
                    for row, (place, dtype) in zip(rows_of(step.carry), own, strict=True):
                        code.write(known[row], place, 0, dtype)
                    for row, total, (place, dtype) in zip(rows_of(step.y), read(totals), totals, strict=True):
                        code.write(operations.apply(code, "add", [total, known[row]], dtype, dtype), place, 0, dtype)

    work = Work(math.prod(batch), sum(edges.sizes) * np.dtype(np.int32).itemsize)
    arguments = arrays, edges.orders[side], edges.offsets[side], edges.ends[1 - side]
    in_place = {number: number for number in range(len(arrays.weights))}
    changed, totals = calls.call(device, emit, arguments, (shapes_of(arrays.weights), sums), work, in_place)
    return jax.tree.unflatten(jax.tree.structure(weights), changed), jax.tree.unflatten(step.y_structure, totals)


@contextmanager
def _each_edge(
    code: Code, edges: TwoWayEdges, side: int, neuron: Any, order: Any, offsets: Any, other_ends: Any
) -> Iterator[tuple[Any, Any, Any]]:
    """A loop over the edges of a neuron on one side. It gives each one's position, sender and target."""
    with code.edges_of(neuron, order, offsets, len(edges.ends[side])) as (_, edge):
        other = code.read_index(other_ends, edge)
        # An index that was traced has never been checked, and may point anywhere.
        with code.if_then(code.icmp_unsigned("<", other, INDEX(edges.sizes[1 - side])), likely=True):
            yield (edge, neuron, other) if side == PRE else (edge, other, neuron)


def _evaluate(code: Code, step: Step, arguments: list[Any]) -> dict[Row, Any]:
    """Every row of a step for one synapse, from the values of the step's arguments."""
    known = dict(zip(rows_of(step.inputs), arguments, strict=True))
    for row in ancestors(rows_of((step.carry, step.y))):
        if row.op == "constant":
            known[row] = vector_type(row.dtype, 1)([row.value])
        elif row not in known:
            args = [known[arg] for arg in row.args]
            known[row] = operations.apply(code, row.op, args, row.args[-1].dtype, row.dtype, row.value)
    return known
