"""Spoken words as spike counts, as they were recorded or as another voice might have said them."""

from dataclasses import dataclass

import numpy as np

from jaxsnn.data.event_samples import EventSamples

STEPS, STEP_MS = 50, 20.0  # the few events after one second are left out
RIPPLES = 4


@dataclass(frozen=True)
class Voices:
    """How far a word may be changed. With the defaults it stays as it is."""

    bands: int  # each is the sum of neighbouring channels
    tempo: float = 0.0  # its duration is multiplied by up to exp(±tempo)
    pitch: float = 0.0  # it moves up or down by up to so many bands
    colour: float = 0.0  # the deviation, in log gain, of each of a few smooth ripples across the bands
    gap: float = 0.0  # up to so many neighbouring bands are silenced

    def counts(self, samples: EventSamples, indices: np.ndarray, seed: int = 0) -> np.ndarray:
        """[samples, STEPS, bands]."""
        random = np.random.default_rng(seed)
        return np.stack([self._word(samples, index, random) for index in indices])

    def _word(self, samples: EventSamples, index: int, random: np.random.Generator) -> np.ndarray:
        bands, (tempo, low, high) = self.bands, random.uniform(-1, 1, 3).tolist()
        step = (samples.times[index] * float(1000 / STEP_MS * np.exp(self.tempo * tempo))).astype(np.int32)
        # The lowest and the highest channel move independently, which also stretches the spectrum.
        width = (bands + self.pitch * (high - low)) / samples.channels
        band = np.floor((samples.units[index] + np.float32(0.5)) * width + self.pitch * low).astype(np.int32)
        kept = (step < STEPS) & (band >= 0) & (band < bands)
        counts = np.bincount((step * bands + band)[kept], minlength=STEPS * bands).reshape(STEPS, bands)
        ripples = np.cos(np.pi * np.outer(1 + np.arange(RIPPLES), np.arange(bands) / (bands - 1)))
        gain = np.exp(random.normal(0, self.colour, RIPPLES) @ ripples)
        gain *= counts.sum() / max(counts.sum(0) @ gain, 1)  # the word stays as loud as it was
        first = random.integers(bands)
        gain[first : first + round(random.uniform(0, self.gap))] = 0
        return np.minimum(counts * gain + random.random(counts.shape), 255).astype(np.uint8)
