"""Grids of parameter values, and networks whose leaves are stacked over them."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.paths import field_of, owner_of
from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.names import resolve
from jaxsnn.engine.encoding import encode
from jaxsnn.network.network import Network

MAX_CONFIGURATIONS = 10**8


GridSpec = Mapping[Any, Any]  # lists of values by path, or by a tuple of paths that change together


class Grid:
    """Every combination of the values on each axis. The last axis changes fastest."""

    def __init__(self, net: Network, grid: GridSpec) -> None:
        if not isinstance(grid, Mapping) or not grid:
            raise ValueError("the grid is empty; expected a dict such as {'hidden.decay': [0.8, 0.9]}")
        axes = [_axis(key, values) for key, values in grid.items()]
        self.net = net
        self.shape = tuple(map(len, axes))
        self.size = math.prod(self.shape)
        if self.size > MAX_CONFIGURATIONS:
            raise ValueError(f"the grid has {self.size:,} configurations; the limit is {MAX_CONFIGURATIONS:,}")
        self.paths: dict[str, tuple[int, np.ndarray]] = {}  # each path's axis and values
        for axis, (key, values) in enumerate(zip(grid, axes, strict=True)):
            for path in key if isinstance(key, tuple) else [key]:
                if path in self.paths:
                    raise ValueError(f"the grid names {path!r} twice")
                self.paths[path] = axis, self._checked(path, values)

    @property
    def own_weights(self) -> int:
        """How many weights each configuration has to itself."""
        swept = {owner_of(path) for path in self.paths}
        return sum(p.weights.size for name, p in self.net.projections.items() if name in swept)

    def columns(self) -> dict[str, np.ndarray]:
        """Each configuration's value for each path, or its index in the list where the values are arrays."""
        picks = np.unravel_index(np.arange(self.size), self.shape)
        return {path: x[picks[axis]] if x.ndim == 1 else picks[axis] for path, (axis, x) in self.paths.items()}

    def check_fits(self, arithmetic: Arithmetic) -> None:
        """Refuse a value that the arithmetic can't hold, before anything runs."""
        for end in np.min, np.max:
            encode(self.net.with_params({path: end(x, axis=0) for path, (_, x) in self.paths.items()}), arithmetic)

    def network(self, configurations: np.ndarray) -> Network:
        """A network whose swept leaves have a first axis, and broadcast against their owner's other leaves."""
        picks = np.unravel_index(configurations, self.shape)
        populations, projections = dict(self.net.populations), dict(self.net.projections)
        for path, (axis, options) in self.paths.items():
            values = options[picks[axis]]
            name, field = owner_of(path), field_of(path)
            items = populations if name in populations else projections
            shape = (1,) if name in populations else self.net.projections[name].weights.shape
            values = values.reshape(-1, *[1] * len(shape)) if values.ndim == 1 else values
            values = np.broadcast_to(values, (len(values), *shape)) if field == "weights" else values
            items[name] = evolve(items[name], **{field: values})
        return evolve(self.net, populations=populations, projections=projections)

    def _checked(self, path: str, values: np.ndarray) -> np.ndarray:
        # The ends and the first fraction stand for all, since checking each can take longer than running it.
        fraction = values[np.argmax(values != np.floor(values)) // values[0].size]
        for value in values.min(axis=0), values.max(axis=0), fraction:
            changed = self.net.with_params({path: value})
        name, field = owner_of(path), field_of(path)
        return values.astype(getattr((changed.populations | changed.projections)[name], field).dtype)


def stack_grid(net: Network, grid: GridSpec, arithmetic: str | Arithmetic = "float32") -> tuple[Network, Any]:
    """The grid's networks as one, encoded on the host, and its `in_axes` for `jax.vmap`.

    Only the leaves that vary have a first axis, in the row order of `sweep`.
    """
    stacked = Grid(net, grid)
    nets = encode(stacked.network(np.arange(stacked.size)), resolve(arithmetic))
    projections = {
        name: _projection_axes(p, net.projections[name].weights.ndim) for name, p in nets.projections.items()
    }
    return nets, evolve(nets, populations=_axes(nets.populations, 1), projections=projections)


def _axis(key: Any, values: Any) -> np.ndarray:
    array = checks.numeric(f"the grid's {key!r}", values)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"the grid has {values!r} for {key!r}; expected a list of one or more values")
    return array


def _projection_axes(projection: Any, rank: int) -> Any:
    return evolve(jax.tree.map(lambda _: None, projection), weights=_axes(projection.weights, rank))


def _axes(tree: Any, rank: int) -> Any:
    return jax.tree.map(lambda x: 0 if np.ndim(x) > rank else None, tree)
