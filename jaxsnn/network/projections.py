"""Projections: the weighted, delayed connections from a source to a port of a population."""

from typing import Any

import jax
import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.pytree import Node, array_module, is_traced, static
from jaxsnn.network.wiring import Edges, Matrix

MAX_DELAY = 100_000
_USUAL_FAN_IN = 2**15 - 1


class Projection(Node):
    source: str = static()
    target: str = static()
    port: str | None = static()
    delays: tuple[int, ...] = static()  # the distinct ones, rising
    route: str = static()
    weights: Any
    scale: Any

    def check_sizes(self, name: str, sources: int, targets: int) -> None:
        raise NotImplementedError

    def wire(self, sources: int, targets: int, weights: Any) -> tuple[Matrix | Edges, Any]:
        """The wiring, and `weights` (shaped like this projection's) in the order that it takes them."""
        raise NotImplementedError

    def _connect(self, source: str, target: str, port: str | None, route: str, scale: Any) -> str:
        """Set the common fields, and return a name for errors."""
        name = f"{type(self).__name__}({source!r}, {target!r})"
        if not isinstance(source, str) or not isinstance(target, str):
            raise ValueError(f"{type(self).__name__} starts with the names of its source and its target")
        if scale is not None:
            scale = checks.reals(f"{name} scale", scale)
            if scale.ndim:
                raise ValueError(f"{name} scale has shape {scale.shape}; expected one number")
        vars(self).update(source=source, target=target, port=port, route=route, scale=scale)
        return name


class Dense(Projection):
    """All-to-all weights, [source, target], times `scale` if it is given.

    `route="events"` adds one row of weights per spike, which beats the matrix product on a CPU when
    a few percent of the sources fire in a step. It has reverse-mode derivatives only.
    """

    weight_rank = Matrix.weight_rank

    def __init__(
        self,
        source: str,
        target: str,
        weights: Any,
        delay: int = 0,
        *,
        port: str | None = None,
        scale: Any = None,
        route: str = "matrix",
    ) -> None:
        name = self._connect(source, target, port, route, scale)
        checks.one_of(f"{name} route", route, ("matrix", "events"))
        weights = checks.reals(f"{name} weights", weights)
        if weights.ndim != 2:
            raise ValueError(f"{name} weights have shape {weights.shape}; expected [source, target]")
        vars(self).update(weights=weights, delays=(checks.whole_number(f"{name} delay", delay, 0, MAX_DELAY),))

    @property
    def delay(self) -> int:
        return self.delays[0]

    def check_sizes(self, name: str, sources: int, targets: int) -> None:
        if self.weights.shape != (sources, targets):
            raise ValueError(
                f"projection {name!r} has weights of shape {self.weights.shape}; expected {(sources, targets)}, "
                f"which is [source {self.source!r}, target {self.target!r}]"
            )

    def wire(self, sources: int, targets: int, weights: Any) -> tuple[Matrix, Any]:
        return Matrix(sources, self.route == "events"), weights


class Sparse(Projection):
    """Edges `pre[k]` → `post[k]`. `weights` and `delay` are one number, or one per edge.

    `route="segment_sum"` visits all edges. `"events"`, which `"auto"` picks, gives the same bits from the edges
    of the sources that fire; it is for a CPU, and becomes `segment_sum` on a GPU and for derivatives.
    """

    pre: Any
    post: Any
    lag: Any  # each edge's index into `delays`, or None where all are equal
    order: Any  # sorts the edges by lag and source, or None where they already are
    fan_in: int = static()

    weight_rank = Edges.weight_rank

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
        name = self._connect(source, target, port, route, scale)
        checks.one_of(f"{name} route", route, ("auto", "events", "segment_sum"))
        if is_traced(delay):
            raise ValueError(f"{name} delay is traced; delays are static")
        pre, post = checks.whole_numbers(f"{name} pre", pre), checks.whole_numbers(f"{name} post", post)
        weights = checks.reals(f"{name} weights", weights)
        delay = checks.whole_numbers(f"{name} delay", delay, MAX_DELAY)
        if pre.ndim != 1 or post.shape != pre.shape or not {weights.shape, delay.shape} <= {(), pre.shape}:
            raise ValueError(
                f"{name} has pre, post, weights and delay of shapes {pre.shape}, {post.shape}, {weights.shape} "
                f"and {delay.shape}; expected one length, an entry per edge"
            )
        if weights.ndim == 0:
            weights = array_module(weights).full(pre.shape, weights)
        delays = np.flatnonzero(np.bincount(delay.ravel())) if delay.size else np.ones(1, int)
        lag = np.searchsorted(delays, delay).astype(np.int32) if len(delays) > 1 else None
        vars(self).update(pre=pre, post=post, weights=weights, lag=lag, delays=tuple(delays.tolist()))
        vars(self).update(order=_sorting_order(pre, lag), fan_in=_fan_in_bound(post))

    @property
    def delay(self) -> Any:
        """One number, or one per edge."""
        return self.delays[0] if self.lag is None else np.asarray(self.delays)[self.lag]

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
        # Each distinct delay has its own copy of the sources, so a row is a source at a delay.
        rows, post = self.pre if self.lag is None else self.lag * sources + self.pre, self.post
        if self.order is not None:
            xp = array_module(rows, post, weights, self.order)
            rows, post, weights = jax.tree.map(
                lambda x: xp.take(x, self.order, -1) if x.shape[-1:] == self.order.shape else x, (rows, post, weights)
            )
        events = self.route != "segment_sum"
        return Edges.of(rows, post, sources * len(self.delays), targets, self.fan_in, events), weights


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
