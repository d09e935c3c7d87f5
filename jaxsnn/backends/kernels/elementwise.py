"""The code of one pass over rows of one width, with every intermediate value in registers."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from jaxsnn.backends.kernels import operations
from jaxsnn.backends.kernels.code import Code, register_lanes, vector_type
from jaxsnn.backends.kernels.rows import Row

_WORD = np.dtype(np.float32)
_VECTORS = 4  # they take turns, so that the processor has independent operations to overlap
_LONG_PASS = 100  # operations: such a pass overlaps with itself, and copies of it are slow to compile
_COSTLY_CASE = 128  # operations that repay a branch around them, even if it is often mispredicted


def emit_pass(code: Code, rows: Sequence[Row], addresses: Mapping[Row, Any], replaced: Mapping[Row, Any]) -> None:
    """Compute `rows` in order, and write those that have an address, where they may replace another."""
    outside = {arg: None for row in rows for arg in row.args if arg not in rows}
    singles = {arg: _single(code, arg, addresses) for arg in outside if arg.width == 1}
    turns = _VECTORS if len(rows) < _LONG_PASS and all(row.dtype.itemsize <= _WORD.itemsize for row in rows) else 1
    guarded = _costly_cases(rows, addresses)
    put_off = {row for _, needed in guarded.values() for row in needed}

    def compute(row: Row, start: Any, lanes: int, known: dict[Row, Any]) -> None:
        case, needed = guarded.get(row, (0, ()))
        for arg in (*row.args, replaced.get(row)):
            if arg in outside and arg not in known:
                known[arg] = code.read(addresses[arg], start, arg.dtype, lanes)
        if needed:
            value, mask = code.variable(vector_type(row.dtype, lanes)(None)), known[row.args[0]]
            takers = code.bitcast(mask if case == 2 else code.not_(mask), ir.IntType(lanes))
            with code.if_then(code.icmp_unsigned("!=", takers, takers.type(0))):
                within = dict(known)
                for each in needed:
                    compute(each, start, lanes, within)
                code.store(within[row.args[case]], value)
            known[row.args[case]] = code.load(value)
        args = [known[arg] for arg in row.args]
        known[row] = operations.apply(code, row.op, args, row.args[-1].dtype, row.dtype, row.value)
        if row in addresses:
            code.write(known[row], addresses[row], start, row.dtype)

    for vectors in code.blocks(rows[0].width, register_lanes(_WORD), turns):
        values = [{arg: code.splat(single, lanes) for arg, single in singles.items()} for _, lanes in vectors]
        for row, ((start, lanes), known) in itertools.product(rows, zip(vectors, values, strict=True)):
            if row not in put_off:
                compute(row, start, lanes, known)


def _costly_cases(rows: Sequence[Row], written: Collection[Row]) -> dict[Row, tuple[int, list[Row]]]:
    """For each select with a costly case, which argument that is and the rows that only it needs.

    They are computed only for a vector in which some entry takes that case, such as a rare, large Poisson count.
    """
    users: dict[Row, list[Row]] = {row: [] for row in rows}
    for row in rows:
        for arg in (arg for arg in row.args if arg in users):
            users[arg].append(row)
    found, taken = {}, set(written)
    for row, case in itertools.product([row for row in reversed(rows) if row.op == "select_n"], (1, 2)):
        if row in found or users.get(root := row.args[case]) != [row] or root in taken:
            continue
        needed, frontier = {root}, {root}
        while frontier := {
            arg
            for arg in {arg for each in frontier for arg in each.args if arg in users} - needed - taken
            if needed.issuperset(users[arg])
        }:
            needed |= frontier
        if len(needed) >= _COSTLY_CASE:
            found[row] = case, [each for each in rows if each in needed]
            taken |= needed
    return found


def emit_reduction(code: Code, row: Row, addresses: Mapping[Row, Any]) -> None:
    """The sum of a row of floats, or the least of a row of integers."""
    (terms,), dtype = row.args, row.dtype
    summing = row.op == "reduce_sum"
    total = code.variable(vector_type(dtype, 1).element(0 if summing else int(np.iinfo(dtype).max)))
    for vectors in code.blocks(terms.width, 64):
        for start, lanes in vectors:
            some, before = code.read(addresses[terms], start, dtype, lanes), code.load(total)
            if summing:
                code.store(code.intrinsic("vector.reduce.fadd", before, some, fastmath=["reassoc"]), total)
            else:
                least = code.intrinsic(f"vector.reduce.{'s' if dtype.kind == 'i' else 'u'}min", some)
                code.store(operations.apply(code, "min", [before, least], dtype, dtype), total)
    code.store(code.load(total), addresses[row])


def _single(code: Code, row: Row, addresses: Mapping[Row, Any]) -> Any:
    if row.op == "constant":
        return vector_type(row.dtype, 1)([row.value])
    return code.read(addresses[row], 0, row.dtype, 1)
