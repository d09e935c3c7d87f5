"""The spectra of populations' mean rates."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from jaxsnn.spectra import GAMMA_SEARCH_HZ, Spectrum


def plot_spectra(spectra: Mapping[str, Spectrum], title: str) -> Figure:
    """Each spectrum over the band where the gamma peak is sought, with that peak marked."""
    figure = Figure((6, 4), layout="constrained")
    axis = figure.subplots()
    for name, spectrum in spectra.items():
        shown = (spectrum.frequency_hz > 0) & (spectrum.frequency_hz <= GAMMA_SEARCH_HZ[1])
        frequency, power, peak = spectrum.frequency_hz[shown], spectrum.power[shown], spectrum.peak()
        label = f"{name}: silent" if np.isnan(peak) else f"{name}: peak at {peak:g} Hz"
        axis.plot(frequency, power, "o-", markevery=list(frequency == peak), label=label)
    axis.set(title=title, xlabel="Frequency (Hz)", ylabel="Power of the mean rate (Hz² / Hz)", ylim=(0, None))
    axis.legend(frameon=False)
    return figure
