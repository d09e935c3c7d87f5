"""Whether a population may be stepped in pieces: in tiles, on several cores, or only where it is active."""

import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from jaxsnn.arithmetic.floats import Float
from jaxsnn.arithmetic.ops import Ops
from jaxsnn.engine.encoding import Encoded
from jaxsnn.kernels.rows import CALLS, ELEMENTWISE, REWRITTEN
from jaxsnn.network.neuron import Countdown

_FUNCTIONS = {"exp", "expm1", "log", "log1p", "logistic", "tanh", "sqrt", "pow", "rem", "sign", "floor", "ceil"}
_LOCAL = {*ELEMENTWISE, *REWRITTEN, *CALLS, *_FUNCTIONS, "broadcast_in_dim", "platform_index", "cond"}


def is_local(population: Encoded) -> bool:
    """Whether a neuron's step is shown to ignore the other neurons, its own position and the clock."""
    return _is_local(population.roles, population.structure)


@functools.lru_cache(256)
def _is_local(roles: Any, structure: Any) -> bool:
    def step(reals: jax.Array, steps: jax.Array) -> Any:
        population = Encoded({key: steps if role == "steps" else reals for key, role in roles}, 0, roles, structure)
        ops = Ops(Float(surrogate=None), {}, steps)
        del ops.clock  # so that a step which reads it fails
        model, operands = population.model, population.load(ops)
        start = model.start(operands)
        kept = {key: Countdown(steps) if isinstance(x, Countdown) else ops.load(reals) for key, x in start.items()}
        inputs = dict.fromkeys(model.ports, ops.load(reals))
        model.step(ops, operands, SimpleNamespace(**kept), SimpleNamespace(**inputs))

    width = jax.export.symbolic_shape("neurons")  # which nothing of a set size can be combined with
    try:
        traced = jax.make_jaxpr(step)(*(jax.ShapeDtypeStruct(width, kind) for kind in (jnp.float32, jnp.int32)))
    except Exception:  # a fault in the model shows when it is really run
        return False
    return _LOCAL.issuperset(_operations(traced.jaxpr))


def _operations(jaxpr: Any) -> Iterator[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in jaxprs_in_params(equation.params):
            yield from _operations(inner)
