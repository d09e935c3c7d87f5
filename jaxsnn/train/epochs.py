"""One pass over a data set: training networks on it, or measuring one."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxsnn._util import checks, hosts
from jaxsnn._util.pytree import evolve
from jaxsnn.backends.selection import tile_limit
from jaxsnn.engine.encoding import encode
from jaxsnn.network.network import Network
from jaxsnn.quant.identity import recompile_edited_neurons
from jaxsnn.train import identity
from jaxsnn.train.dataset import Batch, Dataset
from jaxsnn.train.objective import Metrics, Objective
from jaxsnn.train.tiles import TileSum
from jaxsnn.train.trainer import TrainState
from jaxsnn.train.updates import ParallelUpdate, stack, unstack

Tick = Callable[[float], None]


def evaluate(net: Network, objective: Objective | str, data: Dataset, batch_size: int = 256) -> dict[str, float]:
    """Measure a network on a data set, on every core, device and host.

    Args:
        net: The network to measure.
        objective: An `Objective`, or only its readout.
        data: The samples and their labels.
        batch_size: How many samples are encoded at once.

    Returns:
        The objective's metrics by name, such as "loss" and "accuracy", as means over `data`.
    """
    objective = Objective(objective) if isinstance(objective, str) else objective
    objective.check(net, data)
    size = min(checks.whole_number("batch_size", batch_size, low=1), len(data))

    def describe() -> dict[str, Any]:
        return identity.describe_objective(net, objective, data) | {"data": identity.data_digest(data), "batch": size}

    with objective.arithmetic.precision():
        recompile_edited_neurons(net)
        hosts.require_same("train.evaluate", describe)
    return measure_epoch(net, objective, data, size)


def measure_epoch(net: Network, objective: Objective, data: Dataset, batch_size: int) -> dict[str, float]:
    """`evaluate`, for arguments that have been checked."""
    size = min(batch_size, len(data))
    # Encoded on the host, so that a quantisation-aware run is measured in true integer inference.
    objective = evolve(objective, arithmetic=objective.arithmetic.without_gradients())
    total = TileSum(_measure, size, tile_limit(net))
    with objective.arithmetic.precision():
        shared = total.place((objective, encode(net, objective.arithmetic)))
        means = [
            (total(shared, [batch[each] for each in total.slices(batch.samples)]), batch.samples)
            for batch in data.batches(size, padded=total.padded)
        ]
        return {name: float(value) for name, value in _mean(means).items()}


def train_epoch(
    update: ParallelUpdate, states: Sequence[TrainState], data: Dataset, seeds: Sequence[Any], tick: Tick
) -> list[tuple[TrainState, dict[str, float]]]:
    """Each network's state after an epoch that its seed shuffles, and its mean metrics on the way."""
    state, means = jax.device_get(stack([each.replace(apply_fn=None) for each in states])), []
    for batches in zip(*(data.batches(update.batch_size, seed, update.padded) for seed in seeds), strict=True):
        state, metrics = update(state, *batches)
        means.append((metrics, batches[0].samples))
        tick(batches[0].samples * len(states))
    ends = zip(states, unstack((jax.device_get(state), _mean(means)), len(states)), strict=True)
    return [(new.replace(apply_fn=old.apply_fn), jax.tree.map(float, mean)) for old, (new, mean) in ends]


def _measure(shared: tuple[Objective, Network], batch: Batch) -> Metrics:
    objective, net = shared
    return objective(net, batch)[1]


def _mean(means: Sequence[tuple[Metrics, int]]) -> Metrics:
    metrics, samples = zip(*jax.device_get(means), strict=True)
    mean = jax.tree.map(lambda *values: np.average(np.array(values, np.float64), 0, samples), *metrics)
    if "accuracy" in mean:  # a whole number of samples, which float32 sums miss by a little
        mean["accuracy"] = 100 * np.rint(mean["accuracy"] / 100 * sum(samples)) / sum(samples)
    return mean
