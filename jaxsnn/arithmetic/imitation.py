"""Floats that round and saturate as a fixed-point format does, and compile once for all formats."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn.arithmetic.base import Role, Tally
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.floats import Float


@dataclass(frozen=True)
class Imitation(Float):
    """For trying many formats. It gives the values of `fixed` while sums and products fit float32's 24 bits.

    Compiled code must not depend on the formats, so they are left out of comparisons and are read only on the host.
    Parameters are rounded there, and a step finds its state's resolution and range among the tallies.
    Constants and functions in a step are not rounded, and stochastic rounding is taken as "nearest".
    """

    surrogate: None = None
    rounding: str = "floor"
    overflow: str = "saturate"
    fixed: Fixed = field(default=Fixed("Q16.16"), compare=False)

    @staticmethod
    def of(fixed: Fixed) -> "Imitation":
        return Imitation(rounding=fixed.rounding, overflow=fixed.overflow, fixed=fixed)

    @property
    def tallies(self) -> Mapping[str, Tally]:
        fmt = self.fixed.state
        numbers = {"resolution": fmt.resolution, "lowest": fmt.range[0], "highest": fmt.range[1]}
        return {name: Tally(np.float32(value), jnp.minimum) for name, value in numbers.items()}

    def at(self, name: str) -> "Imitation":
        return replace(self, fixed=self.fixed.at(name))

    def on_link(self, name: str, source: str, target: str) -> "Imitation":
        return self.at(name)

    def encode_operands(self, derive: Callable[[Any], Mapping[str, Any]], model: Any, name: str) -> dict[str, Any]:
        # One entry per neuron, so that the shapes don't depend on which values happen to be shared.
        return {
            key: x if role == "steps" else np.broadcast_to(self._nearest(x, role, f"{name}.{key}"), model.size)
            for key, (role, x) in derive(model).items()
        }

    def encode_weights(self, weights: Any, scale: Any, name: str) -> Any:
        return self._nearest(weights if scale is None else weights * scale, "weight", name)

    def receive(self, collected: Array, notes: Any = None) -> Array:
        return self._rounded(collected, notes)

    def multiply(self, a: Array, b: Array, notes: Any) -> Array:
        return self._rounded(a * b, notes)

    def fit(self, a: Array, notes: Any) -> Array:
        lowest, highest = notes.tallies["lowest"], notes.tallies["highest"]
        if self.overflow == "saturate":
            return jnp.minimum(jnp.maximum(a, lowest), highest)
        span = highest - lowest + notes.tallies["resolution"]
        return a - span * _floor((a - lowest) / span)

    def _nearest(self, value: Any, role: Role, name: str) -> np.ndarray:
        return np.asarray(self.fixed.decode(self.fixed.encode(value, role, name), role), np.float32)

    def _rounded(self, a: Array, notes: Any) -> Array:
        words = a / notes.tallies["resolution"]
        if self.rounding == "even":
            words = jnp.round(words)
        elif self.rounding == "zero":
            words = jnp.where(words < 0, -_floor(-words), _floor(words))
        else:
            words = _floor(words if self.rounding == "floor" else words + 0.5)
        return words * notes.tallies["resolution"]


def _floor(x: Array) -> Array:
    """By way of `round`, which the kernels have."""
    nearest = jnp.round(x)
    return jnp.where(nearest > x, nearest - 1, nearest)
