"""The COBA and PING classifiers of the convergence study, from ordinary parts."""

import numpy as np

from jaxsnn._util import checks
from jaxsnn.arithmetic.floats import Float
from jaxsnn.arithmetic.surrogates import FastSigmoid
from jaxsnn.models.conductance import Conductance
from jaxsnn.models.lif import LIF
from jaxsnn.network.network import Network
from jaxsnn.network.projections import Dense
from jaxsnn.network.units import decay_per_step

DT_MS = 0.1
STEPS = 2000
ARITHMETIC = Float("float32", FastSigmoid(slope=1.0))
LOGITS = "out.u"


def coba_ping_network(model: str, seed: int, excitatory: int = 1024, inhibitory: int = 256) -> Network:
    """An untrained MNIST classifier of conductance-based neurons: 784 pixels → "e" → 10 "out".

    Args:
        model: "coba" or "ping". PING adds the loop "e" → "i" → "e"; COBA's I cells would never fire.
        seed: Of the weights.
        excitatory: The size of "e".
        inhibitory: The size of "i".

    Returns:
        A `Network` with steps of 0.1 ms. It takes spikes of [*batch, steps, 784], and the mean of "out.u" is the logit.
    """
    checks.one_of("model", model, ("coba", "ping"))
    random = np.random.default_rng(seed)

    def rectified(mean: float, deviation: float, *shape: int) -> np.ndarray:
        return np.maximum(0, random.normal(mean, deviation, shape))

    damping = 1000.0 if model == "ping" else 1.0
    decay = decay_per_step(2.0, DT_MS)
    populations = {
        "e": Conductance(excitatory, dt=DT_MS, damping=damping),
        "out": LIF(10, decay=decay, reset="subtract", reset_gradient=True),
    }
    w_in = rectified(0.9, 0.09, 784, excitatory) * (random.random((784, excitatory)) < 0.05) / (0.05 * 784)
    w_out = rectified(1.1206, 0.8350, excitatory, 10)
    projections = {
        "in": Dense("input", "e", w_in, route="events"),
        "read": Dense("e", "out", w_out, scale=(1 - decay) / DT_MS, route="events"),
    }
    if model == "ping":
        populations["i"] = Conductance(inhibitory, capacitance=0.5, leak=0.1, refractory=0.6, dt=DT_MS, damping=damping)
        w_ei = rectified(1.0, 0.1, excitatory, inhibitory) / excitatory
        w_ie = rectified(2.0, 0.2, inhibitory, excitatory) / inhibitory
        projections["ei"] = Dense("e", "i", w_ei, delay=1, route="events")
        projections["ie"] = Dense("i", "e", w_ie, delay=1, port="inhibitory", route="events")
    return Network(populations, projections)
