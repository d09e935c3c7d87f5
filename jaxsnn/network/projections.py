"""The built-in projections: a matrix, and a list of edges."""

import zlib
from dataclasses import field
from typing import Any, Self

import jax
import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.memory import aligned_copy
from jaxsnn._util.pytree import array_module, evolve, is_traced, static
from jaxsnn.network.projection import MAX_DELAY, Projection, Synapses
from jaxsnn.network.random_edges import draw_edges, neuron_range
from jaxsnn.network.wiring import Edges, Matrix, senders_of

_USUAL_FAN_IN = 2**15 - 1


class Dense(Projection):
    """Every source reaches every target.

    Args:
        source: The name of an input or a population.
        target: The name of a population.
        weights: [sources, targets]
        delay: In whole steps. `steps_in` gives them from ms.
        port: Which of the target's ports gets the sum. By default the first.
        scale: One number that multiplies all weights.
        route: How spikes are delivered, which changes only the speed. "events" adds a row of weights per spike, and is
            the quicker while under a fifth or so of the sources fire in a step. "matrix" is a matrix product.
            "auto" leaves it to the plan.

    Returns:
        A projection, for `Network`.

    Example:
        >>> snn.Dense("input", "hidden", np.zeros((784, 100)), delay=2).shape
        (784, 100)
    """

    route: str = static()

    dense = True

    def __init__(
        self,
        source: str,
        target: str,
        weights: Any,
        delay: int = 0,
        *,
        port: str | None = None,
        scale: Any = None,
        route: str = "auto",
    ) -> None:
        super().__init__(source, target, weights, delay, port=port, scale=scale, route=route)
        checks.one_of(f"{self.label} route", route, ("auto", "matrix", "events"))
        if self.weights.ndim != 2:
            raise ValueError(f"{self.label} weights have shape {self.weights.shape}; expected [source, target]")

    @property
    def shape(self) -> tuple[int, int]:
        return self.weight_shape  # type: ignore[return-value]

    def wire(self, sources: int, targets: int, weights: Any) -> tuple[Matrix, Any]:
        return Matrix(sources, self.route), weights


