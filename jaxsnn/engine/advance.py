"""The scheduler: advance any network by one chunk of steps.

A projection that is in no loop is applied to the whole chunk at once. A loop exchanges spikes once
per block, which is as long as its shortest delay allows. Only the neurons go step by step.
"""

import functools
from collections.abc import Collection, Mapping
from typing import Any

import jax
from jax import Array

from jaxsnn._util.paths import field_of, owner_of
from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.base import Real
from jaxsnn.arithmetic.stream import Key
from jaxsnn.engine.delays import Ring, Signal, delayed
from jaxsnn.engine.plasticity import Learner, by_sender
from jaxsnn.engine.program import Program
from jaxsnn.engine.state import State, Synapses
from jaxsnn.engine.stepping import Operands, PopulationState, step_population
from jaxsnn.network.schedule import Group, block_length

Traces = dict[str, dict[str, Any]]  # by population and variable: stored values, [steps, *batch, size]
GroupState = tuple[dict[str, PopulationState], dict[str, Ring], dict[str, Synapses]]


def advance(
    program: Program,
    state: State,
    inputs: Mapping[str, Signal],
    steps: int,
    wanted: Collection[str],
    ends: Array | None = None,
) -> tuple[State, Traces]:
    """Run `steps` steps. The traces hold each population's output, and the `wanted` paths.

    A sample's tallies stop after its number of steps in `ends`.
    """
    deadline = None if ends is None else state.clock + ends[..., None]
    signals, traces = dict(inputs), {}
    variables, tallies, synapses = {}, dict(state.tallies), dict(state.synapses)
    history = {name: ring.after(inputs[name]) for name, ring in state.history.items() if name in inputs}
    for group in program.groups:
        names = group.populations
        drives = {
            name: _deliver(program, name, state.history, signals, steps)
            for name, link in program.links.items()
            if link.target in names and link.source not in names
        }
        populations = {n: PopulationState(state.variables[n], state.tallies[n], state.clock, deadline) for n in names}
        rings = {name: state.history[name] for name in names if name in state.history}
        plastic = {
            name: synapses[name] for name, link in program.links.items() if link.plastic and link.target in names
        }
        start = populations, rings, plastic
        (populations, rings, plastic), new = _run_group(program, group, start, drives, steps, wanted, state.key)
        for name, population in populations.items():
            variables[name], tallies[name], traces[name] = population.variables, population.tallies, new[name]
            signals[name] = _output(program, name, new)
        history, synapses = history | rings, synapses | plastic
    changed = {"variables": variables, "tallies": tallies, "history": history, "synapses": synapses}
    return evolve(state, clock=state.clock + steps, **changed), traces


def _run_group(
    program: Program,
    group: Group,
    state: GroupState,
    drives: dict[str, Any],
    steps: int,
    wanted: Collection[str],
    key: Key | None,
) -> tuple[GroupState, Traces]:
    """Run the populations that share loops, block by block. `drives` is what reaches them from outside."""
    block = steps if group.period is None else block_length(steps, group.period)

    def run_block(state: GroupState, outside: dict[str, Any]) -> tuple[GroupState, Traces]:
        populations, rings, synapses = dict(state[0]), state[1], dict(state[2])
        signals: dict[str, Signal] = {}
        traces: Traces = {}
        for name in group.populations:
            population = program.populations[name]
            incoming: dict[str, list[Any]] = {port: [] for port in population.model.ports}
            learning = []
            for link_name, link in sorted(program.links.items()):
                if link.target == name:
                    drive = (
                        outside[link_name]
                        if link_name in outside
                        else _deliver(program, link_name, rings, signals, block)
                    )
                    if link.plastic:  # then the block is one step
                        now, arriving = populations[name], drive[0]
                        learning.append(
                            (learner := Learner(program, link_name, key, now.clock, now.deadline), arriving)
                        )
                        synapses[link_name], drive = learner.deliver(synapses[link_name], arriving)
                    incoming[link.port].append(drive)
            traced = {population.output} | {field_of(path) for path in wanted if owner_of(path) == name}
            step = functools.partial(step_population, name=name, arithmetic=program.arithmetic.at(name), traced=traced)
            populations[name], traces[name] = program.backend.scan(
                name, step, Operands(population, program.neurons[name], key), populations[name], incoming, block
            )
            signals[name] = _output(program, name, traces)
            for learner, arriving in learning:
                synapses[learner.name] = learner.learn(synapses[learner.name], arriving, signals[name][0])
        return (populations, {name: ring.after(signals[name]) for name, ring in rings.items()}, synapses), traces

    blocks = jax.tree.map(lambda x: x.reshape(-1, block, *x.shape[1:]), drives)
    state, traces = program.backend.loop(run_block, state, blocks, steps // block)
    return state, jax.tree.map(lambda x: x.reshape(steps, *x.shape[2:]), traces)


def _deliver(program: Program, name: str, rings: Mapping[str, Ring], signals: Mapping[str, Signal], steps: int) -> Any:
    """What a link brings in the next `steps` steps. Within a loop, its source's ring alone may have to do.

    The weights of a plastic link are known only step by step, so it brings the spikes themselves.
    """
    link = program.links[name]
    heard = delayed(rings.get(link.source), signals.get(link.source), link.delays, steps)
    return by_sender(*heard) if link.plastic else program.transmit(name, *heard)


def _output(program: Program, name: str, traces: Traces) -> Signal:
    variable = program.populations[name].output
    return traces[name][variable] if variable == "spikes" else Real(traces[name][variable])
