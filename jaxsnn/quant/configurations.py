"""A sweep's configurations: the network, inputs and arithmetic of each, and which of them run together."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxsnn._util import checks, parallel
from jaxsnn._util.paths import field_of, owner_of
from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.names import resolve, resolve_fixed
from jaxsnn.engine.encoding import encode
from jaxsnn.engine.feeds import Inputs, check_inputs, check_seed
from jaxsnn.engine.stacked_inputs import stack_inputs
from jaxsnn.network.network import Network, require_host
from jaxsnn.network.poisson import Poisson
from jaxsnn.quant.grids import Grid, GridSpec, axes_of, stack_network

_OBJECTS = ("network", "inputs", "arithmetic", "rounding")  # the configurations of a tile have these in common
_LEAST_SHARING = 16  # configurations that hear the same Poisson spikes, and repay a tile that draws them only once


class Tile(NamedTuple):
    """Configurations that run as one vectorised batch."""

    numbers: np.ndarray
    width: int  # the last configuration is repeated up to this, so that tiles share their compiled code

    @property
    def padded(self) -> np.ndarray:
        return np.pad(self.numbers, (0, self.width - len(self.numbers)), "edge")


class Configurations:
    """The checked arguments of `sweep` that tell what to run. Configurations are numbered in the table's order."""

    def __init__(
        self, net: Any, inputs: Any, grid: GridSpec, arithmetic: Any, seed: Any, steps: int | None = None
    ) -> None:
        arguments = {"network": net, "arithmetic": arithmetic, "seed": seed}
        lists = {name: x for name, x in arguments.items() if isinstance(x, Iterable) and not isinstance(x, str)}
        axes = [{name: values} for name, values in lists.items()] + axes_of(grid)
        if not axes:
            raise ValueError(
                "the grid is empty; expected a dict such as {'hidden.decay': [0.8, 0.9]}, "
                "or a list of arithmetics, seeds or networks"
            )
        self.grid, self.is_table = Grid(axes, _OBJECTS), not isinstance(grid, Mapping | None)
        given = {"network": [net], "inputs": [inputs], "arithmetic": [arithmetic], "rounding": [None]}
        options = given | {name: each.options for name, each in self.grid.choices.items()}
        self.networks = _check_networks(options["network"], options["inputs"])
        self.inputs = _check_inputs(self.networks, options["inputs"], steps)
        self.arithmetics = [[_rounded(x, rule) for rule in options["rounding"]] for x in options["arithmetic"]]
        self.seed = None if "seed" in self.grid.varied else check_seed(seed, ())
        if "seed" in self.grid.varied:
            seeds = self.grid.varied["seed"]
            checked = check_seed(seeds.values, (len(seeds.values),))
            self.grid.varied["seed"] = seeds._replace(values=checked.astype(np.int64))
        # A name in the grid picks an object, changes what is `drawn` at random, or is one of the parameters' `paths`.
        self.probabilities = {f"{name}.{x}": name for name in self.inputs[0].sources for x in ("probability", "mean")}
        self.drawn = [name for name in self.grid.varied if name == "seed" or name in self.probabilities]
        self.paths = [name for name in self.grid.varied if name not in (*_OBJECTS, *self.drawn)]
        self._check_values()
        # A tile's configurations either each draw their own spikes, or are grouped so that they hear the same.
        sharing = self.grid.size / len(self.grid.groups([*self.grid.choices, *self.drawn]))
        has_encoder = any(isinstance(x, Poisson) for each in self.inputs for x in each.sources.values())
        self.stacks_inputs = bool(self.drawn) and not (has_encoder and sharing >= _LEAST_SHARING)
        self.groups = self.grid.groups([*self.grid.choices, *([] if self.stacks_inputs else self.drawn)])

    @property
    def own_weights(self) -> int:
        """The most weights that a configuration has to itself."""
        swept = set(map(owner_of, self.paths))
        return max(sum(p.weights.size for name, p in net.projections.items() if name in swept) for net in self.networks)

    def spike_dtypes(self, net: Network) -> dict[str, np.dtype]:
        """By population, a dtype that holds its spikes in every arithmetic. A chip may fire several in a step."""
        nets = [net, *(each.adapt(net) for by_rule in self.arithmetics for each in by_rule)]
        return {name: np.result_type(*(x.populations[name].count_dtype for x in nets)) for name in net.populations}

    def tile_size(self, limit: int) -> int:
        """A size of at most `limit` that keeps every worker busy, and cuts the largest group evenly."""
        largest, longest = parallel.spread_tile_size(self.grid.size, limit), max(map(len, self.groups))
        return math.ceil(longest / math.ceil(longest / largest))

    def tiles(self, size: int) -> dict[int, Tile]:
        """By the number of its first configuration, each tile of at most `size`."""
        size = min(size, max(map(len, self.groups)))
        tiles: dict[int, Tile] = {}
        for group in self.groups:
            width = min(size, 1 << (len(group) - 1).bit_length())
            tiles |= {int(group[at]): Tile(group[at : at + size], width) for at in range(0, len(group), size)}
        return tiles

    def network(self, numbers: np.ndarray) -> Network:
        """The network that these configurations have in common, with their parameters stacked."""
        return stack_network(self.networks[self.network_index(numbers[0])], self.grid.at(numbers, self.paths))

    def network_index(self, number: int) -> int:
        return self._choice("network", number)

    def arithmetic(self, number: int) -> Arithmetic:
        return self.arithmetics[self._choice("arithmetic", number)][self._choice("rounding", number)]

    def inputs_for(self, numbers: np.ndarray) -> Inputs:
        """What the configurations of a tile hear."""
        base = self.inputs[self._choice("inputs", numbers[0])]
        heard = (self._drawing(base, self.grid.at(number, self.drawn)) for number in numbers)
        return stack_inputs(list(heard)) if self.stacks_inputs else next(heard)

    def _choice(self, name: str, number: int) -> int:
        return int(self.grid.at(number, [name])[name]) if name in self.grid.choices else 0

    def _drawing(self, inputs: Inputs, values: Mapping[str, Any]) -> Inputs:
        """The inputs with one configuration's seed and probabilities."""
        sources = dict(inputs.sources)
        for path in values.keys() - {"seed"}:
            name = self.probabilities[path]
            sources[name] = _with_probability(path, sources[name], values[path])
        if "seed" not in values:
            return evolve(inputs, sources=sources, seed=self.seed)
        # Encoders that were independent stay so. The first becomes Poisson(..., seed=seed).
        own = {name: tuple(np.asarray(x.key).tolist()) for name, x in sources.items() if isinstance(x, Poisson)}
        distinct = list(dict.fromkeys(own.values()))
        for name, key in own.items():
            sources[name] = evolve(sources[name], key=np.array([distinct.index(key), values["seed"]], np.uint32))
        return evolve(inputs, sources=sources, seed=np.asarray(values["seed"], np.uint32))

    def _check_values(self) -> None:
        """Refuse a value that its parameter can't take or its arithmetic can't hold, before anything runs."""
        for name in self.paths:
            if "." not in str(name):
                raise ValueError(
                    f"the grid names {name!r}; expected a parameter's path, or one of {(*_OBJECTS, 'seed')}"
                )
            for net in self.networks:
                self.grid.check_parameter(net, name)
        for inputs in self.inputs:
            for end in np.min, np.max:
                self._drawing(inputs, {name: end(self.grid.varied[name].values, axis=0) for name in self.drawn})
        for group in self.grid.groups(self.grid.choices.keys() - {"inputs"}):
            net = self.networks[self.network_index(group[0])]
            for parameters in self._extremes(group):
                encode(net.with_params(parameters) if parameters else net, self.arithmetic(group[0]))

    def _extremes(self, group: np.ndarray) -> list[dict[str, Any]]:
        """Parameters that stand for a group's: a grid's corners, or the rows of a table that hold a column's ends."""
        if not self.paths:
            return [{}]
        if not self.is_table:
            return [{x: end(self.grid.varied[x].values, axis=0) for x in self.paths} for end in (np.min, np.max)]
        columns = self.grid.at(group, self.paths).values()
        rows = {int(end(values)) // values[0].size for values in columns for end in (np.argmin, np.argmax)}
        return [self.grid.at(group[row], self.paths) for row in sorted(rows)]


def _check_networks(networks: list[Network], inputs: list[Any]) -> list[Network]:
    def shape(net: Network) -> dict[str, Any]:
        return {name: f"{p.size} × {p.output}" for name, p in sorted(net.populations.items())}

    for index, net in enumerate(networks):
        require_host("sweep", net, inputs)
        if shape(net) != shape(networks[0]):
            raise ValueError(f"network {index} has the populations {shape(net)}; expected {shape(networks[0])}")
    return networks


def _check_inputs(networks: list[Network], options: list[Any], steps: int | None) -> list[Inputs]:
    for net in networks:  # each must take the inputs, which come out the same for all
        checked = [check_inputs(net, each, steps) for each in options]
    shapes = [(*each.batch, each.steps) for each in checked]
    if odd := [shape for shape in shapes if shape != shapes[0]]:
        raise ValueError(f"the grid's inputs have the samples and steps {shapes[0]} and {odd[0]}; expected one shape")
    return checked


def _rounded(arithmetic: str | Arithmetic, rule: str | None) -> Arithmetic:
    if rule is None:
        return resolve(arithmetic).without_gradients()
    return replace(resolve_fixed(resolve(arithmetic).without_gradients()), rounding=rule)


def _with_probability(path: str, source: Any, probability: np.ndarray) -> Poisson:
    if not isinstance(source, Poisson):
        raise ValueError(f"the grid names {path!r}, but that input is no snn.Poisson; list whole inputs as 'inputs'")
    checks.one_of(f"what the grid varies of the {type(source).__name__} input", field_of(path), [source.parameter])
    if probability.shape not in ((), source.chance.shape[-1:], source.chance.shape):
        raise ValueError(f"{path} has shape {probability.shape}; expected one number, or {source.chance.shape}")
    try:
        changed = type(source)(np.broadcast_to(probability, source.chance.shape))
    except ValueError as error:
        raise ValueError(f"{path.removesuffix(source.parameter)}{error}") from None
    return evolve(changed, key=source.key, sample=source.sample)
