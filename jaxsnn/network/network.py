"""A network: named populations, and the projections between them."""

import dataclasses
import functools
import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.paths import field_of, owner_of
from jaxsnn._util.pytree import Node, array_module, evolve, is_traced, on_host, static
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.network import schedule
from jaxsnn.network.neuron import Neuron
from jaxsnn.network.projection import Projection


class Input(NamedTuple):
    name: str
    channels: int
    at_least: bool  # only sparse projections tell the width, so wider data is fine


class Network(Node):
    """Populations and the projections between them, by name. It is a pytree, and every number in it is a leaf.

    Args:
        populations: Neuron models, such as `LIF(100)`, by name.
        projections: `Dense`, `Sparse` or other projections by name. Every loop needs a delay somewhere.
        inputs: By default the source "input" is the network's input. For others, or several, list their names, or
            map each name to its number of channels.

    Example:
        >>> net = snn.Network({"out": snn.LIF(2)}, {"in": snn.Dense("input", "out", np.ones((3, 2)))})
        >>> net.sizes
        {'input': 3, 'out': 2}
        >>> list(net.params())
        ['in.weights', 'out.threshold', 'out.decay', 'out.bias']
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
            for end in (projection.source, projection.target) if projection.plastic else ():
                if end in populations and populations[end].output != "spikes":
                    raise ValueError(f"projection {name!r} learns from spikes, and population {end!r} sends none")
                if end in populations and populations[end].most_spikes > 1:
                    raise ValueError(
                        f"projection {name!r} learns from single spikes, and {end!r} has max_spikes above 1"
                    )
        found = tuple(_input(name, declared[name], projections.values()) for name in sorted(declared))
        vars(self).update(populations=populations, projections=projections, inputs=found, encoding=None)
        sizes = self.sizes
        for name, projection in projections.items():
            projection.check_sizes(name, sizes[projection.source], sizes[projection.target])
        schedule.groups(populations, projections.values())
        if checks.by_hand():
            _check_time_steps(populations)
            for name in projections:
                self._check_conductance(name)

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
        """A copy with some numbers replaced.

        Args:
            params: By path, one number or an array of the leaf's own shape. The values may be traced.

        Returns:
            The changed network. This one stays as it is.
        """
        if self.encoding is not None:
            raise ValueError("a quantized network can't be changed; change the original and quantize it again")
        items = {**self.populations, **self.projections}
        paths = [f"{name}.{field}" for name, item in items.items() for field in _parameters(item)]
        # JAX arrays come from a computation, such as the caller's own training loop.
        by_hand = [path for path, value in params.items() if checks.by_hand() and not isinstance(value, Array)]
        for path, value in params.items():
            checks.one_of("a parameter path", path, paths)
            name, field = owner_of(path), field_of(path)
            try:
                with checks.trusting():
                    items[name] = _replace(items[name], field, value)
                if path in by_hand and name in self.populations:
                    items[name].check_plausible(field)
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from None
        changed = evolve(
            self,
            populations={name: items[name] for name in self.populations},
            projections={name: items[name] for name in self.projections},
        )
        for name in self.projections.keys() & map(owner_of, by_hand):
            changed.projections[name].check_plausible()
            changed._check_conductance(name)
        return changed

    def carries_conductance(self, projection: str) -> bool:
        """Whether the projection of this name ends at a port that takes a conductance."""
        p = self.projections[projection]
        target = self.populations[p.target]
        model = target if self.encoding is None else target.model
        return (p.port or model.ports[0]) in model.conductances

    def _check_conductance(self, name: str) -> None:
        p = self.projections[name]
        if self.carries_conductance(name) and not is_traced((p.extreme_weights(), p.scale)):
            weights = functools.reduce(np.minimum, p.extreme_weights())
            weights = np.asarray(weights if p.scale is None else weights * p.scale)
            expected = "a conductance of 0 or more; it is the port, not a minus sign, that makes a synapse inhibit"
            checks.refuse_where(f"projection {name!r}: weights", weights, weights < 0, expected)


def check_network(net: Any) -> None:
    if not isinstance(net, Network):
        raise ValueError(f"expected an snn.Network; got {type(net).__name__}")


def refuse_plastic(net: Network, what: str) -> None:
    """For what has no place for weights that change."""
    for name in (name for name, p in net.projections.items() if p.plastic):
        raise ValueError(f"{what} can't hold the plastic projection {name!r}; put its learnt weights in an snn.Sparse")


def require_host(function: str, net: Network, inputs: Any) -> None:
    check_network(net)
    if not on_host() or is_traced((net, inputs)):
        raise ValueError(f"{function} is a host function; inside jit, vmap or grad, use snn.simulate")


def _check_time_steps(populations: Mapping[str, Neuron]) -> None:
    """All populations take their steps together, so those that state a step length must agree on it."""
    lengths = {name: dt for name, p in populations.items() if isinstance(dt := getattr(p, "dt", None), numbers.Real)}
    for (first, a), (second, b) in itertools.pairwise(lengths.items()):
        if not math.isclose(a, b, rel_tol=1e-6):
            raise ValueError(f"population {first!r} has dt={a} and {second!r} has dt={b}; a network has one time step")


def _check_items(kind: str, items: Mapping[str, Any], expected: type) -> None:
    for name, item in items.items():
        if not isinstance(name, str) or not name:
            raise ValueError(f"a {kind} is named {name!r}; expected some text")
        if not isinstance(item, expected):
            raise ValueError(f"{kind} {name!r} is a {type(item).__name__}; expected a {expected.__name__}")


def _input(name: str, channels: int | None, projections: Iterable[Projection]) -> Input:
    if channels is not None:
        return Input(name, checks.whole_number(f"the width of input {name!r}", channels, low=1), False)
    widths = [projection.least_sources() for projection in projections if projection.source == name]
    if exact := [width for width in widths if width and not width[1]]:
        return Input(name, *exact[0])
    if not widths or None in widths:
        raise ValueError(f"no projection tells the width of input {name!r}; give inputs={{{name!r}: channels}}")
    return Input(name, *max(filter(None, widths)))


def _parameters(item: Any) -> dict[str, Any]:
    if isinstance(item, Projection):
        names = ["weights", *([] if item.plastic else ["scale"]), *item.roles, *item.ranges]
        return {name: vars(item)[name] for name in names}
    if isinstance(item, Neuron):
        return {f.name: vars(item)[f.name] for f in dataclasses.fields(item) if "role" in f.metadata}  # type: ignore[arg-type]
    return item.operands


def _replace(item: Any, field: str, value: Any) -> Any:
    if isinstance(item, Neuron):
        return dataclasses.replace(item, **{field: value})  # type: ignore[type-var]
    value = checks.reals(field, value)
    shape = vars(item)[field].shape if field in ("weights", *item.ranges) else ()
    if value.shape not in (shape, ()):
        raise ValueError(f"got shape {value.shape}; expected {shape}")
    return evolve(item, **{field: value if value.shape == shape else array_module(value).full(shape, value)})
