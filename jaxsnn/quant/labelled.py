"""Labelled samples, and what two runs on them say about a loss of accuracy."""

import math
from collections.abc import Callable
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
        inputs, shared = self.inputs, self.shared_inputs
        sources = {name: x if name in shared else sample_picker(x)(indices) for name, x in inputs.sources.items()}
        seed = inputs.seed[indices] if np.ndim(inputs.seed) else inputs.seed
        lengths = None if self.lengths is None else self.lengths[indices]
        return Labelled(
            evolve(inputs, sources=sources, batch=(len(indices),), seed=seed), self.labels[indices], lengths
        )

    @property
    def shared_inputs(self) -> list[str]:
        """The inputs without a batch axis, which all samples hear."""
        return [name for name, x in self.inputs.sources.items() if not _shape(x)[:-2]]

    def halves(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of two shuffled halves, in which each label is as common. They are the same on every call."""
        if len(self.labels) < 2:
            raise ValueError("there is one sample; expected many, since half of them are held out")
        shuffled = np.random.default_rng(0).permutation(len(self.labels))
        rank_by_label = np.argsort(np.argsort(self.labels[shuffled], kind="stable"))
        second = rank_by_label % 2 == 1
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


def sample_picker(source: Any) -> Callable[[np.ndarray], Any]:
    """A function from indices to those samples of a batched input. `Events` are sorted by sample only once."""
    if not isinstance(source, Events):
        return source.__getitem__
    events = source[:]  # without padding
    counts = np.bincount(events.sample, minlength=events.shape[0])
    by_sample = np.split(np.argsort(events.sample, kind="stable"), counts.cumsum())

    def pick(indices: np.ndarray) -> Events:
        chosen = np.concatenate([by_sample[index] for index in indices])
        sample = np.repeat(np.arange(len(indices)), counts[indices])
        return Events(events.step[chosen], events.neuron[chosen], (len(indices), *events.shape[1:]), sample)

    return pick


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
        if high <= within:
            return "kept", None
        if low > within:
            return "lost", None
        if self.points == within:
            return "undecided", None
        # The error falls with the root of the samples. A tenth is added, and two digits are kept.
        needed = self.samples * (_Z * self.error / (within - self.points)) ** 2 * 1.1
        return "undecided", int(float(f"{needed:.2g}"))


def paired_loss(before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> Loss:
    """From two runs' outputs, [samples, classes], of which the highest decides."""
    was, now = before.argmax(-1) == labels, after.argmax(-1) == labels
    return Loss(len(labels), int(was.sum()), int((was & ~now).sum()), int((~was & now).sum()))
