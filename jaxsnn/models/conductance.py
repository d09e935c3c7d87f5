"""A conductance-based integrate-and-fire neuron in physical units: ms, mV, nF and µS."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

from jaxsnn.arithmetic.ops import Ops
from jaxsnn.network.neuron import Countdown, Neuron, Operand, Parameter, option, parameter
from jaxsnn.network.units import decay_per_step, steps_in


class Conductance(Neuron):
    """C dv/dt = g_L (rest − v) + g_e (E_e − v) + g_i (E_i − v), exact for each step's conductances.

    Weights are conductance jumps at the ports "excitatory" and "inhibitory". A spike sets v to `reset`
    for `refractory` ms, while the conductances go on. `damping` divides the gradient of v's increment.
    """

    ports: ClassVar[tuple[str, ...]] = ("excitatory", "inhibitory")
    conductances: ClassVar[tuple[str, ...]] = ports

    capacitance: Parameter = parameter("coefficient", default=1.0, positive=True)
    leak: Parameter = parameter("state", default=0.05, positive=True)
    rest: Parameter = parameter("state", default=-65.0)
    reset: Parameter = parameter("state", default=-65.0)
    threshold: Parameter = parameter("state", default=-50.0)
    excitatory_reversal: Parameter = parameter("state", default=0.0)
    inhibitory_reversal: Parameter = parameter("state", default=-80.0)
    excitatory_tau: Parameter = parameter("coefficient", default=2.0, positive=True)
    inhibitory_tau: Parameter = parameter("coefficient", default=6.0, positive=True)
    refractory: float = option(default=1.2)
    dt: float = option(default=0.1)
    damping: float = option(default=1.0)
    reset_gradient: bool = option(default=False)

    def operands(self) -> Mapping[str, Operand]:
        return {
            **self.operands_without("capacitance", "excitatory_tau", "inhibitory_tau"),
            "gain": Operand("coefficient", self.dt / self.capacitance),
            "excitatory_decay": Operand("coefficient", decay_per_step(self.excitatory_tau, self.dt)),
            "inhibitory_decay": Operand("coefficient", decay_per_step(self.inhibitory_tau, self.dt)),
            "refractory": Operand("steps", steps_in(self.refractory, self.dt, "the refractory period")),
        }

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return {"v": c.rest, "g_e": 0.0, "g_i": 0.0, "countdown": Countdown()}

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        v, free = state.v, state.countdown.free
        g_e = ops.fit(c.excitatory_decay * state.g_e + inputs.excitatory)
        g_i = ops.fit(c.inhibitory_decay * state.g_i + inputs.inhibitory)
        current = c.leak * (c.rest - v) + g_e * (c.excitatory_reversal - v) + g_i * (c.inhibitory_reversal - v)
        # This equals (v∞ − v)(1 − exp(−dt G / C)), with no division by the total conductance G.
        increment = c.gain * current * ops.phi(c.gain * (c.leak + g_e + g_i))
        u = ops.fit(ops.select(free, v + ops.damp(increment, self.damping), c.reset))
        spikes = ops.fires(u, c.threshold, enabled=free)
        v = ops.select(spikes, c.reset, u, gradient=self.reset_gradient)
        countdown = state.countdown.after(spikes, c.refractory)
        return {"u": u, "v": v, "g_e": g_e, "g_i": g_i, "spikes": spikes, "countdown": countdown}
