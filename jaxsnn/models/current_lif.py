"""The leaky integrate-and-fire neuron in physical units, with an excitatory and an inhibitory current."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

from jaxsnn.arithmetic.ops import Ops
from jaxsnn.models.physical import Physical, noisy, spike_and_hold, synaptic_coupling
from jaxsnn.network.neuron import Countdown, Operand, Parameter, initial_values, option, parameter
from jaxsnn.network.units import decay_per_step, steps_in


class CurrentLIF(Physical):
    """membrane_tau dv/dt = rest − v + resistance (i_e + i_i + bias), where each current decays. Steps are exact.

    Weights at the ports "excitatory" and "inhibitory" are jumps of the two currents in nA, so inhibitory ones are
    negative. Weights at the port "voltage" are jumps of v in mV. With the default resistance of 1 MΩ, a current
    is also the voltage that it would hold.

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        membrane_tau: In ms.
        resistance: In MΩ.
        rest: In mV.
        threshold: The neuron spikes where u reaches it, in mV.
        reset: v after a spike, in mV.
        excitatory_tau: The time constant of i_e, in ms.
        inhibitory_tau: The time constant of i_i, in ms.
        initial_i_e: i_e before the first step. None is 0.
        initial_i_i: i_i before the first step. None is 0.
        initial_v: v before the first step. None is `rest`.
        bias: A constant current in nA. None is 0.
        refractory: The least time from one spike to the next, in ms. Meanwhile v stays at `reset` and its jumps
            are dropped, while the currents go on.
        noise: White noise on v, in mV/√ms: each step adds noise √dt times a normal number. None is 0.
        poisson_mean: The mean number of Poisson events that each neuron gets in a step. None is 0.
        poisson_weight: The weight of each such event.
        poisson_port: Where they arrive. None is "excitatory".
        dt: The length of a step in ms.
        reset_gradient: Gradients pass through the reset.

    Returns:
        A population that sends spikes, and has the variables u (before the reset), v, i_e and i_i.

    Example:
        >>> net = snn.Network({"n": snn.CurrentLIF(2, bias=[10.0, 20.0])})
        >>> snn.simulate(net, None, "Q16.16", steps=1000).counts["n"].tolist()
        [0, 3]
    """

    ports: ClassVar[tuple[str, ...]] = ("excitatory", "inhibitory", "voltage")

    membrane_tau: Parameter = parameter("coefficient", default=20.0, positive=True)
    resistance: Parameter = parameter("coefficient", default=1.0, positive=True)
    rest: Parameter = parameter("state", default=-65.0)
    threshold: Parameter = parameter("state", default=-50.0)
    reset: Parameter = parameter("state", default=-65.0)
    excitatory_tau: Parameter = parameter("coefficient", default=5.0, positive=True)
    inhibitory_tau: Parameter = parameter("coefficient", default=10.0, positive=True)
    initial_i_e: Parameter = parameter("state", default=None)
    initial_i_i: Parameter = parameter("state", default=None)
    refractory: float = option(default=2.0)
    reset_gradient: bool = option(default=False)

    def operands(self) -> Mapping[str, Operand]:
        operands = self.operands_without("membrane_tau", "resistance", "excitatory_tau", "inhibitory_tau", "bias")
        for name, tau in {"excitatory": self.excitatory_tau, "inhibitory": self.inhibitory_tau}.items():
            coupling = self.resistance * synaptic_coupling(self.membrane_tau, tau, self.dt)
            operands[f"{name}_decay"] = Operand("coefficient", decay_per_step(tau, self.dt))
            operands[f"{name}_coupling"] = Operand("coefficient", coupling)
        return operands | {
            "level": Operand("state", self.rest if self.bias is None else self.rest + self.resistance * self.bias),
            "decay": Operand("coefficient", decay_per_step(self.membrane_tau, self.dt)),
            "refractory": Operand("steps", steps_in(self.refractory, self.dt, "the refractory period")),
        }

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return initial_values(c, v=c.rest, i_e=0.0, i_i=0.0, countdown=Countdown())

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        inputs = self.driven(ops, c, inputs)
        i_e, i_i = state.i_e + inputs.excitatory, state.i_i + inputs.inhibitory
        # In this form a rounded decay changes the time constant, and never the level at which v settles.
        u = c.level + c.decay * (state.v - c.level) + c.excitatory_coupling * i_e + c.inhibitory_coupling * i_i
        results = spike_and_hold(ops, c, state, noisy(ops, c, u + inputs.voltage), self.reset_gradient)
        return {**results, "i_e": c.excitatory_decay * i_e, "i_i": c.inhibitory_decay * i_i}
