"""Qm.n word formats, and rounding real numbers to their words."""

import re
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.memory import aligned_copy

MAX_FRACTION_BITS = 31


@dataclass(frozen=True)
class Format:
    """A word w of m + n bits that stands for w / 2ⁿ: two's complement in Qm.n, where m counts the sign, or UQm.n.

    Where m or n is negative, the binary point lies outside the word.
    """

    integer_bits: int
    fraction_bits: int
    signed: bool = True

    @staticmethod
    def parse(text: "str | Format") -> "Format":
        match = re.fullmatch(r"(U?)Q(-?\d{1,9})\.(-?\d{1,9})", str(text).strip().upper())
        fmt = match and Format(int(match[2]), int(match[3]), not match[1])
        if not fmt or not 1 <= fmt.bits <= 31 + fmt.signed or abs(fmt.fraction_bits) > MAX_FRACTION_BITS:
            raise ValueError(
                f"{text!r} is not a fixed-point format; expected Qm.n such as 'Q16.16', "
                "with m + n from 1 to 32 bits (m counts the sign) and n from −31 to 31, or unsigned UQm.n of up to 31"
            )
        return fmt

    def __str__(self) -> str:
        return f"{'' if self.signed else 'U'}Q{self.integer_bits}.{self.fraction_bits}"

    @property
    def bits(self) -> int:
        return self.integer_bits + self.fraction_bits

    @property
    def low(self) -> int:
        """The lowest word."""
        return -(1 << (self.bits - 1)) if self.signed else 0

    @property
    def high(self) -> int:
        """The highest word."""
        return self.low + (1 << self.bits) - 1

    @property
    def resolution(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def range(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        return self.low * self.resolution, self.high * self.resolution

    def encode(self, value: Any, name: str = "value") -> np.ndarray:
        """The nearest words to concrete values, ties to even. A value that does not fit is an error."""
        value = checks.numeric(name, value).astype(np.float64, copy=False)
        with np.errstate(over="ignore"):
            words = np.asarray(value / self.resolution)
        np.rint(words, out=words)
        ends = "{:.12g} to {:.12g}".format(*self.range)
        checks.refuse_where(name, value, (words < self.low) | (words > self.high), f"the range of {self}, {ends}")
        return aligned_copy(words, np.int32)

    def encode_traced(self, value: Array) -> tuple[Array, Array]:
        """The same words for traced values, which can't raise: saturated, and where they did not fit."""
        value = value if value.dtype == np.float64 else value.astype(jnp.float32)
        nearest = jnp.rint(value * 2.0**self.fraction_bits)
        # Compare with powers of two: float32 can't hold the highest word.
        fits = (nearest >= float(self.low)) & (nearest < float(self.high + 1))
        end = jnp.where(nearest < 0, np.int32(self.low), np.int32(self.high))
        return jnp.where(fits, nearest.astype(jnp.int32), end), ~fits
