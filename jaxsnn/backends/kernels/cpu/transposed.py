"""The code of a cotangent's products with transposed weights. A cotangent has no zeros to skip."""

from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array

from jaxsnn.backends.kernels.code import INDEX, Code, Place, register_lanes, vector_type
from jaxsnn.backends.kernels.rows import Row

MOST_SAMPLES = 6  # two registers each leave four of x86's sixteen for the factors
_BYTES_AHEAD = 1024  # so far ahead in the matrix, its entries are fetched early


def panels(matrix: Array) -> Array:
    """The matrix in the order that `emit_matrix` reads it: [panel, target, source within the panel]."""
    width = 2 * register_lanes(matrix.dtype)
    return jnp.pad(matrix, ((0, -len(matrix) % width), (0, 0))).reshape(-1, width, matrix.shape[1]).swapaxes(1, 2)


def emit_matrix(code: Code, row: Row, places: Mapping[Row, Place], samples: int) -> None:
    """cotangent @ matrix.T for a few samples, which share the work of fetching the matrix."""
    cotangent, matrix, result = (places[each] for each in (*row.args, row))
    depth, dtype, lanes = row.args[0].width, row.dtype, register_lanes(row.dtype)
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


def emit_edges(code: Code, row: Row, places: Mapping[Row, Place], samples: int) -> None:
    """Each source's sum of weight × its targets' cotangents, for a few samples, which share the walk over the edges."""
    weights, post, offsets, cotangent, result = (places[each] for each in (*row.args, row))
    dtype, targets = row.dtype, row.args[3].width
    with code.range(row.width) as source:
        totals = [code.variable(vector_type(dtype, 1)(None)) for _ in range(samples)]
        with code.edges_of(code.add(source, INDEX(row.value)), post.pointer, offsets.pointer, targets) as (
            edge,
            target,
        ):
            weight = code.read(weights.pointer, edge, dtype, 1)
            for sample, total in enumerate(totals):
                factor = code.read(code.at(cotangent.pointer, sample, cotangent.stride), target, dtype, 1)
                code.store(code.intrinsic("fmuladd", factor, weight, code.load(total)), total)
        for sample, total in enumerate(totals):
            code.write(code.load(total), code.at(result.pointer, sample, result.stride), source, dtype)
