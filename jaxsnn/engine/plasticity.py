"""One step of a projection with state: its rule's own code, run in an arithmetic."""

import functools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.ops import Ops
from jaxsnn.arithmetic.stream import Stream
from jaxsnn.engine.encoding import load_operands
from jaxsnn.engine.program import Program
from jaxsnn.engine.state import SIDES, Synapses, store_all, with_rank
from jaxsnn.network.plastic import POST, PRE, Plastic
from jaxsnn.network.wiring import Wiring


class Learner(NamedTuple):
    """The plastic link `name` at the step `clock`."""

    program: Program
    name: str
    key: Any
    clock: Array
    deadline: Array | None  # the clock at which each sample ends, and stops learning: [*batch, 1]

    @property
    def arithmetic(self) -> Arithmetic:
        return self.program.arithmetic_on(self.name)

    def deliver(self, synapses: Synapses, arriving: Array) -> tuple[Synapses, Any]:
        """The state after `on_pre`, and what the spikes bring at the weights from before it, as `collect` gives it."""
        synapses, sums = self._visit(PRE, synapses, [arriving])
        summed: Any = _Summed(self.program.links[self.name].wiring.fan_in, "events")
        return synapses, self.arithmetic.collect(sums, summed, jnp.ones((), bool))

    def learn(self, synapses: Synapses, arriving: Array, fired: Array) -> Synapses:
        """The state after `on_post` and the traces' step."""
        synapses, _ = self._visit(POST, synapses, [arriving, fired])
        rule, traces, tallies = self.program.links[self.name].rule, [], []
        for side, own, counted, spikes in zip(SIDES, synapses.traces, synapses.tallies, (arriving, fired), strict=True):
            stream = Stream(self.key, f"{self.name}.{side}", self.clock, jnp.arange(spikes.shape[-1], dtype=jnp.int32))
            ops = Ops(self.arithmetic, counted, self.clock, stream)
            c = load_operands(ops, self._operands(), rule.roles)
            new = rule.step_traces(ops, c, side, _loaded(ops, own | {"spikes": self._in_time(spikes).astype(bool)}))
            if new.keys() != own.keys():
                raise ValueError(f"step_traces of {rule.label} returns {sorted(new)}; its traces are {sorted(own)}")
            traces.append(store_all(ops, new, (*self.key.seed.shape[:-1], spikes.shape[-1])))
            tallies.append(ops.tallies)
        return Synapses(synapses.weights, tuple(traces), tuple(tallies))

    def _visit(self, side: int, synapses: Synapses, spikes: list[Array]) -> tuple[Synapses, Any]:
        link = self.program.links[self.name]
        neurons = [dict(own) for own in synapses.traces]
        for own, each in zip(neurons, spikes, strict=False):
            own["spikes"] = each.astype(bool)
        options = jax.tree.map(lambda _: None, link.rule)
        rule = functools.partial(_at_synapse, options, f"{self.name}.on_{SIDES[side]}", side, self.arithmetic)
        shared = self._operands(), self.key, self.clock
        weights, (sums, counted) = self.program.backend.visit(
            self.name, link.wiring, side, rule, shared, synapses.weights, neurons, self._in_time(spikes[side])
        )
        of_targets = synapses.tallies[POST] | {key: synapses.tallies[POST][key] + x for key, x in counted.items()}
        return Synapses(weights, synapses.traces, (synapses.tallies[PRE], of_targets)), sums

    def _operands(self) -> dict[str, Any]:
        rule = self.program.links[self.name].rule
        return with_rank(self.key.seed.ndim, {name: vars(rule)[name] for name in rule.roles})

    def _in_time(self, spikes: Array) -> Array:
        return spikes if self.deadline is None else spikes * (self.clock < self.deadline)


def _at_synapse(
    rule: Plastic, owner: str, side: int, arithmetic: Arithmetic, shared: Any, index: Array, weight: Any, *neurons: Any
) -> tuple[Any, Any]:
    """A synapse's new weight, and what it adds to its target: its weight if a spike arrives, and its overflows."""
    operands, key, clock = shared
    stream, zeros = Stream(key, owner, clock, index), {name: each.start for name, each in arithmetic.tallies.items()}
    ops = Ops(arithmetic, zeros, clock, stream)  # type: ignore[arg-type]
    before, c = ops.load(weight, "weight"), load_operands(ops, operands, rule.roles)
    rate, amount = (rule.on_pre, rule.on_post)[side](ops, c, before, *(_loaded(ops, own) for own in neurons))
    factors = ops.words(ops.value(rate, "coefficient"), amount)

    # A weight that reaches a bound is no overflow, so these tallies are dropped.
    fine = arithmetic.for_weights()
    notes = Ops(fine, zeros, clock, stream)  # type: ignore[arg-type]
    after = fine.store(fine.fit(fine.add(before.data, fine.multiply(factors[0], factors[1], notes)), notes))
    after = jax.tree.map(jnp.clip, after, operands["lowest"], operands["highest"])

    shape = jax.tree.leaves(after)[0].shape
    counted = {name: jnp.broadcast_to(x, shape) for name, x in ops.tallies.items() if name == "overflows"}
    brought = arithmetic.prepare(weight, _Summed(rule.fan_in, "events"), np.dtype(bool)) if side == PRE else None
    return after, (brought, counted)


def _loaded(ops: Ops, variables: Mapping[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(**{name: x if name == "spikes" else ops.load(x) for name, x in variables.items()})


class _Summed(Wiring):
    """The wiring for weights that were already summed by target, so that an arithmetic only finishes the sums."""

    prefers_float = False

    def product(self, signal: Array, weights: Array) -> Array:
        return weights[None]


def by_sender(signal: Array, taps: Any) -> Array:
    """What `delays.delayed` gives, as [steps, *batch, senders]."""
    if taps is None:
        return signal
    return jnp.moveaxis(signal[taps], 1, -2).reshape(len(taps), *signal.shape[1:-1], -1)
