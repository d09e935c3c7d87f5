"""Bit-exact fixed-point arithmetic in int32. docs/numerics.md says what it computes."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.paths import field_of
from jaxsnn._util.pytree import Node, array_module, evolve, is_traced, static
from jaxsnn.arithmetic import limbs, spike_counts, wide
from jaxsnn.arithmetic.base import Arithmetic, Function, Notes, Real, Role, Tally, Wiring
from jaxsnn.arithmetic.formats import Format
from jaxsnn.arithmetic.wide import Wide

ROUNDING_RULES = ("floor", "nearest", "even", "zero", "stochastic")
OVERFLOW_RULES = ("saturate", "wrap")
_FIELDS = ("state", "weights", "coefficients")


class Exact(Node):
    """The number `integer` / 2^`fraction_bits`."""

    integer: Wide
    fraction_bits: int = static()

    @property
    def word(self) -> Array:
        """The integer of a value that is loaded or fitted, which takes one word."""
        return jnp.asarray(self.integer.words[0])

    def beyond(self, ends: tuple[float, float]) -> tuple[Array, Array]:
        """Where such a value is below the first end, and where it is above the second."""
        low, high = (min(max(end * 2.0**self.fraction_bits, -(2.0**32)), 2.0**32) for end in ends)
        return _below(self.word, math.ceil(low)), ~_below(self.word, math.floor(high) + 1)


@dataclass(frozen=True, init=False)
class Fixed(Arithmetic):
    """A Qm.n format with its rules. Weights and coefficients may have formats of their own.

    Args:
        state: The format of variables, thresholds and biases, such as "Q16.16": m + n ≤ 32 bits, where m counts
            the sign. "UQ0.8" is unsigned, and in "Q-2.6" and "Q6.-2" the binary point lies outside the word.
        rounding: How a product or a function loses bits: "floor", "nearest" (ties up), "even", "zero" or "stochastic".
        overflow: What becomes of a value out of range: "saturate" or "wrap". Either way it is counted.
        weights: The format of the weights. None is that of the state.
        coefficients: The format of decays and other factors. None is that of the state.
        layers: Formats that replace those three in one place, by path: "hidden.state" and "hidden.coefficients" for a
            population, "in.weights" for a projection, "input.state" for an input of real values.

    Returns:
        An arithmetic, for any function that takes a format's name.

    Example:
        >>> fixed = snn.Fixed("Q8.8", "nearest", weights="Q1.7")
        >>> int(fixed.encode(0.9)), float(fixed.decode(115, "weight"))
        (230, 0.8984375)
    """

    state: Format
    weights: Format
    coefficients: Format
    rounding: str
    overflow: str
    layers: tuple[tuple[str, Format], ...] = ()

    def __init__(
        self,
        state: str | Format,
        rounding: str = "floor",
        overflow: str = "saturate",
        *,
        weights: str | Format | None = None,
        coefficients: str | Format | None = None,
        layers: Mapping[str, str | Format] | Iterable[tuple[str, str | Format]] = (),
    ) -> None:
        checks.one_of("rounding", rounding, ROUNDING_RULES)
        checks.one_of("overflow", overflow, OVERFLOW_RULES)
        vars(self).update(
            state=Format.parse(state),
            weights=Format.parse(weights or state),
            coefficients=Format.parse(coefficients or state),
            rounding=rounding,
            overflow=overflow,
        )
        if own := _parse_layers(layers):
            vars(self).update(layers=own)

    def __str__(self) -> str:
        rules = [rule for rule in (self.rounding, self.overflow) if rule not in ("floor", "saturate")]
        return " ".join([self.storage, *rules])

    @property
    def storage(self) -> str:
        own = {"weights": self.weights, "coefficients": self.coefficients}
        own = {role: fmt for role, fmt in own.items() if fmt != self.state} | dict(self.layers)
        return " ".join([str(self.state), *(f"{role}={fmt}" for role, fmt in own.items())])

    @property
    def heard(self) -> Format:
        """The format of the real values that `collect` takes."""
        return self.state

    @property
    def tallies(self) -> Mapping[str, Tally]:
        return {"overflows": Tally(np.int32(0), lambda count, outside: count + outside.astype(jnp.int32))}

    def for_weights(self) -> "Fixed":
        return Fixed(self.weights, self.rounding, coefficients=self.coefficients)

    def at(self, name: str) -> "Fixed":
        """The formats of one part of a network.

        Args:
            name: That of a population, a projection or an input.

        Returns:
            A `Fixed` without `layers`, whose `encode` and `decode` suit that part's words.
        """
        if not self.layers:
            return self
        own: dict[str, Any] = {field: dict(self.layers).get(f"{name}.{field}", vars(self)[field]) for field in _FIELDS}
        return Fixed(**own, rounding=self.rounding, overflow=self.overflow)

    def on_link(self, name: str, source: str, target: str) -> "Fixed":
        link, heard = evolve(self.at(name), state=self.at(target).state), self.at(source).state
        return link if heard == link.state else evolve(_Cast(**vars(link)), source=heard)

    def check_paths(self, paths: Collection[str]) -> None:
        for path, _ in self.layers:
            checks.one_of("a path in the format's layers", path, paths)

    def word_bits(self, role: Role) -> int:
        return self.format(role).bits

    def format(self, role: Role) -> Format:
        return {"state": self.state, "weight": self.weights, "coefficient": self.coefficients}[role]

    def encode(self, value: Any, role: Role = "state", name: str = "value") -> np.ndarray:
        """The nearest words, ties to even.

        Args:
            value: Concrete numbers of any shape. One that does not fit is a `ValueError`.
            role: Picks the format: "state", "weight" or "coefficient".
            name: What an error calls the value.

        Returns:
            int32 in the same shape.
        """
        if is_traced(value):
            raise ValueError(
                f"{name} is traced, so it may have been rounded to float32 and can't be encoded exactly. Encode "
                "on the host with snn.quantize(net, format), or snn.stack_grid(net, grid, format) for a vmap, "
                "and pass the result through the transformation"
            )
        return self.format(role).encode(value, name)

    def decode(self, words: Any, role: Role = "state") -> Any:
        """The real values of words.

        Args:
            words: Integers of any shape, such as a trace.
            role: Picks the format: "state", "weight" or "coefficient".

        Returns:
            Floats in the same shape: exact float64, unless the words are traced.
        """
        return array_module(words).asarray(words).astype(float) * self.format(role).resolution

    def encode_input(self, values: Any, name: str) -> tuple[Any, Mapping[str, Array]]:
        if not is_traced(values):
            return self.state.encode(values, name), {}
        words, outside = self.state.encode_traced(values)
        return words, {"overflows": jnp.sum(outside, -2, jnp.int32)}

    def holds(self, count: int) -> bool:
        return self.state.fraction_bits >= 0 and count <= self.state.range[1]

    def prepare(self, weights: Any, wiring: Wiring, signal: np.dtype | None) -> limbs.Limbs:
        signal_bits = self.heard.bits if signal is None else 0 if signal.kind == "b" else 8 * signal.itemsize
        return limbs.cut(weights, self.weights.bits, signal_bits, wiring)

    def load(self, stored: Any, role: Role = "state") -> Exact:
        fmt = self.format(role)
        return Exact(wide.of(stored, fmt.low, fmt.high), fmt.fraction_bits)

    def store(self, value: Exact) -> Array:
        return value.integer.words[0]

    def collect(self, weights: limbs.Limbs, wiring: Wiring, signal: Array | Real) -> Exact:
        words, fraction_bits = (signal.stored, self.heard.fraction_bits) if isinstance(signal, Real) else (signal, 0)
        sums = Exact(limbs.product(weights, wiring, words), fraction_bits + self.weights.fraction_bits)
        # Random bits belong to a step. Under any other rule, rounding now makes the sums take less memory.
        return sums if self.rounding == "stochastic" else self._rounded(sums, None)

    def receive(self, collected: Exact, notes: Notes) -> Exact:
        return self._rounded(collected, notes)

    def exact(self, integers: Array, fraction_bits: int, low: int, high: int) -> Exact:
        return Exact(wide.of(integers, low, high), fraction_bits)

    def add(self, a: Exact, b: Exact) -> Exact:
        x, y, fraction_bits = aligned(a, b)
        return Exact(wide.add(x, y), fraction_bits)

    def negate(self, a: Exact) -> Exact:
        return Exact(wide.negate(a.integer), a.fraction_bits)

    def multiply(self, a: Exact, b: Exact, notes: Notes) -> Exact:
        return self._rounded(Exact(wide.multiply(a.integer, b.integer), a.fraction_bits + b.fraction_bits), notes)

    def fit(self, a: Exact, notes: Notes) -> Exact:
        rounded = self._rounded(a, notes).integer
        word, outside = wide.narrow(rounded, self.state.bits, self.overflow == "wrap", self.state.signed)
        notes.note("overflows", outside)
        return Exact(word, self.state.fraction_bits)

    def fires(self, a: Exact, threshold: Exact, strict: bool, enabled: Array | None, notes: Notes) -> Array:
        spikes = self.store(a) > self.store(threshold) if strict else self.store(a) >= self.store(threshold)
        return spikes if enabled is None else spikes & enabled

    def count_spikes(
        self, a: Exact, threshold: Exact, strict: bool, enabled: Array | None, most: int, notes: Notes
    ) -> Array:
        fired = self.fires(a, threshold, strict, enabled, notes)
        return spike_counts.of_words(self.store(a), self.store(threshold), strict, most, fired)

    def select(self, condition: Array, a: Exact, b: Exact, gradient: bool) -> Exact:
        x, y, fraction_bits = aligned(a, b)
        return Exact(wide.select(condition, x, y), fraction_bits)

    def apply(self, function: Function, arguments: Sequence[Exact], notes: Notes) -> Exact:
        if function.rounds and min(self.state.fraction_bits, *(a.fraction_bits for a in arguments)) < 0:
            raise ValueError(f"{function.name} needs formats with 0 or more fraction bits; this population has {self}")
        if function.domain != Function.domain:
            notes.note("overflows", jnp.logical_or(*arguments[0].beyond(function.domain)))
        return self._rounded(function.words(self.state.fraction_bits, *arguments), notes)

    def zero_total(self, shape: tuple[int, ...]) -> Any:
        return Wide((np.zeros(shape, np.int32),) * 2, -(2**62), 2**62)  # type: ignore[arg-type]

    def accumulate(self, total: Wide, trace: Array) -> Wide:
        # Halves of 16 bits sum exactly over a chunk, and two words hold 2³¹ steps.
        low, high = (
            wide.of(jnp.sum(half, 0, jnp.int32), -(2**31), 2**31 - 1) for half in (trace & 0xFFFF, trace >> 16)
        )
        chunk = wide.add(low, wide.shift(high, 16))
        return Wide(wide.add(total, chunk).words, total.low, total.high)

    def totals(self, total: Wide) -> tuple[Any, float]:
        low, high = total.words
        if is_traced(total):
            return (high - (low >> 31)).astype(float) * 2.0**32 + low.astype(float), self.state.resolution
        return np.asarray(high, np.int64) << 32 | np.asarray(low, np.int64) & 0xFFFFFFFF, self.state.resolution

    def _rounded(self, a: Exact, notes: Any) -> Exact:
        dropped, integer, rule = a.fraction_bits - self.state.fraction_bits, a.integer, self.rounding
        if rule == "stochastic" and dropped > 0:
            random = (notes.bits("rounding") >> max(1, 32 - dropped)).astype(jnp.int32)
            below_one = wide.shift(wide.of(random, 0, 2 ** min(31, dropped) - 1), max(0, dropped - 31))
            integer, rule = wide.add(integer, below_one), "floor"
        return Exact(wide.rescale(integer, -dropped, rule), self.state.fraction_bits)


@dataclass(frozen=True, init=False)
class _Cast(Fixed):
    """The arithmetic of a projection whose source has another format than its target."""

    source: Format | None = None

    @property
    def heard(self) -> Format:
        return self.source or self.state


def _parse_layers(layers: Any) -> tuple[tuple[str, Format], ...]:
    expected = "formats by path, such as {'hidden.state': 'Q4.6', 'hidden.coefficients': 'UQ0.8', 'in.weights': 'Q0.4'}"
    try:
        layers = dict(layers)
    except (TypeError, ValueError):
        raise ValueError(f"layers is {layers!r}; expected {expected}") from None
    for path in layers:
        if not isinstance(path, str) or "." not in path or field_of(path) not in _FIELDS:
            raise ValueError(f"layers has {path!r}; expected {expected}")
    return tuple((path, Format.parse(layers[path])) for path in sorted(layers))


def _below(words: Array, limit: int) -> Array:
    return words < max(limit, -(2**31)) if limit < 2**31 else jnp.ones_like(words, bool)


def aligned(a: Exact, b: Exact) -> tuple[Wide, Wide, int]:
    """The two integers with a common number of fraction bits, and that number."""
    bits = max(a.fraction_bits, b.fraction_bits)
    return wide.shift(a.integer, bits - a.fraction_bits), wide.shift(b.integer, bits - b.fraction_bits), bits
