"""The reference back end: plain `lax.scan` and plain products, on any device and under every JAX transformation."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsnn.engine import lanes
from jaxsnn.engine.backend import Backend, Step
from jaxsnn.engine.lanes import Carry, Recorded, Setup
from jaxsnn.network.wiring import Wiring


@dataclass(frozen=True)
class Xla(Backend):
    def run_chunk(self, setup: Setup, carry: Carry, steps: int) -> tuple[Carry, tuple[Recorded, ...]]:
        return lanes.advance_lanes(setup.programs, setup.watch, carry, lanes.next_inputs(setup, carry, steps), steps)

    def product(self, projection: str, wiring: Wiring, signal: Array, weights: Array) -> Array:
        return wiring.product(signal, weights)

    def scan(self, population: str, step: Step, operands: Any, carry: Any, xs: Any, steps: int) -> tuple[Any, Any]:
        # Backpropagation keeps only a step's inputs: storing its intermediates costs more than redoing them.
        return self.loop(jax.checkpoint(functools.partial(step, operands), prevent_cse=False), carry, xs, steps)

    def count(self, population: str, counts: Array, spikes: Array) -> Array:
        if spikes.dtype.kind == "f":
            return counts + spikes.sum(0)
        narrow = jnp.uint8 if spikes.dtype == bool and len(spikes) < 256 else jnp.int32  # bytes are summed far faster
        spikes = spikes if spikes.dtype.kind == "u" else spikes.astype(bool)
        return counts + jnp.sum(spikes, axis=0, dtype=narrow).astype(counts.dtype)
