"""JAX's elementwise operations on LLVM's vectors, with the results that XLA gives."""

from typing import Any

import numpy as np
from llvmlite import ir

from jaxsnn.backends.kernels.code import BIT, Code, vector_type
from jaxsnn.backends.kernels.rows import COMPARISONS


def apply(code: Code, op: str, args: list[Any], dtype: np.dtype, result: np.dtype, table: Any = None) -> Any:
    """`dtype` is that of the last argument. `table` is the row's value, which only "lookup" has."""
    first, last = args[0], args[-1]
    if op in COMPARISONS:
        return compare(code, COMPARISONS[op], first, last, dtype)
    match op:
        case "copy":
            return first
        case "convert_element_type":
            return convert(code, first, dtype, result)
        case "bitcast_convert_type":
            return code.bitcast(first, vector_type(result, first.type.count))
        case "select_n":
            return code.select(first, last, args[1])
        case "max" | "min":
            wins = compare(code, ">" if op == "max" else "<", first, last, dtype)
            return code.select(code.or_(wins, compare(code, "!=", first, first, dtype)), *args)  # NaN spreads
        case "fma" | "abs" | "round":
            return code.intrinsic({"fma": "fmuladd", "abs": "fabs", "round": "roundeven"}[op], *args)
        case "clz":
            return code.intrinsic("ctlz", first, BIT(0))
        case "mulhi":
            wide = ir.VectorType(ir.IntType(16 * dtype.itemsize), first.type.count)
            product = code.mul(*((code.sext if dtype.kind == "i" else code.zext)(arg, wide) for arg in args))
            return code.trunc(code.lshr(product, wide(8 * dtype.itemsize)), first.type)
        case "shift_left" | "shift_right_logical" | "shift_right_arithmetic":
            return _shift(code, op, first, last)
        case "lookup":
            return _lookup(code, table, first)
        case "and" | "or" | "not":
            return getattr(code, f"{op}_")(*args)
    return getattr(code, f"f{op}" if dtype.kind == "f" else op)(*args)


def convert(code: Code, vector: Any, old: np.dtype, new: np.dtype) -> Any:
    kind = vector_type(new, vector.type.count)
    if new == bool and old != bool:
        return compare(code, "!=", vector, vector.type(None), old)
    if kind == vector.type:
        return vector
    if old.kind == "f" and new.kind == "f":
        return (code.fpext if new.itemsize > old.itemsize else code.fptrunc)(vector, kind)
    if new.kind == "f":
        return (code.sitofp if old.kind == "i" else code.uitofp)(vector, kind)
    if old.kind == "f":  # LLVM leaves open what doesn't fit
        ends = np.iinfo(new)
        whole = (code.fptosi if new.kind == "i" else code.fptoui)(vector, kind)
        whole = code.select(code.fcmp_ordered(">=", vector, vector.type(float(ends.max))), kind(int(ends.max)), whole)
        whole = code.select(code.fcmp_ordered("<=", vector, vector.type(float(ends.min))), kind(int(ends.min)), whole)
        return code.select(compare(code, "!=", vector, vector, old), kind(None), whole)
    return (code.trunc if new.itemsize < old.itemsize else code.sext if old.kind == "i" else code.zext)(vector, kind)


def add_event(code: Code, total: Any, weights: Any, dtype: np.dtype, signal: Any, source: Any, kind: np.dtype) -> Any:
    """total + weights × the entry `source` of the signal at an address, which has the dtype `kind` and is not zero."""
    if kind == bool:
        return (code.fadd if dtype.kind == "f" else code.add)(total, weights)
    value = code.splat(convert(code, code.read(signal, source, kind, 1), kind, dtype), weights.type.count)
    if dtype.kind == "f":
        return code.intrinsic("fmuladd", value, weights, total)
    return code.add(total, code.mul(value, weights))


def saturated(code: Code, total: Any, limits: tuple[int, int] | None) -> Any:
    """An integer total, clamped to the limits if there are any."""
    for relation, limit in zip("<>", limits or (), strict=False):
        total = code.select(code.icmp_signed(relation, total, total.type(limit)), total.type(limit), total)
    return total


def compare(code: Code, relation: str, a: Any, b: Any, dtype: np.dtype) -> Any:
    if dtype.kind == "f":
        return (code.fcmp_unordered if relation == "!=" else code.fcmp_ordered)(relation, a, b)
    return (code.icmp_signed if dtype.kind == "i" else code.icmp_unsigned)(relation, a, b)


def _lookup(code: Code, table: tuple[int, ...], indices: Any) -> Any:
    """The entries of a constant table of int32, at indices that are within it."""
    word = indices.type.element
    entries = ir.GlobalVariable(code.module, ir.ArrayType(word, len(table)), code.module.get_unique_name("table"))
    entries.initializer, entries.global_constant, entries.linkage = entries.value_type(list(table)), True, "private"
    entries.unnamed_addr = True  # so that LLVM merges its copies
    found = indices
    for lane in map(word, range(indices.type.count)):
        address = code.gep(entries, [word(0), code.extract_element(indices, lane)])
        found = code.insert_element(found, code.load(address, typ=word), lane)
    return found


def _shift(code: Code, op: str, words: Any, distance: Any) -> Any:
    """A shift by a word's width or more pushes every bit out. LLVM leaves it open."""
    kind = words.type
    within = code.icmp_unsigned("<", distance, kind(kind.element.width))
    if op == "shift_right_arithmetic":
        return code.ashr(words, code.select(within, distance, kind(kind.element.width - 1)))
    return code.select(within, (code.shl if op == "shift_left" else code.lshr)(words, distance), kind(None))
