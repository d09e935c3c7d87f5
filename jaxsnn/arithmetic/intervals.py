"""The certificate's arithmetic: float64 values, each with bounds on how far fixed point can be from it.

The bounds hold for as long as the spikes agree; docs/certificate.md has the proof. They are float32, to
keep a step cheap, and every operation widens them by more than its own round-off.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util.pytree import Node, evolve, is_traced, static
from jaxsnn.arithmetic import dependence
from jaxsnn.arithmetic.base import Arithmetic, Function, Notes, Real, Role, Tally
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.formats import MAX_FRACTION_BITS
from jaxsnn.arithmetic.watchers import REFERENCE

REASONS = ("overflow", "threshold")  # a failure is tallied as step × 2 + the index of its reason
NO_FAILURE = np.uint32(2**32 - 1)
FLOAT_BITS = 36  # two float64 runs differ by less than the worst case at this many fraction bits

_ROUND_OFF = 2.0**-51  # twice what one operation can move two float64 runs apart, relative to its size
_SLACK = 2.0**-20  # sixteen float32 round-offs
_ALLOWANCE = 0.25  # the words set aside for the product of two errors
_NEARLY_HALF = 0.5 - 2.0**-10
_PACKED_FAN_IN = 2**20
_FUNCTION_ROUND_OFFS = 16  # a float64 function is as far off as this many operations, at the most


class Bounded(Node):
    """A float64 `value`. In the format's words, fixed point − value lies within `error` ± `radius`.

    With any n fraction bits, the two differ by `worst` × 2⁻ⁿ at most, provided that 2ⁿ ≥ `demand`.
    A `worst` of 0 marks a whole number that every run has exactly.
    """

    value: Any
    error: Any
    radius: Any
    worst: Any
    demand: Any = None
    finer: bool = static(default=False)  # it may have more fraction bits than the state
    gains: dependence.Gains | None = None  # only within a step


class Weights(Node):
    floats: Any  # as the float64 run has them
    reals: Any  # with their scale
    words: Any


class Packed(Node):
    """Each weight's encoding error plus `base`, so that one product gives both their sum and their number."""

    floats: Any
    errors: Any
    base: Any
    largest: Any
    fan_in: Any


class Unpacked(Node):
    """The weights as fixed point has them, for real values, negative counts and vast fan-ins."""

    floats: Any
    decoded: Any
    present: Any
    load: Any
    fan_in: Any


