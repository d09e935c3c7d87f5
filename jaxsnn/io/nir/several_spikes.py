"""Guards for tools whose neurons fire ⌊u / threshold⌋ spikes in a step. The engine's fire at most one.

The two agree exactly for as long as u stays below twice the threshold.
"""

from typing import Any

import numpy as np

from jaxsnn.drivers.simulation import simulate
from jaxsnn.engine.feeds import check_inputs
from jaxsnn.io.nir.settings import Reading
from jaxsnn.network.network import Network

_RECORDED_AT_ONCE = 2 * 10**7  # values of u


def refuse_if_possible(net: Network, reading: Reading) -> None:
    """Refuse `LIF` populations that some input between 0 and 1 could drive to twice their threshold.

    Args:
        net: The imported network.
        reading: How it was read.

    Returns:
        Nothing. The refusal is a ValueError that names the node.
    """
    for name in reading.several_spikes:
        model = net.populations[name]
        after_reset = np.inf if model.reset == "none" else 0 if model.reset_value is None else model.reset_value
        highest = np.maximum(model.threshold, after_reset) * model.decay + model.bias + _highest_input(net, name)
        if not np.all(highest <= 2 * model.threshold):
            raise _refusal(reading, name, "could fire")


def refuse_if_reached(net: Network, inputs: Any, reading: Reading | None) -> None:
    """Refuse `inputs` if they drive a neuron to twice its threshold. That takes a run in float64.

    Args:
        net: The imported network.
        inputs: As `simulate` takes them: [steps, channels] or [samples, steps, channels].
        reading: How the network was read, or None if it is not from a NIR file.

    Returns:
        Nothing. The refusal is a ValueError that names the node.
    """
    if reading is None or not (names := reading.several_spikes):
        return
    inputs = check_inputs(net, inputs, None)
    samples = max(1, _RECORDED_AT_ONCE // (inputs.steps * sum(net.sizes[name] for name in names)))
    for part in (inputs[k : k + samples] for k in range(0, inputs.batch[0], samples)) if inputs.batch else [inputs]:
        traces = simulate(net, part, "float64", record=[f"{name}.u" for name in names]).traces
        for name in names:
            if np.any(traces[f"{name}.u"] >= 2 * net.populations[name].threshold):
                raise _refusal(reading, name, "would, on this input, fire")


def _highest_input(net: Network, name: str) -> np.ndarray:
    total = np.zeros(net.sizes[name])
    for p in net.projections.values():
        if p.target != name:
            continue
        if p.source in net.populations and net.populations[p.source].output != "spikes":
            return total + np.inf
        _, post, weights, _ = p.synapses()
        total += np.bincount(post, np.maximum(weights, 0), len(total))
    return total


def _refusal(reading: Reading, name: str, verb: str) -> ValueError:
    return ValueError(
        f"NIR node {name!r} {verb} several spikes in a step in {reading.source}, and jaxsnn's neurons fire at most "
        "one; if its neurons were built to fire once, pass single_spike=True (--single-spike)"
    )
