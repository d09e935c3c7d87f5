"""Several spikes in a step: one for each multiple of the threshold that u reaches, up to a limit.

A threshold of 0 or less has no such count, so a neuron that reaches one fires the limit.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

MAX_SPIKES = 2**16 - 1


def count_dtype(most: int) -> np.dtype:
    """The narrowest dtype for up to so many spikes."""
    return np.dtype(bool if most == 1 else np.uint8 if most < 2**8 else np.uint16)


def of_words(u: Array, threshold: Array, strict: bool, most: int, fired: Array) -> Array:
    """The counts for int32 words, by long division. `fired` tells which neurons fire at all."""
    left, count = u - np.int32(strict), jnp.zeros((), np.int32)
    for bit in reversed(range(most.bit_length())):
        fits = left >> bit >= threshold  # shifting the threshold up instead could overflow
        left, count = jnp.where(fits, left - (threshold << bit), left), count + (fits.astype(np.int32) << bit)
    return _limited(count, threshold, most, fired)


def of_floats(u: Array, threshold: Array, strict: bool, most: int, fired: Array) -> Array:
    """The counts for floats."""
    u, threshold = lax.stop_gradient(u), lax.stop_gradient(threshold)

    def reaches(multiple: Array) -> Array:
        level = multiple.astype(u.dtype) * threshold
        return (u > level if strict else u >= level).astype(np.int32)

    # The comparisons settle it, since devices may round a quotient differently.
    count = jnp.minimum(jnp.maximum(u / threshold, 0), most).astype(np.int32)
    return _limited(count + reaches(count) + reaches(count + 1) - 1, threshold, most, fired)


def nearest_level(u: Array, threshold: Array, counts: Array, most: int) -> Array:
    """The nearest multiple of the threshold at which the count changes."""
    below = counts.astype(u.dtype)
    multiple = below + (u > (below + 0.5) * threshold).astype(u.dtype)
    return jnp.minimum(jnp.maximum(multiple, 1), most) * threshold


def _limited(count: Array, threshold: Array, most: int, fired: Array) -> Array:
    count = jnp.where(threshold > 0, jnp.minimum(count, most), most)
    return jnp.where(fired, count, 0).astype(count_dtype(most))