@dataclass(frozen=True)
class Interval(Arithmetic):
    """Follows the float64 spikes, and tallies where those of `fixed` could first differ."""

    fixed: Fixed

    def __str__(self) -> str:
        return f"the certificate for {self.fixed}"

    @property
    def tallies(self) -> Mapping[str, Tally]:
        return {"failure": Tally(NO_FAILURE, jnp.minimum), "demand": Tally(np.float32(0), jnp.maximum)}

    @property
    def _words(self) -> float:
        """The words in one unit."""
        return 2.0**self.fixed.state.fraction_bits

    def at(self, name: str) -> "Interval":
        return Interval(self.fixed.at(name))

    def on_link(self, name: str, source: str, target: str) -> "Interval":
        return Interval(self.fixed.on_link(name, source, target))

    def check_paths(self, paths: Collection[str]) -> None:
        self.fixed.check_paths(paths)

    def precision(self) -> AbstractContextManager[Any]:
        return REFERENCE.precision()

    def for_weights(self) -> Arithmetic:
        raise ValueError(
            "this network can't be certified: it has a plastic projection, and the certificate's bounds are for "
            "weights that stay as they are. Use snn.compare, which runs both arithmetics"
        )

    def encode(self, value: Any, role: Role = "state", name: str = "value") -> Bounded:
        decoded = self.fixed.decode(self.fixed.encode(value, role, name), role)
        value = np.asarray(value, np.float64)
        error = (decoded - value) * self._words
        error, worst = np.asarray(error, np.float32), np.asarray(0.5 * (value != np.rint(value)), np.float32)
        return Bounded(value, error, np.asarray(np.abs(error) * np.float32(_SLACK)), worst)

    def encode_weights(self, weights: Any, scale: Any, name: str) -> Weights:
        floats, words = (each.encode_weights(weights, scale, name) for each in (REFERENCE, self.fixed))
        return Weights(floats, weights if scale is None else weights * scale, words)

    def holds(self, count: int) -> bool:
        return self.fixed.holds(count)

    def prepare(self, weights: Weights, wiring: Any, signal: np.dtype | None) -> Packed | Unpacked:
        def each(measure: Any, of: np.ndarray) -> np.ndarray:
            """A float32 bound for each of a sweep's configurations."""
            sets = of[None] if of.ndim == wiring.weight_rank else of
            found = np.array([measure(one) for one in sets], np.float32) * np.float32(1 + _SLACK)
            return found.reshape(of.shape[: -wiring.weight_rank] + (1,) * wiring.weight_rank)

        present = weights.reals != 0
        fan_in, peak = int(wiring.largest_load(present)), {"bool": 1, "uint8": 255}.get(str(signal))
        if peak is None or fan_in > _PACKED_FAN_IN:
            decoded = self.fixed.decode(weights.words, "weight")
            load = each(wiring.largest_load, np.maximum(np.abs(decoded), np.abs(weights.reals)))
            return Unpacked(weights.floats, decoded, present.astype(np.float32), load, np.float32(fan_in))
        base = 2.0 ** (2 * peak * fan_in).bit_length()
        errors = weights.words - weights.reals / self.fixed.weights.resolution + base * present
        dtype = np.dtype(np.float32 if peak * fan_in < 48 else np.float64)
        largest = each(lambda one: np.abs(one).max(initial=0), weights.reals)
        floats = REFERENCE.prepare(weights.floats, wiring, signal)
        return Packed(floats, errors.astype(dtype), dtype.type(base), largest, np.float32(fan_in))

    def load(self, stored: Bounded, role: Role = "state") -> Bounded:
        finer = self.fixed.format(role).fraction_bits > self.fixed.state.fraction_bits
        gains = {stored: dependence.Gain()} if role == "state" and is_traced(stored) else None
        return evolve(stored, finer=finer, gains=gains)

    def store(self, value: Bounded) -> Bounded:
        radius, worst = value.radius, value.worst
        for variable, times in dependence.cancelled(value.gains).items():
            radius, worst = radius - times * variable.radius, worst - times * variable.worst
        return evolve(value, radius=radius, worst=worst, gains=None)

    def collect(self, weights: Packed | Unpacked, wiring: Any, signal: Any) -> Bounded:
        if isinstance(weights, Packed):
            return self._collect_spikes(weights, wiring, signal)
        if isinstance(signal, Real):
            x, ratio = signal.stored, self._words * self.fixed.heard.resolution  # from the source's words to these
            return self._collect_values(weights, wiring, evolve(x, error=x.error * ratio, radius=x.radius * ratio))
        none = jnp.zeros((*signal.shape[:-1], 1), jnp.float32)
        return self._collect_values(weights, wiring, Bounded(signal.astype(jnp.float64), none, none, none))

    def _collect_values(self, weights: Unpacked, wiring: Any, x: Bounded) -> Bounded:
        value = _reference_sums(weights.floats, wiring, x.value)
        centre = x.value + x.error.astype(jnp.float64) / self._words
        error = _single((wiring.product(centre, weights.decoded) - value) * self._words)
        size, radius, worst = (
            wiring.largest_heard(bound) for bound in (_size(x.value) + _size(centre), x.radius, x.worst)
        )
        load, fan_in = weights.load.reshape(()), weights.fan_in
        round_off = (fan_in + 3) * load * size
        heard = wiring.product(_size(x.value), weights.present) * jnp.exp((fan_in + 8) * 2.0**-23)
        exact = self._widened(
            value,
            error,
            jnp.broadcast_to(load * radius, value.shape) + _SLACK * abs(error),
            load * worst + heard / 2 + (1 + _ALLOWANCE),
            round_off,
            jnp.broadcast_to(fan_in * worst / (2 * _ALLOWANCE), value.shape),
        )
        return self._rounded(exact)

    def _collect_spikes(self, weights: Packed, wiring: Any, spikes: Array) -> Bounded:
        value, packed = _reference_sums(weights.floats, wiring, spikes), wiring.product(spikes, weights.errors)
        count = jnp.rint(packed * (1 / weights.base))
        words = self._words * self.fixed.weights.resolution
        error, count = _single(packed - count * weights.base) * words, _single(count)
        # Adding a zero is exact, so only the weights that were active can round a sum.
        terms = count * (jnp.minimum(count, weights.fan_in) + 3)
        radius = terms * (_single(weights.base) * (2 * float(jnp.finfo(packed.dtype).eps) * words))
        exact = self._widened(
            value, error, radius + _SLACK * abs(error), count / 2, terms * weights.largest.reshape(())
        )
        return self._rounded(exact, count == 0) if words < 1 else exact

    def exact(self, integers: Array, fraction_bits: int, low: int, high: int) -> Bounded:
        zero, finer = np.float32(0), fraction_bits > self.fixed.state.fraction_bits
        # Both runs have it exactly, until a format with fewer fraction bits rounds it.
        worst = np.float32(fraction_bits > 0)
        return Bounded(REFERENCE.exact(integers, fraction_bits, low, high), zero, zero, worst, finer=finer)

    def add(self, a: Bounded, b: Bounded) -> Bounded:
        error = a.error + b.error
        radius = a.radius + b.radius + _SLACK * abs(error)
        value, demand = a.value + b.value, _largest(a.demand, b.demand)
        total = self._widened(value, error, radius, a.worst + b.worst, _size(a.value) + _size(b.value), demand)
        return evolve(total, finer=a.finer or b.finer, gains=dependence.summed(a.gains, b.gains))

    def negate(self, a: Bounded) -> Bounded:
        return evolve(a, value=-a.value, error=-a.error, gains=dependence.scaled(a.gains, -1))

    def multiply(self, a: Bounded, b: Bounded, notes: Notes) -> Bounded:
        x, y = _single(a.value), _single(b.value)
        error = (x + a.error / self._words) * b.error + y * a.error
        radius = sum(
            (abs(size) + (abs(p.error) + p.radius) / self._words) * (q.radius + _SLACK * abs(q.error))
            for size, p, q in ((x, a, b), (y, b, a))
        )
        # A whole factor, such as a voltage that was just reset or a decay of 1, leaves nothing to round.
        whole = (a.worst == 0) | (b.worst == 0)
        both = a.worst * b.worst
        worst = abs(x) * b.worst + abs(y) * a.worst + both * 2.0**-FLOAT_BITS + _unless(whole, 1 + _ALLOWANCE)
        exact = self._widened(a.value * b.value, error, radius, worst, abs(x * y), both / _ALLOWANCE)
        exact = evolve(exact, gains=dependence.summed(dependence.scaled(a.gains, y), dependence.scaled(b.gains, x)))
        return self._rounded(exact, (a.worst == 0) & (not b.finer) | (b.worst == 0) & (not a.finer))

    def fit(self, a: Bounded, notes: Notes) -> Bounded:
        a = self._rounded(a) if a.finer else a
        centre, fmt = _single(a.value) * self._words + a.error, self.fixed.state
        fits = abs(centre) + a.radius < (fmt.high + 1) * (1 - _SLACK)
        if not fmt.signed:  # words are whole, so the interval may reach a little below 0
            fits &= centre - (a.radius + _SLACK * (abs(centre) + abs(a.error))) * (1 + _SLACK) > -0.75
        _check(fits, "overflow", notes)
        if a.demand is not None:
            notes.note("demand", a.demand)
        return evolve(a, demand=None, finer=False)

    def fires(self, a: Bounded, threshold: Bounded, strict: bool, enabled: Array | None, notes: Notes) -> Array:
        spikes = REFERENCE.fires(a.value, threshold.value, strict, enabled, notes)
        gap = self.add(a, self.negate(threshold))
        # Words are whole: the interval may reach almost to the first word on the other side.
        side = _single(gap.value) * self._words + gap.error + (-0.5 if strict else 0.5)
        margin = _size(gap.value)
        safe = (jnp.where(spikes, side, -side) + _NEARLY_HALF > gap.radius) & (gap.worst < margin * 2.0**FLOAT_BITS)
        demand = gap.worst / margin
        _check(safe if enabled is None else safe | ~enabled, "threshold", notes)
        notes.note("demand", demand if enabled is None else jnp.where(enabled, demand, 0))
        return spikes

    def count_spikes(
        self, a: Bounded, threshold: Bounded, strict: bool, enabled: Array | None, most: int, notes: Notes
    ) -> Array:
        counts = REFERENCE.count_spikes(a.value, threshold.value, strict, enabled, most, notes)
        # Fixed point has the same count if it is on the same side of the threshold and of the two multiples around.
        self.fires(a, threshold, strict, enabled, notes)
        below = counts.astype(np.int32)
        for multiple, matters in (below, below > 1), (below + 1, (below > 0) & (below < most)):
            self.fires(a, self.multiply(self.exact(multiple, 0, 0, most), threshold, notes), strict, matters, notes)
        return counts

    def select(self, condition: Array, a: Bounded, b: Bounded, gradient: bool) -> Bounded:
        parts = {key: jnp.where(condition, vars(a)[key], vars(b)[key]) for key in ("value", "error", "radius", "worst")}
        gains = dependence.selected(condition, a.gains, b.gains)
        return Bounded(**parts, demand=_largest(a.demand, b.demand), finer=a.finer or b.finer, gains=gains)

    def apply(self, function: Function, arguments: Sequence[Bounded], notes: Notes) -> Bounded:
        values = jnp.broadcast_arrays(*(a.value for a in arguments))
        centres = [x + _double(a.error) / self._words for x, a in zip(values, arguments, strict=True)]
        radii = [_double(a.radius) / self._words + abs(x) * _ROUND_OFF for x, a in zip(centres, arguments, strict=True)]
        value, centre, nearby = function.floats(*values), function.floats(*centres), function.nearby(values)

        # In this format: the result at the centres, and the steepest that it can change from there.
        spread = _dot(_slopes(function, centres, radii), radii)
        error = _single((centre - value) * self._words)
        radius = _single((spread + function.error(abs(centre) + spread)) * self._words) + _SLACK * abs(error)
        # Words are whole, so the interval may reach almost to the first word outside the domain.
        words, room = self._words, 0.0 if arguments[0].finer else _NEARLY_HALF
        low, high = (end * words for end in function.domain)
        low, high = (low, high) if arguments[0].finer else (np.ceil(low) - room, np.floor(high) + room)
        _check(((centres[0] - radii[0]) * words >= low) & ((centres[0] + radii[0]) * words <= high), "overflow", notes)

        # In any format that is fine enough to keep the arguments nearby.
        slopes = _slopes(function, values, nearby)
        approximation = function.error(abs(value) + _dot(slopes, nearby)) * 2.0**MAX_FRACTION_BITS
        worst = _single(_dot(slopes, [_double(a.worst) for a in arguments]) + approximation) + 1
        demand = _largest(*(a.worst / _single(distance) for a, distance in zip(arguments, nearby, strict=True)))
        _check(demand < 2.0**FLOAT_BITS, "overflow", notes)

        size = _FUNCTION_ROUND_OFFS * (_size(value) + _size(centre))
        result = self._widened(value, error, radius, worst, size, demand)
        return self._rounded(result) if function.rounds or any(a.finer for a in arguments) else result

    def observe(self, stored: Bounded) -> Array:
        """Five rows of neurons, end to end, so that their sums bound a decision."""
        parts = stored.value, abs(stored.value), stored.error, stored.radius + _SLACK * abs(stored.error), stored.worst
        return jnp.concatenate([jnp.atleast_1d(part).astype(jnp.float64) for part in parts], axis=-1)

    def _widened(self, value: Array, error: Any, radius: Any, worst: Any, size: Any, demand: Any = None) -> Bounded:
        """The result of an operation, with room for float64 round-off at this `size` and for the bounds' own."""
        radius = (radius + size * (_ROUND_OFF * self._words)) * (1 + _SLACK)
        worst = (worst + size * (_ROUND_OFF * 2.0**FLOAT_BITS)) * (1 + _SLACK)
        return Bounded(value, error, radius, worst, demand)

    def _rounded(self, a: Bounded, exact: Any = False) -> Bounded:
        """`a` after the rounding rule has taken it to a word."""
        shift: Any = -0.5 if self.fixed.rounding == "floor" else 0.0
        spread: Any = 1.0 if self.fixed.rounding == "stochastic" else 0.5
        if self.fixed.rounding == "zero":
            centre = _single(a.value) * self._words + a.error
            known = abs(centre) > (a.radius + 1) * (1 + _SLACK) + _SLACK * abs(a.error)
            shift, spread = (
                _unless(~known, jnp.where(centre < 0, np.float32(0.5), np.float32(-0.5))),
                1 - _unless(~known, 0.5),
            )
        error = a.error + _unless(exact, shift)
        radius = (a.radius + _unless(exact, spread) + _SLACK * abs(error)) * (1 + _SLACK)
        return evolve(a, error=error, radius=radius, finer=False)


