"""What makes two runs the same run, so that one never carries on in the other's folder."""

import dataclasses
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsnn._util.computations import (
    Settings,
    computation,
    identify,
    probe_outputs,
    probes,
    program_digest,
    recompile_if_edited,
    with_gradient,
)
from jaxsnn._util.digests import at_default, is_built_in, own_fields
from jaxsnn._util.paths import owner_of
from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.aware import Aware
from jaxsnn.arithmetic.floats import Float
from jaxsnn.network.network import Network
from jaxsnn.quant.identity import describe_network, recompile_edited_neurons, value_digest
from jaxsnn.train.dataset import Batch, Dataset
from jaxsnn.train.objective import Objective
from jaxsnn.train.trainer import Trainer

_SPEED_ONLY = ("chunk", "backend")
_ENCODED_AT_ONCE = 32


def describe_trainer(trainer: Trainer, data: Dataset) -> Settings:
    """Settings as JSON values. Those that only change the speed, such as routes and chunks, are left out."""
    return describe_objective(trainer.net, trainer.objective, data, trainer.trainable) | {
        "trainable": list(trainer.trainable),
        "constraints": repr(trainer.constraints),
        "optimizer": _describe_optimizer(trainer),
        **({"dropout": dict(trainer.dropout)} if trainer.dropout else {}),
    }


def describe_objective(net: Network, objective: Objective, data: Dataset, trained: Collection[str] = ()) -> Settings:
    """The settings of `objective` on `net`. `data` only lends its labels and first samples as probes."""
    settings = describe_network(net, trained)
    for field in dataclasses.fields(objective):  # type: ignore[arg-type]
        if field.name not in (*_SPEED_ONLY, *own_fields(objective)) and not at_default(objective, field):
            settings[field.name] = value_digest(getattr(objective, field.name))
    if surrogate := _own_surrogate(objective):
        settings["surrogate function"] = identify(surrogate, probes("excess", 1))
    if not is_built_in(objective):
        return settings | {"objective class": _describe_subclass(net, objective, data, trained)}
    if not is_built_in(objective.loss):
        readout = objective.readout
        logits = probes("logits", net.sizes[readout if readout in net.populations else owner_of(readout)])
        labels = data.labels[np.arange(len(logits)) % len(data)]
        settings["loss"] = identify(objective.loss, logits, labels, gradient=bool(trained))
    if objective.penalty is not None and not is_built_in(objective.penalty):
        spiking = {name: model.size for name, model in net.populations.items() if model.output == "spikes"}
        rates = {name: np.abs(probes(name, size)[:17]) for name, size in spiking.items()}
        settings["penalty"] = identify(objective.penalty, rates, gradient=bool(trained))
    return settings


def data_digest(data: Dataset) -> str:
    """An encoder is known by what it makes of every sample, which takes one pass over the data."""
    inputs = data.inputs
    if callable(inputs):
        parts = np.split(np.arange(len(data)), range(_ENCODED_AT_ONCE, len(data), _ENCODED_AT_ONCE))
        inputs = [value_digest(data.encode(indices, seed)) for seed, indices in enumerate(parts, 1)]
    return value_digest([inputs, data.labels, data.lengths])


def recompile_edited(trainer: Trainer) -> None:
    """Have JAX compile anew if a user's neuron or surrogate is not what it was."""
    recompile_edited_neurons(trainer.net, gradient=True)
    if surrogate := _own_surrogate(trainer.objective):
        recompile_if_edited(surrogate, surrogate, probes("excess", 1))


def _own_surrogate(objective: Objective) -> Any:
    arithmetic = objective.arithmetic
    surrogate = getattr(arithmetic.floats if isinstance(arithmetic, Aware) else arithmetic, "surrogate", None)
    return None if is_built_in(surrogate) else surrogate


def _describe_subclass(net: Network, objective: Objective, data: Dataset, trained: Collection[str]) -> dict[str, Any]:
    """A subclass may override anything, so it is run whole, on two samples."""
    indices = np.arange(2) % len(data)
    lengths = None if data.lengths is None else data.lengths[indices]
    batch = Batch(data.encode(indices, 0), data.labels[indices], lengths, np.array([0.25, 0.75]))
    params = {path: net.params()[path] for path in trained}
    if isinstance(objective.arithmetic, Float):  # in float32, another device's rounding could move a spike
        objective = evolve(objective, arithmetic=dataclasses.replace(objective.arithmetic, dtype="float64"))

    def run(params: Any, batch: Batch) -> Any:
        return objective(net.with_params(params) if params else net, batch)

    with objective.arithmetic.precision():
        return computation(program_digest(run, params, batch), probe_outputs(with_gradient(run), params, batch))


def _describe_optimizer(trainer: Trainer) -> dict[str, Any]:
    def first_step(gradients: Any, params: Any) -> Any:
        return trainer.optimizer.update(gradients, trainer.optimizer.init(params), params)

    params = trainer.init().params
    return computation(program_digest(first_step, params, params), _responses(trainer), tolerance=1e-3)


def _responses(trainer: Trainer) -> list[float]:
    """The optimiser's steps on set gradients, early and late in its schedule. Checkpoints of every format hold them."""
    state = trainer.init()

    def respond(opt_state: Any, probe: Any) -> tuple[Any, Any]:
        gradient, weight, later = probe
        gradients = jax.tree.map(lambda x: jnp.full_like(x, gradient), state.params)
        params = jax.tree.map(lambda x: jnp.full_like(x, weight), state.params)
        opt_state = jax.tree_util.tree_map_with_path(
            lambda path, x: x + later if x.dtype == jnp.int32 and not _accumulates(path) else x, opt_state
        )
        updates, opt_state = trainer.optimizer.update(gradients, opt_state, params)
        return opt_state, sum(jnp.max(jnp.abs(x), initial=0) for x in jax.tree.leaves(updates))

    probes = (
        np.array([1e-6, 1e-3, 1, 1e3, 1e-3, 1], np.float32),
        np.array([1, 1, 1e4, 1, 1e4, 1], np.float32),  # large weights show a small weight decay
        np.array([0, 0, 100, 1000, 10_000, 100_000], np.int32),
    )
    # An optimiser that accumulates gradients answers only now and then.
    repeats = 64 if any(_accumulates(path) for path, _ in jax.tree.leaves_with_path(state.opt_state)) else 1
    responses = lax.scan(respond, state.opt_state, [np.repeat(x, repeats) for x in probes])[1]
    return np.asarray(responses).reshape(-1, repeats).sum(1).tolist()


def _accumulates(path: Any) -> bool:
    return jax.tree_util.keystr(path).endswith(".mini_step")
