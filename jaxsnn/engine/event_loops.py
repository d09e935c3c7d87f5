"""Event-driven products for the CPU: the cost follows the spikes, and no burst can overflow them.

XLA compiles a nest of scalar loops to one native function, so these run at the speed of C.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

Carry = TypeVar("Carry")


def scatter_edges(signal: Array, weights: Array, post: Array, offsets: Array, targets: int) -> Array:
    """[rows, sources] to [rows, targets], adding the edges of each active source in their order."""

    def visit(totals: Array, row: Array, source: Array, value: Array | None) -> Array:
        def add_edge(edge: Array, totals: Array) -> Array:
            return _add_at(totals, row * targets + _at(post, edge), _times(value, _at(weights, edge)))

        return lax.fori_loop(_at(offsets, source), _at(offsets, source + 1), add_edge, totals)

    return _for_each_event(signal, visit, jnp.zeros(len(signal) * targets, weights.dtype)).reshape(-1, targets)


def add_rows(signal: Array, weights: Array) -> Array:
    """signal @ weights"""

    def visit(totals: Array, row: Array, source: Array, value: Array | None) -> Array:
        return _add_at(totals, row, _times(value, _at(weights, source)))

    return _for_each_event(signal, visit, jnp.zeros((len(signal), weights.shape[1]), weights.dtype))


def add_rows_transposed(signal: Array, cotangent: Array) -> Array:
    """signal.T @ cotangent"""

    def visit(totals: Array, row: Array, source: Array, value: Array | None) -> Array:
        return _add_at(totals, source, _times(value, _at(cotangent, row)))

    return _for_each_event(signal, visit, jnp.zeros((signal.shape[1], cotangent.shape[1]), cotangent.dtype))


def one_by_one(function: Callable[..., Array], *, rows_stack: bool) -> Callable[..., Array]:
    """Give `function(signal, *rest)` a batching rule: a plain vmap would run every loop to the longest.

    With `rows_stack`, a batch of signals is one taller signal.
    """
    batchable = jax.custom_batching.custom_vmap(function)

    @batchable.def_vmap
    def _(size: int, batched: list[bool], signal: Array, *rest: Array) -> tuple[Array, bool]:
        if rows_stack and not any(batched[1:]):
            stacked = batchable(signal.reshape(-1, signal.shape[-1]), *rest)
            return stacked.reshape(size, -1, stacked.shape[-1]), True
        arguments = list(zip((signal, *rest), batched, strict=True))
        return lax.map(lambda i: batchable(*(x[i] if mapped else x for x, mapped in arguments)), jnp.arange(size)), True

    return batchable


def _for_each_event(signal: Array, visit: Callable[[Carry, Array, Array, Array | None], Carry], carry: Carry) -> Carry:
    """Fold `visit(carry, row, source, value)` over the non-zero entries of [rows, sources], in order."""
    rows, sources = signal.shape
    active = jnp.pad(signal.astype(bool), ((0, 0), (0, -sources % 32))).reshape(rows, -1, 32)
    words = jnp.sum(active.astype(jnp.uint32) << np.arange(32, dtype=np.uint32)[None, None], -1, jnp.uint32)
    width = words.shape[1]

    def visit_word(index: Array, carry: Carry) -> Carry:
        row, first = lax.div(index, np.int32(width)), lax.rem(index, np.int32(width)) * 32

        def visit_lowest_bit(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
            word, carry = state
            source = first + lax.population_count(~word & (word - 1)).astype(jnp.int32)
            value = None if signal.dtype == bool else _at(signal.ravel(), row * sources + source)
            return word & (word - 1), visit(carry, row, source, value)

        return lax.while_loop(lambda state: state[0] != 0, visit_lowest_bit, (_at(words.ravel(), index), carry))[1]

    def visit_all(carry: Carry) -> Carry:
        return lax.while_loop(
            lambda state: state[0] < words.size, lambda state: (state[0] + 1, visit_word(*state)), (np.int32(0), carry)
        )[1]

    # XLA only makes loops native by itself when they move few bytes. This hint changes no result.
    return set_xla_metadata(jax.jit(visit_all)(carry), xla_cpu_small_call="true", inlineable="false")


def _at(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _add_at(array: Array, index: Array, amount: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, _at(array, index) + amount, index, 0, allow_negative_indices=False)


def _times(value: Array | None, weights: Any) -> Array:
    return weights if value is None else value.astype(weights.dtype) * weights
