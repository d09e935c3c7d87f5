"""What a neuron model computes with: opaque values, and the few operations on them."""

import numbers
from typing import Any

import numpy as np
from jax import Array

from jaxsnn.arithmetic.base import Arithmetic, Role
from jaxsnn.arithmetic.noise import Noise
from jaxsnn.arithmetic.stream import Stream


class NoStream(TypeError):
    """A step drew a random number where there is no run to key it by."""


class Value:
    """A number per neuron, in whichever arithmetic runs. It has `+`, `-` and `*`.

    Sums are exact and products are rounded. A value is fitted to the state's range where a word
    is needed: as a factor, in a comparison, or to be kept. Python numbers act as coefficients in a
    product and as state values elsewhere.
    """

    __array_ufunc__ = None

    def __init__(self, ops: "Ops", data: Any, role: Role | None = None) -> None:
        self.ops = ops
        self.data = data
        self.role = role  # None for a sum or a product that may be out of range
        self.fitted: Value | None = None

    def __add__(self, other: "Value | float") -> "Value":
        return Value(self.ops, self.ops.arithmetic.add(self.data, self.ops.value(other).data))

    def __neg__(self) -> "Value":
        return Value(self.ops, self.ops.arithmetic.negate(self.data))

    def __sub__(self, other: "Value | float") -> "Value":
        return self + -self.ops.value(other)

    def __rsub__(self, other: float) -> "Value":
        return -self + other

    def __mul__(self, other: "Value | float") -> "Value":
        factors = (self, self.ops.value(other, "coefficient"))
        a, b = (factor.data if factor.role else self.ops.fit(factor).data for factor in factors)
        return Value(self.ops, self.ops.arithmetic.multiply(a, b, self.ops))

    __radd__ = __add__
    __rmul__ = __mul__


class Ops:
    """The operations of one step of one population. It gathers the step's tallies as they happen."""

    def __init__(
        self, arithmetic: Arithmetic, tallies: dict[str, Array], clock: Array, stream: Stream | None = None
    ) -> None:
        self.arithmetic = arithmetic
        self.tallies = dict(tallies)
        self.clock = clock
        self.stream = stream
        self.random = Noise(self)

    def fit(self, a: Value | float) -> Value:
        """Bring `a` into range by the overflow rule, and count it if it was outside."""
        a = self.value(a)
        if a.role == "state":
            return a
        if a.fitted is None:
            a.fitted = Value(self, self.arithmetic.fit(a.data, self), "state")
        return a.fitted

    def fires(self, a: Value, threshold: Value | float, *, strict: bool = False, enabled: Array | None = None) -> Array:
        """Spikes where `a ≥ threshold` (`>` if strict), among the `enabled` neurons."""
        return self.arithmetic.fires(self.fit(a).data, self.fit(threshold).data, strict, enabled, self)

    def select(self, condition: Array, a: Value | float, b: Value | float, *, gradient: bool = False) -> Value:
        """`a` where `condition` (a mask or spikes) is set, else `b`. `gradient` lets it pass the spikes."""
        a, b = self.value(a), self.value(b)
        role: Role | None = "state" if a.role == b.role == "state" else None
        return Value(self, self.arithmetic.select(condition, a.data, b.data, gradient), role)

    def damp(self, a: Value, damping: float) -> Value:
        """`a` going forward, with its derivative divided by `damping`."""
        return a if damping == 1 else Value(self, self.arithmetic.damp(a.data, damping), a.role)

    def phi(self, a: Value) -> Value:
        """(1 − exp(−a)) / a, for a ≥ 0."""
        return Value(self, self.arithmetic.phi(self.fit(a).data, self))

    def value(self, a: Value | float, role: Role = "state") -> Value:
        if isinstance(a, Value):
            return a
        if not isinstance(a, numbers.Real):
            raise TypeError(f"a neuron model computes with its operands and plain numbers, not {type(a).__name__}")
        return self.load(self.arithmetic.encode(np.asarray(a, np.float64), role, "a constant"), role)

    def exact(self, integers: Array, fraction_bits: int, low: int, high: int) -> Value:
        """`integers` / 2^`fraction_bits`, for int32 from `low` to `high` that are the same in every arithmetic."""
        # Like a coefficient, it is one word in a format of its own, so a product takes it as it is.
        return Value(self, self.arithmetic.exact(integers, fraction_bits, low, high), "coefficient")

    def bits(self, purpose: str) -> Array:
        if self.stream is None:
            raise NoStream("random numbers can be drawn only in the start and the steps of a run")
        return self.stream.bits(purpose)

    def load(self, stored: Any, role: Role = "state") -> Value:
        return Value(self, self.arithmetic.load(stored, role), role)

    def store(self, a: Value | float) -> Any:
        return self.arithmetic.store(self.fit(a).data)

    def note(self, tally: str, value: Array) -> None:
        self.tallies[tally] = self.arithmetic.tallies[tally].combine(self.tallies[tally], value)
