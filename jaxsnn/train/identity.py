"""What makes two runs the same run, so that one never carries on in the other's folder."""

import re
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsnn._util.digests import digest
from jaxsnn.network.events import Events
from jaxsnn.network.network import Network
from jaxsnn.train.dataset import Dataset
from jaxsnn.train.trainer import Trainer

_WIRING = ("source", "target", "port", "delay", "weights", "scale", "pre", "post")


def describe(trainer: Trainer, training: Dataset, validation: Dataset | None) -> dict[str, Any]:
    """Settings as JSON values. Those that only change the speed, such as routes and chunks, are left out."""
    objective = {name: value for name, value in vars(trainer.objective).items() if name != "chunk"}
    return {
        "network": _network_digest(trainer.net),
        **{name: re.sub(r" at 0x\w+", "", repr(value)) for name, value in objective.items()},
        "trainable": list(trainer.trainable),
        "constraints": repr(trainer.constraints),
        "optimizer": _responses(trainer),
        "training data": _data_digest(training),
        "validation data": validation and _data_digest(validation),
    }


def differences(saved: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    def same(name: str) -> bool:
        if name == "optimizer" and name in saved:  # devices round differently
            return np.allclose(saved[name], settings[name], rtol=1e-3, atol=0, equal_nan=True)
        return saved.get(name) == settings.get(name)

    return [name for name in {**settings, **saved} if not same(name)]


def _network_digest(net: Network) -> str:
    wiring = {name: [getattr(p, field, None) for field in _WIRING] for name, p in net.projections.items()}
    models = {
        name: [type(model).__name__, {field: x for field, x in vars(model).items() if x is not None}]
        for name, model in net.populations.items()
    }
    return digest([models, wiring])


def _data_digest(data: Dataset) -> str:
    inputs = data.encode(np.arange(min(8, len(data))), 0) if callable(data.inputs) else data.inputs
    leaves = jax.tree.leaves(inputs, lambda x: isinstance(x, Events))
    plain = [[x.step, x.neuron, x.sample, x.shape] if isinstance(x, Events) else x for x in leaves]
    return digest([plain, data.labels, data.lengths])


def _responses(trainer: Trainer) -> list[float]:
    """An optimiser is a closure, so it is known by its steps on set gradients, early and late in its schedule."""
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
