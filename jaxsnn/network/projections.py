"""The built-in projections: a matrix, and a list of edges."""

from typing import Any

import jax
import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.pytree import array_module, is_traced, static
from jaxsnn.network.projection import MAX_DELAY, Projection, Synapses
from jaxsnn.network.wiring import Edges, Matrix

_USUAL_FAN_IN = 2**15 - 1


class Dense(Projection):
    """Every source reaches every target.

    Args:
        source: The name of an input or a population.
        target: The name of a population.
        weights: [sources, targets]
        delay: In whole steps.
        port: Which of the target's ports gets the sum. By default the first.
        scale: One number that multiplies all weights.
        route: How spikes are delivered, which changes only the speed. "events" adds a row of weights per spike, and is
            the quicker while under a fifth or so of the sources fire in a step. "matrix" is a matrix product.
            "auto" leaves it to the plan.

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
        delay: In whole steps: one number, or [edges].
        port: Which of the target's ports gets the sum. By default the first.
        scale: One number that multiplies all weights.
        route: How spikes are delivered, which changes only the speed. "events" visits the edges of the sources that
            fire, and "segment_sum" all edges. "auto" leaves it to the plan.

    Example:
        >>> ring = snn.Sparse("n", "n", pre=[0, 1, 2], post=[1, 2, 0], weights=0.5, delay=[1, 1, 4])
        >>> ring.delays
        (1, 4)
    """

    route: str = static()
    pre: Any
    post: Any
    lag: Any  # each edge's index into `delays`, or None where all are equal
    order: Any  # sorts the edges by lag and source, or None where they already are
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
        delays = np.flatnonzero(np.bincount(delay.ravel())) if delay.size else np.ones(1, int)
        lag = np.searchsorted(delays, delay).astype(np.int32) if len(delays) > 1 else None
        edges = {"pre": pre, "post": post, "lag": lag, "order": _sorting_order(pre, lag), "fan_in": _fan_in_bound(post)}
        super().__init__(source, target, weights, port=port, scale=scale, route=route, **edges)
        vars(self).update(delays=tuple(delays.tolist()))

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
        pre, post = self.pre, self.post
        if self.lag is not None:
            if is_traced(pre):  # it was never checked, and must not pass for a source at another delay
                pre, post = pre.clip(0, sources - 1), jax.numpy.where((pre >= 0) & (pre < sources), post, -1)
            pre = self.lag * sources + pre
        if self.order is not None:
            xp = array_module(pre, post, weights, self.order)
            pre, post, weights = jax.tree.map(
                lambda x: xp.take(x, self.order, -1) if x.shape[-1:] == self.order.shape else x, (pre, post, weights)
            )
        return Edges.of(pre, post, sources * len(self.delays), targets, self.fan_in, self.route), weights

    def synapses(self) -> Synapses:
        return Synapses(self.pre, self.post, self.weights, np.broadcast_to(self.delay, self.pre.shape).astype(np.int32))


def _sorting_order(pre: Any, lag: np.ndarray | None) -> Any:
    if lag is None and not is_traced(pre) and (pre[1:] >= pre[:-1]).all():
        return None
    xp = array_module(pre)
    return xp.lexsort((pre,) if lag is None else (pre, lag)).astype(np.int32)


def _fan_in_bound(post: Any) -> int:
    """A coarse bound, so that graphs with as many edges share their compiled code."""
    if len(post) <= _USUAL_FAN_IN or is_traced(post):
        return len(post)
    # Folding the indices only merges targets, and spares memory where an index is wildly wrong.
    return _USUAL_FAN_IN if np.bincount(post & (2**22 - 1)).max() <= _USUAL_FAN_IN else len(post)
