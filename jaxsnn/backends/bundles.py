"""Delivery along edges on a GPU: a fixed number of launches, which read only the edges of the senders that fire.

XLA's shapes are static. A list of the senders that fire would either have a capacity, which a burst can overflow, or
need a loop that the host has to watch. So every edge keeps its thread, and the threads of silent senders find that out
from one word for a whole bundle of edges. They then all read the same cached entry, and write nothing.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util.pytree import static
from jaxsnn.backends import scatter
from jaxsnn.network.wiring import Edges

_WARP = 32


class Bundles(Edges):
    """Edges cut into rows of equal width. A bundle is the edges that one sender has in one row.

    Several sets of weights may be interleaved. Their sums then come interleaved too, from the same launch.
    """

    sender: Any = None  # [bundles]; the last bundle is empty
    first: Any = None  # [bundles]: the first edge of each one's row
    reached: Any = None  # [bundles, width]: the targets of that row, or −1 for an edge that is not the sender's
    products_at_once: int = static(default=0)

    @staticmethod
    def from_edges(edges: Edges, products_at_once: int) -> "Bundles":
        count, senders, pre = len(edges.pre), len(edges.offsets) - 1, jnp.asarray(edges.senders)
        # So narrow that bundles have at most half as many places again as there are edges.
        width = min(_WARP, 1 << max(0, (count // (2 * senders)).bit_length() - 1))
        row = jnp.arange(count, dtype=np.int32) // width
        # Neither an edge's sender nor its row ever falls along the list, so their sum numbers the bundles.
        bundle, bundles = (pre + row, senders + count // width + 1) if width > 1 else (row, count + 1)
        bundle = jnp.where((pre >= 0) & (pre < senders), bundle, bundles)
        sender, first = (jnp.zeros(bundles, np.int32).at[bundle].set(x, mode="drop") for x in (pre, row * width))
        place = jnp.arange(count, dtype=np.int32) % width
        reached = jnp.full((bundles, width), -1, np.int32).at[bundle, place].set(edges.post, mode="drop")
        return Bundles(**vars(edges), sender=sender, first=first, reached=reached, products_at_once=products_at_once)

    def sum_edges(self, flat: Array, rows: Array, weights: Array) -> Array:
        bundles, sources = len(self.sender), flat.shape[-1]
        if self.taps is None:
            flat, index = rows, (jnp.arange(len(rows), dtype=np.int32)[:, None], self.sender[None])
        else:
            index = rows[:, self.sender // sources], self.sender[None] % sources
        heard = scatter.gather(flat, index, bundles)
        for_each_set = jax.vmap(self._sum_bundles, (None, 1), 1)
        sums = jax.vmap(for_each_set, (0, None))(heard.astype(weights.dtype), weights.reshape(len(self.pre), -1))
        return sums.reshape(len(rows), -1)

    def _sum_bundles(self, heard: Array, weights: Array) -> Array:
        """One step of one sample, from what each bundle's sender sends."""
        shape = (self.targets,)

        def entries(first: Array, reached: Array, heard: Array) -> tuple[Array, scatter.Index]:
            # Bundles that share a row read the same weights. Only one reaches a target; the others' gradient is 0.
            edge = first[:, None] + jnp.arange(reached.shape[1], dtype=np.int32)[None]
            return heard[:, None] * jnp.take(weights, edge, 0, mode="clip"), (reached,)

        def of_those_that_fire(heard: Array) -> tuple[Array, scatter.Index]:
            bundle = jnp.where(heard != 0, jnp.arange(len(heard), dtype=np.int32), len(heard) - 1)
            return entries(jnp.where(heard != 0, self.first, 0), jnp.take(self.reached, bundle, 0, mode="clip"), heard)

        def from_all(heard: Array) -> Array:
            """A silent sender adds nothing, but the derivative by what it sends needs its edges all the same."""
            return scatter.scatter_add(*entries(self.first, self.reached, heard), shape, self.fan_in)

        return scatter.linear(
            from_all,
            lambda heard: scatter.add_up(of_those_that_fire, heard, shape, self.fan_in),
            lambda totals: jax.linear_transpose(from_all, heard)(totals)[0],
            heard,
        )
