"""A conductance-based integrate-and-fire neuron in physical units: ms, mV, nA, nF and µS."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

from jaxsnn.arithmetic.ops import Ops
from jaxsnn.models.physical import Physical, biased, noisy, spike_and_hold
from jaxsnn.network.neuron import Countdown, Operand, Parameter, initial_values, option, parameter
from jaxsnn.network.units import decay_per_step, steps_in


class Conductance(Physical):
    """C dv/dt = g_L (rest − v) + g_e (E_e − v) + g_i (E_i − v) + bias, exact for each step's conductances.

    Weights are conductance jumps at the ports "excitatory" and "inhibitory".

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        capacitance: C, in nF.
        leak: g_L, in µS.
        rest: In mV.
        reset: v after a spike, in mV.
        threshold: The neuron spikes where u reaches it, in mV.
        excitatory_reversal: E_e, in mV.
        inhibitory_reversal: E_i, in mV.
        excitatory_tau: The time constant of g_e, in ms.
        inhibitory_tau: The time constant of g_i, in ms.
        initial_g_e: g_e before the first step, in µS. None is 0.
        initial_g_i: g_i before the first step, in µS. None is 0.
        initial_v: v before the first step. None is `rest`.
        bias: A constant current in nA. None is 0.
        refractory: The least time from one spike to the next, in ms. Meanwhile v stays at `reset`, while the
            conductances go on.
        noise: White noise on v, in mV/√ms: each step adds noise √dt times a normal number. None is 0.
        poisson_mean: The mean number of Poisson events that each neuron gets in a step. None is 0.
        poisson_weight: The weight of each such event.
        poisson_port: Where they arrive. None is "excitatory".
        dt: The length of a step in ms.
        damping: Divides the gradient of v's increment.
        reset_gradient: Gradients pass through the reset.

    Returns:
        A population that sends spikes, and has the variables u (before the reset), v, g_e and g_i.

    Example:
        >>> net = snn.Network({"n": snn.Conductance(2, bias=[0.5, 1.0])})
        >>> snn.simulate(net, None, "Q16.16", steps=1000).counts["n"].tolist()
        [0, 3]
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
    initial_g_e: Parameter = parameter("state", default=None)
    initial_g_i: Parameter = parameter("state", default=None)
    refractory: float = option(default=1.2)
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
        return initial_values(c, v=c.rest, g_e=0.0, g_i=0.0, countdown=Countdown())

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        inputs, v = self.driven(ops, c, inputs), state.v
        g_e = ops.fit(c.excitatory_decay * state.g_e + inputs.excitatory)
        g_i = ops.fit(c.inhibitory_decay * state.g_i + inputs.inhibitory)
        current = c.leak * (c.rest - v) + g_e * (c.excitatory_reversal - v) + g_i * (c.inhibitory_reversal - v)
        # This equals (v∞ − v)(1 − exp(−dt G / C)), with no division by the total conductance G.
        increment = c.gain * biased(c, current) * ops.phi(c.gain * (c.leak + g_e + g_i))
        u = noisy(ops, c, v + ops.damp(increment, self.damping))
        return {**spike_and_hold(ops, c, state, u, self.reset_gradient), "g_e": g_e, "g_i": g_i}
