"""Grids and tables of configurations, and networks whose leaves are stacked over them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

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

# Lists of values by name, or by a tuple of names that change together. Or a table: a DataFrame or a list of dicts.
GridSpec = Any


class Varied(NamedTuple):
    """Something that a grid varies: the axis along which it changes, and its value at each place there."""

    axis: int
    values: np.ndarray


class Choices(NamedTuple):
    """The distinct values of something that is not a number, and what a table calls each."""

    options: list[Any]
    labels: list[Any]


class Grid:
    """Every combination of the values on each axis, with the last axis changing fastest. A table is one axis.

    Args:
        axes: As `axes_of` gives them.
        objects: The names whose values are not numbers. `varied` holds their indices into `choices`.
    """

    def __init__(self, axes: Sequence[Mapping[str, Any]], objects: Iterable[str] = ()) -> None:
        self.varied: dict[str, Varied] = {}
        self.choices: dict[str, Choices] = {}
        for axis, columns in enumerate(axes):
            for name, values in columns.items():
                if name in self.varied:
                    raise ValueError(f"the grid names {name!r} twice")
                if name in objects:
                    self.choices[name], values = _choices(name, values)
                self.varied[name] = Varied(axis, _numbers(name, values))
        self.shape = tuple(len(self.varied[next(iter(columns))].values) for columns in axes)
        self.size = math.prod(self.shape)
        if self.size > MAX_CONFIGURATIONS:
            raise ValueError(f"the grid has {self.size:,} configurations; the limit is {MAX_CONFIGURATIONS:,}")

    def at(self, configurations: Any, names: Iterable[str]) -> dict[str, np.ndarray]:
        """The values of `names` in the configurations with these numbers."""
        places = np.unravel_index(configurations, self.shape)
        return {name: self.varied[name].values[places[self.varied[name].axis]] for name in names}

    def columns(self) -> dict[str, np.ndarray]:
        """Each configuration's value for each name. An array is given by its index, and an object by its label."""
        places, columns = np.unravel_index(np.arange(self.size), self.shape), {}
        for name, (axis, values) in self.varied.items():
            shown = values if values.ndim == 1 else np.arange(len(values))
            shown = np.array(self.choices[name].labels)[shown] if name in self.choices else shown
            columns[name] = shown[places[axis]]
        return columns

    def groups(self, names: Iterable[str]) -> list[np.ndarray]:
        """The numbers of the configurations, divided into groups that agree on all `names`."""
        places, group = np.unravel_index(np.arange(self.size), self.shape), np.zeros(self.size, np.int64)
        for axis, values in (self.varied[name] for name in names):
            kind = np.unique(values, axis=0, return_inverse=True)[1].ravel()
            group = np.unique(group * len(values) + kind[places[axis]], return_inverse=True)[1]
        return np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])

    def check_parameter(self, net: Network, path: str) -> None:
        """Refuse values that the network's parameter can't take, and give the others its dtype."""
        axis, values = self.varied[path]
        # The ends and the first fraction stand for all, since checking each can take longer than running it.
        fraction = values[np.argmax(values != np.floor(values)) // values[0].size]
        for value in values.min(axis=0), values.max(axis=0), fraction:
            changed = net.with_params({path: value})
        owner = (changed.populations | changed.projections)[owner_of(path)]
        self.varied[path] = Varied(axis, values.astype(getattr(owner, field_of(path)).dtype))


def axes_of(grid: GridSpec) -> list[dict[str, Any]]:
    """The axes of a grid or a table, each with the values of all that changes along it."""
    if grid is None or isinstance(grid, Mapping):
        axes = [(key if isinstance(key, tuple) else (key,), values) for key, values in (grid or {}).items()]
        if odd := [names for names, _ in axes if not names or len(set(names)) < len(names)]:
            raise ValueError(f"the grid has the key {odd[0]!r}; expected one or more names, and none twice")
        return [dict.fromkeys(names, values) for names, values in axes]
    if hasattr(grid, "columns"):  # a DataFrame
        grid = grid.to_dict("records")
    if not isinstance(grid, list | tuple) or not grid or not all(isinstance(row, Mapping) and row for row in grid):
        raise ValueError(
            "expected the grid as a dict such as {'hidden.decay': [0.8, 0.9]}, "
            "or as a DataFrame or a list of dicts with one or more configurations"
        )
    for index, row in enumerate(grid):
        if row.keys() != grid[0].keys():
            raise ValueError(f"configuration {index} sets {list(row)}; expected {list(grid[0])}, like the first")
    return [{name: [row[name] for row in grid] for name in grid[0]}]


def stack_network(net: Network, parameters: Mapping[str, np.ndarray]) -> Network:
    """A network whose `parameters` have a first axis, and broadcast against their owner's other leaves."""
    populations, projections = dict(net.populations), dict(net.projections)
    for path, values in parameters.items():
        name, field = owner_of(path), field_of(path)
        items = populations if name in populations else projections
        shape = (1,) if name in populations else net.projections[name].weights.shape
        values = values.reshape(-1, *[1] * len(shape)) if values.ndim == 1 else values
        values = np.broadcast_to(values, (len(values), *shape)) if field == "weights" else values
        items[name] = evolve(items[name], **{field: values})
    return evolve(net, populations=populations, projections=projections)


def stack_grid(net: Network, grid: GridSpec, arithmetic: str | Arithmetic = "float32") -> tuple[Network, Any]:
    """A grid's networks as one, for your own `jax.vmap`.

    Args:
        net: The network whose parameters the grid varies.
        grid: A grid or a table as in `sweep`, of parameters only.
        arithmetic: What to encode the networks for, on the host.

    Returns:
        The network and its `in_axes`. Only the leaves that vary have a first axis, in the row order of `sweep`.
    """
    points = Grid(axes_of(grid))
    if not points.varied:
        raise ValueError("the grid is empty; expected a dict such as {'hidden.decay': [0.8, 0.9]}")
    for path in points.varied:
        points.check_parameter(net, path)
    nets = encode(stack_network(net, points.at(np.arange(points.size), points.varied)), resolve(arithmetic))
    projections = {
        name: _projection_axes(p, net.projections[name].weights.ndim) for name, p in nets.projections.items()
    }
    return nets, evolve(nets, populations=_axes(nets.populations, 1), projections=projections)


def _numbers(name: str, values: Any) -> np.ndarray:
    array = checks.numeric(f"the grid's {name!r}", values)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"the grid has {values!r} for {name!r}; expected a list of one or more values")
    return array


def _choices(name: str, values: Any) -> tuple[Choices, list[int]]:
    """The choices among `values`, and the index of each value's. A dict's keys are the labels."""
    if isinstance(values, Mapping):
        labels = [key if isinstance(key, int | float | np.number) else str(key) for key in values]
        return Choices(list(values.values()), labels), list(range(len(values)))
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ValueError(f"the grid has one {type(values).__name__} for {name!r}; expected a list of them")
    values = list(values)
    keys = [value if isinstance(value, str | Arithmetic) else id(value) for value in values]
    distinct = dict(zip(keys, values, strict=True))
    index = {key: number for number, key in enumerate(distinct)}
    labels = [number if isinstance(key, int) else str(key) for key, number in index.items()]
    return Choices(list(distinct.values()), labels), [index[key] for key in keys]


def _projection_axes(projection: Any, rank: int) -> Any:
    numbers = {name: _axes(vars(projection)[name], 0) for name in projection.roles}
    return evolve(jax.tree.map(lambda _: None, projection), weights=_axes(projection.weights, rank), **numbers)


def _axes(tree: Any, rank: int) -> Any:
    return jax.tree.map(lambda x: 0 if np.ndim(x) > rank else None, tree)
