"""A compiled training step that keeps every core, device and host busy."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.pytree import evolve
from jaxsnn.backends.selection import tile_limit
from jaxsnn.train.dataset import Batch
from jaxsnn.train.objective import Metrics
from jaxsnn.train.tiles import TileSum
from jaxsnn.train.trainer import Trainer, TrainState


class ParallelUpdate:
    """`trainer.update`, compiled, with each batch split into tiles for the cores, devices and hosts.

    Args:
        trainers: One trainer, or several that differ only in their numbers and run together under `vmap`.
        batch_size: The most real samples in a batch.
        tile: The most samples that a core or device takes at once.
    """

    def __init__(self, trainers: Trainer | Sequence[Trainer], batch_size: int, tile: int | None = None) -> None:
        trainers = [trainers] if isinstance(trainers, Trainer) else trainers
        self.batch_size = checks.whole_number("batch_size", batch_size, low=1)
        if tile is None:
            tile = tile_limit(trainers[0].net, len(trainers), for_gradients=True)
        own, rebuild = _differences(trainers)
        each = jax.vmap if len(trainers) > 1 else lambda function: function

        def gradients(shared: Any, batches: Sequence[Batch]) -> Any:
            return each(lambda own, *rest: rebuild(own).gradients(*rest))(*shared, stack(batches))

        self._total = TileSum(gradients, self.batch_size, checks.whole_number("tile", tile, low=1))
        self._apply = jax.jit(each(lambda own, *rest: rebuild(own).apply(*rest)))
        self._own = self._total.place(own)
        self.padded = self._total.padded

    def __call__(self, state: TrainState, *batches: Batch) -> tuple[TrainState, Metrics]:
        """Take one training step.

        Args:
            state: The train state. For several trainers, their states stacked on a first axis.
            batches: One per trainer, of `padded` samples, as from `data.batches(batch_size, seed, update.padded)`.

        Returns:
            The new state and the batch's mean metrics, which have a first axis for several trainers.
        """
        if (size := len(batches[0].labels)) != self.padded:
            raise ValueError(
                f"the batch has {size} samples; expected {self.padded}, "
                "as from data.batches(batch_size, seed, update.padded)"
            )
        batches = tuple(evolve(x, shares=np.full(size, 1 / size)) if x.shares is None else x for x in batches)
        tiles = [[batch[each] for batch in batches] for each in self._total.slices(batches[0].samples)]
        state = self._total.place(state)
        gradients, metrics = self._total((self._own, state.params), tiles)
        return self._apply(self._own, state, gradients), metrics


def stack(trees: Sequence[Any]) -> Any:
    """Stack the trees' leaves on a first axis. A lone tree gets no new axis, since it runs without `vmap`."""
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *x: jnp.stack(x), *trees)


def unstack(tree: Any, count: int) -> list[Any]:
    return [tree] if count == 1 else [jax.tree.map(lambda x, row=row: x[row], tree) for row in range(count)]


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
