"""Both runs around the first spike that only one of them has."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxsnn.quant.divergence import Divergence, Window


def plot_divergence(at: Divergence, window: Window) -> Figure:
    """The neuron's voltage in both runs, their difference up to that step, and both rasters."""
    figure = Figure(figsize=(9, 7.5), layout="constrained")
    voltage, error, raster = figure.subplots(3, sharex=True, height_ratios=(3, 1.5, 4))
    styles = [("float64", "-", "|"), (str(at.replay.arithmetic), "--", "_")]
    for index, (name, line, mark) in enumerate(styles):
        voltage.plot(window.steps, window.voltages[index], line, color=f"C{index}", lw=1.2, label=name)
        step, neuron = np.nonzero(window.rasters[index])
        raster.plot(window.steps[step], window.neurons[neuron], mark, color=f"C{index}", ms=5, label=name)
    voltage.axhline(at.threshold, color="0.4", ls=":", label="threshold")
    voltage.set_ylabel(window.variable, parse_math=False)
    agreeing = window.steps <= at.step
    error.plot(window.steps[agreeing], (window.voltages[1] - window.voltages[0])[agreeing], ".-", color="C3")
    error.set_ylabel("Difference")
    raster.plot(at.step, at.neuron, "o", ms=14, mfc="none", color="C3")
    raster.set(xlabel="Step", ylabel="Neuron", ylim=(window.neurons[0] - 0.9, window.neurons[-1] + 0.9))
    for ticks in raster.xaxis, raster.yaxis:
        ticks.set_major_locator(MaxNLocator(integer=True))
    for axis in voltage, error, raster:
        axis.axvline(at.step, color="0.85", zorder=0)
    for axis in voltage, raster:
        axis.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    figure.suptitle(f"First divergence at {at}".replace(": it", "\nIt"), parse_math=False)
    return figure
