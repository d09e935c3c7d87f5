"""The margin study's figures: how well each predictor ranks, and what the certificate covers."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure


def plot_aucs(aucs: pd.DataFrame) -> Figure:
    """A panel per drive, a row per predictor, and a dot with its interval per format."""
    figure = Figure(figsize=(3.5 + 3.8 * aucs["drive"].nunique(), 4.8), layout="constrained")
    axes = figure.subplots(1, aucs["drive"].nunique(), sharey=True, squeeze=False)[0]
    for axis, (drive, rows) in zip(axes, aucs.groupby("drive", sort=False), strict=True):
        formats = rows.groupby("format", sort=False)
        for index, (name, own) in enumerate(formats):
            place = np.arange(len(own)) + 0.6 * ((index + 0.5) / len(formats) - 0.5)
            axis.hlines(place, own["low"], own["high"], f"C{index}")
            axis.plot(own["auc"], place, "o", color=f"C{index}", label=f"{name}: {own['failures'].iloc[-1]:,}")
            axis.set_yticks(range(len(own)), own["predictor"] + " → " + own["target"])
        axis.axvline(0.5, color="0.6", ls=":")
        axis.set(title=f"{drive} drive", xlabel="AUC, with its 95% interval over networks", xlim=(0, 1.02))
        axis.legend(title="Rate failures", loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2)
    axes[0].invert_yaxis()
    return figure


def plot_coverage(table: pd.DataFrame) -> Figure:
    """The share of configurations that keep their spikes, and that are certified, by R."""
    drives = table.groupby("drive", sort=False)
    figure = Figure(figsize=(1 + 4.5 * len(drives), 4), layout="constrained")
    axes = figure.subplots(1, len(drives), sharey=True, squeeze=False)[0]
    for axis, (drive, rows) in zip(axes, drives, strict=True):
        for index, (name, own) in enumerate(rows.groupby("format", sort=False)):
            bins = own.groupby(10 ** (np.round(2 * np.log10(own["R"].clip(1e-6, 1e3))) / 2))
            shares = 100 * bins[["spikes_identical", "certified"]].mean()
            axis.semilogx(shares["spikes_identical"], "o-", color=f"C{index}", ms=3, label=f"{name}, identical")
            axis.semilogx(shares["certified"], "--", color=f"C{index}", label=f"{name}, certified")
        axis.axvline(1, color="0.6", ls=":")
        axis.set(title=f"{drive} drive", xlabel="R, in bins of half a decade")
    axes[0].set_ylabel("Configurations (%)")
    axes[0].legend(frameon=False)
    return figure
