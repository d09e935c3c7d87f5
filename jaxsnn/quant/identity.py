"""What makes two networks, or two inputs, the same. What only changes the speed is left out.

Built-in classes are known by name, and a user's by what they compute. Fields at their default don't count, so a class
may gain a field without stranding the folders that were written before.
"""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util.computations import Settings, identify, is_key, probes, recompile_if_edited, with_gradient
from jaxsnn._util.digests import at_default, digest, is_built_in, own_fields
from jaxsnn._util.paths import field_of, owner_of
from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.base import Function, Notes, Role
from jaxsnn.arithmetic.floats import Float
from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.arithmetic.stream import Key, Stream
from jaxsnn.arithmetic.surrogates import FastSigmoid
from jaxsnn.drivers.simulation import simulate
from jaxsnn.engine.encoding import load_operands
from jaxsnn.models.lif import LIF, Leaky
from jaxsnn.network.events import Events
from jaxsnn.network.network import Network
from jaxsnn.network.neuron import Countdown, Neuron
from jaxsnn.network.poisson import Poisson, PoissonCounts
from jaxsnn.network.projections import Dense, Sparse

_CONNECTION = ("source", "target", "port", "delay", "weights", "scale")
_KNOWN_BY = {
    Dense: _CONNECTION,
    Sparse: (*_CONNECTION, "pre", "post"),
    Events: ("step", "neuron", "sample", "shape"),
    PoissonCounts: ("table", "key", "sample"),
    Poisson: ("chance", "key", "sample"),
}
_ROLE_MARKS = {"state": 1.0, "coefficient": 0.9375, "weight": 0.875}


def describe_call(net: Network, inputs: Any, **options: Any) -> Settings:
    """The settings of a run of `net` on checked `inputs`."""
    options |= {"seed": inputs.seed} if np.any(inputs.seed) or np.ndim(inputs.seed) else {}
    named = {name: value_digest(value) for name, value in options.items()}
    return describe_network(net) | {"inputs": value_digest(inputs.sources), "steps": inputs.steps} | named


def describe_network(net: Network, trained: Collection[str] = ()) -> Settings:
    """With `trained` paths, gradients count too."""
    recompile_edited_neurons(net, gradient=bool(trained))
    ends = {name: [model.ports[:1], model.output] for name, model in _own_neurons(net).items()}
    settings: Settings = {"network": value_digest([net.populations, net.projections, net.sizes, ends])}
    for name, model in _own_neurons(net).items():
        params = {field_of(path): getattr(model, field_of(path)) for path in trained if owner_of(path) == name}
        settings |= _describe_neuron(name, model, params if trained else None)
    for name, projection in net.projections.items():
        if not is_built_in(projection):
            settings[f"projection {name!r}"] = _describe_projection(projection, net.sizes)
    return settings


def describe_swept_operands(stacked: Network) -> Settings:
    """What a user's neurons derive from a grid's values, which an edit may change for only some of them."""
    return {
        f"operands of {name!r}": identify(partial(dict, swept))
        for name, model in _own_neurons(stacked).items()
        if (swept := {key: x for key, x in _operand_values(model).items() if np.ndim(x) > 1})
    }


def recompile_edited_neurons(net: Network, gradient: bool = False) -> None:
    """Have JAX compile anew if the step of a user's neuron is not what it was. New operands are no edit."""
    dtype = jnp.result_type(float)
    for model in _own_neurons(net).values():
        step, reals, counts = _probed_step(model, gradient)
        operands = _operand_values(model)
        owner = jax.tree.structure(model), dtype, gradient, tuple(map(np.shape, operands.values()))
        recompile_if_edited(owner, with_gradient(step) if gradient else step, reals, counts, operands)


