"""Floating-point arithmetic, with surrogate gradients."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util import checks
from jaxsnn._util.memory import aligned_copy
from jaxsnn._util.pytree import Node, evolve, is_traced, on_host
from jaxsnn.arithmetic import spike_counts
from jaxsnn.arithmetic.base import Arithmetic, Function, Notes, Real, Role, Wiring
from jaxsnn.arithmetic.surrogates import FastSigmoid, Surrogate, with_surrogate


class Scaled(Node):
    """Weights whose common factor is applied after they are summed. Whole numbers then add exactly."""

    weights: Any
    scale: Any


@dataclass(frozen=True)
class Float(Arithmetic):
    """Floating point, in which nothing is rounded to a format and nothing overflows.

    Args:
        dtype: "float32" or "float64".
        surrogate: What stands in for a spike's derivative: a hashable function of u − threshold, such as
            `snn.train.Arctan()`. With None, spikes are booleans and carry no gradient.

    Returns:
        An arithmetic, for any function that takes "float32".

    Example:
        >>> net = snn.Network({"n": snn.LIF(1, bias=0.3)})
        >>> snn.simulate(net, None, snn.Float("float64", surrogate=None), steps=8).counts["n"].tolist()
        [2]
    """

    dtype: str = "float32"
    surrogate: Surrogate | None = field(default_factory=FastSigmoid)

    def __post_init__(self) -> None:
        checks.one_of("dtype", self.dtype, ("float32", "float64"))

    def __str__(self) -> str:
        return self.dtype

    @property
    def spike_dtype(self) -> np.dtype:
        return np.dtype(bool if self.surrogate is None else self.dtype)

    def without_gradients(self) -> "Float":
        return replace(self, surrogate=None)

    def precision(self) -> AbstractContextManager[Any]:
        if self.dtype == "float32" or jax.enable_x64.value:
            return nullcontext()
        if not on_host():
            raise ValueError(
                "float64 can't run inside a 32-bit jit, vmap or grad; "
                "enter `with jax.enable_x64(True):` outside the transformation"
            )
        return jax.enable_x64(True)

    def encode(self, value: Any, role: Role = "state", name: str = "value") -> Any:
        if is_traced(value):
            return value.astype(self.dtype)
        value = np.asarray(value)
        with np.errstate(over="ignore"):
            stored = value if value.dtype == self.dtype else aligned_copy(value, self.dtype)
        checks.refuse_where(name, value, ~np.isfinite(stored), f"a finite number that fits {self}")
        return stored

    def encode_weights(self, weights: Any, scale: Any, name: str) -> Any:
        weights = self.encode(weights, "weight", name)
        return weights if scale is None else Scaled(weights, self.encode(scale, "weight", f"the scale of {name}"))

    def prepare(self, weights: Any, wiring: Wiring, signal: np.dtype | None) -> Any:
        # Synapse counts add as integers: half the memory traffic, and reproducible on a GPU.
        spikes_only = self.surrogate is None and signal == np.dtype(bool)  # integers would stop a gradient
        if isinstance(weights, Scaled) and spikes_only and not is_traced((weights, wiring)):
            counts = weights.weights
            if not wiring.prefers_float and np.array_equal(counts, np.rint(counts)):
                load = wiring.largest_load(counts)
                if load < 2**24:
                    return evolve(weights, weights=aligned_copy(counts, np.int8 if load < 2**7 else np.int32))
        return weights

    def load(self, stored: Any, role: Role = "state") -> Array:
        return stored

    def store(self, value: Array) -> Array:
        return value

    def collect(self, weights: Any, wiring: Wiring, signal: Array | Real) -> Any:
        signal = signal.stored if isinstance(signal, Real) else signal
        if not isinstance(weights, Scaled):
            return wiring.product(signal, weights)
        sums = wiring.product(signal, weights.weights)
        return Scaled(sums, jnp.broadcast_to(weights.scale.reshape(()), (*sums.shape[:-1], 1)))

    def receive(self, collected: Any, notes: Any = None) -> Any:
        return collected.weights.astype(self.dtype) * collected.scale if isinstance(collected, Scaled) else collected

    def exact(self, integers: Array, fraction_bits: int, low: int, high: int) -> Array:
        return integers.astype(self.dtype) * 2.0**-fraction_bits

    def add(self, a: Array, b: Array) -> Array:
        return a + b

    def negate(self, a: Array) -> Array:
        return -a

    def multiply(self, a: Array, b: Array, notes: Notes) -> Array:
        return a * b

    def fit(self, a: Array, notes: Notes) -> Array:
        return a

    def fires(self, a: Array, threshold: Array, strict: bool, enabled: Array | None, notes: Notes) -> Array:
        spikes = self.exceeds(a, threshold, strict, notes)
        if self.surrogate is not None:
            spikes = with_surrogate(self.surrogate, spikes, a - threshold)
        return spikes if enabled is None else jnp.where(enabled, spikes, jnp.zeros_like(spikes))

    def count_spikes(
        self, a: Array, threshold: Array, strict: bool, enabled: Array | None, most: int, notes: Notes
    ) -> Array:
        fired = a > threshold if strict else a >= threshold
        counts = spike_counts.of_floats(a, threshold, strict, most, fired if enabled is None else fired & enabled)
        return self.with_gradient(counts, a, threshold, enabled, most)

    def with_gradient(self, counts: Array, a: Array, threshold: Array, enabled: Array | None, most: int) -> Array:
        """Spike counts, with the surrogate around each multiple of the threshold."""
        if self.surrogate is None:
            return counts
        spikes = with_surrogate(self.surrogate, counts, a - spike_counts.nearest_level(a, threshold, counts, most))
        return spikes if enabled is None else jnp.where(enabled, spikes, 0)

    def select(self, condition: Array, a: Array, b: Array, gradient: bool) -> Array:
        chosen = jnp.where(condition.astype(bool), a, b)
        if gradient and condition.dtype != bool:
            return chosen + (condition - lax.stop_gradient(condition)) * lax.stop_gradient(a - b)
        return chosen

    def damp(self, a: Array, damping: float) -> Array:
        return _damped(a, damping)

    def exceeds(self, a: Array, b: Array, strict: bool, notes: Notes) -> Array:
        return a > b if strict else a >= b

    def apply(self, function: Function, arguments: Sequence[Array], notes: Notes) -> Array:
        return function.floats(*jnp.broadcast_arrays(*arguments))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _damped(a: Array, damping: float) -> Array:
    return a + (a - lax.stop_gradient(a)) * (1 / damping - 1)  # for the reason in `with_surrogate`


@_damped.defjvp
def _(damping: float, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _damped(primals[0], damping), tangents[0] * (1 / damping)
