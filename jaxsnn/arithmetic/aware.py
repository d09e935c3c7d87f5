"""Quantisation-aware arithmetic: `Fixed` going forward, and the derivatives of `Float` going back."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util.pytree import Node, is_traced
from jaxsnn.arithmetic import spike_counts, wide
from jaxsnn.arithmetic.base import Arithmetic, Function, Notes, Real, Role, Tally, Wiring
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.floats import Float
from jaxsnn.arithmetic.names import resolve_fixed
from jaxsnn.arithmetic.surrogates import FastSigmoid, Surrogate, with_surrogate

# jax 0.10 and 0.11 drop the rule of `_straight_through` when they differentiate the gradient of a scan; 0.12.2 keeps
# it. The plain formula that stands in for it makes XLA compute the float sums going forward too.
_LOSES_RULES = jax.__version_info__ < (0, 12, 2)


class Shadowed(Node):
    """A value of `Fixed`, with a float32 shadow that carries its derivative and decides nothing."""

    exact: Any
    shadow: Any


@dataclass(frozen=True, init=False)
class Aware(Arithmetic):
    """Train in a fixed-point format. Spikes, words and overflows are those of `fixed`, bit for bit.

    Gradients pass straight through every rounding, and stop at a saturated state. Traces and means
    are the words' real values in float32. A traced parameter outside its format saturates.

    Args:
        fixed: A format such as "Q8.8", or an `snn.Fixed`.
        surrogate: What stands in for a spike's derivative, as in `snn.Float`.

    Returns:
        An arithmetic, in which a plain network can be differentiated.

    Example:
        >>> net = snn.Network({"n": snn.Leaky(1, decay=0.5)})
        >>> def mean_v(bias):
        ...     run = snn.simulate(net.with_params({"n.bias": bias}), None, snn.Aware("Q4.4"), steps=2, mean="n.v")
        ...     return run.means["n.v"].sum()
        >>> [float(x) for x in jax.value_and_grad(mean_v)(0.26)]  # the bias is rounded to 0.25
        [0.3125, 1.25]
    """

    fixed: Fixed
    floats: Float

    def __init__(self, fixed: str | Fixed, surrogate: Surrogate | None = FastSigmoid()) -> None:  # noqa: B008
        vars(self).update(fixed=resolve_fixed(fixed), floats=Float("float32", surrogate))

    def __str__(self) -> str:
        return f"aware {self.fixed}"

    @property
    def storage(self) -> str:
        return f"aware {self.fixed.storage}"

    @property
    def tallies(self) -> Mapping[str, Tally]:
        return self.fixed.tallies

    @property
    def spike_dtype(self) -> np.dtype:
        return self.floats.spike_dtype

    def without_gradients(self) -> "Aware":
        return Aware(self.fixed, None)

    def for_weights(self) -> "Aware":
        return Aware(self.fixed.for_weights(), self.floats.surrogate)

    def at(self, name: str) -> "Aware":
        return Aware(self.fixed.at(name), self.floats.surrogate)

    def on_link(self, name: str, source: str, target: str) -> "Aware":
        return Aware(self.fixed.on_link(name, source, target), self.floats.surrogate)

    def check_paths(self, paths: Collection[str]) -> None:
        self.fixed.check_paths(paths)

    def word_bits(self, role: Role) -> int:
        return self.fixed.word_bits(role)

    def encode(self, value: Any, role: Role = "state", name: str = "value") -> Shadowed:
        if is_traced(value):
            return self._shadowed(self.fixed.format(role).encode_traced(value)[0], role, value)
        words = self.fixed.encode(value, role, name)
        return Shadowed(words, np.asarray(self.fixed.decode(words, role), np.float32))

    def encode_operands(self, derive: Callable[[Any], Mapping[str, Any]], model: Any, name: str) -> dict[str, Any]:
        stored = {}
        for key, (role, value) in derive(model).items():
            if role == "steps":
                stored[key] = value
            elif is_traced(value) and not any(value is leaf for leaf in jax.tree.leaves(model)):
                stored[key] = self._derived(lambda model, key=key: derive(model)[key].value, model, role, value)  # type: ignore[misc]
            else:
                stored[key] = self.encode(value, role, f"{name}.{key}")
        return stored

    def encode_weights(self, weights: Any, scale: Any, name: str) -> Shadowed:
        if scale is None or not is_traced((weights, scale)):
            return super().encode_weights(weights, scale, name)
        return self._derived(lambda factors: factors[0] * factors[1], (weights, scale), "weight", weights * scale)

    def encode_input(self, values: Any, name: str) -> tuple[Shadowed, Mapping[str, Array]]:
        return self.encode(values, "state", name), self.fixed.encode_input(values, name)[1]

    def holds(self, count: int) -> bool:
        return self.fixed.holds(count)

    def prepare(self, weights: Shadowed, wiring: Wiring, signal: np.dtype | None) -> Shadowed:
        return replace(weights, exact=self.fixed.prepare(weights.exact, wiring, signal))

    def load(self, stored: Shadowed, role: Role = "state") -> Shadowed:
        return replace(stored, exact=self.fixed.load(stored.exact, role))

    def store(self, value: Shadowed) -> Shadowed:
        return replace(value, exact=self.fixed.store(value.exact))

    def collect(self, weights: Shadowed, wiring: Wiring, signal: Array | Real) -> Shadowed:
        exact: Array | Real
        if isinstance(signal, Real):
            exact, shadow = Real(signal.stored.exact), signal.stored.shadow
        else:
            whole = spike_counts.count_dtype(2**weights.exact.signal_bits - 1 or 1)
            exact, shadow = signal.astype(whole) if signal.dtype.kind == "f" else signal, signal
        # No float sum is read going forward, so the compiler keeps only its derivative.
        return Shadowed(
            self.fixed.collect(weights.exact, wiring, exact), self.floats.collect(weights.shadow, wiring, shadow)
        )

    def receive(self, collected: Shadowed, notes: Notes) -> Shadowed:
        return Shadowed(self.fixed.receive(collected.exact, notes), self.floats.receive(collected.shadow))

    def exact(self, integers: Array, fraction_bits: int, low: int, high: int) -> Shadowed:
        return Shadowed(*(each.exact(integers, fraction_bits, low, high) for each in (self.fixed, self.floats)))

    def add(self, a: Shadowed, b: Shadowed) -> Shadowed:
        return Shadowed(self.fixed.add(a.exact, b.exact), a.shadow + b.shadow)

    def negate(self, a: Shadowed) -> Shadowed:
        return Shadowed(self.fixed.negate(a.exact), -a.shadow)

    def multiply(self, a: Shadowed, b: Shadowed, notes: Notes) -> Shadowed:
        return Shadowed(self.fixed.multiply(a.exact, b.exact, notes), a.shadow * b.shadow)

    def fit(self, a: Shadowed, notes: Notes) -> Shadowed:
        word, shadow = self.fixed.store(self.fixed.fit(a.exact, notes)), a.shadow
        if self.fixed.overflow == "saturate":
            fmt = self.fixed.state
            # An unsigned state that merely rests at 0 is not saturated.
            at_bottom = word == fmt.low if fmt.signed else (word == 0) & (shadow < 0)
            shadow = jnp.where(at_bottom | (word == fmt.high), 0, shadow)
        fitted = self._shadowed(word, "state", shadow)
        if _LOSES_RULES and self.floats.surrogate is not None:
            fitted = replace(fitted, shadow=lax.stop_gradient(fitted.shadow) + (shadow - lax.stop_gradient(shadow)))
        return self.load(fitted)

    def fires(self, a: Shadowed, threshold: Shadowed, strict: bool, enabled: Array | None, notes: Notes) -> Array:
        spikes = self.fixed.fires(a.exact, threshold.exact, strict, enabled, notes)
        if self.floats.surrogate is None:
            return spikes
        spikes = with_surrogate(self.floats.surrogate, spikes, a.shadow - threshold.shadow)
        return spikes if enabled is None else jnp.where(enabled, spikes, 0)

    def count_spikes(
        self, a: Shadowed, threshold: Shadowed, strict: bool, enabled: Array | None, most: int, notes: Notes
    ) -> Array:
        counts = self.fixed.count_spikes(a.exact, threshold.exact, strict, enabled, most, notes)
        return self.floats.with_gradient(counts, a.shadow, threshold.shadow, enabled, most)

    def select(self, condition: Array, a: Shadowed, b: Shadowed, gradient: bool) -> Shadowed:
        return Shadowed(
            self.fixed.select(condition.astype(bool), a.exact, b.exact, gradient),
            self.floats.select(condition, a.shadow, b.shadow, gradient),
        )

    def damp(self, a: Shadowed, damping: float) -> Shadowed:
        return replace(a, shadow=self.floats.damp(a.shadow, damping))

    def apply(self, function: Function, arguments: Sequence[Shadowed], notes: Notes) -> Shadowed:
        result = self.fixed.apply(function, [a.exact for a in arguments], notes)
        # Where the words overflow, the floats may be infinite, and then even a gradient of 0 would turn into NaN.
        below, above = arguments[0].exact.beyond(function.domain)
        overflows = below | above | wide.narrow(result.integer, 32, wrap=True)[1]
        shadows = [jnp.where(overflows, 1, a.shadow) for a in arguments]
        return Shadowed(result, self.floats.apply(function, shadows, notes))

    def observe(self, stored: Shadowed) -> Array:
        return stored.shadow

    def _shadowed(self, words: Array, role: Role, unrounded: Any) -> Shadowed:
        real = jnp.asarray(words, jnp.float32) * self.fixed.format(role).resolution
        return Shadowed(words, _straight_through(real, jnp.broadcast_to(unrounded, real.shape).astype(jnp.float32)))

    def _derived(self, derive: Callable[[Any], Any], parameters: Any, role: Role, value: Array) -> Shadowed:
        """Encode `derive(parameters)` in float64: float32 could round it to another word than `quantize` gives."""

        def widened(x: Any) -> Any:
            if is_traced(x):
                return lax.stop_gradient(x).astype(np.float64)
            # A 32-bit program would round a float64 constant, so it goes in as its bits.
            return lax.bitcast_convert_type(np.array(x, np.float64)[..., None].view(np.uint32), np.float64)

        with jax.enable_x64(True):
            exact = jnp.nan_to_num(derive(jax.tree.map(widened, parameters)))
            words, _ = self.fixed.format(role).encode_traced(exact)
        return self._shadowed(words, role, value)


@jax.custom_jvp
def _straight_through(rounded: Array, unrounded: Array) -> Array:
    return rounded


_straight_through.defjvp(lambda primals, tangents: (_straight_through(*primals), tangents[1]))
