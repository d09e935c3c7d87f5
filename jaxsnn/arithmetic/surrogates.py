"""Surrogate gradients: what stands in for the derivative of a spike.

A surrogate is any hashable function of `u − threshold`. These peak at 1, and `slope` narrows them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

Surrogate = Callable[[Array], Array]


@dataclass(frozen=True)
class FastSigmoid:
    """The surrogate 1 / (1 + slope |y|)², where y is u − threshold.

    Args:
        slope: Narrows it, so that it falls to a quarter at |y| = 1 / slope.

    Returns:
        A function of an array of any shape, for `snn.Float` or `snn.Aware`.
    """

    slope: float = 5.0

    def __call__(self, y: Array) -> Array:
        return 1 / jnp.square(1 + self.slope * jnp.abs(y))


@dataclass(frozen=True)
class Arctan:
    """The surrogate 1 / (1 + (π slope y / 2)²), where y is u − threshold.

    Args:
        slope: Narrows it, so that it falls to a half at |y| = 2 / (π slope).

    Returns:
        A function of an array of any shape, for `snn.Float` or `snn.Aware`.
    """

    slope: float = 2.0

    def __call__(self, y: Array) -> Array:
        return 1 / (1 + jnp.square(jnp.pi / 2 * self.slope * y))


@dataclass(frozen=True)
class Triangle:
    """The surrogate max(0, 1 − slope |y|), where y is u − threshold.

    Args:
        slope: Narrows it, so that it falls to 0 at |y| = 1 / slope.

    Returns:
        A function of an array of any shape, for `snn.Float` or `snn.Aware`.
    """

    slope: float = 1.0

    def __call__(self, y: Array) -> Array:
        return jnp.maximum(0, 1 - self.slope * jnp.abs(y))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_surrogate(surrogate: Surrogate, spikes: Array, excess: Array) -> Array:
    """Boolean `spikes` as floats whose derivative by `excess` is the surrogate."""
    # The second term is zero, and has the rule's first two derivatives: jax 0.10 and 0.11 drop the rule when they
    # differentiate the gradient of a scan.
    zero = excess - lax.stop_gradient(excess)
    return spikes.astype(excess.dtype) + zero * surrogate(excess - zero / 2).astype(excess.dtype)


@with_surrogate.defjvp
def _(surrogate: Surrogate, primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    spikes, excess = primals
    return with_surrogate(surrogate, spikes, excess), surrogate(excess).astype(excess.dtype) * tangents[1]
