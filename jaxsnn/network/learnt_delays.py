"""A projection whose delays are trained. They are whole steps going forward, and smooth going back."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.pytree import array_module, evolve, is_traced, static
from jaxsnn.network.projection import Projection, Synapses
from jaxsnn.network.projections import Sparse
from jaxsnn.network.wiring import Edges, Matrix, Wiring

LONGEST = 1000  # training computes with every delay that a synapse might have
_MOST_GATES = 32


class LearntDelays(Projection):
    """Every source reaches every target, after a delay that is a parameter: "name.delay".

    A delay is a real number, and every run rounds it to the nearest whole step, with ties to even. So the network
    that is trained is the one that is deployed. A delay's gradient is the one that it would have if its synapse were
    spread over all steps k that it may take, in proportion to exp(−(k − delay)² / 2 `width`²).

    Args:
        source: The name of an input or a population.
        target: The name of a population.
        weights: [sources, targets]
        delay: In steps: [sources] for one per source, which trains the quicker, or [sources, targets].
        longest: The most steps that a delay can become.
        shortest: The fewest. Within a loop, some projection needs 1 or more.
        width: In steps, how far from a delay its gradient looks.
        port: Which of the target's ports gets the sum. By default the first.
        scale: One number that multiplies all weights.
        route: As for `Dense`. It changes only the speed.

    Returns:
        A projection, for `Network`.

    Example:
        >>> late = snn.LearntDelays("input", "n", np.ones((2, 1)), delay=[0.2, 2.7], longest=4)
        >>> net = snn.Network({"n": snn.Leaky(1, decay=0.0)}, {"in": late})
        >>> snn.simulate(net, np.arange(5)[:, None] == [0, 0], record="n.v").traces["n.v"].ravel().tolist()
        [1.0, 0.0, 0.0, 1.0, 0.0]
        >>> late.to_sparse().delay.tolist()
        [0, 3]
    """

    delay_shape: tuple[int, ...] = static()
    width: float = static()
    route: str = static()
    delay: Any = None  # the default takes the place of the base's property

    def __init__(
        self,
        source: str,
        target: str,
        weights: Any,
        delay: Any,
        *,
        longest: int,
        shortest: int = 0,
        width: float = 1.0,
        port: str | None = None,
        scale: Any = None,
        route: str = "auto",
    ) -> None:
        name = f"{type(self).__name__}({source!r}, {target!r})"
        checks.one_of(f"{name} route", route, ("auto", "matrix", "events"))
        shortest = checks.whole_number(f"{name} shortest", shortest, 0, LONGEST - 1)
        longest = checks.whole_number(f"{name} longest", longest, shortest + 1, LONGEST)
        if checks.reals(f"{name} width", width).ndim or not width > 0:
            raise ValueError(f"{name} width is {width!r}; expected a positive number of steps")
        delay = checks.reals(f"{name} delay", delay)
        fields = {"delay_shape": delay.shape, "width": float(width), "route": route}
        super().__init__(source, target, weights, port=port, scale=scale, **fields)
        vars(self).update(delay=delay, delays=tuple(range(shortest, longest + 1)))
        if self.weights.ndim != 2 or delay.shape not in (self.weight_shape[:1], self.weight_shape):
            raise ValueError(
                f"{name} has weights and delay of shapes {self.weight_shape} and {delay.shape}; "
                "expected [source, target] weights, and a delay for each source or for each weight"
            )
        if checks.by_hand():
            self.check_plausible()

    @property
    def shape(self) -> tuple[int, int]:
        return self.weight_shape  # type: ignore[return-value]

    @property
    def shortest(self) -> int:
        """The fewest steps that a delay can become."""
        return self.delays[0]

    @property
    def longest(self) -> int:
        """The most steps that a delay can become."""
        return self.delays[-1]

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {"delay": (self.shortest, self.longest)}

    def check_plausible(self) -> None:
        if not is_traced(self.delay):
            outside = (self.delay < self.shortest) | (self.delay > self.longest)
            checks.refuse_where(f"{self.label} delay", self.delay, outside, f"{self.shortest} to {self.longest} steps")

    def to_sparse(self) -> Sparse:
        """Fix the delays.

        Returns:
            A `Sparse` with an edge for each weight and the rounded delays. In fixed point it gives the same bits.
        """
        if self.weights.dtype.kind != "f":
            raise ValueError(f"{self.label} is quantized; call to_sparse on the original")
        return Sparse(self.source, self.target, *self.synapses(), port=self.port, scale=self.scale)

    def synapses(self) -> Synapses:
        pre, post = np.indices(self.shape, np.int32).reshape(2, -1)
        steps = _rounded(self.delay, self.delays).reshape(self.shape[0], -1)
        return Synapses(pre, post, self.weights.ravel(), np.broadcast_to(steps, self.shape).ravel())

    def wire(self, sources: int, targets: int, weights: Any) -> tuple[Wiring, Any]:
        if self.delay.shape != self.delay_shape:
            raise ValueError(f"a grid can't vary the delay of {self.label}; list whole networks instead")
        senders = sources * len(self.delays)
        # A matrix adds a spike's weights far faster than edges do, but picking its sources costs a pass for each delay.
        if self.delay.ndim == 1 and not is_traced(self.delay) and len(self.delays) <= min(_MOST_GATES, targets // 4):
            return _Tapped(sources, self.route, tuple(_chosen(self.delay, self.delays))), weights
        if not is_traced(self.delay):
            pre, post, _, steps = evolve(self, weights=np.empty(0)).synapses()
            order = np.argsort(pre := (steps - self.shortest) * sources + pre, kind="stable")
            edges = Edges.of(pre[order], post[order], senders, targets, sources, "auto")
            return edges, jax.tree.map(lambda x: x[..., order] if x.shape[-1:] == order.shape else x, _flat(weights))
        gates = _gates(self.delay, self.delays, self.width)
        if self.delay.ndim == 1:
            return _Tapped(sources, self.route, tuple(gates)), weights

        def at_every_delay(x: Any) -> Any:
            """[sources, targets] to [senders, targets], with zeros at all delays but a synapse's own."""
            return (x * gates.astype(x.dtype)).reshape(senders, targets) if x.ndim else x

        weights = jax.tree.map(at_every_delay, weights)
        if self.route != "events":
            return _Tapped(sources, "matrix", None), weights
        pre, post = np.indices((senders, targets), np.int32).reshape(2, -1)
        return Edges.of(pre, post, senders, targets, sources, "events"), _flat(weights)


