"""The adaptive exponential integrate-and-fire neuron of Brette and Gerstner (2005), in ms, mV, nA, nF and µS."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

from jaxsnn.arithmetic.ops import Ops
from jaxsnn.models.physical import Physical, biased, noisy, spike_and_hold
from jaxsnn.network.neuron import Countdown, Operand, Parameter, initial_values, option, parameter
from jaxsnn.network.units import steps_in


class AdEx(Physical):
    """C dv/dt = g_L (rest − v) + g_L slope exp((v − onset) / slope) − w + I and τ_w dw/dt = a (v − rest) − w.

    It takes Euler steps. I is the bias and what reaches the port "current" in this step, in nA. Weights at the port
    "voltage" are jumps of v in mV.

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        capacitance: C, in nF.
        leak: g_L, in µS.
        rest: In mV.
        onset: V_T, the voltage at which the exponential takes over, in mV.
        slope: Δ_T, in mV.
        threshold: The neuron spikes where u reaches it. The default is five slopes above the onset. In fixed
            point, exp((threshold − onset) / slope) should fit the format.
        reset: v after a spike, in mV.
        adaptation_tau: τ_w, in ms.
        a: How strongly w follows v, in µS.
        b: What a spike adds to w, in nA.
        initial_w: w before the first step. None is 0.
        initial_v: v before the first step. None is `rest`.
        bias: A constant current in nA. None is 0.
        refractory: The least time from one spike to the next, in ms. Meanwhile v stays at `reset`, while w goes on.
        noise: White noise on v, in mV/√ms: each step adds noise √dt times a normal number. None is 0.
        poisson_mean: The mean number of Poisson events that each neuron gets in a step. None is 0.
        poisson_weight: The weight of each such event.
        poisson_port: Where they arrive. None is "current".
        dt: The length of a step in ms.
        reset_gradient: Gradients pass through the reset.

    Returns:
        A population that sends spikes, and has the variables u (before the reset), v and w.

    Example:
        >>> net = snn.Network({"n": snn.AdEx(2, bias=[0.5, 1.0])})
        >>> snn.simulate(net, None, "Q16.16", steps=1000).counts["n"].tolist()
        [0, 5]
    """

    ports: ClassVar[tuple[str, ...]] = ("current", "voltage")

    capacitance: Parameter = parameter("coefficient", default=0.281, positive=True)
    leak: Parameter = parameter("coefficient", default=0.03, positive=True)
    rest: Parameter = parameter("state", default=-70.6)
    onset: Parameter = parameter("state", default=-50.4)
    slope: Parameter = parameter("coefficient", default=2.0, positive=True)
    threshold: Parameter = parameter("state", default=-40.4)
    reset: Parameter = parameter("state", default=-70.6)
    adaptation_tau: Parameter = parameter("coefficient", default=144.0, positive=True)
    a: Parameter = parameter("coefficient", default=0.004)
    b: Parameter = parameter("state", default=0.0805)
    initial_w: Parameter = parameter("state", default=None)
    refractory: float = option(default=0.0)
    reset_gradient: bool = option(default=False)

    def operands(self) -> Mapping[str, Operand]:
        return {
            **self.operands_without("capacitance", "slope", "adaptation_tau"),
            "gain": Operand("coefficient", self.dt / self.capacitance),
            "steepness": Operand("coefficient", 1 / self.slope),
            "upswing": Operand("coefficient", self.leak * self.slope),
            "recovery": Operand("coefficient", self.dt / self.adaptation_tau),
            "refractory": Operand("steps", steps_in(self.refractory, self.dt, "the refractory period")),
        }

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return initial_values(c, v=c.rest, w=0.0, countdown=Countdown())

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        inputs, above_rest = self.driven(ops, c, inputs), state.v - c.rest
        upswing = c.upswing * ops.exp(c.steepness * (state.v - c.onset))
        current = biased(c, upswing - c.leak * above_rest - state.w + inputs.current)
        u = noisy(ops, c, state.v + c.gain * current + inputs.voltage)
        results = spike_and_hold(ops, c, state, u, self.reset_gradient)
        jump = ops.select(results["spikes"], c.b, 0.0, gradient=True)
        return {**results, "w": state.w + c.recovery * (c.a * above_rest - state.w) + jump}
