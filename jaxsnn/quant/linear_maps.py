"""What a projection's product tells of its structure, whatever its kind. All of it runs on the host, in float64."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsnn.network.projection import Projection
from jaxsnn.network.projections import Sparse


def fan_out(p: Projection, sizes: Mapping[str, int], present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many products each source takes part in: with the weights that are `present`, and with all. [sources]"""
    if p.dense:
        return present.sum(1), np.full(len(present), present.shape[1])
    if isinstance(p, Sparse):
        return np.bincount(p.pre, present, sizes[p.source]), np.bincount(p.pre, minlength=sizes[p.source])
    transposed, ones = _transposed(p, sizes), np.ones(sizes[p.target])
    return transposed(ones, present)[0], transposed(ones)[0]


def channels_of_weights(p: Projection, sizes: Mapping[str, int]) -> tuple[int, np.ndarray]:
    """The most channels into which the targets split, and each weight's channel.

    Channels are equal runs of neurons that share no weight: the maps of a convolution, or else single neurons.
    """
    size, transposed = sizes[p.target], _transposed(p, sizes)
    if p.dense:
        return size, np.broadcast_to(np.arange(size), p.weight_shape)
    uses = np.maximum(transposed(np.ones(size))[1], 1)
    for count in size // (1 + np.flatnonzero(size % np.arange(1, size) == 0)):
        channel = np.arange(size) // (size // count)
        mean, mean_square = (transposed(channel**power)[1] / uses for power in (1, 2))
        if np.array_equal(mean_square, mean**2):  # no weight is used by two channels
            return int(count), mean.astype(int)
    return 1, np.zeros(p.weight_shape, int)


def _transposed(p: Projection, sizes: Mapping[str, int]) -> Callable[..., Any]:
    """From a number per target, to their sums per source and per weight, where every source sends 1."""

    def transposed(per_target: np.ndarray, weights: Any = 1) -> Any:
        weights = np.full(p.weight_shape, weights, float)
        with jax.enable_x64(True):
            return jax.device_get(_pull_back(p, weights, per_target.astype(float), sizes[p.source]))

    return transposed


@functools.partial(jax.jit, static_argnames="sources")
def _pull_back(p: Projection, weights: Any, per_target: Any, sources: int) -> Any:
    def product(signal: Any, weights: Any) -> Any:
        wiring, ordered = p.wire(sources, len(per_target), weights)
        wiring = wiring if len(p.delays) == 1 else wiring.with_taps(np.zeros((1, len(p.delays)), np.int32))
        return wiring.product(signal[None], ordered)[0]

    return jax.vjp(product, jnp.ones(sources), weights)[1](per_target)
