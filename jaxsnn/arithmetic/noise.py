"""The random numbers that a neuron's step can draw, as `ops.random`. docs/noise.md defines them.

Each is computed from one draw of the stream, in int32, so every arithmetic and device hears the same number.
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util import checks
from jaxsnn._util.pytree import is_traced

if TYPE_CHECKING:
    from jaxsnn.arithmetic.ops import Ops, Value

LARGEST_MEAN = 10**6
_THRESHOLDS = 32  # counts below this are looked up, and larger ones follow from a normal number
_USUAL = 10  # a count seldom gets so far where the mean is 3 or less
_TABLE_WORDS = _THRESHOLDS + 6

# Both polynomials interpolate at the Chebyshev points. Lowest power first, in units of 2⁻²⁶.
# log₂(1.5 + t), for t from −1/2 to 1/2:
_LOG2 = 39256186, 64545073, -21517241, 9563552, -4737520, 2523996, -1685113, 969076
# The z that a normal number passes with the probability p, where t = (log₂(−log₂ p) − 2.5) / 8:
_QUANTILE = 138074319, 601900924, 678899865, 661325790, 479657226, 255663079, 113097093, 50895631


class Noise:
    """Each call gives a new number for every neuron, step and sample. A draw enters a product unrounded."""

    def __init__(self, ops: "Ops") -> None:
        self.ops = ops

    def uniform(self) -> "Value":
        """Draw from the uniform distribution.

        Returns:
            A multiple of 2⁻²⁴ from 0 to below 1, which float32 holds exactly: [*batch, neurons].
        """
        return self.ops.exact((self.ops.bits("noise") >> 8).astype(jnp.int32), 24, 0, 2**24 - 1)

    def normal(self) -> "Value":
        """Draw from the standard normal distribution.

        Returns:
            A multiple of 2⁻²⁰ from −6.34 to 6.34, which float32 holds exactly: [*batch, neurons].
        """
        return self.ops.exact(normal_quantile(self.ops.bits("noise"), 20), 20, -(2**23), 2**23 - 1)

    def poisson(self, mean: Sequence[Any] | float) -> "Value":
        """Draw from the Poisson distribution.

        Args:
            mean: A plain number, or an operand that `snn.poisson_mean` made.

        Returns:
            A whole number: [*batch, neurons].
        """
        if isinstance(mean, int | float):
            mean = poisson_table(mean, "the mean of ops.random.poisson")
        if not isinstance(mean, tuple) or len(mean) != _TABLE_WORDS:
            raise ValueError("ops.random.poisson takes a plain number, or an operand that snn.poisson_mean made")
        return self.ops.exact(poisson_quantile(self.ops.bits("noise"), mean), 0, 0, 2**20)


def normal_quantile(bits: Array, fraction_bits: int) -> Array:
    """The standard normal quantile of (bits + 1/2) / 2³², as int32 with up to 25 fraction bits."""
    upper = bits >> 31 != 0
    tail = jnp.where(upper, ~bits, bits) << 1 | 1  # the probability of a number further out, in units of 2⁻³³
    # Against the logarithm of its logarithm, the quantile is smooth enough for one short polynomial.
    surprise = np.uint32(33 << 26) - _log2(tail)
    t = (_log2(surprise) - np.uint32(57 << 25)).astype(jnp.int32) << 3
    size = (_polynomial(_QUANTILE, t) >> 25 - fraction_bits) + 1 >> 1
    return jnp.where(upper, size, -size)


def poisson_quantile(bits: Any, table: Sequence[Any]) -> Array:
    """The Poisson count for uniform uint32 `bits`, as int32. `table` is from `poisson_table`."""
    uniform, (whole, *series) = (bits >> 1).astype(jnp.int32), table[_THRESHOLDS:]
    passed = [(uniform > last).astype(jnp.int32) for last in table[:_THRESHOLDS]]
    usual = functools.reduce(jnp.add, passed[:_USUAL])
    small = functools.reduce(jnp.add, passed[_USUAL:], usual)
    large = whole + (_polynomial(series, normal_quantile(bits, 20) << 8) >> 16)
    # The outer choice changes no count. It lets a kernel skip most of the work where the mean is small.
    return jnp.where(usual < _USUAL, usual, jnp.where(small < _THRESHOLDS, small, jnp.maximum(large, _THRESHOLDS)))


def poisson_table(mean: Any, name: str) -> tuple[Any, ...]:
    """The int32 words from which counts with this mean are drawn, each of the mean's shape.

    They are always derived on the host, from the mean in float32, so a traced mean draws as a concrete one does.
    """
    mean = checks.reals(name, mean)

    def words(mean: Any) -> tuple[np.ndarray, ...]:
        mean = np.asarray(mean, np.float64)
        checks.refuse_where(name, mean, ~((mean >= 0) & (mean <= LARGEST_MEAN)), "a mean per step from 0 to 10⁶")
        return tuple(np.asarray(np.rint(word), np.int32) for word in _table(mean))

    if not is_traced(mean):
        return words(mean.astype(np.float32))
    shapes = (jax.ShapeDtypeStruct(mean.shape, np.int32),) * _TABLE_WORDS
    return jax.pure_callback(words, shapes, lax.stop_gradient(mean).astype(np.float32), vmap_method="expand_dims")


def _table(mean: np.ndarray) -> list[np.ndarray]:
    probability, cumulative, thresholds = np.exp(-mean), 0, []
    for count in range(1, _THRESHOLDS + 1):
        cumulative, probability = cumulative + probability, probability * mean / count
        thresholds.append(np.rint(cumulative * 2**31) - 1)
    # The quantile's asymptotic series in the normal quantile z (Giles 2016). No smaller mean gets past the thresholds.
    mean = np.maximum(mean, 4)
    whole, root = np.floor(mean), np.sqrt(mean)
    series = (
        mean - whole + 1 / 3 - 8 / (405 * mean),
        root - 1 / (36 * root),
        1 / 6 + 7 / (810 * mean),
        -1 / (72 * root),
        1 / (270 * mean),
    )
    return [*thresholds, whole, *(term * 16**power * 2**16 for power, term in enumerate(series))]  # in z / 16


def _log2(words: Array) -> Array:
    """log₂ of uint32 above 0, as uint32 in units of 2⁻²⁶."""
    zeros = lax.clz(words)
    t = (words << zeros << 1 ^ np.uint32(2**31)).astype(jnp.int32)
    return (31 - zeros << 26) + _polynomial(_LOG2, t).astype(jnp.uint32)


def _polynomial(coefficients: Sequence[Any], t: Array) -> Array:
    """In the coefficients' unit, for `t` in units of 2⁻³²."""
    result = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = lax.mulhi(*jnp.broadcast_arrays(jnp.asarray(result, jnp.int32), t)) + coefficient
    return result
