"""φ(a) = (1 − exp(−a)) / a in int32: eight multiplications and a table of 45 words."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

FRACTION_BITS = 30
ERROR = 2.0**-25

# Polynomials in t, which crosses each interval from −1/2 to 1/2; lowest power first, in units of 2⁻³⁰.
# They interpolate φ at the Chebyshev points. The last is 1/a: from 16 on, exp(−a) no longer counts.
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
