"""The float64 reference, and runs of it that also gather each neuron's margins or range."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn.arithmetic import spike_counts
from jaxsnn.arithmetic.base import Notes, Tally
from jaxsnn.arithmetic.floats import Float

REFERENCE = Float("float64", surrogate=None)


@dataclass(frozen=True)
class _Watcher(Float):
    dtype: str = "float64"
    surrogate: None = None

    def count_spikes(
        self, a: Array, threshold: Array, strict: bool, enabled: Array | None, most: int, notes: Notes
    ) -> Array:
        counts = super().count_spikes(a, threshold, strict, enabled, most, notes)
        self.fires(a, spike_counts.nearest_level(a, threshold, counts, most), strict, enabled, notes)  # for the tallies
        return counts


@dataclass(frozen=True)
class Margins(_Watcher):
    """Tallies the least |u − threshold| over the steps at which a neuron may fire."""

    @property
    def tallies(self) -> Mapping[str, Tally]:
        return {"margin": Tally(np.float64(np.inf), jnp.minimum)}

    def fires(self, a: Array, threshold: Array, strict: bool, enabled: Array | None, notes: Notes) -> Array:
        margin = jnp.abs(a - threshold)
        notes.note("margin", margin if enabled is None else jnp.where(enabled, margin, jnp.inf))
        return super().fires(a, threshold, strict, enabled, notes)


@dataclass(frozen=True)
class LastComparison(_Watcher):
    """Keeps the two sides of each neuron's latest comparison with its threshold."""

    @property
    def tallies(self) -> Mapping[str, Tally]:
        latest = Tally(np.float64(np.nan), lambda old, new: jnp.broadcast_to(new, old.shape))
        return {"level": latest, "threshold": latest}

    def fires(self, a: Array, threshold: Array, strict: bool, enabled: Array | None, notes: Notes) -> Array:
        notes.note("level", a)
        notes.note("threshold", threshold)
        return super().fires(a, threshold, strict, enabled, notes)


@dataclass(frozen=True)
class Ranges(_Watcher):
    """Tallies the extremes of the values that fixed point would have to fit in a word."""

    @property
    def tallies(self) -> Mapping[str, Tally]:
        return {"lowest": Tally(np.float64(0), jnp.minimum), "highest": Tally(np.float64(0), jnp.maximum)}

    def fit(self, a: Array, notes: Notes) -> Array:
        notes.note("lowest", a)
        notes.note("highest", a)
        return a
