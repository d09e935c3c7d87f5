"""What training minimises and measures."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.pytree import Node, static
from jaxsnn.arithmetic.names import resolve
from jaxsnn.drivers.simulation import Run, simulate
from jaxsnn.network.network import Network
from jaxsnn.network.variables import check_path
from jaxsnn.train.dataset import Batch, Dataset, input_shapes

Metrics = dict[str, Any]


def cross_entropy(logits: Array, labels: Array) -> Array:
    """The softmax cross-entropy, which is the default loss of an `Objective`.

    Args:
        logits: [batch, classes]
        labels: [batch] of each sample's class.

    Returns:
        [batch] of each sample's loss.
    """
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


@dataclass(frozen=True)
class RatePenalty:
    """strength × the square of how far a population's mean rate is above `ceiling` or below `floor`.

    It is a `penalty` for an `Objective`. Rates are in Hz if that has `dt_ms`, else in spikes per step.

    Args:
        population: The name of a spiking population.
        ceiling: The highest mean rate that costs nothing.
        strength: The penalty's weight in the loss.
        floor: The lowest mean rate that costs nothing.
    """

    population: str
    ceiling: float = math.inf
    strength: float = 1.0
    floor: float = 0.0

    def __post_init__(self) -> None:
        if not (self.floor <= self.ceiling and 0 <= self.strength < math.inf):
            raise ValueError(f"got {self}; expected floor ≤ ceiling and a strength of 0 or more")

    def __call__(self, rates: Mapping[str, Array]) -> Array:
        checks.one_of("the population of the rate penalty", self.population, rates)
        rate = rates[self.population].mean(-1)
        return self.strength * jnp.square(jnp.maximum(rate - self.ceiling, 0) + jnp.maximum(self.floor - rate, 0))


class Objective(Node):
    """`objective(net, batch)` is the batch's mean loss, with any penalty, and its mean metrics.

    Args:
        readout: A variable such as "out.u", whose mean over the steps is the logit, or a spiking
            population, whose spike counts are.
        arithmetic: "float32", "float64", a `Float` with your surrogate, or a quantisation-aware one.
        loss: `loss(logits, labels)`, per sample.
        penalty: `penalty(rates)`, per sample, from each spiking population's rates, [batch, neurons].
        dt_ms: The length of a step. With it, rates are in Hz.
        steps, backend, chunk: As in `simulate`.

    Example:
        >>> net = snn.Network({"out": snn.Leaky(2)}, {"in": snn.Dense("input", "out", np.eye(2))})
        >>> batch = snn.train.Batch(np.eye(2, dtype=bool)[:, None], np.array([0, 1]))
        >>> loss, metrics = snn.train.Objective("out")(net, batch)
        >>> round(float(loss), 3), float(metrics["accuracy"])
        (0.313, 100.0)
    """

    readout: str = static()
    arithmetic: Any = static(default="float32")
    loss: Callable[[Array, Array], Array] = static(default=cross_entropy, kw_only=True)
    penalty: Callable[[Mapping[str, Array]], Array] | None = static(default=None, kw_only=True)
    dt_ms: float | None = static(default=None, kw_only=True)
    steps: int | None = static(default=None, kw_only=True)
    backend: str | None = static(default=None, kw_only=True)
    chunk: int | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        vars(self)["arithmetic"] = resolve(self.arithmetic)
        if self.dt_ms is not None and not 0 < self.dt_ms < math.inf:
            raise ValueError(f"dt_ms is {self.dt_ms}; expected a positive number")

    def __call__(self, net: Network, batch: Batch) -> tuple[Array, Metrics]:
        logits, run = self.logits(net, batch.inputs, batch.lengths, batch.seeds)
        labels = jnp.asarray(batch.labels)
        steps = run.steps if batch.lengths is None else jnp.maximum(batch.lengths, 1)[:, None]
        unit, suffix = (1.0, "rate") if self.dt_ms is None else (1000 / self.dt_ms, "rate_hz")
        rates = {name: counts * unit / steps for name, counts in run.counts.items()}
        each = {"loss": self.loss(logits, labels)} | {f"{name}_{suffix}": x.mean(-1) for name, x in rates.items()}
        if self.penalty is not None:
            each["penalty"] = self.penalty(rates)
        if _are_classes(labels):
            each |= _decisions(logits, labels)
        for name, values in each.items():
            if values.shape != labels.shape[:1]:
                raise ValueError(f"the {name} has shape {values.shape}; expected {labels.shape[:1]}, one per sample")
        shares = 1 / len(labels) if batch.shares is None else batch.shares
        metrics = {name: jnp.sum(values * shares) for name, values in each.items()}
        return metrics["loss"] + metrics.get("penalty", 0), metrics

    def logits(self, net: Network, inputs: Any, lengths: Any = None, seed: Any = None) -> tuple[Array, Run]:
        """Run the network, and read it out.

        Args:
            net: The network.
            inputs: [batch, steps, channels], or any other batch that `simulate` takes.
            lengths, seed: As in `simulate`.

        Returns:
            The readout, [batch, neurons], and the `Run` behind it.
        """
        population = self._population(net)
        counted = self.readout == population and net.populations[population].output == "spikes"
        path = f"{population}.{net.populations[population].output}" if self.readout == population else self.readout
        mean = [] if counted else [path]
        run = simulate(
            net,
            inputs,
            self.arithmetic,
            steps=self.steps,
            mean=mean,
            lengths=lengths,
            seed=seed,
            backend=self.backend,
            chunk=self.chunk,
        )
        return (run.counts[population] * 1.0 if counted else run.means[path]), run

    def check(self, net: Network, data: Dataset) -> None:
        """Refuse, on the host, what would pass unnoticed under `jit`."""
        if not isinstance(data, Dataset):
            raise ValueError(f"the data is a {type(data).__name__}; expected train.Dataset(inputs, labels)")
        if _are_classes(data.labels):
            checks.whole_numbers("labels", data.labels, net.sizes[self._population(net)] - 1)
        elif self.loss is cross_entropy:
            raise ValueError(
                f"labels are {data.labels.dtype} of shape {data.labels.shape}; "
                "expected an integer class per sample, or a loss= for other targets"
            )
        if data.lengths is not None:
            for shape in input_shapes(next(data.batches(1)).inputs):
                checks.whole_numbers("lengths", data.lengths, shape[1] or self.steps or checks.INT32_MAX)

    def _population(self, net: Network) -> str:
        return self.readout if self.readout in net.populations else check_path(net, self.readout, "the readout")


def _are_classes(labels: Any) -> bool:
    return labels.ndim == 1 and labels.dtype.kind in "iu"


def _decisions(logits: Array, labels: Array) -> Metrics:
    true = labels[:, None] == jnp.arange(logits.shape[-1])[None]
    return {
        "accuracy": 100.0 * (logits.argmax(-1) == labels),
        "margin": logits.sum(-1, where=true) - logits.max(-1, where=~true, initial=-jnp.inf),
        "confidence": jax.nn.softmax(logits).sum(-1, where=true),
    }
