"""Event-driven products for the CPU: the cost follows the spikes, and no burst can overflow them.

XLA compiles a nest of loops that move few bytes per turn to one native function, so these run at
the speed of C. It counts a whole array as moved if it is reshaped within a loop: flatten it before.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Carry = TypeVar("Carry")
_PIECE_BYTES = 208  # LLVM unrolls a shorter piece into scalar code, and XLA makes no loop over a longer one native
_WEIGHT_BYTES_PER_TURN = 32


def scatter_edges(signal: Array, weights: Array, post: Array, offsets: Array, targets: int) -> Array:
    """[rows, sources] to [rows, targets], adding the edges of each active source in their order."""
    per_turn = _WEIGHT_BYTES_PER_TURN // max(4, weights.dtype.itemsize) // (1 if signal.dtype == bool else 2)

    def visit(totals: Array, row: Array, source: Array, value: Array | None) -> Array:
        def add_edges(first: Array, totals: Array) -> Array:
            # Past the source's last edge it adds zeros: fewer turns mean fewer mispredicted branches.
            for edge in [first + index for index in range(per_turn)]:
                amount = jnp.where(edge < stop, _times(value, _at(weights, edge)), 0)
                totals = _add_at(totals, row * targets + _at(post, edge), amount)
            return totals

        stop = _at(offsets, source + 1)
        return _for(_at(offsets, source), stop, add_edges, totals, per_turn)

    return _for_each_event(signal, visit, jnp.zeros(len(signal) * targets, weights.dtype)).reshape(-1, targets)


def add_rows(signal: Array, matrix: Array, transpose: bool = False) -> Array:
    """signal @ matrix, or signal.T @ matrix."""
    width = matrix.shape[1]
    length = min(width, _PIECE_BYTES // matrix.dtype.itemsize)
    if signal.shape[0] < signal.shape[1]:  # too few rows to pay for padding the matrix
        length = next(n for n in range(length, 0, -1) if width % n == 0)
    pieces, per_row = jnp.pad(matrix, ((0, 0), (0, -width % length))).reshape(-1, length), -(-width // length)

    def visit(totals: Array, row: Array, source: Array, value: Array | None) -> Array:
        read, write = (row, source) if transpose else (source, row)

        def add_piece(piece: Array, totals: Array) -> Array:
            return _add_at(totals, write * per_row + piece, _times(value, _at(pieces, read * per_row + piece)))

        return _for(0, per_row, add_piece, totals)

    totals = jnp.zeros((signal.shape[transpose] * per_row, length), matrix.dtype)
    return _for_each_event(signal, visit, totals).reshape(-1, per_row * length)[:, :width]


def one_by_one(function: Callable[..., Array], *, rows_stack: bool) -> Callable[..., Array]:
    """Give `function(signal, *rest)` a batching rule: a plain vmap would run every loop to the longest.

    With `rows_stack`, a batch of signals is one taller signal.
    """
    batchable = jax.custom_batching.custom_vmap(lambda *arrays: function(*arrays))

    @batchable.def_vmap
    def _(size: int, batched: list[bool], signal: Array, *rest: Array) -> tuple[Array, bool]:
        arguments = list(zip((signal, *rest), batched, strict=True))
        if size == 0:
            one = jax.eval_shape(function, *(jax.ShapeDtypeStruct(x.shape[own:], x.dtype) for x, own in arguments))
            return jnp.zeros((0, *one.shape), one.dtype), True
        if rows_stack and not any(batched[1:]):
            stacked = batchable(signal.reshape(-1, signal.shape[-1]), *rest)
            return stacked.reshape(size, -1, stacked.shape[-1]), True
        return lax.map(lambda i: batchable(*(x[i] if mapped else x for x, mapped in arguments)), jnp.arange(size)), True

    return batchable


def _for_each_event(signal: Array, visit: Callable[[Carry, Array, Array, Array | None], Carry], carry: Carry) -> Carry:
    """Fold `visit(carry, row, source, value)` over the non-zero entries of [rows, sources], in order."""
    values, sources = signal.ravel(), np.int32(signal.shape[1])
    words = _packed(values.astype(bool))
    busy_words = _packed(words != 0)

    def visit_entry(entry: Array, carry: Carry) -> Carry:
        row, source = (jnp.int32(0), entry) if len(signal) == 1 else (lax.div(entry, sources), lax.rem(entry, sources))
        return visit(carry, row, source, None if signal.dtype == bool else _at(values, entry))

    visit_word = partial(_for_each_bit, words, visit_entry)
    return _for(0, len(busy_words), partial(_for_each_bit, busy_words, visit_word), carry)


def _for_each_bit(words: Array, visit: Callable[[Array, Carry], Carry], index: Array, carry: Carry) -> Carry:
    """Fold `visit(position, carry)` over the set bits of `words[index]`."""

    def visit_lowest(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
        word, carry = state
        return word & (word - 1), visit(index * 32 + lax.population_count(~word & (word - 1)).astype(jnp.int32), carry)

    return lax.while_loop(lambda state: state[0] != 0, visit_lowest, (_at(words, index), carry))[1]


def _packed(bits: Array) -> Array:
    """Booleans as 32-bit words. The last word is packed apart, since padding would copy them all."""
    whole = len(bits) // 32 * 32
    parts = [bits[:whole].reshape(-1, 32), bits[None, whole:]]
    shifted = [x.astype(jnp.uint32) << np.arange(x.shape[1], dtype=np.uint32)[None] for x in parts if x.size]
    return jnp.concatenate([jnp.sum(x, 1, jnp.uint32) for x in shifted])


def _for(
    start: Array | int, stop: Array | int, body: Callable[[Array, Carry], Carry], carry: Carry, stride: int = 1
) -> Carry:
    first = jnp.asarray(start, jnp.int32)
    return lax.while_loop(
        lambda state: state[0] < stop, lambda state: (state[0] + stride, body(*state)), (first, carry)
    )[1]


def _at(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _add_at(array: Array, index: Array, amount: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, _at(array, index) + amount, index, 0, allow_negative_indices=False)


def _times(value: Array | None, weights: Array) -> Array:
    return weights if value is None else value.astype(weights.dtype) * weights
