"""φ(a) = (1 − exp(−a)) / a in floats, from sums and products alone. It is quicker than expm1, and as precise."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

# k(a) = 1/a − 1/(eᵃ − 1) as a ratio of polynomials: a minimax fit that leaves φ within 2⁻²³.
_K_FIT = (
    (5.20783342e-05, 0.000478208628, 0.00914248996, 0.00146867574, 0.5),
    (5.04436239e-05, 0.000590824371, 0.00599059455, 0.0465096279, 0.169616255, 1.0),
)
_SERIES = [(-1) ** power / math.factorial(power + 1) for power in range(15, -1, -1)]
_HALVINGS = 6
_END_32, _END_64 = 17.0, 37.0  # from here on, exp(−a) no longer counts


@jax.custom_jvp
def phi32(a: Array) -> Array:
    return _phi_and_slope(a)[0]


phi32.defjvps(lambda tangent, phi, a: tangent * _phi_and_slope(a)[1])


def phi64(a: Array) -> Array:
    """The series at a small part of a, and then φ(2x) = φ(x) (1 − x φ(x) / 2), which lets no error grow."""
    capped = jnp.minimum(a, _END_64)
    phi = _polynomial(_SERIES, capped * 2.0**-_HALVINGS)
    for halvings in range(_HALVINGS, 0, -1):
        phi = phi * (1 + capped * -(2.0 ** (-halvings - 1)) * phi)
    return jnp.where(a < _END_64, phi, 1 / jnp.where(a < _END_64, 1, a))


def _phi_and_slope(a: Array) -> tuple[Array, Array]:
    """From k = −φ′/φ, with which 1/φ = 1 + a − a k. A negative a has k(a) = 1 − k(−a)."""
    capped = jnp.minimum(abs(a), _END_32)
    above, below = (_polynomial(terms, capped) for terms in _K_FIT)
    divisor = (1 + jnp.maximum(a, 0)) * below + -capped * above
    phi = below / divisor
    return phi, -jnp.where(a < _END_32, jnp.where(a < 0, below - above, above) / divisor, phi * phi)


def _polynomial(terms: Sequence[float], x: Array) -> Array:
    """The highest power comes first."""
    return functools.reduce(lambda total, term: total * x + term, terms[2:], terms[0] * x + terms[1])
