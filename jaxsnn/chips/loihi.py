"""Loihi as a chip: its weights, its limits, and how float layers are put into its words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jaxsnn._util.pytree import array_module, evolve
from jaxsnn.chips.chip import Chip
from jaxsnn.chips.integers import exponent_of
from jaxsnn.chips.layers import Layer, MappedLayer
from jaxsnn.chips.loihi_neuron import DECAY_BITS, INPUT_SHIFT, LARGEST, LoihiNeuron
from jaxsnn.network.network import Network

EXPONENTS = (-8, 7)
LONGEST_DELAY = 63  # of a synapse, beyond the step that every projection takes
_LARGEST_MANTISSA = 254
_HEADROOM = 16  # thresholds that a mapped voltage can hold
_MIXED, _EXCITATORY, _INHIBITORY = 1, 2, 3  # Lava's SignMode


@dataclass(frozen=True)
class Loihi(Chip):
    """Intel's Loihi, with the standard LIF neuron. Its name is "loihi".

    A projection's weights are mantissas, its `scale` is 2^exponent, and its delay includes the step that it always
    takes. How many cores a network would need is not checked.

    Args:
        surrogate: As for `Chip`.
    """

    neuron: ClassVar[Any] = LoihiNeuron
    state_bits: ClassVar[int] = 24

    def round_weights(self, weights: Any) -> Any:
        """A projection with both signs spends its lowest bit on the sign, which leaves the even numbers."""
        xp = array_module(weights)
        whole = xp.round(weights).clip(-256, 255)
        low, high = whole.min(initial=0), whole.max(initial=0)
        return xp.where((low < 0) & (high > 0) | (low < -255), 2 * xp.round(weights / 2).clip(-128, 127), whole)

    def delay_range(self, from_input: bool) -> tuple[int, int]:
        return 1, 1 + LONGEST_DELAY

    def check(self, net: Network) -> None:
        for name, population in net.populations.items():
            words = population.words()
            for word in "du", "dv", "vth":
                if (count := len(np.unique(words[word]))) > 1:
                    raise ValueError(f"{name}.{word} has {count} different values; {self} has one for a population")
        for name, p in net.projections.items():
            if not EXPONENTS[0] <= exponent_of(p) <= EXPONENTS[1]:
                raise ValueError(f"projection {name!r} has the exponent {exponent_of(p)}; {self} allows -8 to 7")
            if exponent_of(p) < 0 and len(p.delays) > 1:
                raise ValueError(f"projection {name!r} has a scale below 1; {self} then needs a projection per delay")

    def map_layers(self, layers: Mapping[str, Layer]) -> dict[str, MappedLayer]:
        return {name: self._map_layer(layer) for name, layer in layers.items()}

    def _map_layer(self, layer: Layer) -> MappedLayer:
        layer.use_reset("zero")
        whole = 2**DECAY_BITS
        dv = int(np.clip(round(whole * np.median(layer.leak)), 0, whole - 1))
        du = int(np.clip(round(whole * np.median(layer.current_leak)), 1, whole)) - 1
        of_bias, of_weights = layer.use_leaks(dv / whole, (du + 1) / whole)

        # All neurons share vth, so each one's numbers are measured against its own threshold.
        level = np.full(layer.size, layer.reach.max() / _HEADROOM) if layer.threshold is None else layer.threshold
        peaks = {name: peak for name, x in layer.peaks.items() if (peak := np.max(x * of_weights / level))}
        bias = layer.bias * of_bias / level * 2**INPUT_SHIFT
        limits = [LARGEST // _HEADROOM >> INPUT_SHIFT, (4095 << 7) / max(np.abs(bias).max(), 1)]
        if peaks:  # the weakest projection fills its mantissas, and the others take exponents
            limits += [_LARGEST_MANTISSA / min(peaks.values()), (_LARGEST_MANTISSA << 7) / max(peaks.values())]
        if (vth := int(min(limits))) < 1:
            raise ValueError(
                f"the weights or the bias of {layer.name!r} are {1 / min(limits):.3g} times what {self} holds"
            )

        bias_exp = _exponent_for(np.abs(bias * vth), 4095)
        neurons = LoihiNeuron(
            layer.size,
            du=du,
            dv=dv,
            # The chip fires only above its threshold, so a voltage that need only reach it gets a lower one.
            vth=LoihiNeuron.ranges["vth"][1] if layer.threshold is None else vth - (not layer.strict),
            bias_mant=np.round(bias * vth / 2.0**bias_exp),
            bias_exp=bias_exp,
            unit=level / (vth << INPUT_SHIFT),
            sends="v" if layer.threshold is None else "spikes",
        )
        exponents = {name: int(_exponent_for(peak * vth, _LARGEST_MANTISSA)) for name, peak in peaks.items()}
        return MappedLayer(neurons, of_weights * vth / level, exponents)

    def words(self, net: Network) -> dict[str, Any]:
        """By "NAME.argument", for Lava's `LIF` and its `Dense` or `DelayDense`. Matrices are [target, source]."""
        words: dict[str, Any] = {}
        for name, population in net.populations.items():
            own = {key: x[0] if key in ("du", "dv", "vth") else x for key, x in population.words().items()}
            words |= {f"{name}.{key}": x for key, x in {"shape": np.array([population.size]), **own}.items()}
        for name, p in net.projections.items():
            pre, post, mantissas, delays = evolve(p, weights=self.round_weights(np.asarray(p.weights))).synapses()
            shape = net.sizes[p.target], net.sizes[p.source]
            if (self.round_weights(mantissas) != mantissas).any():  # as where poolings overlap
                raise ValueError(f"the weights of projection {name!r} add up to more than one of Lava's matrices holds")
            if len(np.unique(np.ravel_multi_index((post, pre), shape))) < len(pre):
                raise ValueError(f"projection {name!r} joins a pair of neurons twice; Lava's matrices hold it once")
            matrices = np.zeros((2, *shape), np.int16)
            matrices[:, post, pre] = mantissas, delays - 1
            low, high = mantissas.min(initial=0), mantissas.max(initial=0)
            sign_mode = _EXCITATORY if low == 0 else _INHIBITORY if high == 0 and low > -256 else _MIXED
            own = {"weights": matrices[0], "weight_exp": exponent_of(p), "num_weight_bits": 8, "sign_mode": sign_mode}
            own |= {"delays": matrices[1]} if p.delays != (1,) else {}
            words |= {f"{name}.{key}": x for key, x in own.items()}
        return words


def _exponent_for(size: Any, largest: int) -> np.ndarray:
    """The lowest exponent, from 0, at which the mantissa of `size` rounds to at most `largest`."""
    return np.ceil(np.log2(np.maximum(size / (largest + 0.25), 1))).astype(int)
