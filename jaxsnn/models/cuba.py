"""Current-based neurons: the input passes through a decaying synaptic current."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from jaxsnn.arithmetic.ops import Ops
from jaxsnn.models.lif import LIF, Leaky
from jaxsnn.network.neuron import Neuron, Parameter, parameter


class _Synapse(Neuron):
    """Feeds the model that follows it in the class's bases with i = current_decay i + current_bias + input."""

    current_decay: Parameter = parameter("coefficient", default=0.8, decay=True)
    current_bias: Parameter = parameter("state", default=None)

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return {**super().start(c), "i": 0.0}

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        i = c.current_decay * state.i + inputs.current
        i = ops.fit(i + c.current_bias if "current_bias" in vars(c) else i)
        return {**super().step(ops, c, state, SimpleNamespace(current=i)), "i": i}


class CubaLIF(_Synapse, LIF):
    """A `LIF` driven by a synaptic current, which goes on while the neuron is refractory."""


class CubaLeaky(_Synapse, Leaky):
    """A `Leaky` readout driven by a synaptic current."""
