"""Agreement against word length, and accuracy against memory."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure


def plot_word_lengths(table: pd.DataFrame, correlation: float, chosen: str | None, title: str) -> Figure:
    """The share of samples that keep each level, and the worst rate correlation, for each format in `table`."""
    figure = Figure(figsize=(max(7, 0.55 * len(table)), 5.5), layout="constrained")
    shares, rates = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    labels = {
        "spikes": "identical spikes",
        "rates": f"rate correlation above {correlation:g}",
        "decisions": "same decision",
    }
    # Hollow marks of different sizes stay visible where the levels coincide.
    for level, mark, size in zip(table.filter(labels), "osD", (4, 8, 10), strict=False):
        shares.plot(100 * table[level], marker=mark, ms=size, mfc="none", label=labels[level])
    shares.set(ylabel="Samples (%)", ylim=(-6, 106))
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    rates.plot(1 - table["least_correlation"], "s-", color="C1", ms=4)
    rates.axhline(1 - correlation, color="0.5", ls=":")
    rates.set_yscale("symlog", linthresh=1e-6)
    rates.set(ylabel="1 − least correlation", ylim=(-5e-7, 3), xlabel="Word length in bits, and its format")
    rates.set_xticks(range(len(table)), table["bits"].astype(str) + "\n" + table["format"], fontsize=8)
    for place in table.index[table["format"] == chosen]:
        for axis in shares, rates:
            axis.axvspan(place - 0.4, place + 0.4, color="0.9", zorder=0)
    figure.suptitle(title)
    return figure


def plot_compression(found: Any) -> Figure:
    """A `Compression`: the candidates on the search's samples, and the choice on the others, with its interval."""
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axis, table, (low, high) = figure.subplots(), found.table, found.interval
    axis.plot(table["memory_bits"] / 8000, -table["loss"], "o-", ms=4, label="candidates, on the search's samples")
    bar = [[high - found.loss], [found.loss - low]]
    label = "the choice, held out (95%)"
    axis.errorbar(found.cost.memory_bits / 8000, -found.loss, np.abs(bar), fmt="D", capsize=4, label=label)
    axis.axhline(0, color="0.5", lw=0.8)
    axis.axhline(-found.within, color="0.5", ls=":", label="allowed")
    axis.set_yscale("symlog", linthresh=max(2, 2 * found.within), linscale=2)
    axis.yaxis.set_major_formatter("{x:g}")
    axis.set(xlabel="Weights, parameters and state (kB)", ylabel="Accuracy, less that of float64 (points)")
    axis.legend(loc="lower right", frameon=False)
    bits = found.cost.weight_bits / max(1, found.cost.weights)
    figure.suptitle(f"{found.accuracy:.2f}% with {bits:.2f} bits a weight; float64 has {found.accuracy_float64:.2f}%")
    return figure
