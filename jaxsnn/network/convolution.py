"""Projections between feature maps, whose weights are shared by all places: convolution and pooling."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util import checks
from jaxsnn._util.pytree import evolve, static
from jaxsnn.network.projection import Projection, Synapses
from jaxsnn.network.projections import Dense
from jaxsnn.network.windows import Shape, Window, per_axis
from jaxsnn.network.wiring import Wiring

_VALUES_AT_ONCE = 2**20  # of patches and sums, so that they stay in a CPU's cache
_VALUES_AT_ONCE_ON_A_GPU = 2**26


class Pooling(NamedTuple):
    """Sum or average pooling, as a part of `Conv` or `Pool`. Each number may also be a tuple, with one per axis.

    Args:
        size: The window's length.
        stride: The step from one window to the next. By default its size.
        padding: The zeros on each side, which count toward an average.
        average: Divide by the window's area. The projection does that by its `scale`, so that sums stay exact.

    Returns:
        A description, with no weights.
    """

    size: Any
    stride: Any = None
    padding: Any = 0
    average: bool = False

    def window(self, extent: Shape) -> Window:
        """Its window over maps of this extent."""
        return Window.of(extent, self.size, self.size if self.stride is None else self.stride, self.padding)


class _BetweenMaps(Projection):
    """A projection whose sums are taken under windows."""

    input_shape: Shape = static()

    @property
    def output_shape(self) -> Shape:
        """That of the targets: [channels, *extent], or [targets] after a matrix."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, int]:
        return math.prod(self.input_shape), math.prod(self.output_shape)

    @property
    def maps(self) -> dict[str, Any]:
        return {"input_shape": self.input_shape, "output_shape": self.output_shape}

    def check_sizes(self, name: str, sources: int, targets: int) -> None:
        if self.shape != (sources, targets):
            raise ValueError(
                f"projection {name!r} turns {self.input_shape} into {self.output_shape}, which is {self.shape[0]:,} "
                f"sources and {self.shape[1]:,} targets; "
                f"{self.source!r} has {sources:,} and {self.target!r} {targets:,}"
            )

    def product(self, signal: Array, weights: Array) -> Array:
        return self.wire(*self.shape, None)[0].product(signal, weights)

    @property
    def first_window(self) -> Window | None:
        """That of the pooling which comes before the weights."""
        raise NotImplementedError

    @property
    def pools(self) -> bool:
        return self.first_window is not None

    def pooled(self, signal: np.ndarray) -> np.ndarray:
        if (window := self.first_window) is None:
            return signal
        return window.pool(signal.reshape(-1, *self.input_shape).astype(np.float32)).reshape(*signal.shape[:-1], -1)

    def synapses(self) -> Synapses:
        edges = self._matrix(np.asarray(self.weights, np.float64)).T.tocsr().tocoo()
        weights = edges.data.astype(np.result_type(self.weights.dtype, np.int64))
        return Synapses(edges.row, edges.col, weights, np.full(edges.nnz, self.delay, np.int32))

    def _sums(self, maps: Any, weights: Any) -> Any:
        """From [rows, *input_shape] to [rows, *output_shape], in NumPy or in JAX."""
        raise NotImplementedError

    def _matrix(self, weights: np.ndarray) -> Any:
        """The same as a SciPy sparse array of [targets, sources]."""
        raise NotImplementedError

    def _set_maps(self, input_shape: Any) -> None:
        if np.shape(input_shape) not in ((2,), (3,)):
            raise ValueError(
                f"input_shape is {input_shape!r}; expected (channels, length) or (channels, height, width)"
            )
        vars(self)["input_shape"] = per_axis("input_shape", input_shape, len(input_shape))

    def _set_pooling(self, field: str, pooling: Any, extent: Shape) -> None:
        """Keep a pooling as a sum, with the division of an average moved to the scale."""
        if not isinstance(pooling, tuple) or len(pooling) != len(Pooling._fields):
            raise ValueError(f"{field} is {pooling!r}; expected an snn.Pooling")
        pooling = Pooling(*pooling)
        window = pooling.window(extent)
        padding = pooling.padding if isinstance(pooling.padding, str) else tuple(first for first, _ in window.padding)
        vars(self)[field] = Pooling(window.size, window.stride, padding)
        if pooling.average:
            vars(self)["scale"] = checks.reals("scale", (1 if self.scale is None else self.scale) / window.area)

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.label}: {error}") from None


