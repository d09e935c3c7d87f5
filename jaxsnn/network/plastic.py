"""Projections whose weights change during a run. A rule is written once, and runs in every arithmetic."""

import dataclasses
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, ClassVar, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.pytree import array_module, is_traced
from jaxsnn.arithmetic.base import Role
from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.network.neuron import Parameter, parameter
from jaxsnn.network.projections import Sparse
from jaxsnn.network.wiring import Wiring, senders_of

PRE, POST = 0, 1  # the two sides of a synapse, as positions in a pair

# (shared, index, weight, pre, post) to the new weight and the terms to add up by target, all elementwise
Rule = Callable[[Any, Array, Any, Any, Any], tuple[Any, Any]]


class Plastic(Sparse):
    """The base of projections with state: a list of edges whose weights change when either end spikes.

    A subclass declares its numbers with `parameter`, names its `traces`, and writes `on_pre`, `on_post` and
    `step_traces`. A step delivers the arriving spikes, calls `on_pre`, steps the target, calls `on_post`, and then
    steps the traces. Each sample of a batch learns on its own.

    Args:
        source: The name of a spiking population, or of an input with at most one spike per channel and step.
        target: The name of a spiking population.
        pre: [edges] indices into the source.
        post: [edges] indices into the target.
        weights: Where the weights start: one number, or [edges].
        delay: In whole steps: one number, or [edges]. The rule sees a spike when it arrives.
        port: Which of the target's ports gets the sum. By default the first.
        **parameters: One number each. Every change leaves a weight between `lowest` (by default 0) and `highest`.

    Returns:
        A projection, for `Network`. `run.weights` has what it has learnt.
    """

    lowest: Parameter = parameter("weight", default=0.0)
    highest: Parameter = parameter("weight")

    plastic = True

    traces: ClassVar[tuple[tuple[str, ...], tuple[str, ...]]] = ((), ())
    """The names of the variables that are kept for each source and for each target. They start at 0."""

    def __init__(
        self,
        source: str,
        target: str,
        pre: Any,
        post: Any,
        weights: Any,
        delay: Any = 0,
        *,
        port: str | None = None,
        **parameters: Any,
    ) -> None:
        label = f"{type(self).__name__}({source!r}, {target!r})"
        own = {f.name: f for f in dataclasses.fields(self) if f.name not in Sparse.__dataclass_fields__}  # type: ignore[arg-type, attr-defined]
        for name, value in ({name: field.default for name, field in own.items()} | parameters).items():
            checks.one_of(f"a keyword of {label}", name, own)
            if value is dataclasses.MISSING:
                raise ValueError(f"{label} needs {name}=")
            vars(self)[name] = checks.reals(f"{label} {name}", value) if name in self.roles else value
            if name in self.roles:
                checks.one_of(f"the role of {label} {name}", self.roles[name], get_args(Role))
            if name in self.roles and np.ndim(value):
                raise ValueError(f"{label} {name} has shape {np.shape(value)}; expected one number")
        super().__init__(source, target, pre, post, weights, delay, port=port)
        if checks.by_hand():
            self.check_plausible()

    # What a subclass writes. `c` has the parameters. `pre` and `post` have each side's traces and its `spikes`.

    def on_pre(self, ops: Ops, c: SimpleNamespace, weight: Value, pre: Any, post: Any) -> tuple[Value, Value]:
        """How a weight changes when a spike arrives. The target has not stepped yet, so `post` has no `spikes`.

        Args:
            ops: The step's operations.
            c: The parameters.
            weight: The synapse's weight.
            pre: The traces of its source, as the step before left them, and `spikes`.
            post: The traces of its target, as the step before left them.

        Returns:
            A rate and an amount. Their product is rounded to the weights' format and added to the weight.
        """
        raise NotImplementedError

    def on_post(self, ops: Ops, c: SimpleNamespace, weight: Value, pre: Any, post: Any) -> tuple[Value, Value]:
        """How a weight changes when its target spikes.

        Args:
            ops: The step's operations.
            c: The parameters.
            weight: The synapse's weight.
            pre: The traces of its source, as the step before left them, and whether `spikes` arrived in this step.
            post: The traces of its target, as the step before left them, and `spikes`.

        Returns:
            A rate and an amount, as for `on_pre`.
        """
        raise NotImplementedError

    def step_traces(self, ops: Ops, c: SimpleNamespace, side: str, own: Any) -> Mapping[str, Value]:
        """The traces of one side for the next step.

        Args:
            ops: The step's operations.
            c: The parameters.
            side: "pre" or "post".
            own: That side's traces, and this step's `spikes`: [*batch, neurons].

        Returns:
            The new traces by name.
        """
        return {}

    # What follows from that

    @property
    def roles(self) -> dict[str, Role]:
        return {f.name: f.metadata["role"] for f in dataclasses.fields(self) if "role" in f.metadata}  # type: ignore[arg-type]

    def check_plausible(self) -> None:
        if is_traced([self.weights, *(vars(self)[name] for name in self.roles)]):
            return
        checks.refuse_where(f"{self.label} highest", self.highest, self.highest < self.lowest, "no less than lowest")
        slack = (self.highest - self.lowest) / 8  # weights that a short format learnt may lie a little outside
        outside = (self.weights < self.lowest - slack) | (self.weights > self.highest + slack)
        checks.refuse_where(f"{self.label} weights", self.weights, outside, "a weight from lowest to highest")
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            name, value = f"{self.label} {field.name}", vars(self)[field.name]
            if field.metadata.get("positive"):
                checks.refuse_where(name, value, value <= 0, "a positive number")
            if field.metadata.get("decay"):
                expected = "a factor per step, from 0 to 1; snn.decay_per_step gives it from a time constant"
                checks.refuse_where(name, value, (value < 0) | (value > 1), expected)

    def extreme_weights(self) -> tuple[Any, ...]:
        return self.weights, self.lowest, self.highest

    def wire(self, sources: int, targets: int, weights: Any) -> tuple[Any, Any]:
        xp, senders = array_module(self.pre, self.post), self.pre
        if self.lag is not None:  # a traced index was never checked, and must not pass for a source at another delay
            senders = xp.where((self.pre >= 0) & (self.pre < sources), senders_of(self.pre, self.lag, sources), -1)
        ends, sizes = (senders, self.post), (sources * len(self.delays), targets)
        orders = tuple(xp.argsort(end, stable=True).astype(np.int32) for end in ends)
        offsets = tuple(
            xp.searchsorted(end[order], xp.arange(size + 1)).astype(np.int32)
            for end, order, size in zip(ends, orders, sizes, strict=True)
        )
        return TwoWayEdges(self.fan_in, self.route, ends, orders, offsets), weights


