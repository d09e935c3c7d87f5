"""NIR's neuron nodes as the engine's models, by the rules of the tool that wrote them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsnn._util import checks
from jaxsnn.io.nir.graph import GraphNode, per_element
from jaxsnn.io.nir.settings import RESETS, Reading
from jaxsnn.io.nir.sources import Rule, Stage
from jaxsnn.models.cuba import CubaLeaky, CubaLIF
from jaxsnn.models.lif import LIF, Leaky
from jaxsnn.network.network import Network
from jaxsnn.network.neuron import Neuron

NEURONS: dict[str, type[Neuron]] = {
    "I": Leaky,
    "LI": Leaky,
    "CubaLI": CubaLeaky,
    "IF": LIF,
    "LIF": LIF,
    "CubaLIF": CubaLIF,
    "Threshold": LIF,
}
_FIELDS = ("r", "tau", "tau_mem", "tau_syn", "w_in", "v_leak", "v_threshold", "v_reset", "threshold")
# What a node means by leaving a field out. An integrator has no τ and no v_leak.
_DEFAULTS = {"w_in": 1.0, "v_reset": 0.0}
_INTEGRATOR_DEFAULTS = _DEFAULTS | {"tau": np.inf, "v_leak": 0.0}


def neuron_shape(node: GraphNode, arriving: tuple[int, ...] | None) -> tuple[int, ...]:
    """That of the signal which arrives, if there is one, unless the parameters say more. snnTorch writes scalars."""
    own = max((np.shape(node.fields[key]) for key in _FIELDS if key in node.fields), key=math.prod, default=())
    return (own or (1,)) if arriving is None or (math.prod(own) == math.prod(arriving) > 1) else arriving


def discretize(
    name: str, nodes: dict[str, GraphNode], shape: tuple[int, ...], offset: np.ndarray, reading: Reading
) -> tuple[Neuron, np.ndarray]:
    """The population of the neuron node `name`, and the factor on each neuron's input weights.

    `offset` is each neuron's constant input, which is folded into the population's bias.
    """
    node = nodes[name]
    values = {**(_INTEGRATOR_DEFAULTS if node.kind in ("I", "IF") else _DEFAULTS), **node.fields}
    if name in reading.resets and not isinstance(reading.resets[name], str):
        values["v_reset"] = reading.resets[name]

    def read(field: str) -> np.ndarray:
        return per_element(field, np.asarray(node._replace(fields=values).field(field), np.float64), shape)

    options: dict[str, Any] = {}
    if node.kind == "Threshold":
        fields, gain = {"decay": np.zeros(1), "bias": offset, "threshold": read("threshold")}, np.ones_like(offset)
        options = {"strict": True, "reset": "none"}
    else:
        fields, gain = _dynamics(node.kind, read, offset, reading)
        start = [field for field in reading.tool.start if field in node.fields or field == "v_reset"]
        if start and read(start[0]).any():
            fields["initial_v"] = read(start[0])
    if name in reading.resets:
        options = {"strict": bool(node.notes.get("strict", reading.tool.strict)), **_reset(name, nodes, reading)}
        options["max_spikes"] = int(node.notes.get("max_spikes", reading.max_spikes))
        # `to_nir` writes a threshold that need only be reached as the number just below it.
        lowered = "strict" in node.notes and not options["strict"]
        fields["threshold"] = np.nextafter(read("v_threshold"), np.inf) if lowered else read("v_threshold")
        if reading.min_v is not None:
            fields["min_v"] = np.full(1, reading.min_v)
        if options["reset"] == "zero" and read("v_reset").any():
            fields["reset_value"] = read("v_reset")
        if reading.source == "norse-1.1.0" and reading.resets[name] == "zero" and np.any(read("v_threshold") < 0):
            raise ValueError(f"its threshold is below 0, and Norse 1.1.0 omits v_reset; give it: --reset {name}=VALUE")
    shared = {key: value[0] if (value == value[0]).all() else value for key, value in fields.items()}
    with checks.trusting():
        return NEURONS[node.kind](math.prod(shape), **shared, **options), checks.reals("the input gain", gain)


def without_round_off(net: Network) -> Network:
    """Undo the round-off of a trip through time constants, which would turn a weight of 1 into 0.9999999999999999.

    Each number that is within round-off of a float32 or of a short decimal is set to it.
    """

    def restored(value: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            for short in np.round(value, 12), value.astype(np.float32):
                value = np.where(np.isclose(short, value, rtol=1e-15, atol=0), short, value)
        return value

    scaled = (".weights", ".bias", "decay")
    with checks.trusting():
        return net.with_params(
            {path: restored(np.asarray(x)) for path, x in net.params().items() if path.endswith(scaled)}
        )


def _dynamics(
    kind: str, read: Callable[[str], np.ndarray], offset: np.ndarray, reading: Reading
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The decays and biases of a population, and the factor on its input."""
    if kind not in reading.tool.stages:
        raise ValueError(f"{reading.source} writes no such node; check the source")

    def leak_and_gain(rule: Rule, tau_field: str, r_field: str) -> tuple[np.ndarray, np.ndarray]:
        tau = read(tau_field) / reading.dt if reading.tool.tau_times_dt else read(tau_field)
        stage = Stage(tau_field, tau, read(r_field), reading.dt)
        leak = rule.leak(stage)
        if rule.writes and (wrong := ~np.isclose(stage.r, rule.writes(stage), rtol=1e-4, atol=1e-6)).any():
            raise ValueError(
                f"{r_field} is {stage.r[wrong][0]:g}, where {reading.source} at a dt of {reading.dt:g} writes "
                f"{rule.writes(stage)[wrong][0]:g}; check the source and dt"
            )
        return leak, rule.gain(stage)

    membrane, *current = reading.tool.stages[kind]
    leak, gain = leak_and_gain(membrane, "tau_mem" if current else "tau", "r")
    fields = {"decay": 1 - leak, "bias": leak * read("v_leak")}
    if not current:
        return fields | {"bias": fields["bias"] + gain * offset}, gain
    # The engine's current is the tool's times the membrane's gain: what it adds to v in a step.
    current_leak, current_gain = leak_and_gain(current[0], "tau_syn", "w_in")
    gain = gain * current_gain
    fields["current_decay"] = 1 - current_leak
    return fields | ({"current_bias": gain * offset} if offset.any() else {}), gain


def _reset(name: str, nodes: dict[str, GraphNode], reading: Reading) -> dict[str, Any]:
    """The options that give a population its reset."""
    mode = reading.resets[name]
    # snnTorch names the two nodes of a recurrent layer so.
    recurrent = name.endswith(".lif") and f"{name.removesuffix('lif')}w_rec" in nodes
    synaptic = nodes[name].kind == "CubaLIF"
    if mode == "snntorch-zero" and (recurrent or synaptic):
        return {"reset": "zero", "refractory": 2}  # All its neurons but Leaky also lose the next step's input.
    if mode == "snntorch-subtract-no-delay" and recurrent and synaptic:
        return {"reset": "subtract_late"}  # reset_delay has no effect on RSynaptic.
    return {"reset": RESETS[mode] if isinstance(mode, str) else "zero"}
