"""Step one population through a block of steps whose incoming drives are known."""

import functools
import itertools
import operator
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util import checks
from jaxsnn._util.parallel import cores
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.engine.encoding import Encoded, take_neurons
from jaxsnn.engine.kernel_programs import scan_neurons
from jaxsnn.engine.locality import is_local
from jaxsnn.engine.program import Program
from jaxsnn.engine.state import store_all
from jaxsnn.network.neuron import Countdown

_CACHED_VALUES = 2**15  # more neurons than this don't stay in a core's cache from step to step
_STEPS_PER_PASS = 4
_MOST_SHARES = 4
_MOST_UNROLLED = 32

Drives = Mapping[str, list[Any]]  # by port: what each projection brings


class Cells(NamedTuple):
    """The part of the state that belongs to one population."""

    variables: dict[str, Any]
    tallies: dict[str, Array]
    clock: Array
    deadline: Array | None  # the clock at which each sample ends: [*batch, 1]


def run_cells(
    program: Program, name: str, cells: Cells, drives: Drives, length: int, traced: Collection[str]
) -> tuple[Cells, dict[str, Any]]:
    """The cells after `length` steps, and the stored values of the `traced` variables at each."""
    population, arithmetic = program.populations[name], program.arithmetic
    step = functools.partial(_step, arithmetic=arithmetic, traced=traced)
    if program.back_end == "one kernel":
        return scan(functools.partial(step, population), cells, drives, length)
    in_tiles = program.back_end == "kernels" and is_local(population)
    if in_tiles and (by_kernel := scan_neurons(program, step, population, cells, drives, length)):
        return by_kernel
    if arithmetic.spike_dtype != bool or jax.default_backend() != "cpu":
        # Backpropagation keeps only a step's inputs: storing its intermediates costs more than redoing them.
        return scan(jax.checkpoint(functools.partial(step, population), prevent_cse=False), cells, drives, length)
    cached = jax.tree.leaves(cells.variables)[0].size <= _CACHED_VALUES
    if cached or not 1 < length <= _MOST_UNROLLED or not is_local(population):
        return scan(lambda cells, drives: _in_one_pass(*step(population, cells, drives)), cells, drives, length)

    def run_share(neurons: slice) -> Any:
        """Some of a large population, several steps per pass over memory."""
        share = population.part(neurons)
        traces: list[Any] = []
        waiting: list[Any] = []
        own, own_drives = take_neurons((cells, drives), population.size, neurons)
        share_step = jax.jit(step)  # traced once
        for index in range(length):
            own, stored = share_step(share, own, jax.tree.map(operator.itemgetter(index), own_drives))
            waiting.append(stored)
            if len(waiting) == _STEPS_PER_PASS or index == length - 1:
                own, done = _in_one_pass(own, waiting)
                traces, waiting = traces + done, []
        return own.variables, own.tallies, jax.tree.map(lambda *x: jnp.stack(x), *traces)

    # XLA runs the shares on different cores, since they don't depend on each other.
    edges = np.linspace(0, population.size, 1 + min(cores(), _MOST_SHARES, population.size)).astype(int).tolist()
    shares = [run_share(slice(*ends)) for ends in itertools.pairwise(edges)]
    variables, tallies, traces = jax.tree.map(lambda *x: jnp.concatenate(x, -1), *shares)
    return Cells(variables, tallies, cells.clock + length, cells.deadline), traces


def scan(body: Any, carry: Any, xs: Any, length: int) -> tuple[Any, Any]:
    """`lax.scan`, with no loop around a single turn."""
    if length > 1:
        return lax.scan(body, carry, xs, length)
    carry, ys = body(carry, jax.tree.map(lambda x: x[0], xs))
    return carry, jax.tree.map(lambda y: y[None], ys)


def _step(
    population: Encoded, cells: Cells, drives: Drives, arithmetic: Arithmetic, traced: Collection[str]
) -> tuple[Cells, dict[str, Any]]:
    model = population.model
    ops = Ops(arithmetic, cells.tallies, cells.clock)
    inputs = {}
    for port in model.ports:
        terms = [Value(ops, arithmetic.receive(drive)) for drive in drives[port]]
        inputs[port] = sum(terms[1:], terms[0]) if terms else ops.value(0.0)
    kept = {key: x if isinstance(x, Countdown) else ops.load(x) for key, x in cells.variables.items()}
    results = model.step(ops, population.load(ops), SimpleNamespace(**kept), SimpleNamespace(**inputs))

    recordable = sorted(key for key, value in results.items() if not isinstance(value, Countdown))
    for variable in traced:
        checks.one_of(f"the variable to record from {type(model).__name__}", variable, recordable)
    if missing := sorted(kept.keys() - results.keys()):
        raise ValueError(f"the step of {type(model).__name__} returns no {missing[0]!r}, which its start lists")
    # Everything is stored, so that overflow counts don't depend on what is recorded.
    stored = store_all(ops, results, jax.tree.leaves(cells.variables)[0].shape)
    tallies = ops.tallies
    if cells.deadline is not None:
        tallies = jax.tree.map(functools.partial(jnp.where, cells.clock < cells.deadline), tallies, cells.tallies)
    after = Cells({key: stored[key] for key in kept}, tallies, cells.clock + 1, cells.deadline)
    return after, {key: stored[key] for key in traced}


def _in_one_pass(cells: Cells, traces: Any) -> tuple[Cells, Any]:
    """The same values, computed in one pass over memory.

    On a CPU, XLA makes a pass for each output and repeats in it the work that they share. A reduction
    is the one kernel with several outputs, so each array is reduced with a copy of itself.
    """
    arrays, structure = jax.tree.flatten((cells.variables, cells.tallies, traces))
    variables, tallies, traces = jax.tree.unflatten(structure, _reduce_together(arrays))
    return cells._replace(variables=variables, tallies=tallies), traces


@jax.custom_jvp
def _reduce_together(arrays: list[Array]) -> list[Array]:
    def either(a: Array, b: Array) -> Array:
        return jnp.where(a == 0, b, a) if a.dtype.kind == "f" else a | b

    # XLA refuses to reduce floats of two widths together.
    mixed = any(x.dtype == np.float64 for x in arrays)
    plain = [x.view(np.int32) if mixed and x.dtype == np.float32 else x for x in arrays]
    twice = [jnp.broadcast_to(x[..., None], (*x.shape, 2)) for x in plain]
    zeros = [np.zeros((), x.dtype) for x in plain]
    reduced = lax.reduce(twice, zeros, lambda a, b: list(map(either, a, b)), [arrays[0].ndim])
    return [x.view(original.dtype) for x, original in zip(reduced, arrays, strict=True)]


_reduce_together.defjvp(lambda primals, tangents: (primals[0], tangents[0]))
