"""A sweep's agreement over the first axes of its grid."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

_PANELS = {
    "spikes_identical": "Share with identical spikes",
    "rate_correlation": "Mean rate correlation",
    "same_decision": "Share with the same decision",
}


def plot_grid(table: pd.DataFrame, paths: Sequence[str], title: str) -> Figure:
    """Lines along one column, or maps over the first two. Further columns and samples are averaged."""
    if "arithmetic" in table:  # in the order that they were given, and not that of the alphabet
        table = table.astype({"arithmetic": pd.CategoricalDtype(table["arithmetic"].unique())})
    panels = {column: label for column, label in _PANELS.items() if column in table}
    figure = Figure((4.2 * len(panels), 3.8), layout="constrained")
    figure.suptitle(title)
    for axis, (column, label) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        means = table.groupby(list(paths[:2]), observed=True)[column].mean()
        limits = (None, 1) if column == "rate_correlation" and means.min() < 1 else (0, 1)
        axis.set_title(label)
        axis.set_xlabel(paths[0], parse_math=False)
        axis.tick_params("x", labelrotation=90 * (paths[0] == "arithmetic"))
        if len(paths) == 1:
            axis.plot(list(means.index), means, "o-", clip_on=False)
            axis.set_ylim(limits)
        else:
            cells = means.unstack(0)
            mesh = axis.pcolormesh(list(cells.columns), list(cells.index), cells, vmin=limits[0], vmax=limits[1])
            figure.colorbar(mesh)
            axis.set_ylabel(paths[1], parse_math=False)
    return figure
