"""Both runs around the first spike that only one of them has."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def plot_divergence(
    steps: np.ndarray,
    variable: str,
    voltages: Sequence[np.ndarray],
    neurons: np.ndarray,
    rasters: Sequence[np.ndarray],
    *,
    step: int,
    neuron: int,
    threshold: float,
    arithmetic: str,
    title: str,
) -> Figure:
    """One neuron's voltage in float64 and in `arithmetic`, their difference up to `step`, and both rasters."""
    figure = Figure(figsize=(9, 7.5), layout="constrained")
    voltage, error, raster = figure.subplots(3, sharex=True, height_ratios=(3, 1.5, 4))
    styles = [("float64", "-", "|"), (arithmetic, "--", "_")]
    for index, (name, line, mark) in enumerate(styles):
        voltage.plot(steps, voltages[index], line, color=f"C{index}", lw=1.2, label=name)
        rows, columns = np.nonzero(rasters[index])
        raster.plot(steps[rows], neurons[columns], mark, color=f"C{index}", ms=5, label=name)
    voltage.axhline(threshold, color="0.4", ls=":", label="threshold")
    voltage.set_ylabel(variable, parse_math=False)
    agreeing = steps <= step
    error.plot(steps[agreeing], (voltages[1] - voltages[0])[agreeing], ".-", color="C3")
    error.set_ylabel("Difference")
    raster.plot(step, neuron, "o", ms=14, mfc="none", color="C3")
    raster.set(xlabel="Step", ylabel="Neuron", ylim=(neurons[0] - 0.9, neurons[-1] + 0.9))
    for ticks in raster.xaxis, raster.yaxis:
        ticks.set_major_locator(MaxNLocator(integer=True))
    for axis in voltage, error, raster:
        axis.axvline(step, color="0.85", zorder=0)
    for axis in voltage, raster:
        axis.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    figure.suptitle(title, parse_math=False)
    return figure
