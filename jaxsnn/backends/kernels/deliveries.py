"""One projection's product as a kernel of its own, which XLA calls between its other work."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsnn._util.pytree import evolve, static
from jaxsnn.backends.kernels import products
from jaxsnn.backends.kernels.cpu import blocked
from jaxsnn.backends.kernels.device import Device
from jaxsnn.backends.kernels.one_kernel import product_by_events
from jaxsnn.backends.kernels.scan import scan
from jaxsnn.backends.kernels.step import Step
from jaxsnn.backends.plan import BLOCKED_ROWS, KEPT_VALUES
from jaxsnn.network.wiring import Edges, Wiring


def by_row(device: Device, wiring: Wiring, rows: Array, weights: Array, differentiable: bool = False) -> Array:
    """The product of a wiring with one delay, for [rows, sources]."""

    def one_row(shared: Any, row: Array) -> Array:
        return product_by_events(shared[0], row, shared[1])

    return _map_rows(one_row, (wiring, weights), rows, differentiable, device)


def by_blocks(device: Device, wiring: Wiring, rows: Array, matrix: Array) -> Array:
    """The same for a large matrix, with no derivative. The copies of a vmap that share it become further rows."""

    def product(rows: Array, matrix: Array) -> Array:
        few = len(rows) < BLOCKED_ROWS
        return by_row(device, wiring, rows, matrix) if few else blocked.product(device, rows, matrix)

    merging = jax.custom_batching.custom_vmap(product)

    @merging.def_vmap
    def _(size: int, mapped: list[bool], rows: Array, matrix: Array) -> tuple[Array, bool]:
        if mapped[1] or not size:
            return jax.vmap(product, [0 if each else None for each in mapped])(rows, matrix), True
        return merging(rows.reshape(-1, rows.shape[-1]), matrix).reshape(*rows.shape[:2], -1), True

    return merging(rows, matrix)


def by_taps(device: Device, edges: Edges, signal: Array, weights: Array) -> Array:
    """The product of edges with several delays, which reads the signal in place. There is no derivative."""

    def one_row(shared: Any, rows: Array) -> Array:
        weights, post, offsets, signal = shared
        return products.by_taps(edges.targets, weights, post, offsets, signal, rows)

    shared = weights, edges.post, edges.offsets, signal.reshape(-1, signal.shape[-1])
    return _map_rows(one_row, shared, edges.tapped_rows(signal), False, device).reshape(edges.result_shape(signal))


def by_gathered_taps(device: Device, edges: Edges, signal: Array, weights: Array) -> Array:
    """The same with a derivative: what the delays hear is gathered side by side, as the signal of a single delay."""
    at_once = max(1, KEPT_VALUES // len(edges.offsets)) * len(weights)
    return _Gathering(**vars(edges), device=device, products_at_once=at_once).product(signal, weights)


class _Gathering(Edges):
    device: Any = static(default=None)
    products_at_once: int = static(default=0)

    def sum_edges(self, flat: Array, rows: Array, weights: Array) -> Array:
        return by_row(self.device, evolve(self, taps=None), flat[rows].reshape(len(rows), -1), weights, True)


def _map_rows(function: Any, shared: Any, rows: Array, differentiable: bool, device: Device) -> Array:
    """`function(shared, row)` for each row, as a scan of one step with a sample for each."""
    nothing = np.zeros(len(rows), np.int32)  # a scan needs a carry
    examples = shared, nothing[0], jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype)
    step = Step(lambda shared, carry, row: (carry, function(shared, row)), *examples, differentiable)
    return scan(step, shared, nothing, rows[None], 1, 1, device)[1][0]
