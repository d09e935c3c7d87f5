"""Exact integers of any width, held in int32 words.

Each integer knows its bounds while it is traced, so it takes only the words that it needs: all of
Q8.8 runs in one word, and no sum can overflow.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util.pytree import Node, static


class Wide(Node):
    words: tuple[Array, ...]  # two's complement, least significant first
    low: int = static()
    high: int = static()

    def word(self, index: int) -> Array:
        """Any word of the endless two's-complement expansion."""
        if index < 0:
            return jnp.zeros_like(self.words[0])
        return self.words[index] if index < len(self.words) else self.words[-1] >> 31

    def bits_from(self, position: int) -> Array:
        """The 32 bits that start at `position`, which may be negative."""
        index, offset = divmod(position, 32)
        if offset == 0:
            return self.word(index)
        if index >= len(self.words) - 1:
            return self.word(index) >> offset
        return lax.shift_right_logical(self.word(index), np.int32(offset)) | self.word(index + 1) << (32 - offset)


def length(low: int, high: int) -> int:
    """How many words hold every integer from `low` to `high`."""
    return max(~low, high, 0).bit_length() // 32 + 1


def of(word: Any, low: int, high: int) -> Wide:
    return Wide((word.astype(np.int32),), low, high)


def constant(value: int) -> Wide:
    words = np.frombuffer(value.to_bytes(4 * length(value, value), "little", signed=True), "<i4")
    return Wide(tuple(map(jnp.asarray, words)), value, value)


def add(a: Wide, b: Wide) -> Wide:
    low, high = a.low + b.low, a.high + b.high
    words, carry = [], None
    for index in range(length(low, high)):
        total = a.word(index) + b.word(index)
        carried = _below(total, a.word(index))
        if carry is not None:
            total = total + carry.astype(jnp.int32)
            carried |= carry & (total == 0)
        words.append(total)
        carry = carried
    return Wide(tuple(words), low, high)


def negate(a: Wide) -> Wide:
    return add(Wide(tuple(~word for word in a.words), ~a.high, ~a.low), constant(1))


def multiply(a: Wide, b: Wide) -> Wide:
    """The product of two one-word integers."""
    x, y = jnp.broadcast_arrays(*a.words, *b.words)
    corners = [p * q for p in (a.low, a.high) for q in (b.low, b.high)]
    low, high = min(corners), max(corners)
    return Wide((x * y, lax.mulhi(x, y))[: length(low, high)], low, high)


def shift(a: Wide, left: int) -> Wide:
    """floor(a × 2^left), for a shift in either direction."""
    low, high = (bound << left if left >= 0 else bound >> -left for bound in (a.low, a.high))
    return Wide(tuple(a.bits_from(32 * index - left) for index in range(length(low, high))), low, high)


def rescale(a: Wide, left: int, rounding: str) -> Wide:
    """a × 2^left, rounded by the rule where that drops bits."""
    if left < 0 and rounding != "floor":
        half = 1 << (-left - 1)
        if rounding == "nearest":
            a = add(a, constant(half))
        elif rounding == "even":
            a = add(a, add(constant(half - 1), of(a.bits_from(-left) & 1, 0, 1)))
        else:
            a = add(a, select(a.words[-1] < 0, constant(2 * half - 1), constant(0)))
    return shift(a, left)


def select(condition: Array, a: Wide, b: Wide) -> Wide:
    low, high = min(a.low, b.low), max(a.high, b.high)
    return Wide(tuple(jnp.where(condition, a.word(i), b.word(i)) for i in range(length(low, high))), low, high)


def narrow(a: Wide, bits: int, wrap: bool, signed: bool = True) -> tuple[Wide, Array]:
    """`a` wrapped or saturated to `bits` bits, and where it did not fit."""
    high = (1 << (bits - signed)) - 1
    word = a.words[0] << (32 - bits) >> (32 - bits) if signed else a.words[0] & high
    outside = word != a.words[0]
    for upper in a.words[1:]:
        outside |= upper != word >> 31
    if not wrap:
        sign = a.word(len(a.words))
        word = jnp.where(outside, sign ^ high if signed else ~sign & high, word)
    return of(word, *((~high if signed else 0, high) if isinstance(bits, int) else (-(2**31), 2**31 - 1))), outside


def _below(a: Array, b: Array) -> Array:
    return lax.bitcast_convert_type(a, jnp.uint32) < lax.bitcast_convert_type(b, jnp.uint32)
