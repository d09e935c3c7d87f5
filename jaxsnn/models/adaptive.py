"""The adaptive leaky integrate-and-fire neuron."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from jaxsnn.arithmetic.ops import Ops
from jaxsnn.models.lif import LIF
from jaxsnn.network.neuron import Parameter, initial_values, parameter


class AdaptiveLIF(LIF):
    """A `LIF` whose input is opposed by a current w, which follows the membrane and jumps at each spike.

        u = decay v + bias + input − w;  spike and reset as `LIF`;  w = adaptation_decay w + coupling v + jump spike

    w sees this step's v, as in the symplectic Euler form of Baronig et al. (2024). So it is stable
    whenever both decays and the coupling are in [0, 1). w goes on while the neuron is refractory.

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        adaptation_decay: The part of w that is left after a step.
        coupling: The part of v that is added to w in every step.
        jump: What a spike adds to w.
        initial_w: w before the first step. None is 0.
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
        A population that sends spikes, and has the variables u, v and w.
    """

    adaptation_decay: Parameter = parameter("coefficient", default=0.95, decay=True)
    coupling: Parameter = parameter("coefficient", default=0.0)
    jump: Parameter = parameter("state", default=0.1)
    initial_w: Parameter = parameter("state", default=None)

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return {**super().start(c), **initial_values(c, w=0.0)}

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        results = super().step(ops, c, state, SimpleNamespace(current=inputs.current - state.w))
        jump = ops.per_spike(results["spikes"], c.jump, self.max_spikes, gradient=True)
        return {**results, "w": ops.fit(c.adaptation_decay * state.w + c.coupling * results["v"] + jump)}
