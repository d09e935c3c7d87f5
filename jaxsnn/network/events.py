"""Event lists: spikes as (step, neuron) pairs, for activity too sparse or too large for a raster."""

from typing import Any

import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.pytree import Node, evolve, static


class Events(Node):
    """The spikes of a raster, as a list. They are kept sorted by step, sample and neuron.

    Args:
        step: [events] of each spike's step. A repeated event counts each time.
        neuron: [events] of its neuron or channel.
        shape: The raster's: (steps, neurons), or (batch, steps, neurons) with `sample`.
        sample: [events] of its sample in the batch.

    Example:
        >>> snn.Events(step=[0, 2], neuron=[1, 0], shape=(3, 2)).to_dense().tolist()
        [[False, True], [False, False], [True, False]]
    """

    step: Any
    neuron: Any
    sample: Any
    shape: tuple[int, ...] = static()
    dtype: np.dtype = static()  # of the raster: boolean unless events repeat

    def __init__(self, step: Any, neuron: Any, shape: tuple[int, ...], sample: Any = None) -> None:
        shape = tuple(checks.whole_number("each length in the events' shape", length) for length in shape)
        if len(shape) != (2 if sample is None else 3):
            raise ValueError(
                f"the events' shape is {shape}; expected (steps, neurons), or (batch, steps, neurons) with sample="
            )
        batch, steps, neurons = shape if len(shape) == 3 else (1, *shape)
        step = checks.whole_numbers("the events' step", step, steps - 1)
        neuron = checks.whole_numbers("the events' neuron", neuron, neurons - 1)
        sample = (
            np.zeros_like(step) if sample is None else checks.whole_numbers("the events' sample", sample, batch - 1)
        )
        if step.ndim != 1 or not step.shape == neuron.shape == sample.shape:
            raise ValueError(
                f"the events have step and neuron of shapes {step.shape} and {neuron.shape}; expected one length"
            )
        if batch * neurons > checks.INT32_MAX:
            raise ValueError(f"the events' shape is {shape}; batch × neurons must stay below 2³¹")
        position = (step.astype(np.int64) * batch + sample) * neurons + neuron
        if (position[1:] < position[:-1]).any():
            position.sort()
            step, sample, neuron = (x.astype(np.int32) for x in np.unravel_index(position, (steps, batch, neurons)))
        repeats = (position[1:] == position[:-1]).any()
        vars(self).update(
            step=step, neuron=neuron, sample=sample, shape=shape, dtype=np.dtype(np.int32 if repeats else bool)
        )

    def __len__(self) -> int:
        return len(self.step)

    @staticmethod
    def poisson(probability: Any, steps: int, seed: Any = 0, first_sample: int = 0) -> "Events":
        """Random spikes, drawn on the host at a cost that follows their number.

        Args:
            probability: Of a spike in a step: [neurons] or [batch, neurons]. `spikes_per_step` gives it from Hz.
            steps: How many. More steps only add later spikes.
            seed: One or more whole numbers. A sample's draws depend on the seed and its index alone.
            first_sample: The index of the first sample, to draw a large batch in parts.

        Returns:
            `Events` of [*batch, steps, neurons].
        """
        probability = checks.probabilities("probability", probability)
        steps = checks.whole_number("steps", steps)
        found = [(np.zeros(0, int),) * 3]
        for sample, row in enumerate(np.atleast_2d(probability)):
            random = np.random.default_rng([first_sample + sample, *np.ravel(seed)])
            firing = np.flatnonzero(row)
            last = np.full(len(firing), -1)
            while (last < steps).any():
                gaps = np.minimum(random.geometric(row[firing], (16, len(firing))), steps + 1)
                times = last + np.cumsum(gaps, axis=0)
                turn, column = np.nonzero(times < steps)
                found.append((times[turn, column], firing[column], np.full(len(turn), sample)))
                last = times[-1]
        step, neuron, samples = map(np.concatenate, zip(*found, strict=True))
        shape = (*probability.shape[:-1], steps, probability.shape[-1])
        return Events(step, neuron, shape, samples if probability.ndim == 2 else None)

    def to_dense(self) -> np.ndarray:
        """The raster, an array of `shape`: booleans, or counts if events repeat."""
        raster = np.zeros(self.shape, self.dtype)
        real = self.step < self.shape[-2]
        np.add.at(raster, tuple(x[real] for x in (self.sample, self.step, self.neuron)[-raster.ndim :]), True)
        return raster

    def padded(self, length: int) -> "Events":
        """The same spikes in arrays of `length`, so that lists of different lengths compile once."""
        if length < len(self):
            raise ValueError(f"{len(self):,} events don't fit a length of {length:,}")
        step, neuron, sample = (
            np.pad(x, (0, length - len(self)), constant_values=filler)
            for x, filler in ((self.step, checks.INT32_MAX), (self.neuron, 0), (self.sample, 0))
        )
        return evolve(self, step=step, neuron=neuron, sample=sample)

    def __getitem__(self, samples: slice) -> "Events":
        """A run of samples from a batch."""
        if len(self.shape) != 3 or not isinstance(samples, slice) or samples.step not in (None, 1):
            raise ValueError("Events take only a run of samples from a batch, such as events[2:5]")
        first, stop, _ = samples.indices(self.shape[0])
        kept = (self.sample >= first) & (self.sample < stop) & (self.step < self.shape[-2])
        shape = (max(0, stop - first), *self.shape[1:])
        return evolve(
            self, step=self.step[kept], neuron=self.neuron[kept], sample=self.sample[kept] - first, shape=shape
        )
