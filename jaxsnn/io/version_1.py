"""The settings that format 1 of sweep folders and checkpoints (jaxsnn 0.3.0) recorded for a call.

That format hashed and printed objects as they were then, so their fields are frozen here and rebuilt from what their
constructors take. Nothing in this file may follow a later change to those classes.
"""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxsnn._util.digests import at_default, digest, is_built_in, own_fields
from jaxsnn._util.pytree import Node
from jaxsnn.network.events import Events
from jaxsnn.network.network import Network
from jaxsnn.network.projections import Dense, Sparse

_FIELDS = {
    "Neuron": "size",
    "Spiking": "threshold refractory reset_value reset strict reset_gradient",
    "LIF": "decay bias",
    "Leaky": "decay bias",
    "CubaLIF": "current_decay current_bias",
    "CubaLeaky": "current_decay current_bias",
    "AdaptiveLIF": "adaptation_decay coupling jump",
    "Conductance": "capacitance leak rest reset threshold excitatory_reversal inhibitory_reversal excitatory_tau "
    "inhibitory_tau refractory dt damping reset_gradient",
    "FlyNeuron": "membrane_tau synapse_tau threshold refractory dt",
    "Events": "step neuron sample shape dtype",
    "Poisson": "chance key sample",
    "Real": "stored",
    "Objective": "readout arithmetic loss penalty dt_ms steps",
    "Float": "dtype surrogate",
    "Aware": "fixed floats",
    "Fixed": "state weights coefficients rounding overflow",
    "Format": "integer_bits fraction_bits",
    "FastSigmoid": "slope",
    "Arctan": "slope",
    "Triangle": "slope",
    "RatePenalty": "population ceiling strength floor",
}
_USUAL_FAN_IN = 2**15 - 1


def sweep_settings(net: Network, inputs: Any, paths: Mapping[str, Any], **options: Any) -> dict[str, str]:
    """For checked `inputs`, a grid's `paths`, and the options arithmetic, decision, margins and certify."""
    network = {
        "populations": {name: _hashed(model) for name, model in net.populations.items()},
        "projections": {name: [type(p).__name__, _projection(p)] for name, p in net.projections.items()},
        "inputs": [(each.name, each.channels, each.at_least) for each in net.inputs],
        "encoding": None,
    }
    return {
        "network": digest(["Network", network]),
        "inputs": digest({name: _hashed(source) for name, source in inputs.sources.items()}),
        "steps": str(inputs.steps),
        "grid": digest(list(paths.items())),
    } | {name: str(value) for name, value in options.items()}


def training_settings(trainer: Any, training: Any, validation: Any) -> dict[str, Any]:
    """Those of a checkpoint that later formats record in another way, apart from the optimiser."""
    models = {
        name: [type(model).__name__, {field: x for field, x in _fields(model).items() if x is not None}]
        for name, model in trainer.net.populations.items()
    }
    wiring = {
        name: [p.source, p.target, p.port, _delay(p), p.weights, p.scale, *_edges(p)]
        for name, p in trainer.net.projections.items()
    }
    objective = {name: x for name, x in _fields(trainer.objective).items() if name not in ("chunk", "backend")}
    return {
        "network": digest([models, wiring]),
        **{name: _printed(value) for name, value in objective.items()},
        "trainable": list(trainer.trainable),
        "constraints": repr(trainer.constraints),
        "training data": _data_digest(training),
        "validation data": validation and _data_digest(validation),
    }


def _fields(item: Any) -> dict[str, Any]:
    """What the object held then. A newer field that is in use stays in, so that the settings don't match."""
    bases = [base.__name__ for base in reversed(type(item).__mro__) if is_built_in(base)]
    old = [name for base in bases for name in _FIELDS.get(base, "").split()]
    declared = {field.name: field for field in dataclasses.fields(item)}
    fields = {name: getattr(item, name) for name in old}
    if bases[-1:] in (["Events"], ["Poisson"]):
        return fields
    newer = {name for name, field in declared.items() if name not in own_fields(item) and at_default(item, field)}
    return fields | {name: x for name, x in vars(item).items() if name not in newer}


def _hashed(item: Any) -> Any:
    return [type(item).__name__, _fields(item)] if isinstance(item, Node) else item


def _printed(value: Any) -> str:
    if is_built_in(value) and type(value).__name__ in _FIELDS:
        return f"{type(value).__name__}({', '.join(f'{name}={_printed(x)}' for name, x in _fields(value).items())})"
    return re.sub(r" at 0x\w+", "", repr(value))


def _delay(projection: Any) -> Any:
    delay = np.asarray(getattr(projection, "delay", 0), np.int64)
    return delay if len(distinct := np.unique(delay)) > 1 else int(distinct[0]) if delay.size else 1


def _edges(projection: Any) -> list[Any]:
    if not isinstance(projection, Sparse):
        return [None, None]
    return [np.asarray(ends, np.int32) for ends in (projection.pre, projection.post)]


def _projection(p: Any) -> dict[str, Any]:
    if not isinstance(p, Dense | Sparse):
        return vars(p)
    delays = np.unique(_delay(p))
    route = "matrix" if isinstance(p, Dense) and p.route == "auto" else p.route
    fields = {name: getattr(p, name) for name in ("source", "target", "port", "weights", "scale", *own_fields(p))}
    fields |= {"route": route, "delays": delays.tolist()}
    if isinstance(p, Dense):
        return fields
    pre, post = _edges(p)
    lag = np.searchsorted(delays, _delay(p)).astype(np.int32) if len(delays) > 1 else None
    in_order = lag is None and (pre[1:] >= pre[:-1]).all()
    order = None if in_order else np.lexsort((pre,) if lag is None else (pre, lag)).astype(np.int32)
    usual = len(post) > _USUAL_FAN_IN and np.bincount(post & (2**22 - 1)).max() <= _USUAL_FAN_IN
    fan_in = _USUAL_FAN_IN if usual else len(post)
    return fields | {"pre": pre, "post": post, "lag": lag, "order": order, "fan_in": fan_in}


def _data_digest(data: Any) -> str:
    def leaves(source: Any) -> list[Any]:
        if isinstance(source, Events):
            return [[source.step, source.neuron, source.sample, source.shape]]
        return list(_fields(source).values()) if isinstance(source, Node) else [source]

    inputs = data.encode(np.arange(min(8, len(data))), 0) if callable(data.inputs) else data.inputs
    sources = jax.tree.leaves(inputs, lambda x: isinstance(x, Node))
    return digest([[leaf for source in sources for leaf in leaves(source)], data.labels, data.lengths])
