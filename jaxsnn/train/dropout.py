"""Dropout: a copy of a network, for training, in which spikes get lost at random."""

import numbers
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsnn._util.pytree import evolve, static
from jaxsnn.arithmetic.ops import Ops
from jaxsnn.network.network import Network, check_network
from jaxsnn.network.neuron import Neuron, Operand
from jaxsnn.train.selection import select


def with_dropout(net: Network, dropout: Mapping[str, float]) -> Network:
    """A network that loses spikes at random, for a loss of your own. `Trainer(dropout=...)` calls it for you.

    A neuron whose spike is lost resets as usual, but the spike is neither delivered nor counted. The weights that
    leave its population are divided by 1 − probability, so their targets hear as much as before on average.
    Which spikes are lost follows from `simulate(seed=...)`, and is the same in every arithmetic and back end.

    Args:
        net: The network, not quantized. Its numbers may be traced.
        dropout: By the name of a spiking population, or a glob, the probability that a spike is lost.

    Returns:
        A network to run. Keep `net` itself to change, measure, quantize and save.

    Example:
        >>> net = snn.Network({"n": snn.LIF(1000, bias=1.0)})
        >>> lossy = snn.train.with_dropout(net, {"n": 0.25})
        >>> round(float(snn.simulate(lossy, steps=100, seed=1).counts["n"].mean()))
        75
    """
    lost = dropout_by_population(net, dropout)
    populations = {name: _Lossy(net.sizes[name], net.populations[name], chance) for name, chance in lost.items()}
    projections = {
        name: evolve(p, weights=p.weights / (1 - lost[p.source]))
        for name, p in net.projections.items()
        if p.source in lost
    }
    return evolve(net, populations=net.populations | populations, projections=net.projections | projections)


def dropout_by_population(net: Network, dropout: Mapping[str, float]) -> dict[str, float]:
    """The probabilities above 0, checked. Where several patterns match a population, the last one counts."""
    check_network(net)
    if net.encoding is not None:
        raise ValueError("dropout is for training; pass the network from before it was quantized")
    if not isinstance(dropout, Mapping):
        raise ValueError(f"dropout is {dropout!r}; expected probabilities by population, such as {{'hidden': 0.2}}")
    spiking = [name for name, model in net.populations.items() if model.output == "spikes"]
    chances: dict[str, float] = {}
    for pattern, chance in dropout.items():
        if not isinstance(chance, numbers.Real) or not 0 <= float(chance) < 1:
            raise ValueError(f"the dropout of {pattern!r} is {chance!r}; expected a probability from 0 to below 1")
        chances |= dict.fromkeys(select(spiking, pattern, "dropout, which is for spiking populations,"), float(chance))
    for name in (name for name, chance in chances.items() if chance and net.populations[name].arithmetic):
        raise ValueError(f"population {name!r} has a chip's neurons, which take no dropout; use it before mapping")
    return {name: chance for name, chance in sorted(chances.items()) if chance}


class _Lossy(Neuron):
    """Any spiking model, of whose spikes only some leave it."""

    model: Neuron
    chance: float = static()

    @property
    def ports(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.model.ports

    @property
    def conductances(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.model.conductances

    @property
    def most_spikes(self) -> int:
        return self.model.most_spikes

    def operands(self) -> Mapping[str, Operand]:
        return self.model.operands()

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return self.model.start(c)

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        results = self.model.step(ops, c, state, inputs)
        kept = ops.bits("dropout") >= np.uint32(int(self.chance * 2**32))
        return {**results, "spikes": jnp.where(kept, results["spikes"], jnp.zeros_like(results["spikes"]))}
