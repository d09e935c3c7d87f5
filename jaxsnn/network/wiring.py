"""Wirings: which source reaches which target, as a linear map of plain arrays.

A wiring holds no weights. An arithmetic passes it weights and signals in whatever dtype it needs, perhaps several
times for one sum. The products here are the reference; a back end may compute the same values in its own way.
"""

from dataclasses import field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util.pytree import Node, array_module, evolve, static

_EDGES_AT_ONCE = 2**22  # that the host sums, since it copies each as 16 bytes


class Wiring(Node):
    """What `Projection.wire` returns."""

    fan_in: int = static()  # a bound on the number of terms in one target's sum
    route: str = static()  # "events" asks to deliver only from the sources that fire
    taps: Any = field(default=None, kw_only=True)  # set by `with_taps`

    kind: ClassVar[str | None] = None
    """Names the layout of the weights for back ends that have their own code for it: "matrix" or "edges"."""

    @property
    def weight_rank(self) -> int:
        """The axes of one set of weights. In a sweep there may be one more in front."""
        raise NotImplementedError

    @property
    def prefers_float(self) -> bool:
        """Whether whole numbers are multiplied faster as float32 than as int32."""
        return True

    def product(self, signal: Array, weights: Array) -> Array:
        """[steps, *batch, sources] to [steps, *batch, targets], in the dtype of the weights."""
        raise NotImplementedError

    def simplified(self, signal: Array, dtype: Any) -> tuple["Wiring", Array]:
        """The wiring and the signal that a back end is given. With weights of `dtype`, their product is the same."""
        return self, signal

    def largest_load(self, weights: np.ndarray) -> float:
        """The largest sum of |weight| that one target has. The weights are concrete."""
        raise NotImplementedError

    def largest_heard(self, values: Array) -> Array:
        """Of `values` that are shaped like a signal, the largest that each step's product reads: [steps, *batch, 1]."""
        largest = values.max(-1, keepdims=True)
        return largest if self.taps is None else largest[self.taps].max(1)

    def with_taps(self, taps: Any) -> "Wiring":
        """For several delays: the wiring whose step t reads row `taps[t, k]` of the signal for its k-th delay."""
        return evolve(self, taps=taps)


class Matrix(Wiring):
    """Every source reaches every target. The weights are [source, target]."""

    limits: tuple[int, int] | None = static(default=None, kw_only=True)  # set by `within`

    kind = "matrix"
    weight_rank = 2

    @property
    def prefers_float(self) -> bool:
        # A GPU's matrix units take no int32.
        return self.route != "events" or jax.default_backend() != "cpu"

    def within(self, low: int, high: int) -> "Matrix":
        """The wiring whose integer sums go through the sources in rising order, and saturate after each."""
        return evolve(self, limits=(low, high))

    def product(self, signal: Array, weights: Array) -> Array:
        if (limits := self.limits) is not None:

            def add_source(total: Array, source: tuple[Array, Array]) -> tuple[Array, None]:
                return jnp.clip(total + source[0][..., None] * source[1], *limits), None

            start = jnp.zeros((*signal.shape[:-1], weights.shape[-1]), weights.dtype)
            return lax.scan(add_source, start, (jnp.moveaxis(signal, -1, 0).astype(weights.dtype), weights), unroll=8)[
                0
            ]
        rows = signal.reshape(-1, signal.shape[-1]).astype(weights.dtype)
        # The highest precision keeps a GPU from dropping to TF32.
        return jnp.matmul(rows, weights, precision=lax.Precision.HIGHEST).reshape(*signal.shape[:-1], -1)

    def largest_load(self, weights: np.ndarray) -> float:
        return float(np.abs(weights, dtype=np.float64).sum(-2).max())


