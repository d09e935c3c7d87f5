"""exp, log and φ(a) = (1 − exp(−a)) / a in int32, each from a short polynomial. Nothing divides."""

from functools import partial, reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn.arithmetic import wide

FRACTION_BITS = 30
ERROR = 2.0**-25  # of φ
EXP_ERROR = 2.0**-26  # relative
LOG_ERROR = 2.0**-27
EXP_END = 32  # beyond ± this, every format saturates or has no bit left

# All in units of 2⁻³⁰. The polynomials interpolate at the Chebyshev points, and have their lowest power first.
LOG2_E, LN_2 = 1549082005, 744261118
# (2ᶠ − 1) / f, for f from 0 to 1.
EXP_POLYNOMIAL = np.array([744261118, 257941225, 59597438, 10325273, 1437639, 156870, 22261], np.uint32)
# ln(1 + f) / f, in powers of t = f − 1/2.
LOG_POLYNOMIAL = np.array(
    [870729689, -309803627, 142388647, -72679032, 39311002, -22088357, 12721431, -7241427, 4307520, -3494325, 2133199],
    np.int32,
)

# For φ: polynomials in t, which crosses each interval from −1/2 to 1/2.
# The last is 1/a: from 16 on, exp(−a) no longer counts.
# fmt: off
POLYNOMIALS = np.array([
    [678734282, -567453471, 344891873, -163107482, 62875772, -20409478, 5719108, -1443484, 315567],  # 0 to 2
    [340094455, -191090664, 91754805, -37410632, 13060727, -3954181, 1052705, -255210, 54140],  # 2 to 4
    [178513381, -117234504, 74607635, -45009841, 25273932, -13019880, 6170738, -2910287, 1143711],  # 4 to 8
    [89477936, -59647269, 39747283, -26466747, 17549120, -11325690, 7372102, -5888011, 3586437],  # 8 to 16
    [44739243, -29825954, 19883970, -13267047, 8844698, -5737101, 3824734, -3399764, 2266509],  # 16 to 32
], np.int32)
# fmt: on


def phi(words: Array, fraction_bits: int) -> Array:
    """φ of words, to within `ERROR`, as words with `FRACTION_BITS`. A negative word counts as 0."""
    words = jnp.maximum(words, 0)
    octave = jnp.maximum(31 - fraction_bits - lax.clz(words), 0)
    t = words << (32 - fraction_bits - jnp.maximum(octave, 1)) ^ np.int32(-(2**31))  # in units of 2⁻³²

    def horner(rows: np.ndarray) -> Array:
        result = jnp.zeros_like(t)
        for column in rows.T[::-1]:
            # Selecting keeps the step vectorised on a CPU, which indexing a table does not.
            coefficient = jnp.full_like(t, column[0])
            for row in range(1, len(rows)):
                coefficient = jnp.where(octave >= row, column[row], coefficient)
            result = lax.mulhi(result, t) + coefficient
        return result >> jnp.maximum(octave - 4, 0)

    # Short time steps stay within the first interval. A GPU would wait for the test, so it makes none.
    first, every = partial(horner, POLYNOMIALS[:1]), partial(horner, POLYNOMIALS)
    return lax.platform_dependent(cpu=lambda: lax.cond(octave.any(), every, first), default=every)


def exp(words: Array, fraction_bits: int) -> tuple[Array, Array]:
    """exp of words, to within `EXP_ERROR`: a uint32 mantissa from 1 to 2 with `FRACTION_BITS`, and its power of 2."""
    end = min(int(EXP_END * 2.0**fraction_bits), 2**31)
    clipped = wide.of(jnp.clip(words, -end, min(end, 2**31 - 1)), -(2**31), 2**31 - 1)
    exponent, point = wide.multiply(clipped, wide.constant(LOG2_E)), fraction_bits + FRACTION_BITS
    f = exponent.bits_from(point - 32).astype(jnp.uint32)
    return lax.mulhi(_horner(EXP_POLYNOMIAL, f), f) + (1 << FRACTION_BITS), exponent.bits_from(point)


def log(words: Array, fraction_bits: int) -> wide.Wide:
    """ln of words, to within `LOG_ERROR`, with `FRACTION_BITS`. A word below 1 counts as 1."""
    words = jnp.maximum(words, 1)
    zeros = lax.clz(words)
    f = words << (zeros + 1)  # the bits after the leading one, in units of 2⁻³²
    ratio = _horner(LOG_POLYNOMIAL, f ^ np.int32(-(2**31)))
    of_mantissa = wide.of(lax.mulhi(ratio.astype(jnp.uint32), f.astype(jnp.uint32)), 0, 1 << FRACTION_BITS)
    return wide.add(wide.multiply(wide.of(31 - fraction_bits - zeros, -31, 31), wide.constant(LN_2)), of_mantissa)


def _horner(coefficients: np.ndarray, x: Array) -> Array:
    return reduce(lambda y, c: lax.mulhi(y, x) + c, coefficients[-2::-1], jnp.full_like(x, coefficients[-1]))
