"""The calls behind fixtures/version_1_runs. Run with jaxsnn 0.3.0 on the path, this script writes that folder."""

import sys
from pathlib import Path

import numpy as np
import optax

import jaxsnn as snn
from jaxsnn import train
from jaxsnn.models.fly_brain import FlyNeuron


def wave(*shape):
    """Numbers from −0.5 to 1 that need no random generator."""
    return (np.arange(np.prod(shape)) * 37 % 97).reshape(shape) / 64 - 0.5


def network(gain=1.0):
    class Mine(snn.Neuron):
        decay: float = snn.parameter("coefficient", default=0.9)

        def step(self, ops, c, state, inputs):
            u = c.decay * state.v + gain * inputs.current
            spikes = ops.fires(u, 1.0)
            return {"v": ops.select(spikes, 0.0, u), "spikes": spikes}

    pre, post = np.arange(9) * 3 % 4, np.arange(9) % 3
    return snn.Network(
        {"mine": Mine(4), "lif": snn.LIF(3, refractory=2), "out": snn.Leaky(2)},
        {
            "in": snn.Dense("input", "mine", wave(5, 4)),
            "edges": snn.Sparse("mine", "lif", pre, post, wave(9), delay=np.arange(9) % 3, scale=0.7),
            "loop": snn.Sparse("lif", "lif", [0, 1], [1, 2], 0.3, delay=1),
            "read": snn.Dense("lif", "out", wave(3, 2), delay=1),
        },
    )


def sweep(folder, gain=1.0):
    grid = {"mine.decay": [0.5, 0.7, 0.9], "lif.threshold": [0.6, 1.1]}
    return snn.sweep(network(gain), wave(30, 5) > 0.4, grid, "Q4.4", folder=folder, tile=2, progress=False)


def sweep_built_ins(folder):
    kinds = [snn.CubaLIF, snn.CubaLeaky, snn.AdaptiveLIF, snn.Conductance, FlyNeuron]
    net = snn.Network(
        {kind.__name__: kind(2) for kind in kinds},
        {name: snn.Dense(name, "CubaLIF", wave(2, 2), route="events") for name in "ab"},
        ["a", "b"],
    )
    inputs = {"a": snn.Poisson([0.3, 0.6], 1), "b": snn.Events([0, 3], [1, 0], (9, 2))}
    return snn.sweep(net, inputs, {"CubaLIF.decay": [0.5]}, "float64", folder=folder, progress=False)


def squared(logits, labels):
    return ((logits - labels[:, None]) ** 2).sum(-1)


def fit(folder, epochs, gain=1.0, arithmetic="float32"):
    objective = train.Objective("out.v", arithmetic, loss=squared, penalty=train.RatePenalty("lif", 0.1))
    trainer = train.Trainer(network(gain), objective, optax.adam(0.05), constraints={"in.*": (-1, 1)})
    spikes, labels = wave(6, 10, 5) > 0.3, np.arange(6) % 2
    encoded = train.Dataset(lambda indices, seed: spikes[indices], labels)
    sample, step, neuron = np.nonzero(spikes)
    events = train.Dataset(snn.Events(step, neuron, spikes.shape, sample), labels)
    return train.fit(trainer, encoded, events, epochs=epochs, folder=folder, settings={"note": "kept"})


if __name__ == "__main__":
    out = Path(sys.argv[1])
    sweep(out / "sweep")
    (out / "sweep/tile-000000002.npz").unlink()
    sweep_built_ins(out / "built_ins")
    fit(out / "fit", 1)
    fit(out / "aware", 1, arithmetic=snn.Aware("Q8.8", train.Arctan()))
    for lock in out.glob("*/.lock"):
        lock.unlink()