def _reference_sums(weights: Any, wiring: Any, signal: Array) -> Array:
    return REFERENCE.receive(REFERENCE.collect(weights, wiring, signal))


def _check(safe: Array, reason: str, notes: Notes) -> None:
    """Tally a failure where a bound is not `safe`, which a NaN never is."""
    notes.note("failure", jnp.where(safe, NO_FAILURE, notes.clock.astype(jnp.uint32) * 2 + REASONS.index(reason)))


def _single(value: Any) -> Array:
    return jnp.asarray(value).astype(jnp.float32)


def _double(value: Any) -> Array:
    return jnp.asarray(value).astype(jnp.float64)


def _slopes(function: Function, centres: Sequence[Array], radii: Sequence[Any]) -> Sequence[Any]:
    return function.slopes(*((x - radius, x + radius) for x, radius in zip(centres, radii, strict=True)))


def _dot(a: Sequence[Any], b: Sequence[Any]) -> Any:
    return sum(x * y for x, y in zip(a, b, strict=True))


def _size(value: Any) -> Array:
    return abs(_single(value))


def _unless(mask: Any, value: Any) -> Array:
    return jnp.where(mask, np.float32(0), value)


def _largest(*demands: Any) -> Any:
    known = [demand for demand in demands if demand is not None]
    return functools.reduce(jnp.maximum, known) if known else None
