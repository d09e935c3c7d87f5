"""From a number of bits for each part of a network, to a rescaled network and formats that use those bits well."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.paths import owner_of
from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.formats import MAX_FRACTION_BITS, Format
from jaxsnn.network.network import Network
from jaxsnn.quant.clipping import clip
from jaxsnn.quant.linear_maps import channels_of_weights
from jaxsnn.quant.rescaling import LINEAR_MODELS, scaled_voltages

# The bits to try for each kind of choice, from the most down. A state's are in two parts: its "precision" is the bits
# of a word that holds all values seen, and its "headroom", 0 or less, takes bits off the top so that it saturates.
WIDTHS = {
    "weights": (16, 8, 7, 6, 5, 4, 3, 2),
    "precision": (22, 16, 14, 12, 11, 10, 9, 8, 7, 6, 5, 4),
    "headroom": (0, -1, -2, -3, -4, -5, -6),
    "coefficients": (14, 10, 8, 7, 6, 5, 4, 3, 2, 1),
}
_CLIPPING = np.geomspace(1, 0.1, 24)  # the parts of a channel's largest weight at which its words may end
_LARGEST_SPREAD = 4  # between the factors of one population. Each doubling costs its state a bit

Choice = tuple[str, str]  # the name of a population or a projection, and a key of WIDTHS
Widths = Mapping[Choice, int]


class Candidate(NamedTuple):
    """A network that is rescaled and clipped, but not yet rounded, with its formats."""

    net: Network
    format: Fixed


class Narrowing:
    """Builds candidates from `net`. `reach` has each neuron's largest value in a float run, by population."""

    def __init__(self, net: Network, reach: Mapping[str, np.ndarray], decision: str, base: Fixed) -> None:
        folded = {
            name: evolve(p, weights=np.asarray(p.weights, float) * (1 if p.scale is None else p.scale), scale=None)
            for name, p in net.projections.items()
        }
        self.net, self.reach, self.decision, self.base = evolve(net, projections=folded), reach, decision, base
        self.linear = [name for name, model in net.populations.items() if type(model) in LINEAR_MODELS]
        self.channels = {name: channels_of_weights(p, net.sizes) for name, p in folded.items()}
        self.factor = functools.cache(self._factor)
        choices = [(name, "weights") for name, p in folded.items() if p.weights.size]
        choices += [(name, kind) for name in self.linear for kind in ("precision", "headroom", "coefficients")]
        self.widest = {choice: WIDTHS[choice[1]][0] for choice in choices}

    @checks.trusting()
    def candidate(self, widths: Widths) -> Candidate:
        factors = self.factors(widths)
        params: dict[str, np.ndarray] = {}
        layers = {}
        for name in self.linear:
            voltages = scaled_voltages(self.net, name, factors[name])
            params |= voltages
            reach, needed = (self.reach[name] * factors[name]).max(), max(np.abs(x).max() for x in voltages.values())
            layers[f"{name}.state"] = _state_format(reach, needed, widths[name, "precision"], widths[name, "headroom"])
            operands = self.net.populations[name].operands().values()
            coefficients = np.concatenate([np.ravel(x) for role, x in operands if role == "coefficient"])
            layers[f"{name}.coefficients"] = _closest_format(coefficients, widths[name, "coefficients"])
        for name, p in self.net.projections.items():
            if (name, "weights") in widths:
                count, channel = self.channels[name]
                params[f"{name}.weights"] = weights = p.weights * factors[p.target].reshape(count, -1)[channel, 0]
                layers[f"{name}.weights"] = _closest_format(weights, widths[name, "weights"])
        fixed = Fixed(self.base.state, self.base.rounding, self.base.overflow, layers=layers)
        return Candidate(clip(self.net.with_params(params), fixed), fixed)

    def factors(self, widths: Widths) -> dict[str, np.ndarray]:
        """By population, each neuron's factor. The largest projection into it sets them."""
        found = {name: np.ones(model.size) for name, model in self.net.populations.items()}
        heard = {p.source for p in self.net.projections.values()}
        for name in self.linear:
            into = {key: p.weights.size for key, p in self.net.projections.items() if p.target == name}
            if any(into.values()) and (self.net.populations[name].output == "spikes" or name not in heard):
                largest = max(into, key=into.__getitem__)
                found[name] = self.factor(largest, widths[largest, "weights"])
        return found

    def _factor(self, name: str, bits: int) -> np.ndarray:
        """The factors with which each channel's weights lose the least on a grid whose step is a power of two."""
        p = self.net.projections[name]
        (finest, channel), model = self.channels[name], self.net.populations[p.target]
        count = math.gcd(*(self.channels[key][0] for key, q in self.net.projections.items() if q.target == p.target))
        if model.output != "spikes" or (owner_of(self.decision) == p.target and not self.decision.endswith(".spikes")):
            count = 1  # its values are compared with one another
        channel, weights = channel.ravel() // (finest // count), p.weights.ravel()
        words, largest = Format(bits, 0, signed=bool(weights.min() < 0)), np.zeros(count)
        np.maximum.at(largest, channel, np.abs(weights))
        if not largest.any():
            return np.ones(model.size)
        steps = _CLIPPING[:, None] * np.where(largest > 0, largest, largest.max()) / words.high
        errors = [np.bincount(channel, _squared_errors(weights, step[channel], words), count) for step in steps]
        step = steps[np.argmin(errors, 0), np.arange(count)]
        step = np.maximum(step, step.max() / _LARGEST_SPREAD)
        return np.repeat(2 ** np.floor(np.log2(step.max())) / step, model.size // count)


def _squared_errors(values: np.ndarray, step: Any, words: Format) -> np.ndarray:
    return (np.clip(np.rint(values / step), words.low, words.high) * step - values) ** 2


def _closest_format(values: np.ndarray, bits: int) -> Format:
    """Of the formats with so many bits, the one that changes `values` the least."""
    signed = bool(values.min() < 0)
    holds_all = math.frexp(np.abs(values).max())[1] + signed
    formats = [_format(holds_all - fewer, bits, signed) for fewer in range(4)]
    return min(formats, key=lambda fmt: _squared_errors(values, fmt.resolution, fmt).sum())


def _state_format(reach: float, needed: float, precision: int, headroom: int) -> Format:
    """A word that holds `reach`, less the headroom, but always the `needed` parameters and a little more."""
    holds_all = math.frexp(max(reach, 1.25 * needed))[1] + 1
    integer_bits = max(holds_all + headroom, math.frexp(1.25 * needed)[1] + 1 if needed else holds_all + headroom)
    return _format(integer_bits, max(2, precision - (holds_all - integer_bits)), True)


def _format(integer_bits: int, bits: int, signed: bool) -> Format:
    fraction_bits = max(-MAX_FRACTION_BITS, min(bits - integer_bits, MAX_FRACTION_BITS))
    return Format(bits - fraction_bits, fraction_bits, signed)
