"""Changing the unit of a population's voltage, which changes none of its spikes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsnn._util import checks
from jaxsnn.models.adaptive import AdaptiveLIF
from jaxsnn.models.cuba import CubaLeaky, CubaLIF
from jaxsnn.models.lif import LIF, Leaky
from jaxsnn.network.network import Network, require_host
from jaxsnn.quant.linear_maps import channels_of_weights

# Between spikes these are linear, and they have no constants. A subclass may be neither.
LINEAR_MODELS = (LIF, Leaky, CubaLIF, CubaLeaky, AdaptiveLIF)


@checks.trusting()
def rescale(net: Network, factors: Mapping[str, Any]) -> Network:
    """Multiply the weights into a population, and its biases, thresholds and other voltages, by a factor.

    Its variables grow by that factor and its spikes stay. With powers of two that is exact in float; other factors
    change the last bits, which can move a spike whose voltage meets the threshold exactly. Where a population sends
    real values, the weights out of it are divided by the factor.

    Args:
        net: The network, not quantized.
        factors: By population, positive numbers: one, [channels] or [neurons]. Neurons that share weights, as a
            convolution's map does, need the same factor, and so do all of a population that sends real values.

    Returns:
        A changed copy of the network.

    Example:
        >>> net = snn.Network({"n": snn.LIF(2)}, {"in": snn.Dense("input", "n", [[0.25, 0.01]])})
        >>> scaled = snn.rescale(net, {"n": [4, 100]}).params()
        >>> scaled["in.weights"].tolist(), scaled["n.threshold"].tolist()
        ([[1.0, 1.0]], [4.0, 100.0])
    """
    require_host("rescale", net, factors)
    if net.encoding is not None:
        raise ValueError("the network is already quantized; rescale the original")
    if not isinstance(factors, Mapping):
        raise ValueError(f"factors is a {type(factors).__name__}; expected a dict by population")
    for name, given in factors.items():
        factor = _check_factor(net, name, given)
        changed = scaled_voltages(net, name, factor)
        for key, p in net.projections.items():
            weights = np.asarray(p.weights, float)
            if p.target == name and np.ptp(factor):
                count, channel = channels_of_weights(p, net.sizes)
                if np.ptp(by_channel := factor.reshape(count, -1), axis=1).any():
                    raise ValueError(f"the weights of {key!r} are shared, so {name!r} takes one factor or {count}")
                weights = weights * by_channel[channel, 0]
            elif p.target == name:
                weights = weights * factor[0]
            if p.source == name and net.populations[name].output != "spikes":
                weights = weights / factor[0]
            if name in (p.source, p.target):
                changed[f"{key}.weights"] = weights
        net = net.with_params(changed)
    return net


def scaled_voltages(net: Network, name: str, factor: np.ndarray) -> dict[str, np.ndarray]:
    """By path, a population's parameters that have the unit of its voltage, times a `factor` of [neurons]."""
    factor = factor if np.ptp(factor) else factor[0]
    operands = net.populations[name].operands().items()
    return {f"{name}.{key}": np.asarray(x, float) * factor for key, (role, x) in operands if role == "state"}


def _check_factor(net: Network, name: str, given: Any) -> np.ndarray:
    """A factor for each neuron."""
    checks.one_of("a population in factors", name, net.populations)
    model, label = net.populations[name], f"the factor of {name!r}"
    if type(model) not in LINEAR_MODELS:
        known = ", ".join(each.__name__ for each in LINEAR_MODELS)
        raise ValueError(f"population {name!r} is a {type(model).__name__}; only these can be rescaled: {known}")
    if any(p.plastic and p.target == name for p in net.projections.values()):
        raise ValueError(f"population {name!r} has a plastic projection, whose rule would learn differently")
    factor = np.atleast_1d(checks.reals(label, given)).astype(float)
    checks.refuse_where(label, factor, factor <= 0, "a positive number")
    if factor.ndim > 1 or not len(factor) or model.size % len(factor):
        raise ValueError(f"{label} has shape {factor.shape}; expected one number, [channels] or ({model.size},)")
    if model.output != "spikes" and np.ptp(factor):
        raise ValueError(f"population {name!r} sends real values, so all its neurons need the same factor")
    return np.repeat(factor, model.size // len(factor))
