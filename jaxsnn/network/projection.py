"""The base of every projection. A projection is written once, and runs in every arithmetic."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.pytree import Node, evolve, static
from jaxsnn.arithmetic.base import Role
from jaxsnn.network.wiring import Wiring

MAX_DELAY = 100_000


class Synapses(NamedTuple):
    """A projection written out, with an entry for each synapse."""

    pre: np.ndarray
    post: np.ndarray
    weights: np.ndarray  # without the scale
    delays: np.ndarray


class Projection(Node):
    """The base of every projection: weighted, delayed connections from a source to a port of a population.

    A subclass gives `shape` and `product`. It may declare further fields, with `option` for those that are not
    arrays, and these are passed by keyword. Its weights can then be trained, swept, quantized and certified.

    Args:
        source: The name of an input or a population.
        target: The name of a population.
        weights: Real numbers, in whatever shape `product` takes.
        delay: In whole steps.
        port: Which of the target's ports gets the sum. By default the first.
        scale: One number that multiplies all weights.
        **fields: The subclass's own fields.

    Example:
        >>> class OneToOne(snn.Projection):
        ...     @property
        ...     def shape(self):
        ...         return len(self.weights), len(self.weights)
        ...
        ...     def product(self, signal, weights):
        ...         return signal * weights
        >>> net = snn.Network({"n": snn.LIF(2)}, {"in": OneToOne("input", "n", [1.0, 0.0])})
        >>> snn.simulate(net, np.ones((5, 2), bool), "Q8.8").counts["n"].tolist()
        [5, 0]
    """

    source: str = static()
    target: str = static()
    port: str | None = static()
    delays: tuple[int, ...] = static()  # the distinct ones, rising
    weight_shape: tuple[int, ...] = static()  # as given: encoding and sweeping change the shape of `weights`
    weights: Any
    scale: Any

    dense: ClassVar[bool] = False
    """Whether `weights` is the [source, target] matrix itself."""

    plastic: ClassVar[bool] = False
    """Whether it has state that changes during a run. `Plastic` is the base of those that do."""

    def __init_subclass__(cls) -> None:
        if "__init__" not in vars(cls):  # or the dataclass would write one that takes the fields in their order
            cls.__init__ = cls.__init__  # type: ignore[method-assign]
        super().__init_subclass__()

    def __init__(
        self,
        source: str,
        target: str,
        weights: Any,
        delay: int = 0,
        *,
        port: str | None = None,
        scale: Any = None,
        **fields: Any,
    ) -> None:
        if not isinstance(source, str) or not isinstance(target, str):
            raise ValueError(f"{type(self).__name__} starts with the names of its source and its target")
        vars(self).update(source=source, target=target, port=port)
        scale = None if scale is None else checks.reals(f"{self.label} scale", scale)
        if np.ndim(scale):
            raise ValueError(f"{self.label} scale has shape {scale.shape}; expected one number")
        delays = (checks.whole_number(f"{self.label} delay", delay, 0, MAX_DELAY),)
        vars(self).update(weights=checks.reals(f"{self.label} weights", weights), scale=scale, delays=delays)
        if not self.weights.ndim:
            raise ValueError(f"{self.label} weights are one number; expected an array")
        vars(self).update(weight_shape=self.weights.shape)
        own = {f.name: f.default for f in dataclasses.fields(self) if f.name not in vars(self)}  # type: ignore[arg-type]
        for name, value in (own | fields).items():
            checks.one_of(f"a keyword of {self.label}", name, own)
            if value is dataclasses.MISSING:
                raise ValueError(f"{self.label} needs {name}=")
            vars(self)[name] = value

    # What a subclass writes

    @property
    def shape(self) -> tuple[int, int]:
        """The number of sources and of targets."""
        raise NotImplementedError

    def product(self, signal: Array, weights: Array) -> Array:
        """Each target's sum of weight × signal.

        It must do nothing but pick, multiply and add, so that it is exact on whole numbers. Within one sum, either
        each source or each weight may appear only once.

        Args:
            signal: [..., sources], in the dtype of `weights`.
            weights: Shaped like this projection's own, which it must not read.

        Returns:
            [..., targets]
        """
        raise NotImplementedError

    # What follows from that. A subclass may know a quicker way.

    @property
    def label(self) -> str:
        """Names the projection in errors."""
        return f"{type(self).__name__}({self.source!r}, {self.target!r})"

    @property
    def delay(self) -> Any:
        """One number, or one per synapse."""
        return self.delays[0]

    @property
    def roles(self) -> dict[str, Role]:
        """Its numbers beside the weights and the scale, by name, each with the role that picks its format."""
        return {}

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Its trainable arrays that no arithmetic encodes, by name, each with the bounds that training keeps it in."""
        return {}

    def check_plausible(self) -> None:
        """Refuse values of those numbers that can only be a slip of the hand."""

    def extreme_weights(self) -> tuple[Any, ...]:
        """Arrays that broadcast against the weights. Throughout a run, each weight stays within their range."""
        return (self.weights,)

    @property
    def maps(self) -> dict[str, Any] | None:
        """For weights that the places of feature maps share: `output_shape` and the rest of the geometry, as JSON."""
        return None

    @property
    def pools(self) -> bool:
        """Whether it pools its source before any weight meets it."""
        return False

    def pooled(self, signal: np.ndarray) -> np.ndarray:
        """What the weights meet of a signal of [..., sources]."""
        return signal

    def without_pooling(self) -> "Projection | None":
        """The part that counts as synapses, which takes the `pooled` signal. None if it does nothing but pool."""
        return self

    def least_sources(self) -> tuple[int, bool] | None:
        """How wide the source must be, and whether it may be wider. None if the projection can't tell."""
        return self.shape[0], False

    def check_sizes(self, name: str, sources: int, targets: int) -> None:
        """Raise a ValueError, in which the projection is called `name`, if it does not fit these sizes."""
        if self.shape != (sources, targets):
            raise ValueError(
                f"projection {name!r} has {'weights of' if self.dense else 'the'} shape {self.shape}; "
                f"expected {(sources, targets)}, which is [source {self.source!r}, target {self.target!r}]"
            )

    def wire(self, sources: int, targets: int, weights: Any) -> tuple[Wiring, Any]:
        """The wiring, and `weights` in the order that it takes them. They are a pytree in an arithmetic's own form."""
        # A sum has each source or each weight at most once.
        fan_in = max(sources, math.prod(self.weight_shape))
        return _OwnProduct(fan_in, "own", evolve(self, weights=None, scale=None), sources), weights

    def synapses(self) -> Synapses:
        """Every synapse, for files that list them. Here those of weight 0 are left out."""
        wiring, weights = self.wire(*self.shape, self.weights)
        matrix = weights if self.dense else _on_host(wiring, np.eye(self.shape[0]), weights).astype(weights.dtype)
        pre, post = (x.astype(np.int32) for x in np.nonzero(matrix))
        return Synapses(pre, post, matrix[pre, post], np.full(len(pre), self.delay, np.int32))


class _OwnProduct(Wiring):
    """The wiring of a projection that has only its own `product`."""

    projection: Projection
    sources: int = static()

    @property
    def weight_rank(self) -> int:
        return len(self.projection.weight_shape)

    def product(self, signal: Array, weights: Array) -> Array:
        with jax.default_matmul_precision("highest"):  # or a GPU would drop to TF32
            return self.projection.product(signal.astype(weights.dtype), weights).astype(weights.dtype)

    def largest_load(self, weights: np.ndarray) -> float:
        sets = np.abs(weights, dtype=np.float64).reshape(-1, *self.projection.weight_shape)
        return max(float(_on_host(self, np.ones((1, self.sources)), each).max()) for each in sets)


def _on_host(wiring: Wiring, signal: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A product in float64, even while the caller is being traced."""
    with jax.core.eval_context(), jax.enable_x64(True):
        return np.asarray(wiring.product(jnp.asarray(signal), jnp.asarray(weights, jnp.float64)))
