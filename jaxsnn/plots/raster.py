"""A raster of the few neurons that fire in a large network."""

import numpy as np
from matplotlib.figure import Figure

from jaxsnn.engine.events import Events


def plot_responders(spikes: Events, stimulated: np.ndarray, dt_ms: float, title: str) -> Figure:
    """The first trial. Neurons are ordered by their first spike, with the stimulated ones below."""
    step, neuron = spikes.step[spikes.sample == 0], spikes.neuron[spikes.sample == 0]
    firing, first, which = np.unique(neuron, return_index=True, return_inverse=True)
    driven = np.isin(firing, stimulated)
    row = np.argsort(np.lexsort((first, ~driven)))[which]
    figure = Figure((9, 5), layout="constrained")
    axis = figure.subplots()
    for label, chosen, colour in ("stimulated", driven, "C3"), ("responding", ~driven, "black"):
        shown = chosen[which]
        axis.plot(step[shown] * dt_ms, row[shown], ".", ms=2, mew=0, color=colour, label=f"{chosen.sum():,} {label}")
    axis.set(xlabel="Time (ms)", ylabel="Neuron, by first spike", xlim=(0, spikes.shape[-2] * dt_ms))
    axis.set_title(title, wrap=True, fontsize=10, parse_math=False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, markerscale=5)
    return figure
