"""Agreement against word length."""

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
