"""The figures of the connectome experiments."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxsnn.network.events import Events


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


def plot_scale(table: pd.DataFrame, study: Mapping[int, float], title: str) -> Figure:
    """Rate correlation against the number of neurons, for each duration, beside the study's."""
    figure = Figure((7.5, 4.4), layout="constrained")
    axis = figure.subplots()
    for steps, rows in table.groupby("steps"):
        axis.plot(rows["neurons"], rows["rate_correlation"], "o-", label=f"{steps:,} steps")
    axis.plot(list(study), list(study.values()), "s--", color="#9a9a9a", label="Study (other neurons and drive)")
    axis.axhline(1, color="black", linewidth=0.6)
    axis.set(xscale="log", xlabel="Neurons", ylabel="Rate correlation")
    axis.ticklabel_format(axis="y", useOffset=False)
    axis.set_title(title, wrap=True, fontsize=10, parse_math=False)
    axis.legend(frameon=False)
    return figure
