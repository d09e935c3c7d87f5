"""The code of one pass over rows of one width, with every intermediate value in registers."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from jaxsnn.kernels.code import INDEX, Code, register_lanes, scalar_type
from jaxsnn.kernels.rows import COMPARISONS, Row

_VECTORS = 4  # they take turns, so that the processor has independent operations to overlap


def emit_pass(code: Code, rows: Sequence[Row], addresses: Mapping[Row, Any], replaced: Mapping[Row, Any]) -> None:
    """Compute `rows` in order, and write those that have an address, where they may replace another."""
    width, lanes_each = rows[0].width, register_lanes()
    outside = {arg: None for row in rows for arg in row.args if arg not in rows}
    singles = {arg: _single(code, arg, addresses) for arg in outside if arg.width == 1}
    for first, count in code.blocks(width, _VECTORS * lanes_each):
        vectors = [(code.add(first, INDEX(at)), min(lanes_each, count - at)) for at in range(0, count, lanes_each)]
        values = [{arg: code.splat(single, lanes) for arg, single in singles.items()} for _, lanes in vectors]
        for row, ((start, lanes), known) in itertools.product(rows, zip(vectors, values, strict=True)):
            for arg in (*row.args, replaced.get(row)):
                if arg in outside and arg not in known:
                    known[arg] = code.read(addresses[arg], start, arg.dtype, lanes)
            known[row] = _operation(code, row, [known[arg] for arg in row.args])
            if row in addresses:
                code.write(known[row], addresses[row], start, row.dtype)


def emit_sum(code: Code, row: Row, addresses: Mapping[Row, Any]) -> None:
    (terms,) = row.args
    total = code.variable(scalar_type(row.dtype)(0))
    for start, lanes in code.blocks(terms.width, _VECTORS * register_lanes()):
        some = code.read(addresses[terms], start, terms.dtype, lanes)
        code.store(code.of_floats("vector.reduce.fadd", code.load(total), some, fastmath=["reassoc"]), total)
    code.store(code.load(total), addresses[row])


def convert(code: Code, vector: Any, old: np.dtype, new: np.dtype) -> Any:
    kind = ir.VectorType(scalar_type(new), vector.type.count)
    if old == new:
        return vector
    if new == bool:
        return _compare(code, "!=", vector, vector.type(None), old)
    if new.kind == "f":
        return (code.sitofp if old.kind == "i" else code.uitofp)(vector, kind)
    return (code.trunc if new.itemsize < old.itemsize else code.zext)(vector, kind)


def _single(code: Code, row: Row, addresses: Mapping[Row, Any]) -> Any:
    if row.op == "constant":
        return ir.VectorType(scalar_type(row.dtype), 1)([row.value])
    return code.read(addresses[row], 0, row.dtype, 1)


def _operation(code: Code, row: Row, args: list[Any]) -> Any:
    op, dtype, first = row.op, row.args[-1].dtype, args[0]
    floating = dtype.kind == "f"
    if op in COMPARISONS:
        return _compare(code, COMPARISONS[op], first, args[1], dtype)
    match op:
        case "copy":
            return first
        case "convert":
            return convert(code, first, dtype, row.dtype)
        case "select_n":
            return code.select(first, args[2], args[1])
        case "fma" | "abs":
            return code.of_floats("fmuladd" if op == "fma" else "fabs", *args)
        case "max" | "min":
            wins = _compare(code, ">" if op == "max" else "<", first, args[1], dtype)
            return code.select(code.or_(wins, _compare(code, "!=", first, first, dtype)), *args)  # NaN spreads
        case "and" | "or" | "not":
            return getattr(code, f"{op}_")(*args)
    return getattr(code, f"f{op}" if floating else op)(*args)


def _compare(code: Code, relation: str, a: Any, b: Any, dtype: np.dtype) -> Any:
    if dtype.kind == "f":
        return (code.fcmp_unordered if relation == "!=" else code.fcmp_ordered)(relation, a, b)
    return (code.icmp_signed if dtype.kind == "i" else code.icmp_unsigned)(relation, a, b)
