"""A network as a layer of a flax model."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.drivers.simulation import simulate
from jaxsnn.network.network import Network
from jaxsnn.train.selection import WEIGHTS, select


class SpikingLayer(nn.Module):
    """A network as a flax module, called as `layer(inputs, lengths=None, seed=None)` with the arguments of `simulate`.

    It takes [batch, steps, channels], and gives [batch, steps, neurons], or with `mean` [batch, neurons]. Spike
    counts by population are sown as "counts" in the "intermediates" collection.

    Args:
        net: The network, not quantized.
        output: The variable to give, such as "out.spikes" or "out.v".
        arithmetic: "float32", "float64", a `Float` with your surrogate, or an `Aware`.
        trainable: Paths or globs of the leaves that become the module's parameters. They start as in `net`.
        mean: Give the mean over the steps.
        backend: As in `simulate`.
    """

    net: Network
    output: str
    arithmetic: str | Arithmetic = "float32"
    trainable: str | tuple[str, ...] = WEIGHTS
    mean: bool = False
    backend: str | None = None

    @nn.compact
    def __call__(self, inputs: Any, lengths: Any = None, seed: Any = None) -> Array:
        initial = self.net.params()
        params = {
            path: self.param(path, lambda key, path=path: jnp.asarray(initial[path]))
            for path in select(initial, self.trainable, "trainable")
        }
        wanted: dict[str, Any] = {"mean" if self.mean else "record": self.output}
        run = simulate(
            self.net.with_params(params),
            inputs,
            self.arithmetic,
            lengths=lengths,
            seed=seed,
            backend=self.backend,
            **wanted,
        )
        self.sow("intermediates", "counts", run.counts)
        values = jnp.asarray((run.means if self.mean else run.traces)[self.output]) * 1.0
        if self.mean or lengths is None:
            return values
        in_time = jnp.indices(values.shape[:-1])[-1] < jnp.asarray(lengths)[..., None]
        return jnp.where(in_time[..., None], values, 0)
