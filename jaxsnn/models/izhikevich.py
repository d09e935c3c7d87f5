"""The simple model of Izhikevich (2003), in ms and mV."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

from jaxsnn.arithmetic.ops import Ops
from jaxsnn.models.physical import Physical, biased, noisy
from jaxsnn.network.neuron import Operand, Parameter, initial_values, option, parameter

_FIRST_VOLTAGE = -65.0


class Izhikevich(Physical):
    """dv/dt = 0.04 v² + 5 v + 140 − w + I and dw/dt = a (b v − w), in Euler steps. The defaults are regular spiking.

    w is the paper's u, since u is here the voltage before the reset. I is in mV/ms: the bias, and what reaches the
    port "current" in this step. Weights at the port "voltage" are jumps of v in mV.

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        a: The rate at which w recovers, per ms.
        b: How strongly w follows v.
        c: v after a spike, in mV.
        d: What a spike adds to w.
        threshold: The peak in mV. The neuron spikes where u reaches it.
        initial_w: w before the first step. None is b times the first v.
        initial_v: v before the first step. None is −65.
        bias: A constant I. None is 0.
        noise: White noise on v, in mV/√ms: each step adds noise √dt times a normal number. None is 0.
        poisson_mean: The mean number of Poisson events that each neuron gets in a step. None is 0.
        poisson_weight: The weight of each such event.
        poisson_port: Where they arrive. None is "current".
        dt: The length of a step in ms.
        reset_gradient: Gradients pass through the reset.

    Returns:
        A population that sends spikes, and has the variables u (before the reset), v and w.

    Example:
        >>> regular_and_fast = snn.Izhikevich(2, a=[0.02, 0.1], d=[8, 2], bias=10)
        >>> snn.simulate(snn.Network({"n": regular_and_fast}), None, "Q16.16", steps=1000).counts["n"].tolist()
        [3, 14]
    """

    ports: ClassVar[tuple[str, ...]] = ("current", "voltage")

    a: Parameter = parameter("coefficient", default=0.02)
    b: Parameter = parameter("coefficient", default=0.2)
    c: Parameter = parameter("state", default=-65.0)
    d: Parameter = parameter("state", default=8.0)
    threshold: Parameter = parameter("state", default=30.0)
    initial_w: Parameter = parameter("state", default=None)
    reset_gradient: bool = option(default=False)

    def operands(self) -> Mapping[str, Operand]:
        first_v = _FIRST_VOLTAGE if self.initial_v is None else self.initial_v
        return {
            "initial_w": Operand("state", self.b * first_v),
            **self.operands_without("a"),
            "recovery": Operand("coefficient", self.a * self.dt),
        }

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return initial_values(c, v=_FIRST_VOLTAGE, w=c.initial_w)

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        inputs = self.driven(ops, c, inputs)
        # The same parabola about its vertex: no large terms cancel, and no factor needs more integer bits than dv/dt.
        above_vertex = state.v + 62.5
        slope = biased(c, 0.04 * above_vertex * above_vertex - 16.25 - state.w + inputs.current)
        u = ops.fit(noisy(ops, c, state.v + self.dt * slope + inputs.voltage))
        spikes = ops.fires(u, c.threshold)
        w = state.w + c.recovery * (c.b * state.v - state.w) + ops.select(spikes, c.d, 0.0, gradient=True)
        return {"u": u, "v": ops.select(spikes, c.c, u, gradient=self.reset_gradient), "w": w, "spikes": spikes}
