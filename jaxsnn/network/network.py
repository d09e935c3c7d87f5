"""A network: named populations, and the projections between them."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxsnn._util import checks
from jaxsnn._util.paths import field_of, owner_of
from jaxsnn._util.pytree import Node, array_module, evolve, is_traced, on_host, static
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.network import schedule
from jaxsnn.network.neuron import Neuron
from jaxsnn.network.projections import Dense, Projection, Sparse


class Input(NamedTuple):
    name: str
    channels: int
    at_least: bool  # only sparse projections tell the width, so wider data is fine


class Network(Node):
    """Populations and projections, by name. Every number in it is a leaf.

    The source "input" is the network's input. For others, or several, list their names as `inputs`,
    or map each name to its number of channels.
    """

    populations: dict[str, Any]
    projections: dict[str, Any]
    inputs: tuple[Input, ...] = static()
    encoding: Arithmetic | None = static()  # set by `quantize`

    def __init__(
        self,
        populations: Mapping[str, Neuron],
        projections: Mapping[str, Projection] | None = None,
        inputs: Mapping[str, int] | Iterable[str] | None = None,
    ) -> None:
        populations, projections = dict(populations), dict(projections or {})
        if not populations:
            raise ValueError("a network needs at least one population")
        _check_items("population", populations, Neuron)
        _check_items("projection", projections, Projection)
        if inputs is None:
            used = any(projection.source == "input" for projection in projections.values())
            inputs = ["input"] if used and "input" not in populations else []
        inputs = [inputs] if isinstance(inputs, str) else inputs
        declared: dict[str, Any] = dict(inputs) if isinstance(inputs, Mapping) else dict.fromkeys(inputs)
        if shared := sorted(populations.keys() & (projections.keys() | declared.keys())):
            raise ValueError(f"the name {shared[0]!r} is used for a population and also for a projection or an input")
        for name, projection in projections.items():
            checks.one_of(f"the source of projection {name!r}", projection.source, [*declared, *populations])
            checks.one_of(f"the target of projection {name!r}", projection.target, populations)
            if projection.port is not None:
                checks.one_of(f"the port of projection {name!r}", projection.port, populations[projection.target].ports)
        found = tuple(_input(name, declared[name], projections.values()) for name in sorted(declared))
        vars(self).update(populations=populations, projections=projections, inputs=found, encoding=None)
        sizes = self.sizes
        for name, projection in projections.items():
            projection.check_sizes(name, sizes[projection.source], sizes[projection.target])
        schedule.groups(populations, projections.values())

    @property
    def sizes(self) -> dict[str, int]:
        """The size of every input and population."""
        return {i.name: i.channels for i in self.inputs} | {name: p.size for name, p in self.populations.items()}

    def params(self) -> dict[str, Any]:
        """The real-valued leaves by path, such as "hidden.decay" and "in.weights": what `jax.grad` can take."""
        return {
            f"{name}.{field}": value
            for name, item in sorted({**self.populations, **self.projections}.items())
            for field, value in _parameters(item).items()
            if value is not None and (self.encoding is not None or jnp.issubdtype(value.dtype, jnp.floating))
        }

    def with_params(self, params: Mapping[str, Any]) -> "Network":
        """A copy with the numeric leaves at these paths replaced."""
        if self.encoding is not None:
            raise ValueError("a quantized network can't be changed; change the original and quantize it again")
        items = {**self.populations, **self.projections}
        paths = [f"{name}.{field}" for name, item in items.items() for field in _parameters(item)]
        for path, value in params.items():
            checks.one_of("a parameter path", path, paths)
            name, field = owner_of(path), field_of(path)
            try:
                items[name] = _replace(items[name], field, value)
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from None
        return evolve(
            self,
            populations={name: items[name] for name in self.populations},
            projections={name: items[name] for name in self.projections},
        )


def check_network(net: Any) -> None:
    if not isinstance(net, Network):
        raise ValueError(f"expected an snn.Network; got {type(net).__name__}")


def require_host(function: str, net: Network, inputs: Any) -> None:
    check_network(net)
    if not on_host() or is_traced((net, inputs)):
        raise ValueError(f"{function} is a host function; inside jit, vmap or grad, use snn.simulate")


def _check_items(kind: str, items: Mapping[str, Any], expected: type) -> None:
    for name, item in items.items():
        if not isinstance(name, str) or not name:
            raise ValueError(f"a {kind} is named {name!r}; expected some text")
        if not isinstance(item, expected):
            raise ValueError(f"{kind} {name!r} is a {type(item).__name__}; expected a {expected.__name__}")


def _input(name: str, channels: int | None, projections: Iterable[Projection]) -> Input:
    if channels is not None:
        return Input(name, checks.whole_number(f"the width of input {name!r}", channels, low=1), False)
    readers = [projection for projection in projections if projection.source == name]
    for reader in readers:
        if isinstance(reader, Dense):
            return Input(name, len(reader.weights), False)
    indices = [reader.pre for reader in readers if isinstance(reader, Sparse)]
    if not indices or is_traced(indices):
        raise ValueError(f"no projection tells the width of input {name!r}; give inputs={{{name!r}: channels}}")
    return Input(name, 1 + max(int(pre.max(initial=0)) for pre in indices), True)


def _parameters(item: Any) -> dict[str, Any]:
    if isinstance(item, Projection):
        return {"weights": item.weights, "scale": item.scale}
    if isinstance(item, Neuron):
        return {f.name: vars(item)[f.name] for f in dataclasses.fields(item) if "role" in f.metadata}  # type: ignore[arg-type]
    return item.operands


def _replace(item: Any, field: str, value: Any) -> Any:
    if isinstance(item, Neuron):
        return dataclasses.replace(item, **{field: value})  # type: ignore[type-var]
    value = checks.reals(field, value)
    shape = item.weights.shape if field == "weights" else ()
    if value.shape not in (shape, ()):
        raise ValueError(f"got shape {value.shape}; expected {shape}")
    return evolve(item, **{field: value if value.shape == shape else array_module(value).full(shape, value)})