class Conv(_BetweenMaps):
    """A 1-D or 2-D convolution, as PyTorch defines it, with pooling before or after it if need be.

    Sources and targets are maps of [channels, *extent], flattened in row-major order.

    Args:
        source: The name of an input or a population.
        target: The name of a population, with as many neurons as `output_shape` holds.
        weights: The kernel: [outputs, channels / groups, length] or [outputs, channels / groups, height, width].
        input_shape: The source's maps: (channels, length) or (channels, height, width).
        delay: In whole steps.
        stride: The step from one place to the next: one number, or one per axis.
        padding: The zeros on each side, likewise, or "same" or "valid".
        dilation: The step between the kernel's taps, likewise.
        groups: Channels and outputs are split into so many groups, which don't mix.
        before: A `Pooling` of the source, before the kernel.
        after: A `Pooling` of the kernel's sums.
        port: Which of the target's ports gets the sum. By default the first.
        scale: One number that multiplies all weights.
        route: How spikes are delivered, which changes only the speed. "events" adds the kernel once per spike, and
            "matrix" is a matrix product of patches. "auto" leaves it to the plan.

    Returns:
        A projection, for `Network`.

    Example:
        >>> conv = snn.Conv("input", "maps", np.ones((8, 2, 3, 3)), (2, 28, 28), before=snn.Pooling(2), padding=1)
        >>> conv.output_shape
        (8, 14, 14)
        >>> snn.Network({"maps": snn.LIF(8 * 14 * 14)}, {"in": conv}).sizes
        {'input': 1568, 'maps': 1568}
    """

    stride: Shape = static()
    padding: Shape | str = static()
    dilation: Shape = static()
    groups: int = static()
    before: Pooling | None = static()
    after: Pooling | None = static()
    route: str = static()

    def __init__(
        self,
        source: str,
        target: str,
        weights: Any,
        input_shape: Any,
        delay: int = 0,
        *,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        before: Pooling | None = None,
        after: Pooling | None = None,
        port: str | None = None,
        scale: Any = None,
        route: str = "auto",
    ) -> None:
        later = dict.fromkeys(("input_shape", "stride", "padding", "dilation", "groups", "before", "after"))
        Projection.__init__(self, source, target, weights, delay, port=port, scale=scale, route=route, **later)
        with self._naming():
            checks.one_of("route", route, ("auto", "matrix", "events"))
            self._set_maps(input_shape)
            (channels, *extent), kernel = self.input_shape, self.weight_shape
            rank, groups = len(extent), checks.whole_number("groups", groups, low=1)
            if len(kernel) != rank + 2 or 0 in kernel or kernel[0] % groups or kernel[1] * groups != channels:
                raise ValueError(
                    f"weights have shape {kernel}; with input_shape {self.input_shape} and groups={groups}, expected "
                    f"[a multiple of {groups}, {channels / groups:g}, {'length' if rank == 1 else 'height, width'}]"
                )
            if before is not None:
                self._set_pooling("before", before, self.input_shape[1:])
            vars(self).update(
                stride=per_axis("stride", stride, rank),
                padding=padding if isinstance(padding, str) else per_axis("padding", padding, rank, low=0),
                dilation=per_axis("dilation", dilation, rank),
                groups=groups,
            )
            places = self.windows[1].places
            if after is not None:
                self._set_pooling("after", after, places)

    @property
    def windows(self) -> tuple[Window | None, Window, Window | None]:
        """Those of the pooling before, of the kernel, and of the pooling after."""
        before = self.before.window(self.input_shape[1:]) if self.before else None
        extent = before.places if before else self.input_shape[1:]
        kernel = Window.of(extent, self.weight_shape[2:], self.stride, self.padding, self.dilation)
        return before, kernel, self.after.window(kernel.places) if self.after else None

    @property
    def output_shape(self) -> Shape:
        _, kernel, after = self.windows
        return self.weight_shape[0], *(after or kernel).places

    @property
    def first_window(self) -> Window | None:
        return self.windows[0]

    def without_pooling(self) -> "Conv":
        extent = self.first_window.places if self.first_window else self.input_shape[1:]
        return evolve(
            self, source="pooled", target="sums", input_shape=(self.input_shape[0], *extent), before=None, after=None
        )

    @property
    def maps(self) -> dict[str, Any]:
        windows = zip(("before", "kernel", "after"), self.windows, strict=True)
        return super().maps | {"groups": self.groups} | {key: each and each._asdict() for key, each in windows}

    def without_pooling_after(self) -> "Conv":
        """The part of it that ends with the kernel's sums."""
        return evolve(self, after=None)

    def reach(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The paths from each position of one map, through any pooling before, to the kernel's sums.

        Those of position i are from `offsets[i]` up to `offsets[i + 1]`. It gives the offsets, and each path's tap
        and place.
        """
        before, kernel, _ = self.windows
        paths = kernel.matrix(1, np.arange(kernel.area).reshape(1, 1, *kernel.size)).tocoo()
        positions, chosen = paths.col, np.arange(paths.nnz)
        if before:
            pooled = before.matrix(1)[positions].tocoo()
            positions, chosen = pooled.col, pooled.row
        order = np.argsort(positions, kind="stable")
        offsets = np.searchsorted(positions[order], np.arange(math.prod(self.input_shape[1:]) + 1))
        return tuple(x.astype(np.int32) for x in (offsets, paths.data[chosen[order]], paths.row[chosen[order]]))  # type: ignore[return-value]

    def wire(self, sources: int, targets: int, weights: Any) -> tuple[Wiring, Any]:
        windows, (outputs, channels, *_) = self.windows, self.weight_shape
        fan_in = channels * math.prod(window.area for window in windows if window)
        values = math.prod(windows[1].places) * (outputs + channels * self.groups * windows[1].area)
        wiring = _OneGroup if self.groups == 1 else _Windowed
        return wiring(fan_in, self.route, evolve(self, weights=None, scale=None), values), weights

    def _sums(self, maps: Any, weights: Any) -> Any:
        before, kernel, after = self.windows
        sums = kernel.convolve(before.pool(maps.astype(weights.dtype)) if before else maps, weights)
        return after.pool(sums) if after else sums

    def _matrix(self, weights: np.ndarray) -> Any:
        before, kernel, after = self.windows
        matrix = kernel.matrix(self.input_shape[0], weights)
        matrix = matrix @ before.matrix(self.input_shape[0]) if before else matrix
        return after.matrix(len(weights)) @ matrix if after else matrix


class Pool(_BetweenMaps):
    """Sum or average pooling, alone or followed by a linear layer.

    Args:
        source: The name of an input or a population.
        target: The name of a population, with as many neurons as `output_shape` holds.
        pooling: A `Pooling`.
        input_shape: The source's maps: (channels, length) or (channels, height, width).
        delay: In whole steps.
        weights: What multiplies the pooled maps: one number, [channels], or a matrix of [pooled values, targets].
        port: Which of the target's ports gets the sum. By default the first.
        scale: One number that multiplies all weights.

    Returns:
        A projection, for `Network`.

    Example:
        >>> snn.Pool("maps", "small", snn.Pooling(2, average=True), (8, 14, 14)).output_shape
        (8, 7, 7)
        >>> snn.Pool("maps", "out", snn.Pooling(2), (8, 14, 14), weights=np.zeros((8 * 7 * 7, 10))).shape
        (1568, 10)
    """

    pooling: Pooling = static()

    def __init__(
        self,
        source: str,
        target: str,
        pooling: Pooling,
        input_shape: Any,
        delay: int = 0,
        *,
        weights: Any = 1.0,
        port: str | None = None,
        scale: Any = None,
    ) -> None:
        weights = weights if np.ndim(weights) else checks.reals("weights", weights).reshape(1)
        Projection.__init__(
            self, source, target, weights, delay, port=port, scale=scale, input_shape=None, pooling=None
        )
        with self._naming():
            self._set_maps(input_shape)
            self._set_pooling("pooling", pooling, self.input_shape[1:])
            channels, pooled = self.input_shape[0], self.input_shape[0] * math.prod(self.window.places)
            if self.weight_shape not in ((1,), (channels,), (pooled, self.weight_shape[-1])):
                raise ValueError(
                    f"weights have shape {self.weight_shape}; expected one number, ({channels},) or ({pooled}, targets)"
                )

    @property
    def window(self) -> Window:
        """That of the pooling."""
        return self.pooling.window(self.input_shape[1:])

    @property
    def output_shape(self) -> Shape:
        return self.weight_shape[1:] or (self.input_shape[0], *self.window.places)

    @property
    def first_window(self) -> Window:
        return self.window

    def without_pooling(self) -> Dense | None:
        return Dense("pooled", "sums", np.ones(self.weight_shape)) if len(self.weight_shape) == 2 else None

    @property
    def maps(self) -> dict[str, Any]:
        return super().maps | {"before": self.window._asdict()}

    def wire(self, sources: int, targets: int, weights: Any) -> tuple[Wiring, Any]:
        fan_in = self.window.area * (self.weight_shape[0] if len(self.weight_shape) == 2 else 1)
        return _Windowed(fan_in, "matrix", evolve(self, weights=None, scale=None), 1), weights

    def _sums(self, maps: Any, weights: Any) -> Any:
        pooled = self.window.pool(maps.astype(weights.dtype))
        if weights.ndim == 2:
            return pooled.reshape(len(maps), -1) @ weights
        return pooled * weights.reshape(-1, *[1] * len(self.window.size))

    def _matrix(self, weights: np.ndarray) -> Any:
        from scipy import sparse

        pooled = self.window.matrix(self.input_shape[0])
        if weights.ndim == 2:
            return sparse.csr_array(weights.T) @ pooled
        return sparse.diags_array(np.repeat(weights, pooled.shape[0] // len(weights))) @ pooled


class _Windowed(Wiring):
    projection: _BetweenMaps  # without its weights
    values: int = static()  # that a product holds in memory for each row of a signal

    @property
    def weight_rank(self) -> int:
        return len(self.projection.weight_shape)

    def product(self, signal: Array, weights: Array) -> Array:
        maps = signal.reshape(-1, *self.projection.input_shape)
        room = _VALUES_AT_ONCE if jax.default_backend() == "cpu" else _VALUES_AT_ONCE_ON_A_GPU
        most = max(1, min(len(maps), room // self.values))
        rows = next((count for count in range(most, most // 2, -1) if len(maps) % count == 0), most)
        blocks = jnp.pad(maps, [(0, -len(maps) % rows)] + [(0, 0)] * (maps.ndim - 1)).reshape(-1, rows, *maps.shape[1:])
        # Backpropagation cuts the patches again, since they are many times the size of the signal.
        block_sums = jax.checkpoint(self.projection._sums, prevent_cse=False)
        with jax.default_matmul_precision("highest"):  # or a GPU would drop to TF32
            sums = lax.map(lambda block: block_sums(block, jnp.asarray(weights)), blocks)
        return sums.reshape(-1, self.projection.shape[1])[: len(maps)].reshape(*signal.shape[:-1], -1)

    def largest_load(self, weights: np.ndarray) -> float:
        sets = np.abs(np.asarray(weights), dtype=np.float64).reshape(-1, *self.projection.weight_shape)
        ones = np.ones((1, *self.projection.input_shape))
        return max(float(self.projection._sums(ones, each).max()) for each in sets)


class _OneGroup(_Windowed):
    """A convolution with one group has a kernel of its own."""

    kind = "convolution"
