"""One pass over a data set: training networks on it, or measuring one."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsnn import checks
from jaxsnn.engine.chunks import tile_limit
from jaxsnn.engine.encoding import encode
from jaxsnn.engine.network import Network
from jaxsnn.pytree import evolve
from jaxsnn.train.dataset import Batch, Dataset
from jaxsnn.train.objective import Metrics, Objective
from jaxsnn.train.tiles import TileSum
from jaxsnn.train.trainer import Trainer, TrainState

Tick = Callable[[float], None]


def evaluate(net: Network, objective: Objective | str, data: Dataset, batch_size: int = 256) -> dict[str, float]:
    """The objective's metrics, as means over `data`."""
    objective = Objective(objective) if isinstance(objective, str) else objective
    objective.check(net, data)
    size = min(checks.whole_number("batch_size", batch_size, low=1), len(data))
    # Encoded on the host, so that a quantisation-aware run is measured in true integer inference.
    objective = evolve(objective, arithmetic=objective.arithmetic.without_gradients())
    total = TileSum(_measure, size, tile_limit(net))
    with objective.arithmetic.precision():
        shared = total.place((objective, encode(net, objective.arithmetic)))
        means = [
            (total(shared, [batch[each] for each in total.slices(_samples(batch))]), _samples(batch))
            for batch in data.batches(size, padded=total.padded)
        ]
        return {name: float(value) for name, value in _mean(means).items()}


class Epochs:
    """Trains one network, or under `vmap` several that differ only in their numbers."""

    def __init__(self, trainers: Sequence[Trainer], batch_size: int, tile: int | None = None) -> None:
        self.batch_size, self.count = batch_size, len(trainers)
        own, rebuild = _differences(trainers)
        each = jax.vmap if self.count > 1 else lambda function: function

        def gradients(shared: Any, batches: Sequence[Batch]) -> Any:
            return each(lambda own, *rest: rebuild(own).gradients(*rest))(*shared, self._stack(batches))

        self.total = TileSum(gradients, batch_size, tile or tile_limit(trainers[0].net, self.count))
        self.apply = jax.jit(each(lambda own, *rest: rebuild(own).apply(*rest)))
        self.own = self.total.place(own)

    def run(
        self, states: Sequence[TrainState], data: Dataset, seeds: Sequence[Any], tick: Tick
    ) -> list[tuple[TrainState, dict[str, float]]]:
        """Each network's state after an epoch that its seed shuffles, and its mean metrics on the way."""
        state = self._stack([each.replace(apply_fn=None) for each in states])
        state, means = self.total.place(jax.device_get(state)), []
        for batches in zip(*(data.batches(self.batch_size, seed, self.total.padded) for seed in seeds), strict=True):
            samples = _samples(batches[0])
            tiles = [[batch[each] for batch in batches] for each in self.total.slices(samples)]
            gradients, metrics = self.total((self.own, state.params), tiles)
            state = self.apply(self.own, state, gradients)
            means.append((metrics, samples))
            tick(samples * self.count)
        ends = zip(states, self._unstack((jax.device_get(state), _mean(means))), strict=True)
        return [(new.replace(apply_fn=old.apply_fn), jax.tree.map(float, mean)) for old, (new, mean) in ends]

    def _stack(self, trees: Sequence[Any]) -> Any:
        return trees[0] if self.count == 1 else jax.tree.map(lambda *x: jnp.stack(x), *trees)

    def _unstack(self, tree: Any) -> list[Any]:
        return [tree] if self.count == 1 else [jax.tree.map(lambda x, i=i: x[i], tree) for i in range(self.count)]


def _differences(trainers: Sequence[Trainer]) -> tuple[dict[int, np.ndarray], Callable[[Any], Trainer]]:
    """The leaves that differ, stacked, and how to make a trainer of one row. The rest stay host values."""
    leaves, structures = zip(*map(jax.tree.flatten, trainers), strict=True)
    shapes = [list(map(np.shape, each)) for each in leaves]
    if any(each != structures[0] for each in structures) or any(each != shapes[0] for each in shapes):
        raise ValueError("networks that train together must have the same structure and shapes; pass together=False")
    own = {
        index: np.stack(column)
        for index, column in enumerate(zip(*leaves, strict=True))
        if not all(np.array_equal(column[0], other) for other in column[1:])
    }
    return own, lambda row: structures[0].unflatten(row.get(index, leaf) for index, leaf in enumerate(leaves[0]))


def _measure(shared: tuple[Objective, Network], batch: Batch) -> Metrics:
    objective, net = shared
    return objective(net, batch)[1]


def _samples(batch: Batch) -> int:
    return int(np.count_nonzero(batch.shares))


def _mean(means: Sequence[tuple[Metrics, int]]) -> Metrics:
    metrics, samples = zip(*jax.device_get(means), strict=True)
    mean = jax.tree.map(lambda *values: np.average(np.array(values, np.float64), 0, samples), *metrics)
    if "accuracy" in mean:  # a whole number of samples, which float32 sums miss by a little
        mean["accuracy"] = 100 * np.rint(mean["accuracy"] / 100 * sum(samples)) / sum(samples)
    return mean
