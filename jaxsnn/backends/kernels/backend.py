"""Building the kernel back end that a plan asks for, and the back end that has kernels for only parts of a network."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsnn._util.pytree import evolve
from jaxsnn.backends.job import Job
from jaxsnn.backends.kernels import convolution, neurons, one_kernel, plastic, products
from jaxsnn.backends.kernels.cpu import blocked
from jaxsnn.backends.kernels.device import Device
from jaxsnn.backends.kernels.rows import Unsupported
from jaxsnn.backends.kernels.scan import scan
from jaxsnn.backends.kernels.step import Step as KernelStep
from jaxsnn.backends.plan import BLOCKED_ROWS, ONE_KERNEL, Plan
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
        if wiring.kind == "edges" and wiring.taps is not None:
            return _by_taps(self.device, wiring, signal, weights)

        def by_row(rows: Array, wiring: Any, weights: Array) -> Array:
            return _map_rows(one_row, (wiring, weights), rows, differentiable, self.device)

        def one_row(shared: Any, row: Array) -> Array:
            return one_kernel.product_by_events(shared[0], row, shared[1])

        def by_blocks(rows: Array, weights: Array) -> Array:
            return (
                by_row(rows, wiring, weights)
                if len(rows) < BLOCKED_ROWS
                else blocked.product(self.device, rows, weights)
            )

        rows, differentiable = signal.reshape(-1, signal.shape[-1]), self.differentiated and weights.dtype.kind == "f"
        if wiring.kind == "matrix" and wiring.route == "auto" and not wiring.limits:
            return _with_copies_as_rows(by_blocks)(rows, weights).reshape(*signal.shape[:-1], -1)
        return by_row(rows, wiring, weights).reshape(*signal.shape[:-1], -1)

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


def _with_copies_as_rows(product: Any) -> Any:
    """`product(rows, weights)`. The copies of a vmap that share their weights become further rows."""
    merging = jax.custom_batching.custom_vmap(product)

    @merging.def_vmap
    def _(size: int, mapped: list[bool], rows: Array, weights: Array) -> tuple[Array, bool]:
        if mapped[1] or not size:
            return jax.vmap(product, (0 if mapped[0] else None, 0 if mapped[1] else None))(rows, weights), True
        return merging(rows.reshape(-1, rows.shape[-1]), weights).reshape(*rows.shape[:2], -1), True

    return merging


def _map_rows(function: Any, shared: Any, rows: Array, differentiable: bool, device: Device) -> Array:
    """`function(shared, row)` for each row, as a scan of one step with a sample for each."""
    nothing = np.zeros(len(rows), np.int32)  # a scan needs a carry
    examples = shared, nothing[0], jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype)
    step = KernelStep(lambda shared, carry, row: (carry, function(shared, row)), *examples, differentiable)
    return scan(step, shared, nothing, rows[None], 1, 1, device)[1][0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _by_taps(device: Device, edges: Edges, signal: Array, weights: Array) -> Array:
    def one_row(shared: Any, rows: Array) -> Array:
        weights, post, offsets, signal = shared
        return products.by_taps(edges.targets, weights, post, offsets, signal, rows)

    shared = weights, edges.post, edges.offsets, signal.reshape(-1, signal.shape[-1])
    return _map_rows(one_row, shared, edges.tapped_rows(signal), False, device).reshape(edges.result_shape(signal))


@_by_taps.defjvp
def _(device: Device, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _by_taps(device, *primals), jax.jvp(Edges.product, primals, tangents)[1]


def _as_edges(link: Link) -> Link:
    """A matrix as the edges of its weights that are not zero."""
    matrices = [np.asarray(x) for x in jax.tree.leaves(link.weights) if np.size(x) > 1]
    present = functools.reduce(np.logical_or, (x != 0 for x in matrices))
    (sources, targets), places = present.shape, np.flatnonzero(present)
    wiring = Edges.padded(places // targets, places % targets, sources, targets, link.wiring.fan_in)
    places = np.resize(places, len(wiring.post))
    weights = jax.tree.map(lambda x: x.ravel()[places] if np.size(x) > 1 else x.reshape(np.shape(x)[1:]), link.weights)
    return evolve(link, wiring=wiring, weights=weights)
