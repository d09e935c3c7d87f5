"""Xylo as a chip: its limits, and how spikes reach a current that saturates after each source."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.pytree import evolve, is_traced, static
from jaxsnn.chips import xylo_mapping
from jaxsnn.chips.chip import Chip
from jaxsnn.chips.integers import Weights
from jaxsnn.chips.layers import Layer, MappedLayer
from jaxsnn.chips.xylo_neuron import HIGH, LOW, MOST_INPUT_SPIKES, MOST_SPIKES, Delivery, XyloNeuron
from jaxsnn.chips.xylo_words import order_on_chip, rockpool_words
from jaxsnn.network.network import Network
from jaxsnn.network.projection import Projection
from jaxsnn.network.wiring import Matrix


class Limits(NamedTuple):
    inputs: int
    hidden: int
    outputs: int
    currents: int
    fan_out: int
    mean_fan_out: int  # for each current, over all of the chip's hidden neurons
    edge: int  # hidden neurons that the input can reach, and that the readout can hear


LIMITS = {
    "audio2": Limits(16, 1000, 8, 2, 64, 32, 1000),
    "audio3": Limits(16, 992, 32, 2, 1024, 32, 128),
    "imu": Limits(16, 496, 16, 1, 512, 64, 128),
}


class _Wiring(Matrix):
    most: int = static(kw_only=True)  # spikes of one source in a step
    rank: int = static(kw_only=True)  # of the source, in the order that the chip delivers
    may_saturate: bool = static(kw_only=True)


class _Synapses(Projection):
    """A matrix with what `Xylo.collect` must know of it."""

    wiring: Any

    def wire(self, sources: int, targets: int, weights: Any) -> tuple[Matrix, Any]:
        return self.wiring, weights


@dataclass(frozen=True)
class Xylo(Chip):
    """SynSense's Xylo. Its names are "xylo-audio2", "xylo-audio3", "xylo-imu" and "xylo".

    A projection's weights are 8-bit words, and its `scale` is 2^shift. Its delay is 0 from an input, and else 1.

    Args:
        model: "audio2", "audio3" or "imu", whose limits a network must keep. None has the rules without the limits.
        surrogate: As for `Chip`.
    """

    model: str | None = None

    neuron: ClassVar[Any] = XyloNeuron
    state_bits: ClassVar[int] = 16
    has_matrices_only: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.model is not None:
            checks.one_of("the model of Xylo", self.model, LIMITS)

    @property
    def name(self) -> str:
        return f"xylo-{self.model}" if self.model else "xylo"

    def delay_range(self, from_input: bool) -> tuple[int, int]:
        return (0, 0) if from_input else (1, 1)

    def map_layers(self, layers: Mapping[str, Layer]) -> dict[str, MappedLayer]:
        return xylo_mapping.map_layers(layers)

    def check(self, net: Network) -> None:
        words = rockpool_words(net, self.round_weights)
        if self.model is None:
            return
        limits, synapses = LIMITS[self.model], words["weights_rec"] != 0
        two = synapses[..., 1].any() or words["weights_in"][..., 1].any()
        needs = {
            "input channels": (len(words["weights_in"]), limits.inputs),
            "hidden neurons": (len(synapses), limits.hidden),
            "output neurons": (words["weights_out"].shape[1], limits.outputs),
            "currents in a neuron": (1 + two, limits.currents),
            "hidden neurons that the input reaches": (words["weights_in"].shape[1], limits.edge),
            "hidden neurons that the readout hears": (len(words["weights_out"]), limits.edge),
            "synapses from one hidden neuron to others": (synapses.sum((1, 2)).max(), limits.fan_out),
            "synapses among hidden neurons": (synapses.sum((0, 1)).max(), limits.mean_fan_out * limits.hidden),
        }
        if over := [f"{need:,} {what} (at most {most:,})" for what, (need, most) in needs.items() if need > most]:
            raise ValueError(f"the network does not fit {self.name}: it has {', and '.join(over)}")

    def words(self, net: Network) -> dict[str, Any]:
        """The arguments of Rockpool's `XyloSim.from_specification`."""
        words = rockpool_words(net, self.round_weights)
        if self.model and LIMITS[self.model].currents == 1:
            del words["dash_syn_2"]
            words |= {name: words[name][..., :1] for name in ("weights_in", "weights_rec")}
        return words

    def adapt(self, net: Network) -> Network:
        net = super().adapt(net)
        order, projections = order_on_chip(net), {}
        for name, p in net.projections.items():
            most, rank, may_saturate = _most(net, p), order.index(p.source), _may_saturate(net, p)
            wiring = _Wiring(net.sizes[p.source], "events", most=most, rank=rank, may_saturate=may_saturate)
            projections[name] = evolve(object.__new__(_Synapses), **vars(p), wiring=wiring)
        return evolve(net, projections=projections)

    def collect(self, weights: Weights, wiring: Any, signal: Any) -> Any:
        if signal.dtype != bool and wiring.most < MOST_SPIKES:
            signal = jnp.minimum(signal, wiring.most)
        total = super().collect(weights, wiring, signal)
        if not wiring.may_saturate:
            return total
        counts, span = self.counts(signal), HIGH - LOW
        floor = LOW + wiring.within(0, span).product(counts, weights.words)
        ceiling = HIGH + wiring.within(-span, 0).product(counts, weights.words)
        return [Delivery(wiring.rank, total, floor, ceiling)]

    def add(self, a: Any, b: Any) -> Any:
        """Deliveries are kept apart, for the neuron to apply one by one."""
        return a + b if isinstance(a, list) else super().add(a, b)


def _most(net: Network, projection: Projection) -> int:
    """The most spikes that one of its sources can send in a step."""
    return MOST_SPIKES if projection.source in net.populations else MOST_INPUT_SPIKES


def _may_saturate(net: Network, projection: Projection) -> bool:
    """False where no input can take the projection's current out of range, so that a plain sum is the same.

    If at most `load` arrives in a step, a current that then loses i >> dash stays within (load + 1) 2^dash.
    """
    second = projection.port == "current2"
    alike = [p for p in net.projections.values() if (p.target, p.port == "current2") == (projection.target, second)]
    dash = vars(net.populations[projection.target])["dash_syn2" if second else "dash_syn"]
    if is_traced((alike, dash)):
        return True
    steps = [_most(net, p) * p.weights * (1 if p.scale is None else p.scale) for p in alike]
    load = np.max([sum((sign * x).clip(0).sum(-2) for x in steps) for sign in (1, -1)], axis=0)
    return bool(np.any((load + 1) * 2.0**dash > HIGH))
