"""One step of one population: its model's own code, run in an arithmetic."""

import functools
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsnn._util import checks
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.arithmetic.stream import Key, Stream
from jaxsnn.engine.encoding import Encoded
from jaxsnn.engine.state import store_all
from jaxsnn.network.neuron import Countdown

Drives = Mapping[str, list[Any]]  # by port: what each projection brings


class PopulationState(NamedTuple):
    variables: dict[str, Any]
    tallies: dict[str, Array]
    clock: Array
    deadline: Array | None  # the clock at which each sample ends: [*batch, 1]


class Operands(NamedTuple):
    """What stays the same from step to step."""

    population: Encoded
    neurons: Array  # each one's index in the whole population
    key: Key | None


def step_population(
    operands: Operands,
    state: PopulationState,
    drives: Drives,
    name: str,
    arithmetic: Arithmetic,
    traced: Collection[str],
) -> tuple[PopulationState, dict[str, Any]]:
    """The next state, and the stored values of the `traced` variables."""
    (population, neurons, key), model = operands, operands.population.model
    arithmetic = arithmetic.in_step(population.operands)
    ops = Ops(arithmetic, state.tallies, state.clock, key and Stream(key, name, state.clock, neurons))
    inputs = {}
    for port in model.ports:
        terms = [Value(ops, arithmetic.receive(drive, ops)) for drive in drives[port]]
        inputs[port] = sum(terms[1:], terms[0]) if terms else ops.value(0.0)
    kept = {key: x if isinstance(x, Countdown) else ops.load(x) for key, x in state.variables.items()}
    results = model.step(ops, population.load(ops), SimpleNamespace(**kept), SimpleNamespace(**inputs))

    recordable = sorted(key for key, value in results.items() if not isinstance(value, Countdown))
    for variable in traced:
        checks.one_of(f"the variable to record from {type(model).__name__}", variable, recordable)
    if missing := sorted(kept.keys() - results.keys()):
        raise ValueError(f"the step of {type(model).__name__} returns no {missing[0]!r}, which its start lists")
    # Everything is stored, so that overflow counts don't depend on what is recorded.
    stored = store_all(ops, results, jax.tree.leaves(state.variables)[0].shape)
    tallies = ops.tallies
    if state.deadline is not None:
        tallies = jax.tree.map(functools.partial(jnp.where, state.clock < state.deadline), tallies, state.tallies)
    after = PopulationState({key: stored[key] for key in kept}, tallies, state.clock + 1, state.deadline)
    return after, {key: stored[key] for key in traced}
