"""Exact quotients of words, in int32 operations that every device has."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn.arithmetic import wide
from jaxsnn.arithmetic.wide import Wide

GUARD_BITS = 14  # below the state's last bit. The lowest is set wherever anything below it was cut off
MANTISSA_BITS = 47  # the highest set bit of what `scaled` takes is this one or the one below
_DIGITS = 15, 16, 16


def quotient(a: Array, b: Array, negative: Array, exponent: int) -> Wide:
    """± a / b × 2^`exponent` as `scaled` gives it, for uint32 of up to 2³¹. Division by 0 gives the largest size."""
    zeros_a, zeros_b = (lax.clz(x) for x in (a, b))
    remainder, divisor = ((x << zeros >> 1).astype(jnp.int32) for x, zeros in ((a, zeros_a), (b, zeros_b)))
    divisor = jnp.maximum(divisor, 1 << 30)
    digits = []
    for bits in _DIGITS:
        # A float guesses each digit to within 1, and the exact remainder settles it. No float decides a bit.
        digit = jnp.rint(remainder.astype(jnp.float32) / divisor.astype(jnp.float32) * 2.0**bits).astype(jnp.int32)
        remainder = (remainder << bits) - digit * divisor
        too_high = remainder >> 31
        remainder += divisor & too_high
        digits.append((digit + too_high).astype(jnp.uint32))
    shift = MANTISSA_BITS - exponent + (zeros_a.astype(jnp.int32) - zeros_b.astype(jnp.int32))
    high = jnp.where(b == 0, np.uint32(1 << 15), digits[0])
    return scaled(high, digits[1] << 16 | digits[2], jnp.where(b == 0, 0, shift), remainder != 0, negative)


def scaled(high: Array, low: Array, shift: Array, inexact: Any, negative: Any) -> Wide:
    """± (`high` × 2³² + `low`) / 2^`shift`, whose size is rounded to odd and is at most 2³² × 2^`GUARD_BITS`.

    Rounding to odd sets the last bit of whatever is inexact. A later rounding then acts as on the exact number.
    """
    right = jnp.maximum(shift, 0).astype(jnp.uint32)
    beyond = jnp.maximum(shift - 32, 0).astype(jnp.uint32)
    inexact = inexact | (low >> right << right != low) | (high >> beyond << beyond != high)
    # A shift by 32 or more gives 0, and so does one by a distance that has wrapped below 0.
    high, low = high >> right, low >> right | high << (32 - right) | high >> (right - 32) | inexact.astype(jnp.uint32)
    limit = 1 << (32 + GUARD_BITS)
    words = jnp.where(high >> GUARD_BITS != 0, 0, low), jnp.minimum(high, 1 << GUARD_BITS)
    size = Wide(tuple(word.astype(jnp.int32) for word in words), 0, limit)
    return size if negative is False else wide.select(negative, wide.negate(size), size)


def magnitude(words: Array) -> Array:
    """|`words`| as uint32, which holds that of the lowest word too."""
    return jnp.where(words < 0, -words, words).astype(jnp.uint32)
