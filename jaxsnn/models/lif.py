"""The leaky integrate-and-fire neuron, and the leaky readout that never fires."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.network.neuron import Countdown, Neuron, Parameter, option, parameter


class Spiking(Neuron):
    """The threshold, reset and refractory period that integrate-and-fire models share.

    `reset` is "zero" (or to `reset_value`), "subtract", or "subtract_late", which takes the threshold off
    after the next step's decay, as snnTorch does. A `strict` threshold must be passed, not only reached.
    After a spike at step t, a `refractory` neuron holds v, drops its input and can't spike until step
    t + refractory. Gradients pass the reset only with `reset_gradient`.
    """

    threshold: Parameter = parameter("state", default=1.0)
    refractory: Parameter = parameter("steps", default=None)
    reset_value: Parameter = parameter("state", default=None)
    reset: str = option(default="zero", choices=("zero", "subtract", "subtract_late"))
    strict: bool = option(default=False)
    reset_gradient: bool = option(default=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reset_value is not None and self.reset != "zero":
            raise ValueError(f"{type(self).__name__} has a reset_value, which reset={self.reset!r} would not use")

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        kept = {"v": 0.0, "owed": 0.0} if self.reset == "subtract_late" else {"v": 0.0}
        return {**kept, "countdown": Countdown()} if "refractory" in vars(c) else kept

    def fire(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, u: Value) -> dict[str, Any]:
        """Finish a step whose membrane would reach `u`."""
        free = state.countdown.free if "refractory" in vars(c) else None
        u = u if free is None else ops.select(free, u, state.v)
        u = ops.fit(u - state.owed if self.reset == "subtract_late" else u)
        spikes = ops.fires(u, c.threshold, strict=self.strict, enabled=free)
        results: dict[str, Any] = {"u": u, "spikes": spikes}
        if self.reset == "zero":
            results["v"] = ops.select(spikes, vars(c).get("reset_value", 0.0), u, gradient=self.reset_gradient)
        else:
            owed = ops.select(spikes, c.threshold, 0.0, gradient=self.reset_gradient)
            results |= {"v": ops.fit(u - owed)} if self.reset == "subtract" else {"v": u, "owed": owed}
        return results if free is None else {**results, "countdown": state.countdown.after(spikes, c.refractory)}


class LIF(Spiking):
    """u = decay v + bias + input; a spike where u ≥ threshold; v = u after the reset."""

    decay: Parameter = parameter("coefficient", default=0.9, decay=True)
    bias: Parameter = parameter("state", default=0.0)

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        return self.fire(ops, c, state, _leak(c, state, inputs))


class Leaky(Neuron):
    """v = decay v + bias + input, with no spikes. Its decision is the highest mean of v."""

    output: ClassVar[str] = "v"

    decay: Parameter = parameter("coefficient", default=0.9, decay=True)
    bias: Parameter = parameter("state", default=0.0)

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        v = ops.fit(_leak(c, state, inputs))
        return {"u": v, "v": v}


def _leak(c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Value:
    return c.decay * state.v + c.bias + inputs.current
