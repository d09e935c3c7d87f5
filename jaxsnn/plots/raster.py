"""The spikes of one trial."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from jaxsnn.network.events import Events


def plot_trial(spikes: Mapping[str, Events], dt_ms: float, title: str) -> Figure:
    """The first trial's spikes, with a panel per population."""
    figure = Figure((8, 4.5), layout="constrained")
    heights = [events.shape[-1] ** 0.5 for events in spikes.values()]
    axes = figure.subplots(len(spikes), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for colour, (axis, (name, events)) in enumerate(zip(axes, spikes.items(), strict=True)):
        first = events.sample == 0
        size = np.clip(300 / np.sqrt(1 + first.sum()), 2, 6)
        axis.plot(events.step[first] * dt_ms, events.neuron[first], ".", color=f"C{colour}", ms=size, mew=0)
        axis.set(ylabel=f"{name} neuron", xlim=(0, events.shape[-2] * dt_ms), ylim=(-0.5, events.shape[-1] - 0.5))
    axes[0].set_title(title)
    axes[-1].set_xlabel("Time (ms)")
    return figure
