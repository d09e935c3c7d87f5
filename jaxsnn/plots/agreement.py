"""Agreement between arithmetics over the corpus."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

_LEVELS = {
    "spikes_identical": "Identical\nspikes",
    "rates_agree": "Rate correlation\n> 0.99",
    "same_decision": "Same\ndecision",
}
_COLOURS = {"All": "#1f5fa8", "Unflagged": "#8db8e8", "Study (other networks)": "#9a9a9a"}


def plot_levels(
    ours: Mapping[str, float], unflagged: Mapping[str, float], study: Mapping[str, float], title: str
) -> Figure:
    """The three levels of agreement and the mean rate correlation, beside the study's."""
    figure = Figure((9, 4.2), layout="constrained")
    shares, mean = figure.subplots(1, 2, width_ratios=[3, 1.15])
    for index, ((label, colour), found) in enumerate(zip(_COLOURS.items(), (ours, unflagged, study), strict=True)):
        offset = 0.28 * (index - 1)
        bars = shares.bar(np.arange(3) + offset, [found[key] for key in _LEVELS], 0.27, color=colour, label=label)
        shares.bar_label(bars, fmt="%.2f", fontsize=9)
        mean.bar_label(mean.bar(offset, found["mean_rate_correlation"], 0.27, color=colour), fmt="%.4f", fontsize=8)
    shares.set(xticks=range(3), xticklabels=_LEVELS.values(), ylabel="Configurations (%)", ylim=(0, 108))
    mean.set(xticks=[0], xticklabels=["Mean rate\ncorrelation"], ylim=(0, 1.08))
    for axis in shares, mean:
        axis.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(title)
    return figure


def plot_maps(table: pd.DataFrame, title: str) -> Figure:
    """Decay × threshold maps of each architecture, averaged over the seeds."""
    table = table.assign(rate_error=(1 - table["rate_correlation"]).clip(lower=1e-8))
    panels: dict[str, tuple[str, dict[str, Any]]] = {
        "spikes_identical": ("Share with identical spikes", {"vmin": 0, "vmax": 1}),
        "rate_error": ("1 − rate correlation", {"norm": LogNorm(1e-8, 1e-1), "cmap": "viridis_r"}),
        "same_decision": ("Share with the same decision", {"vmin": 0, "vmax": 1}),
    }
    groups = table.groupby("architecture", sort=False)
    figure = Figure((11, 3.1 * len(groups) + 0.6), layout="constrained")
    axes = figure.subplots(len(groups), len(panels), sharex=True, sharey=True, squeeze=False)
    for column, (measure, (label, style)) in zip(axes.T, panels.items(), strict=True):
        for axis, (architecture, rows) in zip(column, groups, strict=True):
            cells = rows.groupby(["threshold", "decay"])[measure].mean().unstack()
            mesh = axis.pcolormesh(cells.columns, cells.index, cells, **style)
            axis.set(title=str(architecture).replace("_", "-"), xlabel="Decay", ylabel="Threshold")
            axis.label_outer()
        figure.colorbar(mesh, ax=column, location="bottom", label=label, pad=0.02)
    figure.suptitle(title)
    return figure
