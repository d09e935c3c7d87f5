"""NIR's stateless nodes, each as matrix @ x + bias on a signal flattened in row-major order."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxsnn._util import checks
from jaxsnn.io.nir.graph import MAX_CONNECTIONS, GraphNode, check_size, per_element
from jaxsnn.network.convolution import Pooling
from jaxsnn.network.windows import Shape, Window

Matrix = Any  # [outputs, inputs]: a NumPy array, or a SciPy sparse array


class Slide(NamedTuple):
    """A convolution, which has a kernel, or a pooling."""

    channels: int
    window: Window
    kernel: np.ndarray | None = None
    padding: Shape | str = ()
    pooling: Pooling | None = None

    @property
    def input_shape(self) -> Shape:
        return self.channels, *self.window.extent

    @property
    def output_shape(self) -> Shape:
        return self.channels if self.kernel is None else len(self.kernel), *self.window.places

    @property
    def divisor(self) -> int:
        return self.window.area if self.pooling and self.pooling.average else 1

    def apply(self, column: np.ndarray) -> np.ndarray:
        """matrix @ column, with no need for the matrix."""
        maps = column.reshape(1, *self.input_shape)
        sums = self.window.pool(maps) if self.kernel is None else self.window.convolve(maps, self.kernel)
        return sums.reshape(-1, 1) / self.divisor


class Layer(NamedTuple):
    """The matrix and the bias are built on demand, so that a graph can be measured before it takes any memory."""

    shape: Shape  # of the output
    connections: int = 0
    matrix: Callable[[], Matrix] | None = None  # None passes the signal on
    bias: Callable[[], np.ndarray] | None = None
    factors: Callable[[], np.ndarray] | None = None  # the diagonal, if the matrix has nothing else
    slide: Slide | None = None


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
    def factors() -> np.ndarray:
        return per_element("scale", node.numbers("scale"), shape)

    return Layer(shape, math.prod(shape), lambda: sparse.diags_array(factors(), format="csr"), factors=factors)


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
    padding = mode if isinstance(mode := node.field("padding"), str) else _per_axis(node, "padding", rank, 0)
    stride, dilation = (_per_axis(node, field, rank, 1) for field in ("stride", "dilation"))
    window = Window.of(extent, weight.shape[2:], stride, padding, dilation)
    # NIR has no pooling along one axis, so `to_nir` writes it as a kernel of ones for each channel.
    if node.notes.get("pooling") and weight.shape[:2] == (channels, 1) and (weight == 1).all() and max(dilation) == 1:
        layer = _sliding(Slide(channels, window, pooling=Pooling(window.size, stride, padding)))
    else:
        layer = _sliding(Slide(channels, window, weight, padding))
    bias = np.zeros(1) if node.fields.get("bias") is None else node.numbers("bias")
    bias = per_element("bias", bias, layer.shape[:1])
    return layer._replace(bias=lambda: np.repeat(bias, math.prod(layer.shape[1:])))


def _pooling(node: GraphNode, shape: Shape) -> Layer:
    if len(shape) < 2:
        raise ValueError(f"the signal that arrives has shape {shape}; expected [channels, height, width]")
    size, stride = (_per_axis(node, field, 2, 1) for field in ("kernel_size", "stride"))
    padding = mode if isinstance(mode := node.field("padding"), str) else _per_axis(node, "padding", 2, 0)
    pooling = Pooling(size, stride, padding, node.kind == "AvgPool2d")
    layer = _sliding(Slide(math.prod(shape[:-2]), pooling.window(shape[-2:]), pooling=pooling))
    return layer._replace(shape=(*shape[:-2], *layer.shape[1:]))


def _sliding(slide: Slide) -> Layer:
    window, places = slide.window, math.prod(slide.window.places)
    under = slide.channels * max(window.area * places, math.prod(window.padded))
    check_size("values under its window", under, MAX_CONNECTIONS // 2)
    connections = places * (slide.channels * window.area if slide.kernel is None else slide.kernel.size)
    return Layer(
        slide.output_shape,
        connections,
        lambda: window.matrix(slide.channels, slide.kernel) / slide.divisor,
        slide=slide,
    )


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
