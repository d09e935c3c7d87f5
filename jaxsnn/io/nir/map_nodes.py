"""Projections as NIR's nodes. Those of a `Conv` or a `Pool` keep its weights shared."""

import warnings
from typing import Any

import nir
import numpy as np

from jaxsnn.network.convolution import Conv, Pool
from jaxsnn.network.network import Network
from jaxsnn.network.projection import Projection
from jaxsnn.network.windows import Shape, Window, per_channel


def map_shapes(net: Network) -> dict[str, Shape]:
    """The shape of each input and population that holds feature maps."""
    between = [p for p in net.projections.values() if isinstance(p, Conv | Pool)]
    return {p.target: p.output_shape for p in between} | {p.source: p.input_shape for p in between}


def map_nodes(name: str, p: Projection, arriving: Shape, factor: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
    """The nodes of a projection between maps, by name and in order. There are none if it must be written as a matrix.

    `arriving` is the shape of its source's node. The nodes multiply each target's weights by `factor`, and add `bias`.
    """
    if not isinstance(p, Conv | Pool):
        return {}
    first, last = (p.windows[0], p.windows[2]) if isinstance(p, Conv) else (p.window, None)
    channels, outputs = p.input_shape[0], p.output_shape[0]
    factors, biases = per_channel(factor, outputs), per_channel(bias, outputs)
    # A bias is pooled with the kernel's sums, and padding would leave less of it at the borders.
    uneven = last and np.any(last.padding) and bias.any()
    if factors is None or biases is None or uneven or arriving != p.input_shape:
        warnings.warn(
            f"projection {name!r} is written as a matrix, with no shared weights: NIR's nodes need one shape for its "
            "source, and one decay and one bias for each channel of its target, with no padding after a bias",
            stacklevel=3,
        )
        return {}
    scale, area = 1.0 if p.scale is None else float(p.scale), np.prod([w.area for w in (first, last) if w])
    average = len(arriving) == 3 and scale == 1 / area
    weights = np.asarray(p.weights, np.float64) * (1 if average else scale)
    nodes = {f"{name}_pool": _pooling(channels, first, average)} if first else {}
    if isinstance(p, Conv):
        biases = biases / last.area if last and not average else biases
        nodes[name] = _convolution(p.windows[1], (weights.T * factors).T, p.padding, p.groups, biases)
        return nodes | ({f"{name}_pool_after": _pooling(outputs, last, average)} if last else {})
    if weights.ndim == 2:
        return nodes | linear_nodes(name, (channels, *p.window.places), (weights * factors).T, bias)
    if bias.any():
        each = Window.of(p.window.places, 1, 1, 0)
        nodes[name] = _convolution(each, (weights * factors).reshape(-1, 1, *each.size), 0, channels, biases)
    elif (weights * factors != 1).any():
        nodes[name] = nir.Scale((np.ones(p.output_shape).T * weights * factors).T)
    return nodes


def linear_nodes(name: str, arriving: Shape, weight: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
    """The nodes of a matrix of [targets, sources], by name and in order."""
    flatten = {f"{name}_flatten": nir.Flatten(np.array(arriving), 0)} if len(arriving) > 1 else {}
    return flatten | {name: nir.Affine(weight, bias) if bias.any() else nir.Linear(weight)}


def _convolution(window: Window, kernel: np.ndarray, padding: Any, groups: int, bias: np.ndarray) -> Any:
    padding = "same" if padding == "same" else tuple(first for first, _ in window.padding)
    if len(window.size) == 2:
        return nir.Conv2d(window.extent, kernel, window.stride, padding, window.dilation, groups, bias)
    padding = padding if padding == "same" else padding[0]
    return nir.Conv1d(window.extent[0], kernel, window.stride[0], padding, window.dilation[0], groups, bias)


def _pooling(channels: int, window: Window, average: bool) -> Any:
    before, after = zip(*window.padding, strict=True)
    padding: Any = before if before == after else "same"  # NIR has no other way to pad unevenly
    if len(window.size) == 2:
        padding = padding if padding == "same" else np.array(padding)
        return (nir.AvgPool2d if average else nir.SumPool2d)(np.array(window.size), np.array(window.stride), padding)
    node = _convolution(window, np.ones((channels, 1, *window.size)), padding, channels, np.zeros(channels))
    node.metadata = {"jaxsnn": {"pooling": True}}
    return node
