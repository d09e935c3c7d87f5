"""The code of a cotangent's products with transposed weights. A cotangent has no zeros to skip."""

from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array

from jaxsnn.backends.kernels.code import INDEX, Place, processor_features, register_lanes, vector_type
from jaxsnn.backends.kernels.layout import Memory
from jaxsnn.backends.kernels.rows import Row
from jaxsnn.network.wiring import power_of_two

# Each takes two registers, and the factors take four. AVX2 has sixteen.
MOST_SAMPLES = 8 if "+avx512f" in processor_features() else 6
_BYTES_AHEAD = 1024  # so far ahead in the matrix, its entries are fetched early


def panels(matrix: Array) -> Array:
    """The matrix in the order that `emit_matrix` reads it: [panel, target, source within the panel]."""
    width = 2 * register_lanes(matrix.dtype)
    return jnp.pad(matrix, ((0, -len(matrix) % width), (0, 0))).reshape(-1, width, matrix.shape[1]).swapaxes(1, 2)


def emit_matrix(memory: Memory, row: Row, places: Mapping[Row, Place], samples: int) -> None:
    """cotangent @ matrix.T for a few samples, which share the work of fetching the matrix."""
    cotangent, matrix, result = (places[each] for each in (*row.args, row))
    code, depth, dtype, lanes = memory.code, row.args[0].width, row.dtype, register_lanes(row.dtype)
    for vectors in code.blocks(row.width, lanes, 2):
        first = vectors[0][0]
        panel = code.at(matrix.pointer, first, depth * dtype.itemsize)
        totals = [[code.variable(vector_type(dtype, length)(None)) for _, length in vectors] for _ in range(samples)]
        with code.range(depth) as target:
            address = code.at(panel, target, 2 * lanes * dtype.itemsize)
            code.prefetch(code.at(address, _BYTES_AHEAD))
            weights = [code.read(address, code.sub(start, first), dtype, length) for start, length in vectors]
            for sample, own in enumerate(totals):
                factor = code.read(code.at(cotangent.pointer, sample, cotangent.stride), target, dtype, 1)
                for some, total in zip(weights, own, strict=True):
                    code.store(
                        code.intrinsic("fmuladd", code.splat(factor, some.type.count), some, code.load(total)), total
                    )
        for sample, own in enumerate(totals):
            for total, (start, _) in zip(own, vectors, strict=True):
                code.write(code.load(total), code.at(result.pointer, sample, result.stride), start, dtype)


def emit_edges(memory: Memory, row: Row, places: Mapping[Row, Place], samples: int) -> None:
    """Each source's sum of weight × its targets' cotangents, for a few samples, which are the lanes of a vector."""
    weights, post, offsets, cotangent, result = (places[each] for each in (*row.args, row))
    code, dtype, targets, lanes = memory.code, row.dtype, row.args[3].width, power_of_two(samples, 1)
    by_target, zeros = cotangent.pointer, vector_type(dtype, lanes)(None)
    if samples > 1:
        by_target = memory.take(targets * lanes * dtype.itemsize).pointer
        with code.range(targets) as target:
            vector = zeros
            for sample in range(samples):
                entry = code.at(code.at(cotangent.pointer, sample, cotangent.stride), target, dtype.itemsize)
                vector = code.insert_element(vector, code.load(entry, typ=zeros.type.element), INDEX(sample))
            code.write(vector, by_target, code.mul(target, INDEX(lanes)), dtype)
    with code.range(row.width) as source:
        total, sender = code.variable(zeros), code.add(source, INDEX(row.value))
        with code.edges_of(sender, post.pointer, offsets.pointer, targets) as (edge, target):
            weight = code.splat(code.read(weights.pointer, edge, dtype, 1), lanes)
            factors = code.read(by_target, code.mul(target, INDEX(lanes)), dtype, lanes)
            code.store(code.intrinsic("fmuladd", factors, weight, code.load(total)), total)
        for sample in range(samples):
            entry = code.at(code.at(result.pointer, sample, result.stride), source, dtype.itemsize)
            code.store(code.extract_element(code.load(total), INDEX(sample)), entry)
