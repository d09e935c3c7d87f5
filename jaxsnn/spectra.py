"""The gamma peak of a population's activity: short names for what `snn.analysis.spectrum` finds."""

from typing import Any

from jaxsnn.analysis import GAMMA_SEARCH_HZ, Spectrum, spectrum

__all__ = ["GAMMA_SEARCH_HZ", "Spectrum", "gamma_peak", "population_spectrum"]


def population_spectrum(spikes: Any, dt_ms: float) -> Spectrum:
    """`snn.analysis.spectrum` of a raster or `Events`, with the arguments of `gamma_peak`."""
    return spectrum(spikes, dt_ms)


def gamma_peak(spikes: Any, dt_ms: float) -> float:
    """The peak of `snn.analysis.spectrum` between 5 and 150 Hz.

    Args:
        spikes: A raster or `Events` of [*batch, steps, neurons].
        dt_ms: The length of a step.

    Returns:
        The frequency in Hz, or NaN for a silent population.
    """
    return spectrum(spikes, dt_ms).peak()
