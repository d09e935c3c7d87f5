"""NIR's stateless nodes, each as matrix @ x + bias on a signal flattened in row-major order."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from jaxsnn._util import checks
from jaxsnn.io.nir.graph import GraphNode, per_element

Shape = tuple[int, ...]
Matrix = Any  # [outputs, inputs]: a NumPy array, or a SciPy sparse array


class Layer(NamedTuple):
    """The matrix and the bias are built on demand, so that a graph can be measured before it takes any memory."""

    shape: Shape  # of the output
    connections: int = 0
    matrix: Callable[[], Matrix] | None = None  # None passes the signal on
    bias: Callable[[], np.ndarray] | None = None


def _affine(node: GraphNode, shape: Shape) -> Layer:
    weight, size = node.numbers("weight"), math.prod(shape)
    if weight.ndim < 2 or 0 in weight.shape:
        raise ValueError(f"weight has shape {weight.shape}; expected [outputs, inputs]")
    *stack, outputs, inputs = weight.shape
    leading = shape[:-1] if shape[-1] == inputs else ()
    if math.prod(leading) * inputs != size or math.prod(stack) not in (1, math.prod(leading)):
        raise ValueError(f"weight has shape {weight.shape}, and the signal that arrives {shape}")
    shape, copies = (*leading, outputs), math.prod(leading)
    blocks = weight.reshape(-1, outputs, inputs)

    def matrix() -> Matrix:
        if copies == 1:
            return blocks[0]
        diagonal = np.broadcast_to(blocks, (copies, outputs, inputs)).copy(), np.arange(copies), np.arange(copies + 1)
        return sparse.bsr_array(diagonal).tocsr()

    def bias() -> np.ndarray:
        return per_element("bias", node.numbers("bias"), shape)

    return Layer(shape, copies * outputs * inputs, matrix, bias if node.kind == "Affine" else None)


def _scale(node: GraphNode, shape: Shape) -> Layer:
    def matrix() -> Matrix:
        return sparse.diags_array(per_element("scale", node.numbers("scale"), shape), format="csr")

    return Layer(shape, math.prod(shape), matrix)


def _channels_last(node: GraphNode, shape: Shape) -> Layer:
    """Flatten [channels, *extent] in the order [*extent, channels]. NIR has no such node, but Spyx needs one."""
    size = math.prod(shape)

    def matrix() -> Matrix:
        return sparse.eye_array(size, format="csr")[np.arange(size).reshape(shape[0], -1).T.ravel()]

    return Layer((size,), size, matrix)


def _flatten(node: GraphNode, shape: Shape) -> Layer:
    start, end = (min(int(node.field(key)), len(shape) - 1) % len(shape) for key in ("start_dim", "end_dim"))
    if start > end:
        raise ValueError(f"it flattens the axes {start} to {end} of {shape}; expected them in order")
    return Layer((*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def _convolution(node: GraphNode, shape: Shape) -> Layer:
    weight, rank = node.numbers("weight"), int(node.kind[-2])
    groups = checks.whole_number("groups", int(node.field("groups")), low=1)
    if weight.ndim != rank + 2 or len(weight) % groups or 0 in weight.shape:
        raise ValueError(f"weight has shape {weight.shape}; expected [outputs, inputs / {groups}] and {rank} more axes")
    channels = groups * weight.shape[1]
    declared = node.fields.get("input_shape")
    extent = shape[-rank:] if declared is None else _per_axis(node, "input_shape", rank, 1)
    if len(extent) != rank or channels * math.prod(extent) != math.prod(shape):
        raise ValueError(f"it takes {channels} channels of {extent}, and the signal that arrives has shape {shape}")
    layer = _slide(node, weight, (channels, *extent), _per_axis(node, "dilation", rank, 1))
    bias = np.zeros(1) if node.fields.get("bias") is None else node.numbers("bias")
    bias = per_element("bias", bias, layer.shape[:1])
    return layer._replace(bias=lambda: np.repeat(bias, math.prod(layer.shape[1:])))


def _pooling(node: GraphNode, shape: Shape) -> Layer:
    if len(shape) < 2:
        raise ValueError(f"the signal that arrives has shape {shape}; expected [channels, height, width]")
    kernel, channels = _per_axis(node, "kernel_size", 2, 1), math.prod(shape[:-2])
    weight = np.broadcast_to(1 / math.prod(kernel) if node.kind == "AvgPool2d" else 1.0, (channels, 1, *kernel))
    layer = _slide(node, weight, (channels, *shape[-2:]), (1, 1))
    return layer._replace(shape=(*shape[:-2], *layer.shape[1:]))


def _slide(node: GraphNode, weight: np.ndarray, shape: Shape, dilation: Shape) -> Layer:
    """The cross-correlation of [channels, *extent] with [outputs, channels of a group, *kernel], as in PyTorch."""
    rank = len(dilation)
    stride = _per_axis(node, "stride", rank, 1)
    spans = [step * (length - 1) + 1 for step, length in zip(dilation, weight.shape[2:], strict=True)]
    if isinstance(mode := node.field("padding"), str):
        checks.one_of("padding", mode, ("valid", "same") if max(stride) == 1 else ("valid",))
        padding = [((span - 1) // 2, span // 2) if mode == "same" else (0, 0) for span in spans]
    else:
        padding = [(each, each) for each in _per_axis(node, "padding", rank, 0)]
    padded = [length + sum(sides) for length, sides in zip(shape[1:], padding, strict=True)]
    extent = [(length - span) // step + 1 for length, span, step in zip(padded, spans, stride, strict=True)]
    if min(extent) < 1:
        raise ValueError(f"its kernel spans {spans}, which is more than the padded signal, {padded}")

    def matrix() -> Matrix:
        indices = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        inputs = np.pad(indices, [(0, 0), *padding], constant_values=-1)
        windows = sliding_window_view(inputs, spans, tuple(range(1, rank + 1)))  # type: ignore[call-overload]
        windows = windows[:, *(slice(None, None, step) for step in (*stride, *dilation))]
        groups, places = shape[0] // weight.shape[1], math.prod(extent)
        # The axes are: group, output of the group, place, channel of the group, tap.
        columns, values = np.broadcast_arrays(
            windows.reshape(groups, 1, weight.shape[1], places, -1).swapaxes(2, 3),
            weight.reshape(groups, len(weight) // groups, 1, weight.shape[1], -1),
        )
        inside = columns >= 0
        starts = np.concatenate([[0], inside.sum((3, 4)).ravel().cumsum()])
        return sparse.csr_array((values[inside], columns[inside], starts), (len(weight) * places, math.prod(shape)))

    connections = max(weight.size * math.prod(extent), shape[0] * math.prod(padded))
    return Layer((len(weight), *extent), connections, matrix)


def _per_axis(node: GraphNode, field: str, rank: int, low: int) -> Shape:
    values = per_element(field, node.numbers(field), (rank,))
    return tuple(checks.whole_number(field, value, low) for value in values.tolist())


LAYERS: dict[str, Callable[[GraphNode, Shape], Layer]] = {
    **dict.fromkeys(("Identity", "Output", "Delay"), lambda _, shape: Layer(shape)),
    **dict.fromkeys(("Linear", "Affine"), _affine),
    "Scale": _scale,
    "Flatten": _flatten,
    "FlattenChannelsLast": _channels_last,
    **dict.fromkeys(("Conv1d", "Conv2d"), _convolution),
    **dict.fromkeys(("SumPool2d", "AvgPool2d"), _pooling),
}
