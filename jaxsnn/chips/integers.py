"""The arithmetic that chips share: int32 words, with a float shadow for the derivative while training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.pytree import Node, array_module, is_traced
from jaxsnn.arithmetic import spike_counts
from jaxsnn.arithmetic.aware import Shadowed, _straight_through
from jaxsnn.arithmetic.base import Arithmetic, Notes, Real, Role, Tally, Wiring
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.floats import Float
from jaxsnn.arithmetic.surrogates import Surrogate

_INT32 = Fixed("Q32.0")  # has the same tallies, and sums traces exactly


class Weights(Node):
    """A projection's words. A positive exponent is already in them, and a negative one shifts their sum."""

    words: Any
    right_shift: Any
    shadow: Any


def exponent_of(projection: Any) -> int:
    """The shift or exponent that a concrete projection's scale stands for."""
    return 0 if projection.scale is None else int(np.frexp(projection.scale)[1]) - 1


def with_derivative(words: Array, shadow: Array) -> Array:
    """The words as float32, with the derivative of `shadow`."""
    return _straight_through(words.astype(jnp.float32), jnp.broadcast_to(shadow, words.shape))


@dataclass(frozen=True)
class Integers(Arithmetic):
    """Every value is a whole number. Nothing is rounded or saturated, except by a neuron's own rules.

    A working value is a `Shadowed`. Without a surrogate its shadow is None, which `jax.tree.map` skips.
    """

    surrogate: Surrogate | None = field(default=None, kw_only=True)

    state_bits: ClassVar[int] = 32
    """The width of a neuron's variables, for `cost`."""

    def word_bits(self, role: Role) -> int:
        if role == "weight":  # enough to tell apart the weights that it can store
            return (len(np.unique(self.round_weights(np.arange(-(2.0**16), 2.0**16)))) - 1).bit_length()
        return self.state_bits if role == "state" else 0  # the only coefficient is a unit, which stays on the host

    def round_weights(self, weights: Any) -> Any:
        """One projection's nearest weights that the chip can store, as floats. They may be traced. By default int8."""
        return array_module(weights).round(weights).clip(-128, 127)

    @property
    def tallies(self) -> Mapping[str, Tally]:
        return _INT32.tallies

    @property
    def spike_dtype(self) -> np.dtype:
        return np.dtype(bool if self.surrogate is None else np.float32)

    def encode(self, value: Any, role: Role = "state", name: str = "value") -> Any:
        xp = array_module(value)
        words = xp.asarray(xp.round(value), np.int32)
        if self.surrogate is None:
            return words
        return Shadowed(words, with_derivative(words, value.astype(np.float32)) if xp is jnp else words.astype("f"))

    def encode_weights(self, weights: Any, scale: Any, name: str) -> Weights:
        """`adapt` has rounded the weights. `scale` is the power of two that the chip's shift or exponent stands for."""
        scale = np.ones(()) if scale is None else scale
        fraction, exponent = array_module(scale).frexp(scale)
        if not is_traced(scale):
            checks.refuse_where(f"the scale of {name}", np.asarray(scale), fraction != 0.5, "a power of two")
        words = weights.astype(np.int32) << (exponent - 1).clip(0, None)
        shadow = None if self.surrogate is None else (weights * scale).astype(np.float32)
        return Weights(words, (1 - exponent).clip(0, None), shadow)

    def encode_input(self, values: Any, name: str) -> tuple[Any, Mapping[str, Array]]:
        raise ValueError(f"{name} has real values, and {self} takes spikes; give booleans or integer counts")

    def load(self, stored: Any, role: Role = "state") -> Shadowed:
        return Shadowed(stored, None) if self.surrogate is None else stored

    def store(self, value: Shadowed) -> Any:
        words = jnp.asarray(value.exact) if is_traced(value) else value.exact
        if self.surrogate is None:
            return words
        return Shadowed(words, with_derivative(words, value.shadow)) if is_traced(value) else value

    def collect(self, weights: Weights, wiring: Wiring, signal: Array | Real) -> Any:
        if isinstance(signal, Real):
            raise ValueError(f"{self} sends only spikes from one population to another")
        sums = wiring.product(self.counts(signal), weights.words) >> weights.right_shift.reshape(())
        return Shadowed(sums, jax.tree.map(lambda shadow: wiring.product(signal, shadow), weights.shadow))

    def counts(self, signal: Array) -> Array:
        """Spikes without their derivative."""
        return signal.astype(np.int32) if signal.dtype.kind == "f" else signal

    def exact(self, integers: Array, fraction_bits: int, low: int, high: int) -> Shadowed:
        return self.load(self.encode(integers >> fraction_bits))

    def add(self, a: Any, b: Any) -> Any:
        return jax.tree.map(jnp.add, a, b)

    def negate(self, a: Shadowed) -> Shadowed:
        return jax.tree.map(jnp.negative, a)

    def multiply(self, a: Shadowed, b: Shadowed, notes: Notes) -> Shadowed:
        x, y = (each.exact.astype(np.float32) for each in (a, b))
        return Shadowed(a.exact * b.exact, jax.tree.map(lambda da, db: da * y + db * x, a.shadow, b.shadow))

    def fit(self, a: Shadowed, notes: Notes) -> Shadowed:
        return a

    def exceeds(self, a: Shadowed, b: Shadowed, strict: bool, notes: Notes) -> Array:
        return a.exact > b.exact if strict else a.exact >= b.exact

    def fires(self, a: Shadowed, threshold: Shadowed, strict: bool, enabled: Array | None, notes: Notes) -> Array:
        return self.count_spikes(a, threshold, strict, enabled, 1, notes)

    def count_spikes(
        self, a: Shadowed, threshold: Shadowed, strict: bool, enabled: Array | None, most: int, notes: Notes
    ) -> Array:
        spikes = self.exceeds(a, threshold, strict, notes)
        spikes = spikes if enabled is None else spikes & enabled
        spikes = spikes if most == 1 else spike_counts.of_words(a.exact, threshold.exact, strict, most, spikes)
        if self.surrogate is None:
            return spikes
        # Measured in thresholds, so that the surrogate is as wide as in a float network whose threshold is 1.
        level = jnp.maximum(threshold.exact, 1).astype(np.float32)
        ratio = a.exact.astype(np.float32) / level
        ratio = with_derivative(ratio, (a.shadow - ratio * threshold.shadow) / level)
        return Float("float32", self.surrogate).with_gradient(spikes, ratio, jnp.float32(1), enabled, most)

    def select(self, condition: Array, a: Shadowed, b: Shadowed, gradient: bool) -> Shadowed:
        if gradient:
            raise ValueError(f"{self} passes no gradient through a reset")
        return jax.tree.map(lambda x, y: jnp.where(condition.astype(bool), x, y), a, b)

    def apply(self, function: Any, arguments: Sequence[Any], notes: Notes) -> Any:
        raise ValueError(f"{self} has no {type(function).__name__}; write the chip's own with snn.chips.rule")

    def unit(self, operands: Mapping[str, Any]) -> Any:
        return operands["unit"]

    def observe(self, stored: Any) -> Array:
        return stored if self.surrogate is None else stored.shadow

    def zero_total(self, shape: tuple[int, ...]) -> Any:
        return super().zero_total(shape) if self.surrogate else _INT32.zero_total(shape)

    def accumulate(self, total: Any, trace: Array) -> Any:
        return super().accumulate(total, trace) if self.surrogate else _INT32.accumulate(total, trace)

    def totals(self, total: Any) -> tuple[Any, float]:
        return super().totals(total) if self.surrogate else _INT32.totals(total)
