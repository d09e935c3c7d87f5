"""The code of a cotangent's product with a transposed matrix, which has no zeros to skip."""

import jax.numpy as jnp
from jax import Array

from jaxsnn.kernels.code import Code, Place, register_lanes, vector_type
from jaxsnn.kernels.rows import Row

MOST_SAMPLES = 6  # two registers each leave four of x86's sixteen for the factors
_BYTES_AHEAD = 1024  # of the matrix, on their way from the last cache


def panels(matrix: Array) -> Array:
    """The matrix in the order that `emit_transposed` reads it: [panel, target, source within the panel]."""
    width = 2 * register_lanes(matrix.dtype)
    return jnp.pad(matrix, ((0, -len(matrix) % width), (0, 0))).reshape(-1, width, matrix.shape[1]).swapaxes(1, 2)


def emit_transposed(code: Code, row: Row, cotangent: Place, matrix: Place, result: Place, samples: int) -> None:
    """cotangent @ matrix.T for a few samples, which share the work of fetching the matrix."""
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
