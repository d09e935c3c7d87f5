"""Labelled samples, and the batches that are cut from them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.pytree import Node
from jaxsnn.network.events import Events
from jaxsnn.network.poisson import Poisson
from jaxsnn.quant.labelled import sample_picker

Encoder = Callable[[np.ndarray, int], Any]


class Batch(Node):
    """Some samples and their labels.

    Args:
        inputs: A batch as `simulate` takes it, such as an array of [batch, steps, channels].
        labels: [batch] classes, or [batch, ...] targets for a loss of your own.
        lengths: Each sample's own number of steps, [batch].
        shares: Each sample's weight in the mean, [batch]. They are equal by default, and 0 for padding.
        seeds: Each sample's seed for dropout, noise and stochastic rounding, [batch].
    """

    inputs: Any
    labels: Any
    lengths: Any = None
    shares: Any = None
    seeds: Any = None

    @property
    def samples(self) -> int:
        """How many samples come before the padding."""
        return len(self.labels if self.shares is None else np.trim_zeros(np.asarray(self.shares), "b"))

    def __getitem__(self, samples: slice) -> "Batch":
        """A run of samples. Their shares stay those of the whole batch, so that the parts add up."""
        parts = (self.inputs, self.labels, self.lengths, self.shares, self.seeds)
        return Batch(*jax.tree.map(lambda x: x[samples], parts, is_leaf=_is_whole))


class Dataset:
    """Samples and their labels.

    Args:
        inputs: An array [samples, steps, channels], `Events` of that shape, a dict of those by input name, or a
            function `encode(indices, seed)` that returns such a batch. Training passes it a new seed for every
            batch, and evaluation the same seeds each time.
        labels: [samples] classes as whole numbers, or [samples, ...] real targets for a loss of your own.
        lengths: Each sample's own number of steps, [samples]. Later steps count for nothing.
    """

    def __init__(self, inputs: Any, labels: Any, lengths: Any = None) -> None:
        self.labels = checks.numeric("labels", labels)
        if self.labels.ndim == 0 or not len(self):
            raise ValueError(f"labels have shape {self.labels.shape}; expected one or more samples")
        self.lengths = None if lengths is None else checks.whole_numbers("lengths", lengths)
        if self.lengths is not None and self.lengths.shape != (len(self),):
            raise ValueError(f"lengths has shape {self.lengths.shape}; expected ({len(self)},), one per label")
        self.inputs = inputs
        self.encode = inputs if callable(inputs) else self._picker("inputs", inputs)

    def __len__(self) -> int:
        return len(self.labels)

    def batches(self, size: int, seed: Any = None, padded: int | None = None) -> Iterator[Batch]:
        """Every sample once.

        Args:
            size: The samples per batch. The last batch may have fewer.
            seed: One or more whole numbers that shuffle the samples. With None, they come in order.
            padded: The length of every batch, by default `size`. Spare places hold repeats with no share.

        Returns:
            An iterator over the batches.
        """
        size = checks.whole_number("the batch size", size, low=1)
        padded = size if padded is None else checks.whole_number("padded", padded, low=size)
        random = np.random.default_rng(0 if seed is None else seed)
        order = np.arange(len(self)) if seed is None else random.permutation(len(self))
        for first in range(0, len(self), size):
            real = order[first : first + size]
            indices = np.resize(real, padded)
            inputs = self.encode(indices, own_seed := int(random.integers(2**31)))
            for shape in input_shapes(inputs):
                if shape[:-2] != indices.shape:
                    raise ValueError(f"the encoder gave shape {shape}; expected [{len(indices)}, steps, channels]")
            yield Batch(
                inputs,
                self.labels[indices],
                None if self.lengths is None else self.lengths[indices],
                (np.arange(len(indices)) < len(real)) / len(real),
                (own_seed + indices).astype(np.uint32),
            )

    def _picker(self, name: str, source: Any) -> Encoder:
        if isinstance(source, Mapping):
            pickers = {key: self._picker(f"input {key!r}", each) for key, each in source.items()}
            return lambda indices, seed: {key: pick(indices, seed) for key, pick in pickers.items()}
        source = source if isinstance(source, Events) else checks.numeric(name, source)
        if len(source.shape) != 3 or source.shape[0] != len(self):
            raise ValueError(f"{name} has shape {source.shape}; expected [{len(self)} samples, steps, channels]")
        pick = sample_picker(source)
        return lambda indices, seed: pick(indices)


def input_shapes(inputs: Any) -> list[tuple[Any, ...]]:
    """[batch, steps, channels] of each input, with None for the steps of an endless one."""
    return [
        (*x.chance.shape[:-1], None, x.chance.shape[-1]) if isinstance(x, Poisson) else np.shape(x)
        for x in jax.tree.leaves(inputs, _is_whole)
    ]


def _is_whole(source: Any) -> bool:
    return isinstance(source, Events | Poisson)
