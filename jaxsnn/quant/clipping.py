"""Bringing a network's parameters into the range of a format."""

from typing import Any

from jaxsnn._util import checks
from jaxsnn._util.pytree import array_module
from jaxsnn.arithmetic.aware import Aware
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.formats import Format
from jaxsnn.arithmetic.names import resolve_fixed
from jaxsnn.engine.encoding import format_paths
from jaxsnn.network.network import Network

_FLOAT32_SAFE_BITS = 22


@checks.trusting()
def clip(net: Network, arithmetic: str | Fixed | Aware) -> Network:
    """Move every weight and parameter that `quantize` would refuse to the end of its format.

    It rounds nothing, and works inside `jit`. A coefficient that a model derives, say from a time
    constant, is left alone.

    Args:
        net: The network, not quantized.
        arithmetic: "Qm.n", a `Fixed` or an `Aware`.

    Returns:
        A changed copy of the network.

    Example:
        >>> float(snn.clip(snn.Network({"n": snn.LIF(1, threshold=20.0)}), "Q4.4").params()["n.threshold"])
        7.9375
    """
    fixed = arithmetic.fixed if isinstance(arithmetic, Aware) else resolve_fixed(arithmetic)
    if net.encoding is not None:
        raise ValueError("the network is already quantized; clip the original")
    fixed.check_paths(format_paths(net))
    clipped = {
        f"{name}.weights": _clip(p.weights, fixed.at(name).weights, 1.0 if p.scale is None else p.scale)
        for name, p in net.projections.items()
    }
    for name, p in net.projections.items():
        clipped |= {
            f"{name}.{key}": _clip(vars(p)[key], fixed.at(name).format(role), 1.0) for key, role in p.roles.items()
        }
    for name, model in net.populations.items():
        for key, (role, value) in model.operands().items():
            if role != "steps" and value is vars(model).get(key):
                clipped[f"{name}.{key}"] = _clip(value, fixed.at(name).format(role), 1.0)
    return net.with_params(clipped)


def _clip(value: Any, fmt: Format, scale: Any) -> Any:
    low, high = fmt.range
    if fmt.bits > _FLOAT32_SAFE_BITS:  # float32 could round the very ends to values outside
        high = (high + fmt.resolution) * (1 - 2.0**-_FLOAT32_SAFE_BITS)
        low = -high if fmt.signed else 0.0
    xp = array_module(value, scale)
    scale = xp.where(scale == 0, 1.0, scale)
    return xp.clip(value, *xp.sort(xp.stack([low / scale, high / scale]))).astype(value.dtype)
