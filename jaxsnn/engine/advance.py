"""The scheduler: advance any network by one chunk of steps. This is the only time loop.

A projection that is in no loop is applied to the whole chunk at once. A loop exchanges spikes once
per block, which is as long as its shortest delay allows. Only the neurons go step by step.
"""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsnn._util.paths import field_of, owner_of
from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.base import Real
from jaxsnn.engine.cells import Cells, run_cells, scan
from jaxsnn.engine.feeds import Signal
from jaxsnn.engine.program import Link, Program
from jaxsnn.engine.state import State
from jaxsnn.network.schedule import Group, block_length

Traces = dict[str, dict[str, Any]]  # by population and variable: stored values, [steps, *batch, size]


def advance(
    program: Program,
    state: State,
    inputs: Mapping[str, Signal],
    length: int,
    wanted: Collection[str],
    ends: Array | None = None,
) -> tuple[State, Traces]:
    """Run `length` steps. The traces hold each population's output, and the `wanted` paths.

    A sample's tallies stop after its number of steps in `ends`.
    """
    deadline = None if ends is None else state.clock + ends[..., None]
    cells = {
        name: Cells(state.variables[name], state.tallies[name], state.clock, deadline) for name in program.populations
    }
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
            population = program.populations[name]
            incoming: dict[str, list[Any]] = {port: [] for port in population.model.ports}
            for key, link in sorted(program.links.items()):
                if link.target == name:
                    drive = outside[key] if key in outside else _deliver(program, link, history, signals, block)
                    incoming[link.port].append(drive)
            traced = {population.output} | {field_of(p) for p in wanted if owner_of(p) == name}
            cells[name], traces[name] = run_cells(program, name, cells[name], incoming, block, traced)
            signals[name] = _output(program, name, traces)
        return (cells, _remember(history, signals)), traces

    blocks = jax.tree.map(lambda x: x.reshape(-1, block, *x.shape[1:]), drives)
    (cells, _), traces = scan(run_block, (cells, history), blocks, length // block)
    return cells, jax.tree.map(lambda x: x.reshape(length, *x.shape[2:]), traces)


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
