"""Summing a function over the tiles of a batch, on every core, device and host."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsnn._util import parallel
from jaxsnn._util.pytree import evolve
from jaxsnn.network.events import Events

_AXIS = "tiles"


class TileSum:
    """The sum of `function(shared, tile)` over the tiles, added in a fixed order.

    On one device, each core takes a tile at a time. On several, each device does, under `shard_map`.
    """

    def __init__(self, function: Callable[[Any, Any], Any], batch_size: int, largest: int) -> None:
        self.devices = jax.device_count()
        self.event_room = 0
        if self.devices == 1:
            self.size = parallel.tile_size(batch_size, largest)
            self.compiled = parallel.jit(function)
        else:
            rounds = -(-batch_size // (largest * self.devices))
            self.size = -(-batch_size // (rounds * self.devices))
            self.mesh = Mesh(np.array(jax.devices()), (_AXIS,))
            self.compiled = _sharded(function, self.mesh)
        self.padded = self._covering(batch_size)

    def slices(self, samples: int) -> list[slice]:
        """The tiles that hold a padded batch's first `samples` samples."""
        return [slice(first, first + self.size) for first in range(0, self._covering(samples), self.size)]

    def place(self, shared: Any) -> Any:
        """Put what all tiles share on every device."""
        return jax.device_put(shared, None if self.devices == 1 else NamedSharding(self.mesh, PartitionSpec()))

    def __call__(self, shared: Any, tiles: Sequence[Any]) -> Any:
        tiles, run = self._one_shape(tiles), functools.partial(self.compiled, shared)
        if self.devices > 1:
            rounds = (tiles[first : first + self.devices] for first in range(0, len(tiles), self.devices))
            return _add(run(jax.tree.map(self._spread, *each)) for each in rounds)
        # Without threads nothing waits, so the host prepares the next batch while an accelerator works.
        return _add(parallel.map_tiles(run, tiles) if len(parallel.workers()) > 1 else map(run, tiles))

    def _covering(self, samples: int) -> int:
        return samples + -samples % (self.size * self.devices)

    def _spread(self, *parts: Any) -> jax.Array:
        return jax.make_array_from_callback(
            (len(parts), *np.shape(parts[0])),
            NamedSharding(self.mesh, PartitionSpec(_AXIS)),
            lambda index: np.stack(parts[index[0]]),  # type: ignore[index]
        )

    def _one_shape(self, tiles: Sequence[Any]) -> Sequence[Any]:
        """Pad event lists to a length with room to spare, so that they compile once."""
        leaves, structure = jax.tree.flatten(tiles, lambda x: isinstance(x, Events))
        lists = [x for x in leaves if isinstance(x, Events)]
        if not lists:
            return tiles
        if (longest := max(map(len, lists))) >= self.event_room:
            self.event_room = 1 << max(longest * 3 // 2, 512).bit_length()
        dtype = np.result_type(*{x.dtype for x in lists})
        return jax.tree.unflatten(
            structure, [evolve(x.padded(self.event_room), dtype=dtype) if isinstance(x, Events) else x for x in leaves]
        )


def _sharded(function: Callable[[Any, Any], Any], mesh: Mesh) -> Any:
    def on_device(shared: Any, tile: Any) -> Any:
        return lax.psum(function(shared, jax.tree.map(lambda x: x[0], tile)), _AXIS)

    specs = (PartitionSpec(), PartitionSpec(_AXIS))
    return jax.jit(jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=PartitionSpec(), check_vma=False))


def _add(parts: Iterable[Any]) -> Any:
    return functools.reduce(_add_two, parts)


@jax.jit
def _add_two(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)
