"""The leaky integrate-and-fire neuron, and the leaky readout that never fires."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.neuron import Countdown, Neuron, Parameter, option, parameter


class Spiking(Neuron):
    """The threshold, reset and refractory period that integrate-and-fire models share.

    `reset` is "zero" or "subtract". A `strict` threshold must be passed, not only reached. After a
    spike at step t, a `refractory` neuron holds v, drops its input and can't spike until step
    t + refractory. Gradients pass the reset only with `reset_gradient`.
    """

    threshold: Parameter = parameter("state", default=1.0)
    refractory: Parameter = parameter("steps", default=None)
    reset: str = option(default="zero", choices=("zero", "subtract"))
    strict: bool = option(default=False)
    reset_gradient: bool = option(default=False)

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return {"v": 0.0, "countdown": Countdown()} if "refractory" in vars(c) else {"v": 0.0}

    def fire(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, u: Value) -> dict[str, Any]:
        """Finish a step whose membrane would reach `u`."""
        free = state.countdown.free if "refractory" in vars(c) else None
        u = ops.fit(u if free is None else ops.select(free, u, state.v))
        spikes = ops.fires(u, c.threshold, strict=self.strict, enabled=free)
        if self.reset == "zero":
            v = ops.select(spikes, 0.0, u, gradient=self.reset_gradient)
        else:
            v = ops.fit(u - ops.select(spikes, c.threshold, 0.0, gradient=self.reset_gradient))
        results = {"u": u, "v": v, "spikes": spikes}
        return results if free is None else {**results, "countdown": state.countdown.after(spikes, c.refractory)}


class LIF(Spiking):
    """u = decay v + bias + input; a spike where u ≥ threshold; v = u after the reset."""

    decay: Parameter = parameter("coefficient", default=0.9)
    bias: Parameter = parameter("state", default=0.0)

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        return self.fire(ops, c, state, _leak(c, state, inputs))


class Leaky(Neuron):
    """v = decay v + bias + input, with no spikes. Its decision is the highest mean of v."""

    output: ClassVar[str] = "v"

    decay: Parameter = parameter("coefficient", default=0.9)
    bias: Parameter = parameter("state", default=0.0)

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        v = ops.fit(_leak(c, state, inputs))
        return {"u": v, "v": v}


def _leak(c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Value:
    return c.decay * state.v + c.bias + inputs.current
