"""Fixed point whose format is a number in the run, so that one compiled program serves many formats.

It gives the very words of `Fixed`, for networks that only add, multiply, compare and select.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic import limbs, wide
from jaxsnn.arithmetic.base import Function, Notes, Real, Role, Wiring
from jaxsnn.arithmetic.fixed import Exact, Fixed
from jaxsnn.arithmetic.formats import Format
from jaxsnn.arithmetic.table import lookup

_BITS, _FRACTION_BITS = "format.bits", "format.fraction_bits"  # no parameter can have these names


class NeedsOwnProgram(Exception):
    """A step uses something whose very code depends on the format."""


@dataclass(frozen=True, init=False)
class AnyFormat(Fixed):
    """Its values count in units of the last bit. A product has `fraction_bits` of 1, which stands for the format's."""

    bits: Any = None  # these two are traced, and known only within a step
    fraction_bits: Any = None

    def __init__(self, rounding: str, overflow: str) -> None:
        super().__init__("Q32.0", rounding, overflow)

    @staticmethod
    def operands(fmt: Format) -> dict[str, np.int32]:
        """What each population must carry, to run in this format."""
        return {_BITS: np.int32(fmt.bits), _FRACTION_BITS: np.int32(fmt.fraction_bits)}

    def in_step(self, operands: Mapping[str, Any]) -> "AnyFormat":
        return evolve(self, bits=operands[_BITS], fraction_bits=operands[_FRACTION_BITS])

    def encode(self, value: Any, role: Role = "state", name: str = "value") -> Any:
        """A constant of a step. The caller has checked that it fits the format."""
        if not np.any(value):
            return super().encode(value)
        words = np.rint(np.ldexp(value, np.arange(32))).clip(self.state.low, self.state.high)
        return lookup(tuple(map(int, words)), self.fraction_bits)

    def collect(self, weights: limbs.Limbs, wiring: Wiring, signal: Array | Real) -> Exact:
        words, fraction_bits = (signal.stored, 1) if isinstance(signal, Real) else (signal, 0)
        return Exact(limbs.product(weights, wiring, words), fraction_bits)

    def multiply(self, a: Exact, b: Exact, notes: Notes) -> Exact:
        return self._rounded(Exact(wide.multiply(a.integer, b.integer), 1), notes)

    def fit(self, a: Exact, notes: Notes) -> Exact:
        word, outside = wide.narrow(a.integer, self.bits, self.overflow == "wrap")
        notes.note("overflows", outside)
        return Exact(word, 0)

    def exact(self, integers: Array, fraction_bits: int, low: int, high: int) -> NoReturn:
        raise NeedsOwnProgram

    def apply(self, function: Function, arguments: Sequence[Exact], notes: Notes) -> Exact:
        if function.rounds:
            raise NeedsOwnProgram
        return super().apply(function, arguments, notes)

    def _rounded(self, a: Exact, notes: Any) -> Exact:
        if not a.fraction_bits:
            return a
        n, integer = self.fraction_bits, a.integer
        if self.rounding != "floor":
            integer = wide.add(integer, wide.of(self._offset(integer, notes), 0, self.state.high))
        # Two shifts, since one by all 32 bits is not the same on every device.
        words = (
            lax.shift_right_logical(word, jnp.broadcast_to(n, word.shape)) | integer.word(index + 1) << 1 << (31 - n)
            for index, word in enumerate(jnp.broadcast_arrays(*integer.words, n)[:-1])
        )
        return Exact(evolve(integer, words=tuple(words), low=min(integer.low, 0), high=max(integer.high, 0)), 0)

    def _offset(self, a: wide.Wide, notes: Notes) -> Array:
        """What turns flooring into the rounding rule."""
        n = self.fraction_bits
        below_one = ~(-1 << n)
        if self.rounding == "nearest":
            return below_one - (below_one >> 1)
        if self.rounding == "even":
            return (below_one >> 1) + (a.words[0] >> n & below_one & 1)
        if self.rounding == "zero":
            return jnp.where(a.words[-1] < 0, below_one, 0)
        return (notes.bits("rounding") >> 1).astype(jnp.int32) >> (31 - n)
