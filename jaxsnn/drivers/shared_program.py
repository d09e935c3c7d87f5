"""Turning a fixed-point run into one whose compiled program other formats can use too."""

import jax

from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.any_format import AnyFormat, NeedsOwnProgram
from jaxsnn.arithmetic.base import Arithmetic, Real
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.engine.lanes import Carry, Setup
from jaxsnn.engine.program import Program
from jaxsnn.engine.state import State
from jaxsnn.engine.stepping import Operands, PopulationState, step_population

_step = jax.jit(step_population, static_argnames=("name", "arithmetic", "traced"))  # which remembers its traces


def for_any_format(setup: Setup, carry: Carry) -> tuple[Setup, Carry]:
    """The run with its last lane in `AnyFormat`, or as it is if that lane needs a program of its own."""
    program, state = setup.programs[-1], carry.lanes[-1].state
    fixed = program.arithmetic
    if (
        type(fixed) is not Fixed
        or fixed != Fixed(fixed.state, fixed.rounding, fixed.overflow)  # it has several formats
        or not fixed.state.signed
        or fixed.state.fraction_bits < 0
        or any(link.plastic for link in program.links.values())
        or any(feed.kind is None and not isinstance(feed.source, Real) for feed in setup.feeds[-1].values())
    ):
        return setup, carry
    numbers = AnyFormat.operands(fixed.state)
    populations = {
        name: evolve(p, operands=p.operands | numbers, roles=(*p.roles, *((key, "steps") for key in numbers)))
        for name, p in program.populations.items()
    }
    shared = evolve(program, populations=populations, arithmetic=AnyFormat(fixed.rounding, fixed.overflow))
    try:
        _trace_steps(shared, state)
    except NeedsOwnProgram:
        return setup, carry
    _trace_steps(program, state)  # which refuses a constant that doesn't fit the format
    return evolve(setup, programs=(*setup.programs[:-1], shared)), in_arithmetic(carry, shared.arithmetic)


def in_arithmetic(carry: Carry, arithmetic: Arithmetic) -> Carry:
    """The same words, with the last lane's named as those of `arithmetic`."""
    *others, last = carry.lanes
    return evolve(carry, lanes=(*others, evolve(last, state=evolve(last.state, arithmetic=arithmetic))))


def _trace_steps(program: Program, state: State) -> None:
    for name, population in program.populations.items():
        _step.eval_shape(
            Operands(population, program.neurons[name], state.key),
            PopulationState(state.variables[name], state.tallies[name], state.clock, None),
            {port: [] for port in population.model.ports},
            name=name,
            arithmetic=program.arithmetic,
            traced=(),
        )
