"""A chip: an integer arithmetic that knows its limits, and how a float network is put into its words."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxsnn._util.pytree import evolve, is_traced
from jaxsnn.arithmetic.surrogates import FastSigmoid, Surrogate
from jaxsnn.chips.integers import Integers, with_derivative
from jaxsnn.chips.layers import Layer, MappedLayer
from jaxsnn.chips.mapping import Mapped, map_to
from jaxsnn.chips.neuron import ChipNeuron
from jaxsnn.network.network import Network, check_network
from jaxsnn.network.projection import MAX_DELAY, Projection


@dataclass(frozen=True)
class Chip(Integers):
    """The base of every chip. It is an arithmetic, so `simulate`, `compare`, `evaluate` and `sweep` take it.

    They map a float network first. A subclass names its `neuron` and writes `map_layers`. It may override
    `round_weights`, `delay_range`, `check` and `words`.

    Args:
        surrogate: With one, spikes carry gradients. `aware` sets it.
    """

    neuron: ClassVar[type[ChipNeuron]]

    has_matrices_only: ClassVar[bool] = False
    """Whether mapping must turn every projection into a `Dense`."""

    # What a subclass writes

    @property
    def name(self) -> str:
        """Names the chip in reports and errors."""
        return type(self).__name__.lower()

    def map_layers(self, layers: Mapping[str, Layer]) -> dict[str, MappedLayer]:
        """Choose each population's words and the scale of its weights."""
        raise ValueError(f"{self} has no map_layers, so it runs only networks of {self.neuron.__name__}")

    def delay_range(self, from_input: bool) -> tuple[int, int]:
        """The fewest and the most steps that a projection can take."""
        return 0, MAX_DELAY

    def check(self, net: Network) -> None:
        """Raise a ValueError if a concrete network of the chip's neurons is beyond its limits."""

    def words(self, net: Network) -> dict[str, Any]:
        """A network of the chip's neurons, as the arguments of the vendor's constructors."""
        raise ValueError(f"{self} has no format to export to")

    # What follows from that

    def __str__(self) -> str:
        return self.name if self.surrogate is None else f"aware {self.name}"

    def aware(self, surrogate: Surrogate = FastSigmoid()) -> Self:  # noqa: B008
        """The same integers going forward, with gradients. The surrogate sees (u − threshold) / threshold."""
        return replace(self, surrogate=surrogate)

    def map(self, net: Network) -> Mapped:
        """What `map_network` gives."""
        check_network(net)
        if is_traced(net) or net.encoding is not None:
            raise ValueError(
                f"a traced or quantized network can't be mapped to {self.name}; map the float one on the host with "
                "snn.chips.map_network, and train or transform the result's net"
            )
        mapped = Mapped(net, str(self), (), {}, {}, {}) if self._has_own_neurons(net) else map_to(self, net)
        self._check(mapped.net)
        return mapped

    def adapt(self, net: Network) -> Network:
        if not self._has_own_neurons(net):
            nets = [self.map(each).net for each in _configurations(net)]
            return nets[0] if len(nets) == 1 else _stacked(nets)
        for each in [] if is_traced(net) else _configurations(net):
            self._check(each)
        projections = {name: evolve(p, weights=self._rounded(p)) for name, p in net.projections.items()}
        return evolve(net, projections=projections)

    def _rounded(self, projection: Projection) -> Any:
        """A sweep's configurations are rounded one by one, since a weight's word may depend on the other weights."""
        if is_traced(weights := projection.weights):
            return with_derivative(self.round_weights(jax.lax.stop_gradient(weights)), weights.astype(np.float32))
        weights = np.asarray(weights, np.float64)
        stacked = weights.ndim > len(projection.weight_shape)
        return np.stack([self.round_weights(each) for each in weights]) if stacked else self.round_weights(weights)

    def _has_own_neurons(self, net: Network) -> bool:
        return all(isinstance(p, self.neuron) for p in net.populations.values())

    def _check(self, net: Network) -> None:
        for name, p in net.projections.items():
            least, most = self.delay_range(p.source not in net.populations)
            if wrong := [delay for delay in p.delays if not least <= delay <= most]:
                raise ValueError(f"projection {name!r} has a delay of {wrong[0]}; {self} needs {least} to {most} there")
        self.check(net)


def _with_ranks(net: Network) -> Network:
    """For each leaf, how many axes it has in one configuration. A sweep's stacked leaves have more."""
    projections = {name: jax.tree.map(lambda _, p=p: len(p.weight_shape), p) for name, p in net.projections.items()}
    return evolve(net, populations=jax.tree.map(lambda _: 1, net.populations), projections=projections)


def _configurations(net: Network) -> list[Network]:
    """The networks that a sweep has stacked into one. Any other network is its own only configuration."""
    ranks = _with_ranks(net)
    lengths = jax.tree.map(lambda x, rank: len(x) if np.ndim(x) > rank else 0, net, ranks)
    if not (count := max(jax.tree.leaves(lengths))):
        return [net]

    def pick(number: int) -> Network:
        one = jax.tree.map(lambda x, length: x[number] if length else x, net, lengths)
        unscaled = {n: evolve(p, scale=jax.tree.map(np.squeeze, p.scale)) for n, p in one.projections.items()}
        return evolve(one, projections=unscaled)

    return [pick(number) for number in range(count)]


def _stacked(nets: list[Network]) -> Network:
    """The reverse of `_configurations`. What is the same in all of them stays unstacked."""

    def stack(rank: int, *leaves: Any) -> Any:
        if all(np.array_equal(x, leaves[0]) for x in leaves):
            return leaves[0]
        return np.stack(np.broadcast_arrays(*(np.array(x, ndmin=rank) for x in leaves)))

    return jax.tree.map(stack, _with_ranks(nets[0]), *nets)
