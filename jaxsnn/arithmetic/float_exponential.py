"""exp, log, tanh and φ(a) = (1 − exp(−a)) / a in floats, from the plain operations that kernels have."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# k(a) = 1/a − 1/(eᵃ − 1) as a ratio of polynomials: a minimax fit that leaves φ within 2⁻²³.
_K_FIT = (
    (5.20783342e-05, 0.000478208628, 0.00914248996, 0.00146867574, 0.5),
    (5.04436239e-05, 0.000590824371, 0.00599059455, 0.0465096279, 0.169616255, 1.0),
)
_SERIES = [(-1) ** power / math.factorial(power + 1) for power in range(15, -1, -1)]
_HALVINGS = 6
_END_32, _END_64 = 17.0, 37.0  # from here on, exp(−a) no longer counts
_LN_2_HEAD, _LN_2_TAIL = 0.693145751953125, 1.4286068203094173e-06  # the head has few bits, so its multiples are exact
_EXP_TERMS, _LOG_TERMS = {32: 7, 64: 13}, {32: 5, 64: 10}  # by the bits of a float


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


@jax.custom_jvp
def exp(a: Array) -> Array:
    power, excess = _reduced(a)
    return _times_power_of_two(1 + excess, power)


exp.defjvps(lambda tangent, result, a: tangent * result)


@jax.custom_jvp
def tanh(a: Array) -> Array:
    power, excess = _reduced(-2 * jnp.minimum(abs(a), 20))
    scale = _power_of_two(power, a.dtype)
    below_one = (1 - scale) - scale * excess  # 1 − exp(−2 |a|), which stays precise near 0
    return jnp.where(a < 0, -below_one, below_one) / (2 - below_one)


tanh.defjvps(lambda tangent, result, a: tangent * (1 - result * result))


@jax.custom_jvp
def log(a: Array) -> Array:
    """k ln 2 + 2 atanh((m − 1) / (m + 1)), where a = 2ᵏ m and m is within a factor √2 of 1."""
    info = jnp.finfo(a.dtype)
    bits = lax.bitcast_convert_type(a, f"int{info.bits}") - np.sqrt(a.dtype.type(0.5)).view(f"int{info.bits}")
    power = (bits >> info.nmant).astype(jnp.int32)
    mantissa = _times_power_of_two(a, -power)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = [2 / (2 * term + 1) for term in range(_LOG_TERMS[info.bits] - 1, -1, -1)]
    result = power.astype(a.dtype) * math.log(2) + ratio * _polynomial(series, ratio * ratio)
    return jnp.where(a >= info.tiny, jnp.where(a == math.inf, a, result), jnp.where(a >= 0, -math.inf, math.nan))


log.defjvps(lambda tangent, result, a: tangent / a)


def _reduced(a: Array) -> tuple[Array, Array]:
    """k and a small x with exp(a) = 2ᵏ (1 + x)."""
    info = jnp.finfo(a.dtype)
    a = jnp.clip(a, -info.maxexp, info.maxexp)  # far enough to give 0 and infinity
    power = jnp.rint(a * (1 / math.log(2)))
    rest = a + power * -_LN_2_HEAD + power * -_LN_2_TAIL
    series = [1 / math.factorial(term) for term in range(_EXP_TERMS[info.bits], 0, -1)]
    return power.astype(jnp.int32), rest * _polynomial(series, rest)


def _times_power_of_two(a: Array, power: Array) -> Array:
    """In two halves, since the whole power may be beyond the floats."""
    return a * _power_of_two(power >> 1, a.dtype) * _power_of_two(power - (power >> 1), a.dtype)


def _power_of_two(power: Array, dtype: np.dtype) -> Array:
    info = jnp.finfo(dtype)
    return lax.bitcast_convert_type((power + (info.maxexp - 1)).astype(f"int{info.bits}") << info.nmant, dtype)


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
