"""A user's own function, as a table with straight lines between its entries."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxsnn._util import checks
from jaxsnn.arithmetic import wide
from jaxsnn.arithmetic.base import Function
from jaxsnn.arithmetic.fixed import Exact

MAX_INTERVALS = 2**16
_DEFAULT_INTERVALS = 256
_ENTRY_BITS = 29


class Table(Function):
    """A function of your own, for `ops.lookup`. Every arithmetic interpolates linearly between the same entries.

    An argument beyond an end counts as that end, and in fixed point as an overflow. Make a table once, outside `step`.

    Args:
        function: Takes a float64 NumPy array of [points], and gives a finite number for each.
        low: The first point. It must be a multiple of the spacing.
        high: The last point, likewise.
        spacing: The distance between points: 1, 1/2, 1/4 and so on. By default the widest that gives 256 intervals.

    Attributes:
        entries: The function at the points, as integers with `fraction_bits`. The largest has 29 bits.
        deviation: How far the table is from the function, at the most, on eight places in each interval.

    Example:
        >>> sigmoid = snn.Table(lambda x: 1 / (1 + np.exp(-x)), -8, 8)
        >>> len(sigmoid.entries), sigmoid.spacing, sigmoid.deviation < 5e-5
        (257, 0.0625, True)
    """

    name = "table"

    def __init__(
        self, function: Callable[[np.ndarray], Any], low: float, high: float, spacing: float | None = None
    ) -> None:
        if not (all(isinstance(end, numbers.Real) for end in (low, high)) and -(2**31) <= low < high <= 2**31):
            raise ValueError(f"a table goes from {low!r} to {high!r}; expected numbers with −2³¹ ≤ low < high ≤ 2³¹")
        if spacing is None:
            spacing = min(1.0, 2.0 ** math.floor(math.log2((high - low) / _DEFAULT_INTERVALS)))
        if spacing not in [2.0**-bits for bits in range(64)]:
            raise ValueError(f"a table's spacing is {spacing!r}; expected 1, 1/2, 1/4 or a smaller power of two")
        if low % spacing or high % spacing:
            raise ValueError(f"a table goes from {low} to {high}; expected multiples of its spacing, {spacing}")
        if (high - low) / spacing > MAX_INTERVALS or max(-low, high) / spacing >= 2**24:
            raise ValueError(
                f"a table from {low} to {high} has a spacing of {spacing}; "
                f"expected at most {MAX_INTERVALS:,} intervals, and ends below 2²⁴ spacings"
            )
        self.domain, self.spacing = (float(low), float(high)), float(spacing)
        self._first, self._spacing_bits = int(low / spacing), 1 - math.frexp(spacing)[1]
        places = np.linspace(low, high, 8 * int((high - low) / spacing) + 1)
        values = checks.reals("the function of a table", function(places))
        if values.shape != places.shape:
            raise ValueError(f"the function of a table gave shape {values.shape}; expected {places.shape}, as it took")
        # No format could tell a table with more fraction bits from 0.
        self.fraction_bits = min(60, _ENTRY_BITS - math.frexp(np.abs(values[::8]).max())[1])
        entries = np.rint(np.ldexp(values[::8], self.fraction_bits)).astype(np.int32)
        self.entries, self._rises = tuple(entries.tolist()), (*np.diff(entries).tolist(), 0)
        self._unit = 2.0**-self.fraction_bits
        self.deviation = float(np.abs(np.interp(places, places[::8], entries * self._unit) - values).max())

    def __repr__(self) -> str:
        return "Table({} to {}, spacing={})".format(*self.domain, self.spacing)

    def floats(self, a: Array) -> Array:
        low, high = self.domain
        place = jnp.where(a < low, low, jnp.where(a > high, high, a)) * (1 / self.spacing)
        index = jnp.minimum((place - self._first).astype(jnp.int32), len(self.entries) - 2)
        entry, rise = (lookup(table, index).astype(a.dtype) for table in (self.entries, self._rises))
        return (entry + rise * (place - (index + self._first).astype(a.dtype))) * self._unit

    def words(self, fraction_bits: int, a: Exact) -> Exact:
        below, above = a.beyond(self.domain)
        finer = a.fraction_bits - self._spacing_bits
        index = (a.word >> finer if finer >= 0 else a.word << -finer) - self._first
        index = jnp.where(below, 0, jnp.where(above, len(self.entries) - 1, index))
        finer, most = max(finer, 0), 1 << _ENTRY_BITS
        past = wide.of(jnp.where(below, 0, a.word & (1 << finer) - 1), 0, (1 << finer) - 1)
        entry, rise = wide.of(lookup(self.entries, index), -most, most), lookup(self._rises, index)
        line = wide.add(wide.shift(entry, finer), wide.multiply(wide.of(rise, -2 * most, 2 * most), past))
        return Exact(line, self.fraction_bits + finer)

    def slopes(self, a: tuple[Array, Array]) -> tuple[Any, ...]:
        return (max(map(abs, self._rises)) * self._unit / self.spacing,)

    def error(self, size: Array) -> Any:
        return self._unit  # the integers are exact; this leaves room for the round-off of the floats


def lookup(table: tuple[int, ...], index: Array) -> Array:
    """An operation of its own, so that a kernel sees an elementwise one."""
    return _lookup_p.bind(jnp.clip(index, 0, len(table) - 1), table=table)


def _take(index: Array, table: tuple[int, ...]) -> Array:
    return jnp.asarray(np.array(table, np.int32)).at[index].get(mode="promise_in_bounds")


_lookup_p = Primitive("lookup")
_lookup_p.def_impl(_take)
_lookup_p.def_abstract_eval(lambda index, table: index)
batching.primitive_batchers[_lookup_p] = lambda args, axes, table: (_lookup_p.bind(*args, table=table), axes[0])
mlir.register_lowering(_lookup_p, mlir.lower_fun(_take, multiple_results=False))
