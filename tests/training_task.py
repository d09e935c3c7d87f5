"""A small two-class task. As a script, it trains on several devices or hosts and prints the history."""

import json
import os
import signal
import sys

import jax
import numpy as np
import optax

import jaxsnn as snn
from jaxsnn import train

STEPS, CHANNELS, HIDDEN = 12, 6, 5
OPTIMIZER = optax.adam(0.05)


def network(seed=0):
    r = np.random.default_rng(seed)
    return snn.Network(
        {"hidden": snn.LIF(HIDDEN, decay=np.full(HIDDEN, 0.8)), "out": snn.Leaky(2, decay=0.7)},
        {
            "in": snn.Dense("input", "hidden", r.normal(0.2, 0.6, (CHANNELS, HIDDEN))),
            "loop": snn.Dense("hidden", "hidden", r.normal(0, 0.2, (HIDDEN, HIDDEN)), delay=1),
            "read": snn.Dense("hidden", "out", r.normal(0, 0.5, (HIDDEN, 2))),
        },
    )


def trainer(net=None, optimizer=OPTIMIZER, objective="out.v", **options):
    return train.Trainer(net or network(), objective, optimizer, **{"trainable": ["in.*", "read.*"], **options})


def probabilities(samples):
    """Each class drives one half of the channels."""
    labels = np.arange(samples) % 2
    return np.where(np.arange(CHANNELS)[None] * 2 // CHANNELS == labels[:, None], 0.5, 0.1), labels


def counts(samples, seed=0):
    rates, labels = probabilities(samples)
    return np.random.default_rng(seed).poisson(rates[:, None], (samples, STEPS, CHANNELS)).astype(np.uint8), labels


def datasets():
    """21 samples leave a short last batch, and are encoded afresh each time."""
    rates, labels = probabilities(21)
    encoded = train.Dataset(lambda indices, seed: snn.Events.poisson(rates[indices], STEPS, seed), labels)
    return encoded, train.Dataset(*counts(10))


def fit(folder=None, epochs=4, learner=None, **options):
    return train.fit(learner or trainer(), *datasets(), epochs=epochs, folder=folder, **{"batch_size": 8, **options})


if __name__ == "__main__":
    mode, folder, *rest = sys.argv[1:]
    if mode == "hosts":
        address, index = f"127.0.0.1:{rest[0]}", int(rest[1])
        jax.distributed.initialize(
            address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address
        )
    if mode == "killed":
        fit(folder, on_epoch=lambda run: run.epoch == 2 and os.kill(os.getpid(), signal.SIGKILL))
    print(json.dumps({"devices": jax.device_count(), "rows": fit(folder, epochs=2 if mode == "devices" else 4).rows}))
