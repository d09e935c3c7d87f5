"""A window that slides over feature maps, and the two sums taken under it: pooling and convolution.

Maps are [channels, *extent], and a population holds them flattened in row-major order, as PyTorch and NIR do.
"""

import functools
import itertools
import math
import operator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxsnn._util import checks
from jaxsnn._util.pytree import array_module, is_traced

Shape = tuple[int, ...]
_LONGEST_ROW = 128  # of maps whose pooling is differentiated as a matrix product


class Window(NamedTuple):
    """Every field has an entry for each axis of the extent."""

    extent: Shape  # of the maps that it slides over
    size: Shape
    stride: Shape
    padding: tuple[tuple[int, int], ...]  # zeros before and after
    dilation: Shape

    @staticmethod
    def of(extent: Shape, size: Any, stride: Any, padding: Any, dilation: Any = 1) -> "Window":
        """From PyTorch's arguments, which are checked."""
        rank = len(extent)
        size, stride = per_axis("size", size, rank), per_axis("stride", stride, rank)
        window = Window(extent, size, stride, (), per_axis("dilation", dilation, rank))
        if isinstance(padding, str):
            checks.one_of("padding", padding, ("valid", "same") if max(stride) == 1 else ("valid",))
            sides = [((span - 1) // 2, span // 2) if padding == "same" else (0, 0) for span in window.spans]
        else:
            sides = [(each, each) for each in per_axis("padding", padding, rank, low=0)]
        window = window._replace(padding=tuple(sides))
        if min(window.places) < 1:
            raise ValueError(f"its kernel spans {window.spans}, which is more than the padded signal, {window.padded}")
        return window

    @property
    def area(self) -> int:
        return math.prod(self.size)

    @property
    def spans(self) -> Shape:
        return tuple(step * (length - 1) + 1 for step, length in zip(self.dilation, self.size, strict=True))

    @property
    def padded(self) -> Shape:
        return tuple(length + sum(sides) for length, sides in zip(self.extent, self.padding, strict=True))

    @property
    def places(self) -> Shape:
        """The extent of the result."""
        return tuple((n - span) // step + 1 for n, span, step in zip(self.padded, self.spans, self.stride, strict=True))

    def pool(self, maps: Any) -> Any:
        """The sum under the window, from [..., *extent] to [..., *places]."""
        rank = len(self.size)
        maps = array_module(maps).pad(maps, [(0, 0)] * (maps.ndim - rank) + list(self.padding))
        if self.size == self.stride:
            return _sum_of_tiles(
                maps[..., *(slice(n * size) for n, size in zip(self.places, self.size, strict=True))], self.size
            )
        for axis, size in enumerate(self.size):
            later = (slice(None),) * (rank - 1 - axis)
            maps = functools.reduce(operator.add, [maps[..., self._under(axis, tap), *later] for tap in range(size)])
        return maps

    def convolve(self, maps: Any, kernel: Any) -> Any:
        """PyTorch's convolution, from [rows, channels, *extent] to [rows, outputs, *places].

        It is a matrix product of the patches under the window. XLA's own convolution is ten to forty times slower
        inside a loop on a CPU, and on a GPU it may use transforms that are not exact on whole numbers.
        """
        xp, groups = array_module(maps, kernel), maps.shape[1] // kernel.shape[1]
        maps = xp.pad(xp.moveaxis(maps, 1, -1), [(0, 0), *self.padding, (0, 0)])
        maps = maps.reshape(*maps.shape[:-1], groups, -1)
        taps = itertools.product(*map(range, self.size))
        patches = xp.concatenate([maps[:, *itertools.starmap(self._under, enumerate(tap))] for tap in taps], -1)
        # Each group's matrix is [taps × channels, outputs].
        matrices = kernel.reshape(groups, -1, kernel.shape[1], self.area).transpose(0, 3, 2, 1)
        matrices = matrices.reshape(groups, patches.shape[-1], -1)
        if groups == 1:
            sums = patches.reshape(-1, patches.shape[-1]).astype(kernel.dtype) @ matrices[0]
        else:
            sums = xp.einsum("...gk,gko->...go", patches.astype(kernel.dtype), matrices)
        return xp.moveaxis(sums.reshape(len(maps), *self.places, -1), -1, 1)

    def matrix(self, channels: int, kernel: np.ndarray | None = None) -> Any:
        """The convolution, or without a kernel the pooling, as a SciPy sparse array of [outputs, inputs]."""
        from scipy import sparse

        kernel = np.broadcast_to(1.0, (channels, 1, *self.size)) if kernel is None else kernel
        indices = np.arange(channels * math.prod(self.extent), dtype=np.int32).reshape(channels, *self.extent)
        inputs = np.pad(indices, [(0, 0), *self.padding], constant_values=-1)
        windows = sliding_window_view(inputs, self.spans, tuple(range(1, indices.ndim)))  # type: ignore[call-overload]
        windows = windows[:, *(slice(None, None, step) for step in (*self.stride, *self.dilation))]
        groups, places = channels // kernel.shape[1], math.prod(self.places)
        # The axes are: group, output of the group, place, channel of the group, tap.
        columns, values = np.broadcast_arrays(
            windows.reshape(groups, 1, kernel.shape[1], places, -1).swapaxes(2, 3),
            kernel.reshape(groups, len(kernel) // groups, 1, kernel.shape[1], -1),
        )
        inside = columns >= 0
        starts = np.concatenate([[0], inside.sum((3, 4)).ravel().cumsum()])
        return sparse.csr_array((values[inside], columns[inside], starts), (len(kernel) * places, indices.size))

    def _under(self, axis: int, tap: int) -> slice:
        """What one tap of the window passes over, along an axis of the padded maps."""
        first, step = tap * self.dilation[axis], self.stride[axis]
        return slice(first, first + (self.places[axis] - 1) * step + 1, step)


def _tiled(maps: Any, size: Shape) -> Any:
    """[..., *extent] with each axis of the extent split in two: the tiles, and the positions within one."""
    split = [part for length, n in zip(maps.shape[-len(size) :], size, strict=True) for part in (length // n, n)]
    return maps.reshape(*maps.shape[: -len(size)], *split)


def _sum_of_tiles(maps: Any, size: Shape) -> Any:
    """Pooling whose windows neither overlap nor leave gaps."""

    def by_reduction(maps: Any) -> Any:
        return _tiled(maps, size).sum(tuple(range(-1, -2 * len(size), -2)))

    if not is_traced(maps):
        return by_reduction(maps)

    def by_matrix(maps: Any) -> Any:
        *others, length = maps.shape[-len(size) :]
        ones = np.tile(np.eye(length // size[-1], dtype=maps.dtype).repeat(size[-1], 0), (math.prod(size[:-1]), 1))
        places = [*(n // tile for n, tile in zip(others, size, strict=False)), -1]
        sums = jax.numpy.matmul(maps.reshape(-1, len(ones)), ones, precision="highest")
        return sums.reshape(*maps.shape[: -len(size)], *places)

    # XLA adds slices fast, but spreads their gradient one element at a time. A small matrix spreads it in vectors.
    derivative = by_matrix if maps.shape[-1] <= _LONGEST_ROW else by_reduction

    @jax.custom_jvp
    def by_slices(maps: Any) -> Any:
        maps = _tiled(maps, size)
        for later, taps in zip(range(2 * len(size) - 2, -1, -2), size, strict=True):
            maps = functools.reduce(operator.add, [maps[..., tap, *[slice(None)] * later] for tap in range(taps)])
        return maps

    by_slices.defjvps(lambda tangent, sums, maps: derivative(tangent))
    return by_slices(maps)


def per_axis(name: str, value: Any, rank: int, low: int = 1) -> Shape:
    """One whole number, or one for each axis, as a tuple."""
    if np.shape(value) not in ((), (1,), (rank,)):
        raise ValueError(f"{name} is {value!r}; expected one whole number, or one for each of {rank} axes")
    return tuple(checks.whole_number(name, each, low) for each in np.broadcast_to(value, rank).tolist())


def per_channel(values: np.ndarray, channels: int) -> np.ndarray | None:
    """Each channel's one value, or None if the values of flattened maps differ within a channel."""
    if values.size % channels:
        return None
    rows = values.reshape(channels, -1)
    return rows[:, 0] if (rows == rows[:, :1]).all() else None
