"""The spikes and the traces of one sample, on one time axis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from jaxsnn._util import checks
from jaxsnn._util.paths import owner_of
from jaxsnn._util.pytree import is_traced
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.drivers.recording import Digest
from jaxsnn.drivers.simulation import Run
from jaxsnn.network.events import Events
from jaxsnn.network.units import check_dt

_MOST_LINES = 5


def plot_run(run: Run, dt: float | None, sample: int, title: str | None) -> Figure:
    """What `Run.plot` draws."""
    if is_traced(run):
        raise ValueError("a run can't be plotted inside jit, vmap or grad; return it, and plot it outside")
    traces = {path: trace for path, trace in run.traces.items() if not isinstance(trace, Digest) and trace.shape[-1]}
    if not traces:
        raise ValueError("the run kept nothing to plot; pass record=['<population>.spikes', ...] to simulate")
    if np.ndim(run.state.clock):
        raise ValueError("these are the runs of a vmap; plot one, such as jax.tree.map(lambda x: x[0], runs)")
    arithmetic, batch = run.state.arithmetic, run.state.batch
    sample = checks.whole_number("sample", sample, high=max(batch, default=1) - 1)
    if dt is not None:
        check_dt(dt)
    panels = {}
    for path, trace in traces.items():
        trace = trace[sample : sample + 1] if batch else trace
        if path.endswith(".spikes"):
            panels[path] = trace
        else:
            values = np.asarray(trace).reshape(trace.shape[-2:])[:, :_MOST_LINES]
            panels[path] = arithmetic.at(owner_of(path)).decode(values) if isinstance(arithmetic, Fixed) else values
    first = int(run.state.clock) - run.steps
    steps = run.steps if run.lengths is None else max(1, int(np.ravel(run.lengths)[sample]))
    title = f"{arithmetic}{f', sample {sample}' * len(batch)}" if title is None else title
    return _plot_panels(panels, run.recorded_neurons, range(first, first + steps), dt, title)


def plot_trial(spikes: Mapping[str, Events], dt_ms: float, title: str) -> Figure:
    """The first trial's spikes, with a panel per population."""
    panels = {f"{name}.spikes": events for name, events in spikes.items()}
    return _plot_panels(panels, {}, range(max(events.shape[-2] for events in spikes.values())), dt_ms, title)


def _plot_panels(
    panels: Mapping[str, Any], neurons: Mapping[str, Any], steps: range, dt: float | None, title: str
) -> Figure:
    """Rasters above traces. `neurons` has the indices behind the columns, where only some were recorded."""
    rasters = [path for path in panels if path.endswith(".spikes")]
    heights = {path: float(np.clip(panels[path].shape[-1] ** 0.5 / 8, 1.2, 3.5)) for path in rasters}
    heights |= {path: 1.8 for path in panels if path not in rasters}
    figure = Figure((9, 1.2 + sum(heights.values())), layout="constrained")
    axes = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=list(heights.values()))[:, 0]
    times = np.arange(steps.start, steps.stop) * (dt or 1)
    for place, (axis, (path, inches)) in enumerate(zip(axes, heights.items(), strict=True)):
        indices = np.asarray(neurons.get(path, np.arange(panels[path].shape[-1])))
        if path in rasters:
            _draw_raster(axis, panels[path], times, indices, inches, f"C{place}")
        else:
            lines = axis.plot(times, panels[path][: len(times)], linewidth=0.9)
            names = map(str, indices[: len(lines)])
            axis.legend(lines, names, title="Neuron", frameon=False, loc="upper left", bbox_to_anchor=(1, 1.05))
        axis.set_ylabel(f"{owner_of(path)} neuron" if path in rasters else path, parse_math=False)
    half_step = (dt or 1) / 2
    axes[-1].set(xlim=(times[0] - half_step, times[-1] + half_step), xlabel="Time (ms)" if dt else "Step")
    axes[-1].locator_params("x", integer=not dt)
    axes[0].set_title(title, parse_math=False)
    return figure


def _draw_raster(axis: Axes, spikes: Any, times: np.ndarray, indices: np.ndarray, inches: float, colour: str) -> None:
    if isinstance(spikes, Events):
        kept = (spikes.sample == 0) & (spikes.step < len(times))
        step, row = spikes.step[kept], spikes.neuron[kept]
    else:
        step, row = np.nonzero(np.reshape(spikes, spikes.shape[-2:])[: len(times)])
    # A mark is about as high as its row, and gets fainter where so many would merge into one block.
    size = np.clip(55 * inches / len(indices), 1, 8)
    width = np.clip(1e4 * inches / size / (1 + len(step)), 0.2, 1)
    axis.plot(times[step], row, "|", color=colour, markersize=size, markeredgewidth=width, rasterized=True)
    axis.set_ylim(-0.5, len(indices) - 0.5)
    axis.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axis.yaxis.set_major_formatter(FuncFormatter(lambda y, _: str(indices[int(np.clip(y, 0, len(indices) - 1))])))
