"""The leaky integrate-and-fire neuron, and the leaky readout that never fires."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

from jaxsnn._util import checks
from jaxsnn._util.pytree import is_traced
from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.arithmetic.spike_counts import MAX_SPIKES
from jaxsnn.network.neuron import Countdown, Neuron, Parameter, initial_values, option, parameter


class _Membrane(Neuron):
    """A neuron with a voltage v, which starts at `initial_v`, or else at 0."""

    initial_v: Parameter = parameter("state", default=None)

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return initial_values(c, v=0.0)


class Spiking(_Membrane):
    """The threshold, reset and refractory period that integrate-and-fire models share.

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        initial_v: v before the first step. None is 0.
        threshold: The neuron spikes where u reaches it.
        refractory: After a spike at step t, the neuron holds v, drops its input and can't spike until
            step t + refractory.
        reset_value: v after a spike, for the reset "zero". None is 0.
        reset: "zero" sets v to `reset_value`. "subtract" takes the threshold off v. "subtract_late" takes it
            off after the next step's decay, as snnTorch does. "subtract_raised" is "subtract", but a v that is
            still past the threshold doubles it for the next step, as with snnTorch's `reset_delay=False`.
            "none" leaves v as it is.
        strict: The threshold must be passed, not only reached.
        reset_gradient: Gradients pass through the reset.
        min_v: v is kept at or above it, after the reset. None is no floor.
        max_spikes: The most spikes in a step. Above 1, a neuron fires ⌊u / threshold⌋, and subtracts each.

    Returns:
        A population, once a subclass gives it a `step` that ends with `fire`.
    """

    threshold: Parameter = parameter("state", default=1.0)
    refractory: Parameter = parameter("steps", default=None)
    reset_value: Parameter = parameter("state", default=None)
    min_v: Parameter = parameter("state", default=None)
    reset: str = option(default="zero", choices=("zero", "subtract", "subtract_late", "subtract_raised", "none"))
    strict: bool = option(default=False)
    reset_gradient: bool = option(default=False)
    max_spikes: int = option(default=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reset_value is not None and self.reset != "zero":
            raise ValueError(f"{type(self).__name__} has a reset_value, which reset={self.reset!r} would not use")
        name = type(self).__name__
        vars(self)["max_spikes"] = checks.whole_number(f"{name} max_spikes", self.max_spikes, 1, MAX_SPIKES)
        if self.max_spikes > 1 and not is_traced(self.threshold):
            expected = "a positive number, whose multiples count the spikes"
            checks.refuse_where(f"{name} threshold", self.threshold, self.threshold <= 0, expected)

    @property
    def most_spikes(self) -> int:
        return self.max_spikes

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        kept = {**super().start(c), "owed": 0.0} if self.reset == "subtract_late" else super().start(c)
        return {**kept, "countdown": Countdown()} if "refractory" in vars(c) else kept

    def fire(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, u: Value) -> dict[str, Any]:
        """Finish a step whose membrane would reach `u`.

        Args:
            ops: The step's operations.
            c: The operands.
            state: The variables of the step before.
            u: The voltage before the spike and the reset, [*batch, size].

        Returns:
            `u`, `spikes`, and the variables that the membrane keeps, each [*batch, size].
        """
        free = state.countdown.free if "refractory" in vars(c) else None
        u = u if free is None else ops.select(free, u, state.v)
        u = ops.fit(u - state.owed if self.reset == "subtract_late" else u)
        compared = u
        if self.reset == "subtract_raised":
            still_past = ops.fires(state.v, c.threshold, strict=self.strict)
            compared = ops.fit(u - ops.select(still_past, c.threshold, 0.0))
        spikes = ops.count_spikes(compared, c.threshold, self.strict, free, self.max_spikes)
        results: dict[str, Any] = {"u": compared, "spikes": spikes}
        if self.reset == "none":
            results["v"] = u
        elif self.reset == "zero":
            results["v"] = ops.select(spikes, vars(c).get("reset_value", 0.0), u, gradient=self.reset_gradient)
        else:
            owed = ops.per_spike(spikes, c.threshold, self.max_spikes, self.reset_gradient)
            results |= {"v": u, "owed": owed} if self.reset == "subtract_late" else {"v": ops.fit(u - owed)}
        if "min_v" in vars(c):
            results["v"] = ops.maximum(results["v"], c.min_v)
        return results if free is None else {**results, "countdown": state.countdown.after(spikes, c.refractory)}


class LIF(Spiking):
    """u = decay v + bias + input; a spike where u ≥ threshold; v = u after the reset.

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        decay: The part of v that is left after a step.
        bias: What is added to v in every step.
        initial_v: v before the first step. None is 0.
        threshold: The neuron spikes where u reaches it.
        refractory: The fewest steps from one spike to the next. Meanwhile v is held and input is dropped.
        reset_value: v after a spike, for the reset "zero". None is 0.
        reset: "zero", "subtract", "subtract_late", "subtract_raised" or "none", as `Spiking` defines them.
        strict: The threshold must be passed, not only reached.
        reset_gradient: Gradients pass through the reset.
        min_v: v is kept at or above it, after the reset. None is no floor.
        max_spikes: The most spikes in a step. Above 1, a neuron fires ⌊u / threshold⌋, and subtracts each.

    Returns:
        A population that sends spikes, and has the variables u and v.
    """

    decay: Parameter = parameter("coefficient", default=0.9, decay=True)
    bias: Parameter = parameter("state", default=0.0)

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        return self.fire(ops, c, state, _leak(c, state, inputs))


class Leaky(_Membrane):
    """v = decay v + bias + input, with no spikes. Its decision is the highest mean of v.

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        decay: The part of v that is left after a step.
        bias: What is added to v in every step.
        initial_v: v before the first step. None is 0.

    Returns:
        A population that sends v.
    """

    output: ClassVar[str] = "v"

    decay: Parameter = parameter("coefficient", default=0.9, decay=True)
    bias: Parameter = parameter("state", default=0.0)

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        v = ops.fit(_leak(c, state, inputs))
        return {"u": v, "v": v}


def _leak(c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Value:
    return c.decay * state.v + c.bias + inputs.current
