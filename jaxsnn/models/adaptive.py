"""The adaptive leaky integrate-and-fire neuron."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from jaxsnn.arithmetic.ops import Ops
from jaxsnn.models.lif import LIF
from jaxsnn.network.neuron import Parameter, parameter


class AdaptiveLIF(LIF):
    """A `LIF` whose input is opposed by a current w, which follows the membrane and jumps at each spike.

        u = decay v + bias + input − w;  spike and reset as `LIF`;  w = adaptation_decay w + coupling v + jump spike

    w sees this step's v, as in the symplectic Euler form of Baronig et al. (2024). So it is stable
    whenever both decays and the coupling are in [0, 1). w goes on while the neuron is refractory.
    """

    adaptation_decay: Parameter = parameter("coefficient", default=0.95, decay=True)
    coupling: Parameter = parameter("coefficient", default=0.0)
    jump: Parameter = parameter("state", default=0.1)

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return {**super().start(c), "w": 0.0}

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        results = super().step(ops, c, state, SimpleNamespace(current=inputs.current - state.w))
        jump = ops.select(results["spikes"], c.jump, 0.0, gradient=True)
        return {**results, "w": ops.fit(c.adaptation_decay * state.w + c.coupling * results["v"] + jump)}
