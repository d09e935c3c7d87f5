"""The scheduler: advance any network by one chunk of steps. This is the only time loop.

A projection that is in no loop is applied to the whole chunk at once. A loop exchanges spikes once
per block, which is as long as its shortest delay allows. Only the neurons go step by step.
"""

import functools
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsnn import checks
from jaxsnn.arithmetic.base import Real
from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.engine.feeds import Signal
from jaxsnn.engine.program import Link, Program
from jaxsnn.engine.schedule import Group, block_length
from jaxsnn.engine.state import State, store_all
from jaxsnn.neuron import Countdown
from jaxsnn.pytree import evolve

Traces = dict[str, dict[str, Any]]  # by population and variable: stored values, [steps, *batch, size]


class Cells(NamedTuple):
    """The part of the state that belongs to one population."""

    variables: dict[str, Any]
    tallies: dict[str, Array]
    clock: Array


def advance(
    program: Program, state: State, inputs: Mapping[str, Signal], length: int, wanted: Collection[str]
) -> tuple[State, Traces]:
    """Run `length` steps. The traces hold each population's output, and the `wanted` paths."""
    cells = {name: Cells(state.variables[name], state.tallies[name], state.clock) for name in program.populations}
    signals = dict(inputs)
    traces: Traces = {}
    for group in program.groups:
        drives = {
            name: _deliver(program, link, state.history, signals, length)
            for name, link in program.links.items()
            if link.target in group.populations and link.source not in group.populations
        }
        own = {name: cells[name] for name in group.populations}
        history = {name: state.history[name] for name in group.populations if name in state.history}
        own, new = _run_group(program, group, own, history, drives, length, wanted)
        cells |= own
        traces |= new
        signals |= {name: _output(program, name, new) for name in new}
    state = evolve(
        state,
        clock=state.clock + length,
        variables={name: each.variables for name, each in cells.items()},
        tallies=state.tallies | {name: each.tallies for name, each in cells.items()},
        history=_remember(state.history, signals),
    )
    return state, traces


def _run_group(
    program: Program,
    group: Group,
    cells: dict[str, Cells],
    history: dict[str, Signal],
    drives: dict[str, Any],
    length: int,
    wanted: Collection[str],
) -> tuple[dict[str, Cells], Traces]:
    block = length if group.period is None else block_length(length, group.period)

    def run_block(carry: tuple[dict[str, Cells], dict[str, Signal]], outside: dict[str, Any]) -> tuple[Any, Traces]:
        cells, history = dict(carry[0]), carry[1]
        signals: dict[str, Signal] = {}
        traces: Traces = {}
        for name in group.populations:
            incoming = {
                key: outside[key] if key in outside else _deliver(program, link, history, signals, block)
                for key, link in program.links.items()
                if link.target == name
            }
            # Backpropagation keeps only a step's inputs: storing its intermediates costs more than redoing them.
            step = jax.checkpoint(functools.partial(_step, program, name, wanted=wanted), prevent_cse=False)
            cells[name], traces[name] = _scan(step, cells[name], incoming, block)
            signals[name] = _output(program, name, traces)
        return (cells, _remember(history, signals)), traces

    blocks = jax.tree.map(lambda x: x.reshape(-1, block, *x.shape[1:]), drives)
    (cells, _), traces = _scan(run_block, (cells, history), blocks, length // block)
    return cells, jax.tree.map(lambda x: x.reshape(length, *x.shape[2:]), traces)


def _step(
    program: Program, name: str, cells: Cells, drives: Mapping[str, Any], wanted: Collection[str]
) -> tuple[Cells, dict[str, Any]]:
    population = program.populations[name]
    model = population.model
    ops = Ops(program.arithmetic, cells.tallies, cells.clock)
    inputs = {}
    for port in model.ports:
        terms = [Value(ops, drives[key]) for key in sorted(drives) if program.links[key].port == port]
        inputs[port] = sum(terms[1:], terms[0]) if terms else ops.value(0.0)
    kept = {key: x if isinstance(x, Countdown) else ops.load(x) for key, x in cells.variables.items()}
    results = model.step(ops, population.load(ops), SimpleNamespace(**kept), SimpleNamespace(**inputs))

    traced = {model.output} | {path.rpartition(".")[2] for path in wanted if path.rpartition(".")[0] == name}
    recordable = [key for key, value in results.items() if not isinstance(value, Countdown)]
    for variable in traced:
        checks.one_of(f"the variable to record from {name!r}", variable, recordable)
    if missing := sorted(kept.keys() - results.keys()):
        raise ValueError(f"the step of {type(model).__name__} returns no {missing[0]!r}, which its start lists")
    # Everything is stored, so that overflow counts don't depend on what is recorded.
    stored = store_all(ops, results, jax.tree.leaves(cells.variables)[0].shape)
    return Cells({key: stored[key] for key in kept}, ops.tallies, cells.clock + 1), {key: stored[key] for key in traced}


def _deliver(
    program: Program, link: Link, history: Mapping[str, Signal], signals: Mapping[str, Signal], length: int
) -> Any:
    """What `link` brings in the next `length` steps. Within a loop, the past alone may have to do."""

    parts = [known[link.source] for known in (history, signals) if link.source in known]

    def delayed(*parts: Array) -> Array:
        known = jnp.concatenate(parts)
        now = len(parts[0]) if link.source in history else 0
        return jnp.concatenate([known[now - delay : now - delay + length] for delay in link.delays], axis=-1)

    return link.transmit(program.arithmetic, jax.tree.map(delayed, *parts))


def _remember(history: Mapping[str, Signal], signals: Mapping[str, Signal]) -> dict[str, Signal]:
    return {
        source: jax.tree.map(lambda old, new: jnp.concatenate([old, new])[len(new) :], past, signals[source])
        for source, past in history.items()
    }


def _output(program: Program, name: str, traces: Traces) -> Signal:
    variable = program.populations[name].output
    return traces[name][variable] if variable == "spikes" else Real(traces[name][variable])


def _scan(body: Any, carry: Any, xs: Any, length: int) -> tuple[Any, Any]:
    if length > 1:
        return lax.scan(body, carry, xs, length)
    carry, ys = body(carry, jax.tree.map(lambda x: x[0], xs))
    return carry, jax.tree.map(lambda y: y[None], ys)
