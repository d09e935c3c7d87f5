"""Building the kernel back end that a plan asks for, and the back end that has kernels for only parts of a network."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsnn._util.pytree import evolve
from jaxsnn.backends.job import Job
from jaxsnn.backends.kernels import convolution, deliveries, neurons, one_kernel, plastic
from jaxsnn.backends.kernels.device import Device
from jaxsnn.backends.kernels.rows import Unsupported
from jaxsnn.backends.plan import ONE_KERNEL, Plan
from jaxsnn.backends.xla import Xla, without_input_loops
from jaxsnn.engine.backend import Step
from jaxsnn.engine.lanes import Carry, Setup
from jaxsnn.engine.program import Link
from jaxsnn.network.wiring import Edges


def build(setup: Setup, carry: Carry, plan: Plan, job: Job, device: Device) -> Setup | dict[str, str]:
    """The setup with the plan's back end, or the obstacles that stand in its way."""
    in_parts = {*plan.sleeping, *(() if plan.one_kernel else plan.populations)}
    stepped = [(name, each.populations[name]) for each in setup.programs for name in in_parts]
    if obstacles := {name: why for name, population in stepped if (why := neurons.why_not(population))}:
        return obstacles
    programs = tuple(
        evolve(each, links=each.links | {name: _as_edges(each.links[name]) for name in plan.as_edges})
        for each in setup.programs
    )
    setup = evolve(setup, programs=programs)
    if not plan.one_kernel:
        setup = setup.on(PartKernels(frozenset(plan.populations), frozenset(plan.events), job.differentiated, device))
        if learning := [name for name in plan.events if programs[0].links[name].plastic]:
            try:
                _first_step.eval_shape(setup, carry)
            except Unsupported as error:
                return dict.fromkeys(learning, f"a plasticity rule uses {error}, which kernels lack")
        return setup
    setup = setup if job.platform == "cpu" else without_input_loops(setup)
    step = one_kernel.trace_step(setup, carry, job.differentiated)
    if isinstance(step, str):
        return {ONE_KERNEL: step}
    if lacking := [row.op for row in step.graph.rows.values() if not device.has(row)]:
        return {ONE_KERNEL: f"a step uses {lacking[0]}, which this device's kernels lack"}
    return setup.on(one_kernel.OneKernel(step, plan.checkpoint if job.differentiated else 1, device))


@jax.jit
def _first_step(setup: Setup, carry: Carry) -> Any:
    return setup.backend.run_chunk(setup, carry, 1)


@dataclass(frozen=True)
class PartKernels(Xla):
    """XLA runs the scheduler, and calls a kernel for each of these `populations` and for each product in `events`."""

    populations: frozenset[str]
    events: frozenset[str]
    differentiated: bool
    device: Device

    def product(self, projection: str, wiring: Any, signal: Array, weights: Array) -> Array:
        if projection not in self.events:
            return super().product(projection, wiring, signal, weights)
        if wiring.kind == "convolution":
            return convolution.product(self.device, wiring.projection, signal, weights)
        differentiable = self.differentiated and weights.dtype.kind == "f"
        if wiring.kind == "edges" and wiring.taps is not None:
            deliver = deliveries.by_gathered_taps if differentiable else deliveries.by_taps
            return deliver(self.device, wiring, signal, weights)
        rows = signal.reshape(-1, signal.shape[-1])
        if wiring.kind == "matrix" and wiring.route == "auto" and not wiring.limits:
            sums = deliveries.by_blocks(self.device, wiring, rows, weights)
        else:
            sums = deliveries.by_row(self.device, wiring, rows, weights, differentiable)
        return sums.reshape(*signal.shape[:-1], -1)

    def visit(self, projection: str, wiring: Any, *arguments: Any) -> tuple[Any, Any]:
        if projection not in self.events:
            return super().visit(projection, wiring, *arguments)
        return plastic.visit(self.device, wiring, *arguments)

    def scan(self, population: str, step: Step, operands: Any, carry: Any, xs: Any, steps: int) -> tuple[Any, Any]:
        if population not in self.populations:
            return super().scan(population, step, operands, carry, xs, steps)
        return neurons.scan(step, operands, carry, xs, steps, self.device)

    def count(self, population: str, counts: Array, spikes: Array) -> Array:
        if population not in self.populations:
            return super().count(population, counts, spikes)
        return neurons.scan(_count_step, (), counts, spikes, len(spikes), self.device)[0]


def _count_step(nothing: Any, counts: Array, spikes: Array) -> tuple[Array, Any]:
    return counts + (spikes if spikes.dtype.kind in "uf" else spikes.astype(bool)).astype(counts.dtype), ()


def _as_edges(link: Link) -> Link:
    """A matrix as the edges of its weights that are not zero."""
    matrices = [np.asarray(x) for x in jax.tree.leaves(link.weights) if np.size(x) > 1]
    present = functools.reduce(np.logical_or, (x != 0 for x in matrices))
    (sources, targets), places = present.shape, np.flatnonzero(present)
    wiring = Edges.padded(places // targets, places % targets, sources, targets, link.wiring.fan_in)
    places = np.resize(places, len(wiring.post))
    weights = jax.tree.map(lambda x: x.ravel()[places] if np.size(x) > 1 else x.reshape(np.shape(x)[1:]), link.weights)
    return evolve(link, wiring=wiring, weights=weights)
