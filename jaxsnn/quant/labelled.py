"""Labelled samples, and what two runs on them say about a loss of accuracy."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.paths import owner_of
from jaxsnn._util.pytree import evolve
from jaxsnn.drivers.simulation import check_lengths
from jaxsnn.engine.feeds import Inputs, _shape
from jaxsnn.network.events import Events
from jaxsnn.network.network import Network

_Z = 1.96  # standard errors to each side, for 95%


class Labelled(NamedTuple):
    inputs: Inputs
    labels: np.ndarray
    lengths: np.ndarray | None

    def take(self, indices: np.ndarray) -> "Labelled":
        """These samples, in this order."""
        inputs = self.inputs
        sources = {name: _take(x[:], indices) if _shape(x)[:-2] else x for name, x in inputs.sources.items()}
        seed = inputs.seed[indices] if np.ndim(inputs.seed) else inputs.seed
        lengths = None if self.lengths is None else self.lengths[indices]
        return Labelled(
            evolve(inputs, sources=sources, batch=(len(indices),), seed=seed), self.labels[indices], lengths
        )

    def halves(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of two shuffled halves, in which each label is as common. They are the same on every call."""
        if len(self.labels) < 2:
            raise ValueError("there is one sample; expected many, since half of them are held out")
        shuffled = np.random.default_rng(0).permutation(len(self.labels))
        second = np.argsort(np.argsort(self.labels[shuffled], kind="stable")) % 2 == 1
        return shuffled[~second], shuffled[second]


def check_labelled(net: Network, inputs: Inputs, labels: Any, path: str | None, lengths: Any = None) -> Labelled:
    if path is None:
        raise ValueError(f"the network has no single output; pass decision= one of {sorted(net.populations)}")
    labels = checks.whole_numbers("labels", labels, net.sizes[owner_of(path)] - 1)
    if not inputs.batch or labels.shape != inputs.batch:
        raise ValueError(
            f"labels has shape {labels.shape} and the inputs' batch {inputs.batch}; "
            "expected inputs of [samples, steps, channels] and one label a sample"
        )
    return Labelled(inputs, labels, check_lengths(lengths, inputs))


def _take(source: Any, indices: np.ndarray) -> Any:
    if not isinstance(source, Events):
        return source[indices]
    order, counts = np.argsort(source.sample, kind="stable"), np.bincount(source.sample, minlength=source.shape[0])
    by_sample = np.split(order, counts.cumsum())
    kept, sample = np.concatenate([by_sample[i] for i in indices]), np.repeat(np.arange(len(indices)), counts[indices])
    return Events(source.step[kept], source.neuron[kept], (len(indices), *source.shape[1:]), sample)


class Loss(NamedTuple):
    """Of so many `samples`, how many were `right` at first, and how many a change `spoilt` and `mended`."""

    samples: int
    right: int
    spoilt: int
    mended: int

    @property
    def accuracy_before(self) -> float:
        return 100 * self.right / self.samples

    @property
    def accuracy(self) -> float:
        return 100 * (self.right - self.spoilt + self.mended) / self.samples

    @property
    def points(self) -> float:
        return 100 * (self.spoilt - self.mended) / self.samples

    @property
    def error(self) -> float:
        """The standard error of `points`. Half a sample is added to each of the four outcomes, so it is never 0."""
        samples = self.samples + 2
        return 100 * math.sqrt(self.spoilt + self.mended + 1 - (self.spoilt - self.mended) ** 2 / samples) / samples

    @property
    def interval(self) -> tuple[float, float]:
        centre = self.points * self.samples / (self.samples + 2)
        return centre - _Z * self.error, centre + _Z * self.error

    def verdict(self, within: float) -> tuple[str, int | None]:
        """Whether the loss is `within` so many points, and if that is open, about how many samples would tell."""
        low, high = self.interval
        if high <= within or low > within:
            return "kept" if high <= within else "lost", None
        gap = abs(within - self.points)
        return "undecided", int(float(f"{self.samples * (_Z * self.error / gap) ** 2 * 1.1:.2g}")) if gap else None


def paired_loss(before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> Loss:
    """From two runs' outputs, [samples, classes], of which the highest decides."""
    was, now = before.argmax(-1) == labels, after.argmax(-1) == labels
    return Loss(len(labels), int(was.sum()), int((was & ~now).sum()), int((~was & now).sum()))