class TwoWayEdges(Wiring):
    """Edges in the user's order, that can be looked up from either side. Each field is a pair, `PRE` and `POST`.

    The edges of neuron i are `order[offsets[i] : offsets[i + 1]]`. Senders are numbered as in `Edges`.
    """

    ends: tuple[Any, Any]
    orders: tuple[Any, ...]
    offsets: tuple[Any, ...]

    kind = "plastic"
    weight_rank = 1

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(offsets) - 1 for offsets in self.offsets)

    def visit(self, side: int, rule: Rule, shared: Any, weights: Any, neurons: Any, spikes: Array) -> tuple[Any, Any]:
        """Apply `rule` to the edges whose neuron on one `side` spikes. This is the reference, which goes over all.

        Args:
            side: `PRE` or `POST`.
            rule: What happens at an edge.
            shared: Arrays that broadcast against [*batch, 1].
            weights: [*batch, edges]
            neurons: For each side, arrays of [*batch, neurons].
            spikes: [*batch, neurons]

        Returns:
            The new weights, and the rule's terms summed over the edges that were visited: [*batch, targets].
        """

        def at_edges(arrays: Any, side: int) -> Any:
            return jax.tree.map(lambda x: self.at_edges(x, side), arrays)

        pre, post = ((end >= 0) & (end < size) for end, size in zip(self.ends, self.sizes, strict=True))
        heard = at_edges(spikes, side) * (pre & post)
        index = jnp.arange(len(pre), dtype=jnp.int32)
        changed, terms = rule(shared, index, weights, at_edges(neurons[PRE], PRE), at_edges(neurons[POST], POST))

        weights = jax.tree.map(lambda new, old: jnp.where(heard.astype(bool), new, old), changed, weights)
        return weights, jax.tree.map(lambda term: self.by_target(term * heard.astype(term.dtype)), terms)

    def at_edges(self, values: Array, side: int) -> Array:
        """[*batch, edges] from one side's [*batch, neurons]."""
        return jnp.take(values, self.ends[side], -1, mode="clip")

    def by_target(self, terms: Array) -> Array:
        """The sums of [*batch, edges], as [*batch, targets]."""
        totals = jnp.zeros((*terms.shape[:-1], self.sizes[POST]), terms.dtype)
        return totals.at[..., self.ends[POST]].add(terms, mode="drop")

    def largest_load(self, weights: np.ndarray) -> float:
        return float(np.bincount(self.ends[POST], np.abs(weights, dtype=np.float64), 1).max())
