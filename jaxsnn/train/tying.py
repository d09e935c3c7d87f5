"""Keeping a neuron parameter that has one value per channel so, though each neuron holds its own copy."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util.paths import owner_of
from jaxsnn._util.pytree import is_traced
from jaxsnn.network.network import Network
from jaxsnn.network.windows import per_channel


def tied_by_channel(net: Network, paths: Iterable[str]) -> tuple[tuple[str, int], ...]:
    """The parameters of feature maps that are the same throughout each channel, with the number of channels."""
    shapes = {p.target: p.maps["output_shape"] for p in net.projections.values() if p.maps}
    params, tied = net.params(), []
    for path in paths:
        channels, *extent = shapes.get(owner_of(path), (0,))
        if extent and not is_traced(params[path]) and per_channel(np.asarray(params[path]), channels) is not None:
            tied.append((path, channels))
    return tuple(tied)


def tie(values: Array, channels: int) -> Array:
    """`values`, of which each gets the gradient of its whole channel. An optimiser then moves them together."""
    totals = jnp.repeat(jnp.reshape(values, (channels, -1)).sum(1), jnp.size(values) // channels).reshape(values.shape)
    return lax.stop_gradient(values) + (totals - lax.stop_gradient(totals))
