"""How the vendors' tools put a float network input → "hidden" → "out" into their chips' words. It has no biases."""

from typing import Any

import numpy as np

import jaxsnn as snn
from jaxsnn.chips import LoihiNeuron, XyloNeuron

LAVA_SCALE = 64  # lava-dl's default


def rockpool(net: snn.Network, per_neuron: bool) -> snn.Network:
    """Rockpool's mapper, and then its `channel_quantize` or its `global_quantize`.

    The readout is read by its voltage, so it keeps one scale and gets the highest threshold.
    """
    populations, projections = {}, {}
    for name, model in net.populations.items():
        readout = model.output == "v"
        # Rockpool's float neuron decays a current before the voltage hears it, so its weights are that much larger.
        incoming = {key: p.weights / model.current_decay for key, p in net.projections.items() if p.target == name}
        peaks = np.abs(np.concatenate(list(incoming.values()))).max(0)
        scale = 127 / (peaks if per_neuron and not readout else peaks.max())
        populations[name] = XyloNeuron(
            model.size,
            dash_mem=_dash(model.decay),
            dash_syn=_dash(model.current_decay),
            threshold=2**15 - 1 if readout else np.round(model.threshold * scale),
            readout=readout,
            sends=model.output,
        )
        for key, weights in incoming.items():
            source = net.projections[key].source
            projections[key] = snn.Dense(source, name, np.round(weights * scale), int(source != "input"))
    return snn.Network(populations, projections)


def lava(net: snn.Network) -> snn.Network:
    """lava-dl's `slayer`: one fixed scale for thresholds and weights, even mantissas, and decays in 12 bits."""
    populations = {
        name: LoihiNeuron(
            model.size,
            du=np.round(4096 * (1 - model.current_decay)) - 1,
            dv=np.round(4096 * (1 - model.decay)),
            vth=2**17 - 1 if model.output == "v" else np.floor(model.threshold * LAVA_SCALE),
            sends=model.output,
        )
        for name, model in net.populations.items()
    }
    projections = {
        name: snn.Dense(p.source, p.target, (2 * np.round(p.weights * LAVA_SCALE / 2)).clip(-256, 254), 1)
        for name, p in net.projections.items()
    }
    return snn.Network(populations, projections)


def _dash(decay: Any) -> np.ndarray:
    """round(log2(τ / dt)), where decay = exp(−dt / τ)."""
    return np.round(np.log2(-1 / np.log(decay)))
