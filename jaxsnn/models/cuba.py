"""Current-based neurons: the input passes through a decaying synaptic current."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from jaxsnn.arithmetic.ops import Ops
from jaxsnn.models.lif import LIF, Leaky
from jaxsnn.network.neuron import Neuron, Parameter, initial_values, parameter


class _Synapse(Neuron):
    """Feeds the model that follows it in the class's bases with i = current_decay i + current_bias + input."""

    current_decay: Parameter = parameter("coefficient", default=0.8, decay=True)
    current_bias: Parameter = parameter("state", default=None)
    initial_i: Parameter = parameter("state", default=None)

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return {**super().start(c), **initial_values(c, i=0.0)}

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        i = c.current_decay * state.i + inputs.current
        i = ops.fit(i + c.current_bias if "current_bias" in vars(c) else i)
        return {**super().step(ops, c, state, SimpleNamespace(current=i)), "i": i}


class CubaLIF(_Synapse, LIF):
    """A `LIF` driven by a synaptic current, which goes on while the neuron is refractory.

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        current_decay: The part of the current i that is left after a step.
        current_bias: What is added to i in every step. None is 0.
        initial_i: i before the first step. None is 0.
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
        A population that sends spikes, and has the variables i, u and v.
    """


class CubaLeaky(_Synapse, Leaky):
    """A `Leaky` readout driven by a synaptic current.

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        current_decay: The part of the current i that is left after a step.
        current_bias: What is added to i in every step. None is 0.
        initial_i: i before the first step. None is 0.
        decay: The part of v that is left after a step.
        bias: What is added to v in every step.
        initial_v: v before the first step. None is 0.

    Returns:
        A population that sends v, and has the variable i.
    """