def value_digest(value: Any) -> str:
    """A digest of nested values. Of a user's classes and functions it sees the data, and not the code."""
    return digest(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(value_digest, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [type(value).__name__ if is_built_in(value) else None, _plain(_fields(value))]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return jax.random.key_data(value) if is_key(value) else value  # type: ignore[arg-type]
    if callable(value):
        return value.__name__ if is_built_in(value) else None
    return re.sub(r" at 0x\w+", "", repr(value))


def _fields(item: Any) -> dict[str, Any]:
    given = {f.name: getattr(item, f.name) for f in dataclasses.fields(item) if not at_default(item, f)}
    for kind, names in _KNOWN_BY.items():
        if isinstance(item, kind):  # its other fields are derived from these
            own = {name: x for name, x in given.items() if name in own_fields(item)}
            return own | {name: getattr(item, name) for name in (*names, *getattr(item, "roles", ()))}
    no_default = {f.name for f in dataclasses.fields(item) if f.default is dataclasses.MISSING}
    return {name: x for name, x in given.items() if name != "route" and not (x is None and name in no_default)}


def _own_neurons(net: Network) -> dict[str, Neuron]:
    return {name: model for name, model in net.populations.items() if not is_built_in(model)}


def _operand_values(model: Neuron) -> dict[str, Any]:
    return {key: operand.value for key, operand in model.operands().items()}


@dataclasses.dataclass(frozen=True)
class _Marking(Float):
    """Floats that change a little wherever fixed point would pick a format, round or saturate, so that it shows."""

    fitted: list[Array] = dataclasses.field(default_factory=list, compare=False)

    def load(self, stored: Any, role: Role = "state") -> Array:
        return jnp.asarray(stored, self.dtype) * _ROLE_MARKS[role]

    def multiply(self, a: Array, b: Array, notes: Notes) -> Array:
        return a * b + 2**-6

    def fit(self, a: Array, notes: Notes) -> Array:
        self.fitted.append(jnp.abs(a).mean())  # its overflows are counted even if it is never used
        return a * 0.96875

    def apply(self, function: Function, arguments: Sequence[Array], notes: Notes) -> Array:
        if function.name == "phi":  # as the folders on users' disks have it
            return 1 / (1 + arguments[0] * arguments[0])
        result = super().apply(function, arguments, notes)
        # The probes leave a function's domain, and one NaN would hide all else.
        return jnp.where(abs(result) < 1024, result, 0) + 2**-7


def _describe_neuron(name: str, model: Neuron, trained: dict[str, Any] | None) -> Settings:
    step, reals, counts = _probed_step(model, gradient=False)
    settings = {f"neuron of {name!r}": identify(partial(step, operands=_operand_values(model)), reals, counts)}
    if trained is None:
        return settings
    smooth_step = _probed_step(model, gradient=True)[0]

    def trained_step(varied: Any, counts: Any) -> Any:
        params, reals = varied
        return smooth_step(reals, counts, _operand_values(evolve(model, **params)))

    return settings | {f"gradient of {name!r}": identify(trained_step, (trained, reals), counts, gradient=True)}


def _probed_step(model: Neuron, gradient: bool) -> tuple[Callable[..., Any], Any, Any]:
    """`step(reals, counts, operands)`, which gives the model's start and one step, and probes for the first two."""
    roles = {key: operand.role for key, operand in model.operands().items()}
    dtype = jnp.result_type(float).name

    def load(operands: dict[str, Any], clock: Any) -> tuple[Ops, SimpleNamespace]:
        stream = Stream(Key(np.uint32(0), np.uint32(0)), "", clock, np.arange(model.size, dtype=np.int32))  # type: ignore[arg-type]
        ops = Ops(_Marking(dtype, FastSigmoid() if gradient else None), {}, clock, stream)
        given = {key: jnp.asarray(x) if roles[key] == "steps" else x for key, x in operands.items()}
        return ops, load_operands(ops, given, roles)

    def step(reals: Any, counts: Any, operands: dict[str, Any]) -> Any:
        ops, c = load(operands, counts["clock"])
        start = dict(model.start(c))
        state = {key: ops.load(x) for key, x in reals["state"].items()} | counts["state"]
        inputs = {port: Value(ops, x) for port, x in reals["inputs"].items()}
        results = dict(model.step(ops, c, SimpleNamespace(**state), SimpleNamespace(**inputs)))
        stored = jax.tree.map(lambda x: ops.store(x) if isinstance(x, Value) else x, (start, results))
        return stored, sum(ops.arithmetic.fitted)  # type: ignore[attr-defined]

    start = model.start(load(_operand_values(model), np.int32(0))[1])
    state = {key: probes(key, model.size) for key in start}
    waits = {
        key: Countdown(np.clip(state.pop(key), 0, 3).astype(np.int32))
        for key, x in start.items()
        if isinstance(x, Countdown)
    }
    inputs = {port: probes(f"input {port}", model.size) for port in model.ports}
    return step, {"state": state, "inputs": inputs}, {"state": waits, "clock": np.int32(7)}


def _describe_projection(projection: Any, sizes: Mapping[str, int]) -> dict[str, Any]:
    """A projection is known by what it delivers from fixed spike trains, to targets that fire if it learns."""
    sources, targets = sizes[projection.source], sizes[projection.target]
    alone = evolve(projection, source="input", target="out", port=None)
    net = Network(
        {"out": LIF(targets, bias=0.4) if alone.plastic else Leaky(targets)}, {"in": alone}, {"input": sources}
    )
    steps = 8 + int(np.max(getattr(projection, "delay", 0), initial=0))
    spikes = Poisson(np.full((4, sources), 0.5))
    jax.clear_caches()  # what was compiled earlier may have read a global that has changed since

    def delivered() -> dict[str, Any]:
        run = simulate(net, spikes, jnp.result_type(float).name, steps=steps, mean="out.v")
        return run.means | run.weights

    return identify(delivered)
