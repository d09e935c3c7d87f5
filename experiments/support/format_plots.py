"""Trained networks in fixed point: agreement by word length, and threshold margins."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure


def plot_by_format(table: pd.DataFrame, group: str, panels: Mapping[str, str], title: str) -> Figure:
    """A panel for each column in `panels`, over the formats: every row as a dot, and a line through a group's means.

    A column x_fixed gets its x_float64 at the left. A format with settings of its own, such as narrower weights, is
    no step in that series, so the line leaves it out.
    """
    columns = min(len(panels), 2 if len(panels) == 4 else 3)
    rows = -(-len(panels) // columns)
    figure = Figure((4.6 * columns, 3.3 * rows + 1), layout="constrained")
    for number, (column, label) in enumerate(panels.items(), 1):
        axis = figure.add_subplot(rows, columns, number)
        points = table[[group, "format", column]]
        if (reference := column.replace("_fixed", "_float64")) != column:
            once = table[table["format"] == table["format"].iloc[0]]
            points = pd.concat([once.assign(format="float64", **{column: once[reference]})[points.columns], points])
        places = {name: place for place, name in enumerate(points["format"].unique())}
        series = [place for name, place in places.items() if "=" not in name]
        for colour, (name, own) in enumerate(points.groupby(group, sort=False)):
            means = own.groupby(own["format"].map(places))[column].mean()
            axis.plot(own["format"].map(places), own[column], ".", color=f"C{colour}", alpha=0.35)
            axis.plot(means.filter(series), color=f"C{colour}")
            axis.plot(means, "o", color=f"C{colour}", ms=4, label=name)
        axis.set_xticks(range(len(places)), [name.replace(" ", "\n").replace("=", "\n") for name in places], size=8)
        axis.set_ylabel(label)
        axis.spines[["top", "right"]].set_visible(False)
    figure.legend(*axis.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(title)
    return figure


def plot_margins(table: pd.DataFrame, group: str, title: str) -> Figure:
    """The cumulative distribution of margins, from the columns `quantile` and `margin`: a line per group and seed."""
    populations = table["population"].unique()
    figure = Figure((4.6 * len(populations), 4.4), layout="constrained")
    axes = figure.subplots(1, len(populations), sharex=True, sharey=True, squeeze=False)[0]
    for axis, population in zip(axes, populations, strict=True):
        for colour, (name, own) in enumerate(table[table["population"] == population].groupby(group, sort=False)):
            for number, (_, run) in enumerate(own.groupby("seed")):
                axis.plot(run["margin"], 100 * run["quantile"], color=f"C{colour}", label=None if number else name)
        for bits in (16, 12, 8, 4):
            axis.axvline(2.0**-bits, color="0.85", zorder=0)
            axis.text(2.0**-bits, 1, f"$2^{{-{bits}}}$", transform=axis.get_xaxis_transform(), ha="center", va="bottom")
        axis.set(xscale="log", yscale="log", xlabel=f"{population}: least |u − threshold| in a sample")
    axes[0].set_ylabel("Neurons with a smaller margin (%)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(title)
    return figure
