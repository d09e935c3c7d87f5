"""How wide an accumulator must be for a network's sums to be exact."""

import functools
import math
from typing import Any

import numpy as np

from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.engine.encoding import encode
from jaxsnn.engine.feeds import Inputs, narrowest_kind
from jaxsnn.network.events import Events
from jaxsnn.network.network import Network
from jaxsnn.network.poisson import Poisson


def accumulator_bits(net: Network, inputs: Inputs, fmt: Fixed) -> int:
    """The bits, with the sign, that hold every synaptic sum of a neuron and two words more: a leak and a bias.

    That is so whichever sources fire, and in any order of adding. A real-valued source's products must
    fit before they are rounded. Weights are in the state's format.
    """
    sizes, word = net.sizes, -fmt.state.low
    encoded = encode(net, fmt)
    peaks = {name: p.model.most_spikes if p.output == "spikes" else None for name, p in encoded.populations.items()}
    peaks |= {name: _highest_count(source, fmt) for name, source in inputs.sources.items()}
    sums, products = dict.fromkeys(net.populations, 2 * word), [0]
    for p in encoded.projections.values():
        largest = functools.reduce(np.maximum, (np.abs(x, dtype=np.int64) for x in p.extreme_weights()))
        wiring, weights = p.wire(sizes[p.source], sizes[p.target], largest)
        load, peak = int(wiring.largest_load(weights)), peaks[p.source]
        if peak is None:
            products.append(load * word)
        sums[p.target] += math.ceil(load * word * fmt.state.resolution) if peak is None else load * peak
    return max(*sums.values(), *products).bit_length() + 1


def _highest_count(source: Any, fmt: Fixed) -> int | None:
    """The most spikes that a channel has in a step; None for real values."""
    if isinstance(source, Poisson):
        return source.highest
    if source.dtype == bool:
        return 1
    if isinstance(source, Events):
        return int(np.unique([source.step, source.sample, source.neuron], axis=1, return_counts=True)[1].max())
    return None if narrowest_kind(source, fmt) is None else max(int(source.max()), -int(source.min()))
