"""A neuron of your own, written once: it runs in float and in fixed point, and can be certified and saved."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

import jaxsnn as snn


class Tiring(snn.Neuron):
    """A leaky neuron whose threshold jumps at each spike, and then relaxes."""

    decay: Any = snn.parameter("coefficient", default=0.9)
    threshold: Any = snn.parameter("state", default=1.0)
    jump: Any = snn.parameter("state", default=0.5)
    recovery: Any = snn.parameter("coefficient", default=0.98)

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return {"v": 0.0, "fatigue": 0.0}

    def step(
        self, ops: snn.Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace
    ) -> Mapping[str, Any]:
        u = c.decay * state.v + inputs.current
        spikes = ops.fires(u, c.threshold + state.fatigue)
        fatigue = c.recovery * state.fatigue + ops.select(spikes, c.jump, 0.0)
        return {"u": u, "v": ops.select(spikes, 0.0, u), "fatigue": fatigue, "spikes": spikes}


net = snn.Network({"cell": Tiring(1)}, {"in": snn.Dense("input", "cell", [[0.3]])})
drive = np.ones((100, 1), bool)

run = snn.simulate(net, drive, record="cell.spikes")
print("Steps between spikes:", np.diff(np.flatnonzero(run.traces["cell.spikes"])))
print(snn.compare(net, drive, "Q4.12"))
print(snn.certify(net, drive, "Q4.12"))
