"""Turning a network's real numbers into the stored values of an arithmetic."""

import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, Literal

import jax
import numpy as np

from jaxsnn._util.pytree import Node, evolve, is_traced, static
from jaxsnn.arithmetic.base import Arithmetic, Role
from jaxsnn.arithmetic.names import resolve, resolve_fixed
from jaxsnn.arithmetic.ops import Ops
from jaxsnn.network.network import Network, check_network
from jaxsnn.network.neuron import Neuron, Operand
from jaxsnn.network.projection import Projection


class Encoded(Node):
    """A population whose operands are stored values. They can be read as attributes."""

    operands: dict[str, Any]
    size: int = static()
    roles: tuple[tuple[str, Role | Literal["steps"]], ...] = static()
    structure: Any = static()

    @property
    def model(self) -> Neuron:
        """The model with its options, and without its numbers."""
        return jax.tree.unflatten(self.structure, [None] * self.structure.num_leaves)

    @property
    def output(self) -> str:
        return self.model.output

    @property
    def count_dtype(self) -> np.dtype:
        return self.model.count_dtype

    def subset(self, neurons: slice | np.ndarray) -> "Encoded":
        """The population of only these neurons."""
        return evolve(take_neurons(self, self.size, neurons), size=len(np.arange(self.size)[neurons]))

    def load(self, ops: Ops) -> SimpleNamespace:
        """The operands as a model's step takes them."""
        return load_operands(ops, self.operands, dict(self.roles))

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["operands"][name]
        except KeyError:
            raise AttributeError(name) from None


def load_operands(ops: Ops, operands: Mapping[str, Any], roles: Mapping[str, Any]) -> SimpleNamespace:
    """Operands as a step takes them. Those named table[00], table[01] and so on arrive as one tuple, `table`."""
    loaded: dict[str, Any] = {}
    for key, stored in sorted(operands.items()):
        value = stored if roles[key] == "steps" else ops.load(stored, roles[key])
        name, bracket, _ = key.partition("[")
        loaded[name] = (*loaded.get(name, ()), value) if bracket else value
    return SimpleNamespace(**loaded)


def take_neurons(tree: Any, size: int, some: slice | np.ndarray) -> Any:
    """`some` entries of the arrays that have `size` on their last axis. The others are shared by all."""
    return jax.tree.map(lambda x: x[..., some] if np.shape(x)[-1:] == (size,) else x, tree)


def quantize(net: Network, arithmetic: str | Arithmetic) -> Network:
    """Encode `net` on the host. The result has int32 leaves, so it passes through `jit` unharmed.

    Args:
        net: The network. A number outside its format is an error; `clip` moves it inside.
        arithmetic: "Qm.n" or a `Fixed`.

    Returns:
        A `Network` of words, which `simulate` runs in that format by default.

    Example:
        >>> int(snn.quantize(snn.Network({"n": snn.LIF(1, decay=0.9)}), "Q8.8").params()["n.decay"])
        230
    """
    return encode(net, resolve_fixed(arithmetic))


def arithmetic_for(net: Network, arithmetic: str | Arithmetic | None) -> Arithmetic:
    """The arithmetic asked for; by default that of a quantized network or of a chip's neurons, else float32."""
    check_network(net)
    if arithmetic is None:
        arithmetic = net.encoding or next(iter(net.populations.values())).arithmetic or "float32"
    return resolve(arithmetic)


def encode(net: Network, arithmetic: Arithmetic) -> Network:
    if net.encoding is not None:
        if net.encoding.storage != arithmetic.storage:
            raise ValueError(f"the network is quantized to {net.encoding}; pass the original to run it in {arithmetic}")
        return evolve(net, encoding=arithmetic)
    net = arithmetic.adapt(net)
    arithmetic.check_paths(format_paths(net))
    populations = {name: _encode_population(p, arithmetic.at(name), name) for name, p in net.populations.items()}
    projections = {
        name: _encode_projection(p, arithmetic.on_link(name, p.source, p.target), name)
        for name, p in net.projections.items()
    }
    return evolve(net, populations=populations, projections=projections, encoding=arithmetic)


def format_paths(net: Network) -> list[str]:
    """All that may have a format of its own."""
    with_coefficients = [*net.populations, *(name for name, p in net.projections.items() if p.plastic)]
    owners = {"state": net.sizes, "coefficients": with_coefficients, "weights": net.projections}
    return [f"{name}.{field}" for field, names in owners.items() for name in names]


def _encode_population(model: Neuron, arithmetic: Arithmetic, name: str) -> Encoded:
    if model.arithmetic and not isinstance(arithmetic, type(own := resolve(model.arithmetic))):
        raise ValueError(
            f"population {name!r} has the words of {own}, and can't run in {arithmetic}; "
            "run it on its chip, or pass the float network"
        )

    def derive(model: Neuron) -> dict[str, Operand]:
        return dict(_widened(model).operands())

    _refuse_hidden_parameters(model)
    roles = tuple(sorted((key, operand.role) for key, operand in derive(model).items()))
    return Encoded(arithmetic.encode_operands(derive, model, name), model.size, roles, jax.tree.structure(model))


def _refuse_hidden_parameters(model: Neuron) -> None:
    """A built-in model would hide a parameter of a user's subclass, if it derives an operand of the same name."""
    base = next(cls for cls in type(model).__mro__ if "operands" in vars(cls))
    if type(model).__module__.startswith("jaxsnn.") or not base.__module__.startswith("jaxsnn.models"):
        return
    model = _widened(model)
    operands = model.operands()
    added = Neuron.operands_without(model, *(field.name for field in dataclasses.fields(base)))
    for name in added.keys() & operands.keys():
        if operands[name].value is not added[name].value:
            raise ValueError(f"{base.__name__} derives an operand {name!r}; give your parameter another name")


def _encode_projection(p: Projection, arithmetic: Arithmetic, name: str) -> Projection:
    if p.plastic:
        arithmetic.for_weights()  # which refuses if weights can't change in this arithmetic
    weights = arithmetic.encode_weights(_widened(p.weights), _widened(p.scale), f"{name}.weights")
    numbers = {key: arithmetic.encode(_widened(vars(p)[key]), role, f"{name}.{key}") for key, role in p.roles.items()}
    return evolve(p, weights=weights, scale=None, **numbers)


def _widened(tree: Any) -> Any:
    """Concrete floats as float64: an optimiser or `jax.tree.map` may have left float32 arrays."""
    return jax.tree.map(
        lambda x: x if is_traced(x) or np.result_type(x).kind in "iu" else np.asarray(x, np.float64), tree
    )
