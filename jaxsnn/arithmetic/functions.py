"""The built-in functions of a neuron's step. docs/numerics.md defines each to the bit."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsnn.arithmetic import division, exponential, float_exponential, wide
from jaxsnn.arithmetic.base import Function
from jaxsnn.arithmetic.division import GUARD_BITS
from jaxsnn.arithmetic.fixed import Exact, aligned


class Phi(Function):
    name, domain = "phi", (0.0, math.inf)

    def floats(self, a: Array) -> Array:
        return (float_exponential.phi32 if a.dtype == jnp.float32 else float_exponential.phi64)(a)

    def words(self, fraction_bits: int, a: Exact) -> Exact:
        word = exponential.phi(a.word, a.fraction_bits)
        return Exact(wide.of(word, 0, 1 << exponential.FRACTION_BITS), exponential.FRACTION_BITS)

    def slopes(self, a: tuple[Array, Array]) -> tuple[Any, ...]:
        # −φ′(a) is the integral of t exp(−a t) from 0 to 1. That is at most 1 / (2 + a) for a ≥ 0.
        return (jnp.where(a[0] > -1, 1 / (2 + jnp.minimum(a[0], 1.5 * a[0])), jnp.inf),)

    def error(self, size: Array) -> Any:
        return exponential.ERROR


class Exp(Function):
    name = "exp"

    def floats(self, a: Array) -> Array:
        return float_exponential.exp(a)

    def words(self, fraction_bits: int, a: Exact) -> Exact:
        mantissa, power = exponential.exp(a.word, a.fraction_bits)
        bits = fraction_bits + GUARD_BITS
        shift = exponential.FRACTION_BITS + 16 - bits - power
        return Exact(division.scaled(mantissa >> 16, mantissa << 16, shift, False, False), bits)

    def slopes(self, a: tuple[Array, Array]) -> tuple[Any, ...]:
        return (self.floats(a[1]),)

    def error(self, size: Array) -> Any:
        return exponential.EXP_ERROR * size + math.exp(-exponential.EXP_END)


class Log(Function):
    name, domain = "log", (2.0**-31, math.inf)  # from the least positive word of any format

    def floats(self, a: Array) -> Array:
        return float_exponential.log(a)

    def words(self, fraction_bits: int, a: Exact) -> Exact:
        return Exact(exponential.log(a.word, a.fraction_bits), exponential.FRACTION_BITS)

    def slopes(self, a: tuple[Array, Array]) -> tuple[Any, ...]:
        return (1 / jnp.maximum(a[0], 0),)

    def nearby(self, arguments: Sequence[Array]) -> Sequence[Any]:
        return [abs(arguments[0]) / 8]

    def error(self, size: Array) -> Any:
        return exponential.LOG_ERROR


class Tanh(Function):
    name = "tanh"

    def floats(self, a: Array) -> Array:
        return float_exponential.tanh(a)

    def words(self, fraction_bits: int, a: Exact) -> Exact:
        """(1 − e) / (1 + e) with e = exp(−2 |a|). One fraction bit less doubles a word."""
        mantissa, power = exponential.exp(jnp.minimum(a.word, -a.word), a.fraction_bits - 1)
        one, bits = 1 << exponential.FRACTION_BITS, fraction_bits + GUARD_BITS
        e = mantissa >> (-power).astype(jnp.uint32)
        return Exact(division.quotient(one - e, one + e, a.word < 0, bits), bits)

    def slopes(self, a: tuple[Array, Array]) -> tuple[Any, ...]:
        return (1 / (1 + _least_size(a) ** 2),)  # at least 1 / cosh²

    def error(self, size: Array) -> Any:
        return exponential.EXP_ERROR


class Divide(Function):
    name = "divide"

    def floats(self, a: Array, b: Array) -> Array:
        return _quotient(a, b)

    def words(self, fraction_bits: int, a: Exact, b: Exact) -> Exact:
        bits, negative = fraction_bits + GUARD_BITS, a.word ^ b.word < 0
        sizes = division.magnitude(a.word), division.magnitude(b.word)
        return Exact(division.quotient(*sizes, negative, bits + b.fraction_bits - a.fraction_bits), bits)

    def slopes(self, a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Any, ...]:
        inverse = 1 / _least_size(b)
        return inverse, jnp.maximum(-a[0], a[1]) * inverse * inverse

    def nearby(self, arguments: Sequence[Array]) -> Sequence[Any]:
        return [(1 + abs(arguments[0])) / 8, abs(arguments[1]) / 8]


class Maximum(Function):
    name, rounds = "max", False

    def floats(self, a: Array, b: Array) -> Array:
        return jnp.maximum(a, b)

    def words(self, fraction_bits: int, a: Exact, b: Exact) -> Exact:
        x, y, bits = aligned(a, b)
        return Exact(wide.select(wide.add(x, wide.negate(y)).words[-1] < 0, y, x), bits)

    def slopes(self, a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Any, ...]:
        return jnp.where(a[1] < b[0], 0.0, 1.0), jnp.where(b[1] < a[0], 0.0, 1.0)


class Minimum(Function):
    name, rounds = "min", False

    def floats(self, a: Array, b: Array) -> Array:
        return jnp.minimum(a, b)

    def words(self, fraction_bits: int, a: Exact, b: Exact) -> Exact:
        x, y, bits = aligned(a, b)
        return Exact(wide.select(wide.add(x, wide.negate(y)).words[-1] < 0, x, y), bits)

    def slopes(self, a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Any, ...]:
        return Maximum().slopes(b, a)


class Abs(Function):
    name, rounds = "abs", False

    def floats(self, a: Array) -> Array:
        return abs(a)

    def words(self, fraction_bits: int, a: Exact) -> Exact:
        return Exact(wide.select(a.word < 0, wide.negate(a.integer), a.integer), a.fraction_bits)

    def slopes(self, a: tuple[Array, Array]) -> tuple[Any, ...]:
        return (1.0,)


@jax.custom_jvp
def _quotient(a: Array, b: Array) -> Array:
    return a / b


# JAX's own rule takes a negative power, which kernels lack.
_quotient.defjvps(lambda tangent, _, a, b: tangent / b, lambda tangent, quotient, a, b: tangent * (-quotient / b))


def _least_size(ends: tuple[Array, Array]) -> Array:
    return jnp.maximum(jnp.maximum(ends[0], -ends[1]), 0)