class Edges(Wiring):
    """A list of edges, with a weight each. An edge whose source or target does not exist is left out.

    The edges are sorted by sender. A sender is a source at one of the projection's delays: at the k-th delay, source
    s is sender k × sources + s. The edges of sender i are those from `offsets[i]` up to `offsets[i + 1]`.
    """

    pre: Any  # each edge's sender or, with `lag`, its source
    post: Any
    offsets: Any
    targets: int = static()
    lag: Any = None  # each edge's k, where the projection has that array anyway: a list of senders would be a copy
    sources: int = static(default=0)  # needed only with `lag`

    kind = "edges"
    weight_rank = 1
    prefers_float = False
    products_at_once = 2**24  # of an edge and a signal, that may be held in memory

    @property
    def senders(self) -> Any:
        """Each edge's sender."""
        return senders_of(self.pre, self.lag, self.sources)

    @staticmethod
    def of(pre: Any, post: Any, senders: int, targets: int, fan_in: int, route: str) -> "Edges":
        xp = array_module(pre)
        offsets = xp.searchsorted(pre, xp.arange(senders + 1, dtype=np.int32)).astype(np.int32)
        return Edges(fan_in, route, pre, post, offsets, targets)

    @staticmethod
    def padded(pre: np.ndarray, post: np.ndarray, senders: int, targets: int, fan_in: int) -> "Edges":
        """The same in arrays of one of few lengths, since each length compiles anew. The spare edges have no sender."""
        spare = (0, power_of_two(len(pre), 4 * senders) - len(pre))
        pre, post = np.pad(pre, spare, constant_values=senders), np.pad(post, spare)
        return Edges.of(pre.astype(np.int32), post.astype(np.int32), senders, targets, fan_in, "events")

    def result_shape(self, signal: Array) -> tuple[int, ...]:
        return (len(signal if self.taps is None else self.taps), *signal.shape[1:-1], self.targets)

    def tapped_rows(self, signal: Array) -> Array:
        """For each step and sample, the row that each delay reads of the signal as [rows, sources]."""
        samples = signal[0, ..., 0].size
        rows = jnp.asarray(self.taps)[:, None] * samples + jnp.arange(samples, dtype=jnp.int32)[None, :, None]
        return rows.reshape(-1, rows.shape[-1])

    def product(self, signal: Array, weights: Array) -> Array:
        if weights.size == 0:
            return jnp.zeros(self.result_shape(signal), weights.dtype)
        flat = jnp.asarray(signal).reshape(-1, signal.shape[-1])
        rows = flat if self.taps is None else self.tapped_rows(signal)
        pre = jnp.asarray(self.senders)
        post = jnp.where((pre >= 0) & (pre < len(self.offsets) - 1), self.post, -1)
        edges = evolve(self, pre=pre, post=post, lag=None)
        turns = min(len(rows), -(-len(rows) * len(weights) // self.products_at_once))
        padded = jnp.pad(rows, ((0, -len(rows) % turns), (0, 0))).reshape(turns, -1, rows.shape[1])
        totals = lax.map(jax.checkpoint(lambda rows: edges.sum_edges(flat, rows, weights)), padded)
        return totals.reshape(-1, totals.shape[-1])[: len(rows)].reshape(*self.result_shape(signal)[:-1], -1)

    def sum_edges(self, flat: Array, rows: Array, weights: Array) -> Array:
        """[rows, targets] for some rows of the `flat` signal or, with taps, for some of its `tapped_rows`."""
        pre, sources = jnp.asarray(self.senders), flat.shape[-1]
        # With the rows on the last axis, an edge moves one run of memory.
        heard = rows.T[pre] if self.taps is None else flat[rows.T[pre // sources], (pre % sources)[:, None]]
        return jax.ops.segment_sum(heard.astype(weights.dtype) * weights[:, None], self.post, self.targets).T

    def largest_load(self, weights: np.ndarray) -> float:
        parts = [slice(first, first + _EDGES_AT_ONCE) for first in range(0, 1 + len(self.post), _EDGES_AT_ONCE)]

        def loads(weights: np.ndarray) -> Any:
            return sum(np.bincount(self.post[x], np.abs(weights[x], dtype=np.float64), self.targets) for x in parts)

        return float(max(loads(each).max() for each in np.atleast_2d(weights)))


def senders_of(pre: Any, lag: Any, sources: int) -> Any:
    """The senders of edges from the sources `pre`. `lag` numbers their delays, or is None if there is only one."""
    return pre if lag is None else lag.astype(np.int32) * sources + pre


def power_of_two(count: int, least: int) -> int:
    """The smallest power of two that is at least both."""
    return 1 << (max(count, least) - 1).bit_length()
