"""Programs that use CPU kernels: one for the whole network, or one for each population and each set of edges."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxsnn._util.pytree import evolve, static
from jaxsnn.engine.program import Link, Program
from jaxsnn.kernels import products
from jaxsnn.kernels.rows import Unsupported
from jaxsnn.network.wiring import Edges, Matrix

_FEWEST_STEPS = 4  # that repay copying the state into a kernel and out


def for_one_kernel(program: Program) -> Program:
    def rewired(link: Link) -> Link:
        kind = _KernelMatrix if isinstance(link.wiring, Matrix) else _KernelEdges
        return evolve(link, wiring=kind(**vars(link.wiring)))

    return evolve(program, links={name: rewired(link) for name, link in program.links.items()}, back_end="one kernel")


def with_kernels(program: Program, cores: int) -> Program:
    """XLA runs the scheduler and the matrix products. The program has no derivative."""

    def rewired(link: Link) -> Link:
        if isinstance(link.wiring, Edges) and link.wiring.events and link.wiring.post.size:
            return evolve(link, wiring=_EdgesWithOwnKernel(**vars(link.wiring), cores=cores))
        return link

    links = {name: rewired(link) for name, link in program.links.items()}
    return evolve(program, links=links, back_end="kernels", cores=cores)


def scan_neurons(program: Program, step: Callable[..., Any], shared: Any, carry: Any, xs: Any, length: int) -> Any:
    """The last carry and the stacked y of `step(shared, carry, x)`, or None if that is left to XLA."""
    if program.back_end != "kernels" or length < _FEWEST_STEPS:
        return None
    from jaxsnn.kernels import entrywise  # only now, since loading LLVM takes time

    try:
        return entrywise.scan(step, shared, carry, xs, length, program.cores)
    except Unsupported:
        return None


class _KernelMatrix(Matrix):
    def product(self, signal: Array, weights: Array) -> Array:
        return products.by_matrix(signal, weights)


class _KernelEdges(Edges):
    def product(self, signal: Array, weights: Array) -> Array:
        return products.by_edges(signal, weights, self.post, self.offsets, self.targets)


class _EdgesWithOwnKernel(Edges):
    cores: int = static()

    def product(self, signal: Array, weights: Array) -> Array:
        from jaxsnn.kernels.scan import Scan

        def one_row(shared: Any, nothing: Array, row: Array) -> tuple[Array, Array]:
            weights, post, offsets = shared
            return nothing, products.by_edges(row, weights, post, offsets, self.targets)

        shared, rows = (weights, self.post, self.offsets), signal.reshape(1, -1, signal.shape[-1])
        scan = Scan(one_row, shared, np.int32(0), rows[0, 0], differentiable=False)
        _, found = scan(shared, np.zeros(rows.shape[1], np.int32), rows, 1, 1, self.cores)  # a sample for each row
        return found.reshape(*signal.shape[:-1], -1)
