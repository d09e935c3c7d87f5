"""Classifiers for spoken digits in SHD's layout: the plain one of the robustness study, and stronger ones."""

import itertools

import numpy as np

from jaxsnn._util import checks
from jaxsnn.models.adaptive import AdaptiveLIF
from jaxsnn.models.lif import LIF, Leaky
from jaxsnn.network.learnt_delays import LearntDelays
from jaxsnn.network.network import Network
from jaxsnn.network.neuron import Neuron
from jaxsnn.network.projection import Projection
from jaxsnn.network.projections import Dense

NETWORKS = ("plain", "adaptive", "delays")
LONGEST_DELAY = 8  # the most that one kernel takes by default
ADAPTIVE_BOUNDS = {"decay": (0.0, 0.99), "adaptation_decay": (0.0, 0.99), "coupling": (0.0, 0.9), "jump": (0.0, 2.0)}
"""The trainable parameters of the adaptive neurons, and the ranges in which they are stable."""


def spoken_digits_network(
    network: str = "plain", seed: int = 0, classes: int = 20, hidden: tuple[int, ...] = (256, 128), channels: int = 700
) -> Network:
    """An untrained classifier: `channels` → "hidden1" → "hidden2" … → a leaky "out".

    Args:
        network: "plain" layers are LIF. "adaptive" ones are recurrent, and every neuron has its own time constants.
            "delays" has such neurons with no loops, and a learnt delay for each that feeds another hidden layer.
        seed: Of the weights, the time constants and the delays.
        classes: The size of "out".
        hidden: The size of each hidden layer.
        channels: The width of the input.

    Returns:
        A `Network` that takes [*batch, steps, channels]. The mean of "out.v" is the logit.
    """
    checks.one_of("network", network, NETWORKS)
    random = np.random.default_rng(checks.whole_number("seed", seed))
    layers = {f"hidden{number}": size for number, size in enumerate(hidden, 1)}
    sizes = {"input": channels, **layers, "out": classes}

    def dense(source: str, target: str, delay: int = 0) -> Dense:
        weights = random.normal(0, sizes[source] ** -0.5, (sizes[source], sizes[target]))
        return Dense(source, target, weights, delay, route="matrix" if delay else "events")

    def adaptive(size: int) -> AdaptiveLIF:
        ranges = {"decay": (0.4, 0.9), "adaptation_decay": (0.8, 0.98), "coupling": (0, 0.3), "jump": (0, 0.5)}
        return AdaptiveLIF(size, **{name: random.uniform(*ends, size) for name, ends in ranges.items()})  # type: ignore[arg-type]

    def forward(source: str, target: str) -> Projection:
        plain = dense(source, target)
        if network != "delays" or not {source, target} <= layers.keys():
            return plain
        delay = random.uniform(0, LONGEST_DELAY, sizes[source])
        return LearntDelays(source, target, plain.weights, delay, longest=LONGEST_DELAY, route="events")

    projections = {f"to_{target}": forward(source, target) for source, target in itertools.pairwise(sizes)}
    if network == "adaptive":
        projections |= {f"within_{name}": dense(name, name, delay=1) for name in layers}
    populations: dict[str, Neuron] = {
        name: LIF(size) if network == "plain" else adaptive(size) for name, size in layers.items()
    }
    return Network({**populations, "out": Leaky(classes)}, projections)