class _Tapped(Matrix):
    """A matrix behind several delays. Either `gates` pick one for each source, or it has rows for all of them."""

    gates: tuple[Array, ...] | None  # for each delay, [sources] of 0 or 1

    def simplified(self, signal: Array, dtype: Any) -> tuple[Wiring, Array]:
        # Taps that are known in advance are runs of rows, and a kernel can take those.
        known = isinstance(self.taps, np.ndarray)
        heard = [signal[rows[0] : rows[-1] + 1] if known else jnp.asarray(signal)[rows] for rows in self.taps.T]
        matrix = Matrix(self.fan_in, self.route)
        if self.gates is None:
            return matrix, jnp.concatenate(heard, -1)
        picked = jnp.zeros_like(heard[0], dtype if dtype.kind == "f" else None)
        for gate, rows in zip(self.gates, heard, strict=True):
            if dtype.kind == "f":  # only a product passes a gradient to the gate
                picked += gate.astype(dtype)[(None,) * (rows.ndim - 1)] * rows.astype(dtype)
            else:
                picked = jnp.where(gate != 0, rows, picked)
        return matrix, picked

    def product(self, signal: Array, weights: Array) -> Array:
        matrix, signal = self.simplified(signal, weights.dtype)
        return matrix.product(signal, weights)


def _flat(weights: Any) -> Any:
    """Matrices as lists of edges. A scale stays as it is."""
    return jax.tree.map(lambda x: x.reshape(*x.shape[:-2], -1) if x.ndim else x, weights)


def _rounded(delay: Any, choices: tuple[int, ...]) -> Any:
    # By way of float32, so that a delay rounds alike on the host and under jit.
    steps = array_module(delay).rint(delay.astype(np.float32))
    return steps.clip(choices[0], choices[-1]).astype(np.int32)


def _chosen(delay: Any, choices: tuple[int, ...]) -> Any:
    """[choices, *delay.shape]: set at the rounded delay."""
    return array_module(delay).stack([_rounded(delay, choices) == steps for steps in choices])


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _gates(delay: Array, choices: tuple[int, ...], width: float) -> Array:
    """`_chosen` as floats, with the derivative of a smooth spread over the choices."""
    return _chosen(delay, choices).astype(delay.dtype)


@_gates.defjvp
def _(choices: tuple[int, ...], width: float, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    def spread(delay: Array) -> Array:
        distances = jnp.stack([delay - steps for steps in choices]) / width
        return jax.nn.softmax(-jnp.square(distances) / 2, axis=0)

    return _gates(*primals, choices, width), jax.jvp(spread, primals, tangents)[1]
