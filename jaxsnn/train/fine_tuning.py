"""A few epochs of training in the formats that a search chose, with nothing to set."""

from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jaxsnn._util.paths import owner_of
from jaxsnn.arithmetic.aware import Aware
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.surrogates import FastSigmoid
from jaxsnn.drivers.simulation import simulate
from jaxsnn.network.network import Network
from jaxsnn.quant.labelled import Labelled, sample_picker
from jaxsnn.train.dataset import Dataset
from jaxsnn.train.loop import fit
from jaxsnn.train.objective import Objective, cross_entropy
from jaxsnn.train.trainer import Trainer

_RATE = 0.01  # Adam's first steps, as a part of each projection's root-mean-square weight
_BATCH = 32
_GAINS = np.geomspace(0.25, 16, 25)  # that are tried, for outputs with a standard deviation of 1


def fine_tuned(
    net: Network, fixed: Fixed, data: Labelled, path: str, epochs: int, backend: str | None, progress: bool = False
) -> Network:
    """`net` with its weights trained in `fixed`, so that the mean of `path` picks the labels."""
    counted, steps = path.endswith(".spikes"), data.inputs.steps
    run = simulate(net, data.inputs, fixed, mean=path, lengths=data.lengths, backend=backend)
    outputs = run.counts[owner_of(path)] if counted else run.means[path]
    # Rescaling has changed the outputs' unit, and the loss that trained them is unknown. So fit a softmax to them.
    gains = _GAINS / max(float(np.std(outputs, axis=-1).mean()), 1e-9)
    gain = float(min(gains, key=lambda gain: _loss(gain, outputs, data.labels).mean()))
    thresholds = [np.abs(x).mean() for key, x in net.params().items() if key.endswith(".threshold")]
    aware = Aware(fixed, FastSigmoid(FastSigmoid.slope / (float(np.median(thresholds or 1)) or 1)))
    readout = owner_of(path) if counted else path
    objective = Objective(readout, aware, loss=partial(_loss, gain), steps=steps, backend=backend)
    sizes = {f"{name}.weights": float(np.sqrt(np.mean(p.weights**2))) for name, p in net.projections.items()}
    optimizer = optax.chain(
        optax.adam(optax.cosine_decay_schedule(_RATE, epochs * -(-len(data.labels) // _BATCH))),
        optax.stateless(lambda updates, _: jax.tree.map(lambda x, size: x * size, updates, sizes)),
    )
    pickers = {name: sample_picker(source) for name, source in data.inputs.sources.items()}
    samples = Dataset(
        lambda indices, _: {name: pick(indices) for name, pick in pickers.items()}, data.labels, data.lengths
    )
    trainer = Trainer(net, objective, optimizer)
    return fit(trainer, samples, epochs=epochs, batch_size=_BATCH, progress=progress).net


def _loss(gain: float, outputs: Array, labels: Any) -> Array:
    return cross_entropy(gain * outputs, labels)
