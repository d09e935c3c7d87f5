"""The spectrum of a population's activity, and its gamma peak."""

from typing import Any, NamedTuple

import numpy as np
from scipy import signal

from jaxsnn._util import checks
from jaxsnn.network.events import Events

GAMMA_SEARCH_HZ = (5.0, 150.0)


class Spectrum(NamedTuple):
    frequency_hz: np.ndarray
    power: np.ndarray  # of the mean rate, in Hz² / Hz

    def peak(self, band: tuple[float, float] = GAMMA_SEARCH_HZ) -> float:
        """The frequency with the most power in `band`, or NaN for a silent population."""
        inside = (band[0] <= self.frequency_hz) & (self.frequency_hz <= band[1])
        if not inside.any():
            raise ValueError(f"the spectrum has no frequency from {band[0]} to {band[1]} Hz; record more steps")
        power = self.power[inside]
        return float(self.frequency_hz[inside][power.argmax()]) if power.any() else np.nan


def population_spectrum(spikes: Any, dt_ms: float) -> Spectrum:
    """The Hann periodogram of the population's mean rate, averaged over trials.

    `spikes` is a raster or `Events`, [steps, neurons] or [trials, steps, neurons].
    """
    spikes = spikes if isinstance(spikes, Events) else checks.numeric("spikes", spikes)
    if len(spikes.shape) not in (2, 3) or 0 in spikes.shape or not dt_ms > 0:
        raise ValueError(f"got spikes of shape {spikes.shape} and dt {dt_ms}; expected [trials, steps, neurons]")
    steps, neurons = spikes.shape[-2:]
    if isinstance(spikes, Events):
        counts, real = np.zeros(spikes.shape[:-1]).reshape(-1, steps), spikes.step < steps
        np.add.at(counts, (spikes.sample[real], spikes.step[real]), 1)
    else:
        counts = spikes.sum(-1, dtype=np.float64).reshape(-1, steps)
    frequency, power = signal.periodogram(counts * (1000 / dt_ms / neurons), 1000 / dt_ms, "hann")
    return Spectrum(frequency, power.mean(0))


def gamma_peak(spikes: Any, dt_ms: float) -> float:
    """The peak of `population_spectrum` between 5 and 150 Hz."""
    return population_spectrum(spikes, dt_ms).peak()
