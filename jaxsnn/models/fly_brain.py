"""The whole-brain model of the fruit fly (Shiu et al. 2024), in ms and in mV above rest."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from jaxsnn.arithmetic.ops import Ops
from jaxsnn.models.physical import synaptic_coupling
from jaxsnn.network.network import Network
from jaxsnn.network.neuron import Countdown, Neuron, Operand, Parameter, initial_values, option, parameter
from jaxsnn.network.projections import Sparse
from jaxsnn.network.units import decay_per_step, steps_in

if TYPE_CHECKING:
    from jaxsnn.data.connectome import Connectome

DT_MS = 0.1
DELAY_MS = 1.8
REFRACTORY_MS = 2.2
MV_PER_SYNAPSE = 0.275
MV_PER_STIMULUS = 68.75


class FlyNeuron(Neuron):
    """du/dt = (g − u) / membrane_tau and dg/dt = −g / synapse_tau, integrated exactly.

    It spikes where u > threshold, and u and g are then 0. Input to the ports "g" and "u" is added after
    the threshold test, and is dropped from the step of a spike until `refractory` steps later.

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        membrane_tau: In ms.
        synapse_tau: In ms.
        threshold: In mV above rest.
        refractory: The fewest steps from one spike to the next.
        initial_u: u before the first step. None is 0.
        initial_g: g before the first step. None is 0.
        dt: The length of a step in ms.

    Returns:
        A population that sends spikes, and has the variables u and g.
    """

    ports: ClassVar[tuple[str, ...]] = ("g", "u")

    membrane_tau: Parameter = parameter("coefficient", default=20.0, positive=True)
    synapse_tau: Parameter = parameter("coefficient", default=5.0, positive=True)
    threshold: Parameter = parameter("state", default=7.0)
    refractory: Parameter = parameter("steps", default=22)
    initial_u: Parameter = parameter("state", default=None)
    initial_g: Parameter = parameter("state", default=None)
    dt: float = option(default=DT_MS)

    def operands(self) -> Mapping[str, Operand]:
        return {
            **self.operands_without("membrane_tau", "synapse_tau"),
            "decay": Operand("coefficient", decay_per_step(self.membrane_tau, self.dt)),
            "g_decay": Operand("coefficient", decay_per_step(self.synapse_tau, self.dt)),
            "coupling": Operand("coefficient", synaptic_coupling(self.membrane_tau, self.synapse_tau, self.dt)),
        }

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return initial_values(c, u=0.0, g=0.0, countdown=Countdown())

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        free = state.countdown.free
        u = ops.fit(c.decay * state.u + c.coupling * state.g)
        spikes = ops.fires(u, c.threshold, strict=True, enabled=free)
        listening = free & ~spikes.astype(bool)
        return {
            "u": ops.select(listening, u + inputs.u, 0.0),
            "g": ops.select(listening, c.g_decay * state.g + inputs.g, 0.0),
            "spikes": spikes,
            "countdown": state.countdown.after(spikes, c.refractory),
        }


def fly_brain_network(graph: "Connectome", stimulated: ArrayLike, silenced: ArrayLike = ()) -> Network:
    """The population "brain". Input channel k drives the neuron with the id `stimulated[k]`.

    Args:
        graph: The connectome, whose weights are signed numbers of synapses.
        stimulated: Ids, [channels]. These neurons have no refractory period.
        silenced: Ids, [any number]. Their outgoing edges are cut, so they still hear the others and may fire.

    Returns:
        A network of `FlyNeuron`s with steps of 0.1 ms.
    """
    driven, size = graph.index(stimulated), len(graph.ids)
    refractory = np.full(size, steps_in(REFRACTORY_MS, DT_MS))
    refractory[driven] = 0
    speaks = np.ones(size, bool)
    speaks[graph.index(silenced)] = False
    kept = slice(None) if speaks.all() else speaks[graph.pre]
    delay = steps_in(DELAY_MS, DT_MS)
    projections = {
        "synapses": Sparse(
            "brain", "brain", graph.pre[kept], graph.post[kept], graph.weights[kept], delay, scale=MV_PER_SYNAPSE
        ),
        "stimulus": Sparse("input", "brain", np.arange(len(driven)), driven, 1, port="u", scale=MV_PER_STIMULUS),
    }
    return Network({"brain": FlyNeuron(size, refractory=refractory)}, projections, {"input": max(1, len(driven))})
