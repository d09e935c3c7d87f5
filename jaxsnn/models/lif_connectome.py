"""A connectome as a network of LIF neurons, for comparing arithmetics at scale."""

from typing import TYPE_CHECKING

import numpy as np

from jaxsnn.models.lif import LIF
from jaxsnn.network.network import Network
from jaxsnn.network.projections import Sparse

if TYPE_CHECKING:
    from jaxsnn.data.connectome import Connectome

WEIGHT_PER_SYNAPSE = 0.002


def connectome_network(graph: "Connectome", seed: int = 0) -> Network:
    """A connectome of LIF neurons. A random fifth of them has a bias that makes them fire.

    Args:
        graph: A `Connectome`. Each of its synapses weighs 0.002 of the threshold, and takes one step.
        seed: Of which neurons are driven, and how strongly.

    Returns:
        A `Network` without input, of the population "brain" in the order of `graph.ids`, and the projection "synapses".
    """
    size, random = len(graph.ids), np.random.default_rng(seed)
    bias = np.zeros(size)
    driven = random.choice(size, round(0.2 * size), replace=False)
    bias[driven] = random.uniform(0.105, 0.15, len(driven))
    synapses = Sparse("brain", "brain", graph.pre, graph.post, graph.weights, delay=1, scale=WEIGHT_PER_SYNAPSE)
    return Network({"brain": LIF(size, decay=0.9, threshold=1.0, bias=bias)}, {"synapses": synapses})