class Sparse(Projection):
    """A list of edges, `pre[k]` → `post[k]`. A pair may occur several times.

    Args:
        source: The name of an input or a population.
        target: The name of a population.
        pre: [edges] indices into the source.
        post: [edges] indices into the target. An index that is out of range is an error. If it is traced, nothing
            can be raised, and its edge is left out.
        weights: One number, or [edges].
        delay: In whole steps: one number, or [edges]. `steps_in` gives them from ms.
        port: Which of the target's ports gets the sum. By default the first.
        scale: One number that multiplies all weights.
        route: How spikes are delivered, which changes only the speed. "events" visits the edges of the sources that
            fire, and "segment_sum" all edges. "auto" leaves it to the plan.

    Returns:
        A projection, for `Network`. `Sparse.random` draws one.

    Example:
        >>> ring = snn.Sparse("n", "n", pre=[0, 1, 2], post=[1, 2, 0], weights=0.5, delay=[1, 1, 4])
        >>> ring.delays
        (1, 4)
    """

    route: str = static()
    pre: Any
    post: Any
    lag: Any = field(repr=False)  # each edge's index into `delays`, or None where all are equal
    order: Any = field(repr=False)  # sorts the edges by lag and source, or None where they already are
    fan_in: int = static()

    def __init__(
        self,
        source: str,
        target: str,
        pre: Any,
        post: Any,
        weights: Any,
        delay: Any = 0,
        *,
        port: str | None = None,
        scale: Any = None,
        route: str = "auto",
    ) -> None:
        name = f"{type(self).__name__}({source!r}, {target!r})"
        checks.one_of(f"{name} route", route, ("auto", "events", "segment_sum"))
        if is_traced(delay):
            raise ValueError(f"{name} delay is traced; delays are static")
        pre, post = checks.whole_numbers(f"{name} pre", pre), checks.whole_numbers(f"{name} post", post)
        delay = checks.whole_numbers(f"{name} delay", delay, MAX_DELAY)
        if pre.ndim != 1 or post.shape != pre.shape or not {np.shape(weights), delay.shape} <= {(), pre.shape}:
            raise ValueError(
                f"{name} has pre, post, weights and delay of shapes {pre.shape}, {post.shape}, {np.shape(weights)} "
                f"and {delay.shape}; expected one length, an entry per edge"
            )
        weights = array_module(weights).broadcast_to(weights, pre.shape)
        occurs = np.bincount(delay.ravel()) > 0
        delays = np.flatnonzero(occurs) if delay.size else np.ones(1, int)
        lags = np.searchsorted(delays, np.arange(len(occurs))).astype(np.min_scalar_type(len(delays)))
        lag = aligned_copy(lags[delay], lags.dtype) if len(delays) > 1 else None
        edges = {"pre": pre, "post": post, "lag": lag, "order": _sorting_order(pre, lag), "fan_in": _fan_in_bound(post)}
        super().__init__(source, target, weights, port=port, scale=scale, route=route, **edges)
        vars(self).update(delays=tuple(delays.tolist()))

    @classmethod
    def random(
        cls,
        source: str,
        target: str,
        pre: int | range,
        post: int | range,
        weights: Any,
        delay: Any = 0,
        *,
        probability: float | None = None,
        in_degree: int | None = None,
        total: int | None = None,
        self_connections: bool = True,
        seed: int = 0,
        **options: Any,
    ) -> Self:
        """Draw edges by a probability, an in-degree or their total. Time and memory follow the edges, not the pairs.

        Args:
            source: The name of an input or a population.
            target: The name of a population.
            pre: Which neurons of the source may send: a `range`, or a number n for the first n.
            post: Which neurons of the target may receive, likewise.
            weights: One number; [edges], in the order that they are returned; or a function `(random, pre, post)`
                that gives [edges] from a NumPy generator and the edges' two ends, each [edges].
            delay: In whole steps: one number, or such a function.
            probability: Each pair is connected with this probability, independently of the others.
            in_degree: Instead, each target gets exactly this many different sources.
            total: Instead, so many pairs are drawn independently. Only with this rule may a pair occur twice.
            self_connections: Whether a neuron may reach itself, where the source is also the target.
            seed: The edges follow from it together with `source`, `target`, `pre` and `post`. So one seed serves a
                whole network: projections that differ in any of those are independent.
            **options: `port`, `scale` and `route`, as for `Sparse`.

        Returns:
            A `Sparse` whose edges are sorted by delay, source and target.

        Example:
            >>> inhibition = snn.Sparse.random("n", "n", range(80, 100), 100, -0.5, delay=1, in_degree=5)
            >>> len(inhibition.pre), int(inhibition.pre.min())
            (500, 80)
        """
        pre, post = neuron_range("pre", pre), neuron_range("post", post)
        names = zlib.crc32(f"{source}\0{target}\0{pre}\0{post}".encode())
        # With a stream each, a change to the weights leaves the edges and the delays as they were.
        for_edges, for_weights, for_delays = np.random.default_rng([checks.whole_number("seed", seed), names]).spawn(3)
        skip_self = source == target and not self_connections
        ends = draw_edges(for_edges, pre, post, skip_self, probability, in_degree, total)
        if callable(delay):
            ends, delay = _by_delay(ends, delay(for_delays, *ends))
        elif np.ndim(delay):
            raise ValueError("the delay of random connections is an array; expected one number or a function")
        weights = weights(for_weights, *ends) if callable(weights) else weights
        return cls(source, target, *ends, weights, delay, **options)

    @property
    def delay(self) -> Any:
        return self.delays[0] if self.lag is None else np.asarray(self.delays)[self.lag]

    def least_sources(self) -> tuple[int, bool] | None:
        return None if is_traced(self.pre) else (1 + int(self.pre.max(initial=0)), True)

    def check_sizes(self, name: str, sources: int, targets: int) -> None:
        for end, indices, owner, size in (
            ("pre", self.pre, self.source, sources),
            ("post", self.post, self.target, targets),
        ):
            if not is_traced(indices):
                expected = f"an index in the range 0 to {size - 1} of {owner!r}"
                checks.refuse_where(f"projection {name!r}: {end}", indices, indices >= size, expected)
        if sources * len(self.delays) > checks.INT32_MAX // 2:
            raise ValueError(f"projection {name!r} has too many distinct delays for {sources:,} sources")

    def wire(self, sources: int, targets: int, weights: Any) -> tuple[Edges, Any]:
        pre, post, lag = self.pre, self.post, self.lag
        if lag is not None and is_traced(pre):  # it was never checked, and must not pass for a source at another delay
            pre, post = pre.clip(0, sources - 1), jax.numpy.where((pre >= 0) & (pre < sources), post, -1)
        if (order := self.order) is not None:
            xp = array_module(pre, post, weights, order)
            pre, post, lag, weights = jax.tree.map(
                lambda x: xp.take(x, order, -1) if x.shape[-1:] == order.shape else x, (pre, post, lag, weights)
            )
        senders = senders_of(pre, lag, sources)
        edges = Edges.of(senders, post, sources * len(self.delays), targets, self.fan_in, self.route)
        return evolve(edges, pre=pre, lag=lag, sources=sources), weights

    def synapses(self) -> Synapses:
        return Synapses(self.pre, self.post, self.weights, np.broadcast_to(self.delay, self.pre.shape).astype(np.int32))


def _by_delay(ends: tuple[np.ndarray, np.ndarray], delay: Any) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """Edges that are sorted by source, with the shortest delays first. A run then needs no sorted copy of them."""
    delay = checks.whole_numbers("the drawn delay", delay, MAX_DELAY)
    if delay.shape != ends[0].shape:  # one number will do, and `Sparse` refuses any other shape
        return ends, delay
    delay = delay.astype(np.min_scalar_type(delay.max(initial=0)))  # narrow integers sort in linear time
    order = np.argsort(delay, kind="stable")
    return (ends[0][order], ends[1][order]), delay[order]


def _sorting_order(pre: Any, lag: np.ndarray | None) -> Any:
    if is_traced(pre):
        return jax.numpy.lexsort((pre,) if lag is None else (pre, lag)).astype(np.int32)
    keys = pre if lag is None else lag * (np.int64(pre.max()) + 1) + pre
    if (keys[1:] >= keys[:-1]).all():
        return None
    # Sorting numbers is much quicker than an argsort, so each edge's index rides in the low half of its key.
    # `check_sizes` refuses a projection whose senders would not fit the high half.
    keys = keys.astype(np.int64, copy=False)
    keys <<= 32
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    return keys.astype(np.int32)


def _fan_in_bound(post: Any) -> int:
    """A coarse bound, so that graphs with as many edges share their compiled code."""
    if len(post) <= _USUAL_FAN_IN or is_traced(post):
        return len(post)
    # Folding the indices only merges targets, and spares memory where an index is wildly wrong.
    return _USUAL_FAN_IN if np.bincount(post & (2**22 - 1)).max() <= _USUAL_FAN_IN else len(post)
