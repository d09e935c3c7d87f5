"""NIR's neurons, which are differential equations, as the engine's models under forward Euler."""

import math
from typing import Any

import numpy as np

from jaxsnn._util import checks
from jaxsnn.io.nir.graph import GraphNode, per_element
from jaxsnn.models.cuba import CubaLeaky, CubaLIF
from jaxsnn.models.lif import LIF, Leaky
from jaxsnn.network.neuron import Neuron

NEURONS: dict[str, type[Neuron]] = {
    "I": Leaky,
    "LI": Leaky,
    "CubaLI": CubaLeaky,
    "IF": LIF,
    "LIF": LIF,
    "CubaLIF": CubaLIF,
}
_FIELDS = ("r", "tau", "tau_mem", "tau_syn", "w_in", "v_leak", "v_threshold", "v_reset")


def neuron_shape(node: GraphNode, arriving: tuple[int, ...] | None) -> tuple[int, ...]:
    """That of the signal which arrives, unless the parameters say more. snnTorch writes scalars."""
    own = max((np.shape(node.fields[key]) for key in _FIELDS if key in node.fields), key=math.prod, default=())
    return (own or (1,)) if arriving is None or (math.prod(own) == math.prod(arriving) > 1) else arriving


def recorded_options(node: GraphNode) -> dict[str, Any]:
    """What `to_nir` noted in the node's metadata, since NIR has no field for it."""
    noted = node.fields.get("metadata", {}).get("jaxsnn", {})
    return {name: kind(noted[name]) for name, kind in (("reset", str), ("strict", bool)) if name in noted}


def looks_like_snntorch(node: GraphNode) -> bool:
    """Its exporter sets R = τ / 0.1 ms."""
    tau = node.fields.get("tau", node.fields.get("tau_mem"))
    unmarked = node.kind in ("LIF", "CubaLIF") and not recorded_options(node)
    return unmarked and np.allclose(tau, np.asarray(node.fields["r"]) * 1e-4, rtol=1e-5, atol=0)


def discretize(
    node: GraphNode, shape: tuple[int, ...], offset: np.ndarray, dt: float, options: dict[str, Any]
) -> tuple[Neuron, np.ndarray]:
    """The population, with the constant input `offset` folded in, and the factor on each neuron's input weights."""

    def read(field: str, default: float | None = None) -> np.ndarray:
        value = node.field(field) if default is None else node.fields.get(field, default)
        return per_element(field, np.asarray(value, np.float64), shape)

    def leak(tau_field: str, gain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """dt / τ, and `gain` times that."""
        tau = read(tau_field)
        expected = f"at least dt, {dt:g} s, so that the decay 1 − dt/τ is between 0 and 1"
        checks.refuse_where(tau_field, tau, ~(tau >= dt * (1 - 1e-6)), expected)
        # snnTorch writes a decay of 1 as an infinite τ with an infinite gain, which cancel.
        return np.minimum(dt / tau, 1), np.divide(
            gain * dt, tau, np.ones_like(tau), where=~(np.isinf(gain) & np.isinf(tau))
        )

    model = NEURONS[node.kind]
    fields: dict[str, np.ndarray] = {}
    if node.kind in ("I", "IF"):
        gain = read("r") * dt
        fields |= {"decay": np.ones(1), "bias": gain * offset}
    elif node.kind in ("LI", "LIF"):
        rate, gain = leak("tau", read("r"))
        fields |= {"decay": 1 - rate, "bias": rate * read("v_leak") + gain * offset}
    else:
        # The engine's current is NIR's times R dt / τ: what it adds to v in a step.
        (rate, gain), (current_rate, current_gain) = leak("tau_mem", read("r")), leak("tau_syn", read("w_in", 1.0))
        gain = gain * current_gain
        fields |= {"decay": 1 - rate, "bias": rate * read("v_leak"), "current_decay": 1 - current_rate}
        if offset.any():
            fields["current_bias"] = gain * offset
    if model.output == "spikes":
        options = {"strict": True, **recorded_options(node), **options}
        fields["threshold"] = read("v_threshold") if options["strict"] else np.nextafter(read("v_threshold"), np.inf)
        if options.get("reset", "zero") == "zero" and read("v_reset", 0.0).any():
            fields["reset_value"] = read("v_reset")
    shared = {name: value[0] if (value == value[0]).all() else value for name, value in fields.items()}
    spiking = options if model.output == "spikes" else {}
    return model(math.prod(shape), **shared, **spiking), checks.reals("the input gain", gain)
