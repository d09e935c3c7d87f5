"""The random numbers that a neuron's step can draw, as `ops.random`. Every arithmetic hears the same ones."""

from typing import TYPE_CHECKING

import jax.numpy as jnp

if TYPE_CHECKING:
    from jaxsnn.arithmetic.ops import Ops, Value


class Noise:
    """Each call gives a new number for every neuron, step and sample."""

    def __init__(self, ops: "Ops") -> None:
        self.ops = ops

    def uniform(self) -> "Value":
        """A multiple of 2⁻²⁴ from 0 to below 1, which float32 holds exactly."""
        return self.ops.exact((self.ops.bits("noise") >> 8).astype(jnp.int32), 24, 0, 2**24 - 1)
