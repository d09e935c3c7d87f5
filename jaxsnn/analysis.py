"""Rates, the regularity of intervals, and spectra. Times are in ms and rates in Hz.

Each function takes a raster, `Events` or a `Run`. For a `Run` it gives a dict by population.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.paths import owner_of
from jaxsnn._util.pytree import array_module, is_traced
from jaxsnn._util.reprs import short_repr
from jaxsnn.drivers.recording import Digest
from jaxsnn.drivers.simulation import Run
from jaxsnn.network.events import Events
from jaxsnn.network.units import check_dt, steps_in

__all__ = ["Spectrum", "interval_cv", "population_rate", "rates", "spectrum"]

GAMMA_SEARCH_HZ = (5.0, 150.0)


class Spectrum(NamedTuple):
    """The power spectrum of a population's mean rate, as `spectrum` gives it.

    Attributes:
        frequency_hz: [frequencies], from 0 up to half the rate of steps.
        power: [frequencies], in Hz² / Hz.
    """

    frequency_hz: np.ndarray
    power: np.ndarray

    def peak(self, band: tuple[float, float] = GAMMA_SEARCH_HZ) -> float:
        """Find the strongest rhythm.

        Args:
            band: The lowest and the highest frequency to look at, in Hz.

        Returns:
            The frequency with the most power, or NaN for a silent population.
        """
        inside = (band[0] <= self.frequency_hz) & (self.frequency_hz <= band[1])
        if not inside.any():
            raise ValueError(f"the spectrum has no frequency from {band[0]} to {band[1]} Hz; record more steps")
        power = self.power[inside]
        return float(self.frequency_hz[inside][power.argmax()]) if power.any() else np.nan

    def __repr__(self) -> str:
        return short_repr(self)


def rates(spikes: Any, dt: float | None = None, *, start: float = 0) -> Any:
    """Each neuron's firing rate. It also works inside jit, vmap and grad.

    Args:
        spikes: A raster or `Events` of [*batch, steps, neurons], or a `Run`. Without `start`, a run needs no
            recording, since it has its counts.
        dt: The length of a step in ms. For a `Run`, by default that of its models.
        start: Leave out this many ms at the beginning.

    Returns:
        [*batch, neurons] in Hz, or for a `Run` a dict of those by population.

    Example:
        >>> net = snn.Network({"n": snn.LIF(2, decay=1.0, bias=[0.25, 0.5])})
        >>> snn.analysis.rates(snn.simulate(net, steps=100), dt=1.0)["n"].tolist()
        [250.0, 500.0]
    """
    step = _step_length(spikes, dt)
    if isinstance(spikes, Run) and not start:
        lengths = spikes.lengths
        steps = spikes.steps if lengths is None else array_module(lengths).maximum(lengths, 1)[..., None]
        return {name: counts * (1000 / step) / steps for name, counts in spikes.counts.items()}

    def measure(train: Any) -> Any:
        return _totals(train, per_neuron=True) * (1000 / step / train.shape[-2])

    return _measure_each(measure, spikes, dt, start, traceable=True)


def interval_cv(spikes: Any, dt: float | None = None, *, start: float = 0) -> Any:
    """How irregularly each neuron fires: the standard deviation of its intervals over their mean.

    It is 0 for a clock and near 1 for a Poisson process. The variance is divided by the number of intervals.

    Args:
        spikes: A raster or `Events` of [*batch, steps, neurons], or a `Run` that recorded spikes.
        dt: The length of a step in ms, which only `start` needs. For a `Run`, by default that of its models.
        start: Leave out this many ms at the beginning.

    Returns:
        [*batch, neurons], with NaN for a neuron of fewer than three spikes. For a `Run`, a dict of those by population.

    Example:
        >>> snn.analysis.interval_cv(snn.Events([0, 1, 4, 7], [0, 0, 0, 1], (10, 2))).tolist()
        [0.5, nan]
    """

    def measure(train: Any) -> np.ndarray:
        events = train if isinstance(train, Events) else _events_of(train)
        *batch, _, neurons = events.shape
        cells, cell = int(np.prod(batch)) * neurons, events.sample * neurons + events.neuron
        order = np.argsort(cell, kind="stable")  # each neuron's spikes stay in the order of time
        same = np.diff(cell[order]) == 0
        intervals, owner = np.diff(events.step[order])[same], cell[order][1:][same]
        count = np.bincount(owner, minlength=cells)
        with np.errstate(invalid="ignore"):
            mean = np.bincount(owner, intervals, cells) / count
            deviation = np.sqrt(np.bincount(owner, (intervals - mean[owner]) ** 2, cells) / count)
            return np.where(count > 1, deviation / mean, np.nan).reshape(*batch, neurons)

    return _measure_each(measure, spikes, dt, start)


def population_rate(spikes: Any, dt: float | None = None, *, start: float = 0, bin_ms: float | None = None) -> Any:
    """The mean rate of all neurons as time goes. It also works inside jit, vmap and grad.

    Args:
        spikes: A raster or `Events` of [*batch, steps, neurons], or a `Run` that recorded spikes.
        dt: The length of a step in ms. For a `Run`, by default that of its models.
        start: Leave out this many ms at the beginning.
        bin_ms: The width of a bin, by default one step. Steps that don't fill a last bin are left out.

    Returns:
        [*batch, bins] in Hz, or for a `Run` a dict of those by population.

    Example:
        >>> snn.analysis.population_rate(snn.Events([0, 1, 3], [0, 1, 0], (4, 2)), dt=1.0, bin_ms=2).tolist()
        [500.0, 250.0]
    """
    step = _step_length(spikes, dt)
    width = 1 if bin_ms is None else int(steps_in(bin_ms, step, "bin_ms"))

    def measure(train: Any) -> Any:
        *batch, steps, neurons = train.shape
        if not 1 <= width <= steps:
            raise ValueError(f"bin_ms is {bin_ms}; expected from one step to the {steps * step:g} ms that there are")
        counts = _totals(train, per_neuron=False)[..., : steps - steps % width]
        return counts.reshape(*batch, -1, width).sum(-1) * (1000 / step / width / neurons)

    return _measure_each(measure, spikes, dt, start, traceable=True)


def spectrum(spikes: Any, dt: float | None = None, *, start: float = 0) -> Any:
    """The Hann periodogram of the population's rate about its mean, averaged over the samples of a batch.

    Args:
        spikes: A raster or `Events` of [*batch, steps, neurons], or a `Run` that recorded spikes.
        dt: The length of a step in ms. For a `Run`, by default that of its models.
        start: Leave out this many ms at the beginning.

    Returns:
        A `Spectrum`, or for a `Run` a dict of those by population.

    Example:
        >>> bursts = np.arange(1000)[:, None] % 25 < 5
        >>> snn.analysis.spectrum(bursts, dt=1.0).peak()
        40.0
    """
    from scipy import signal  # slow to import, and nothing else here needs it

    step = _step_length(spikes, dt)

    def measure(train: Any) -> Spectrum:
        frequency, power = signal.periodogram(population_rate(train, step), 1000 / step, "hann")
        return Spectrum(frequency, power.reshape(-1, len(frequency)).mean(0))

    return _measure_each(measure, spikes, dt, start)


def _step_length(spikes: Any, dt: Any) -> float:
    dt = spikes.dt if dt is None and isinstance(spikes, Run) else dt
    if dt is None:
        raise ValueError("nothing tells how long a step is; pass dt= in ms")
    check_dt(dt)
    return dt


def _measure_each(
    measure: Callable[[Any], Any], spikes: Any, dt: float | None, start: float, traceable: bool = False
) -> Any:
    """`measure` of one checked spike train from `start` on, or of each that a run recorded."""
    if is_traced(spikes) and (not traceable or isinstance(spikes, Events)):
        raise ValueError(
            "these spikes are traced; inside jit, vmap or grad, only the rates of a raster can be measured"
        )
    first = int(steps_in(start, _step_length(spikes, dt), "start")) if start else 0
    if not isinstance(spikes, Run):
        return measure(_from_step(spikes, first))
    if spikes.lengths is not None:
        raise ValueError("the run's samples have lengths of their own; cut each one's recording, and measure that")
    kept = {path: trace for path, trace in spikes.traces.items() if not isinstance(trace, Digest)}
    trains = {owner_of(path): trace for path, trace in kept.items() if path.endswith(".spikes")}
    if not trains:
        raise ValueError("the run kept no spikes; pass record='<population>.spikes' to simulate")
    return {name: measure(_from_step(train, first)) for name, train in trains.items()}


def _from_step(train: Any, first: int) -> Any:
    train = train if isinstance(train, Events) or is_traced(train) else checks.numeric("spikes", train)
    if len(train.shape) not in (2, 3) or 0 in train.shape:
        raise ValueError(f"spikes has shape {train.shape}; expected [steps, neurons] or [batch, steps, neurons]")
    *batch, steps, neurons = train.shape
    if first >= steps:
        raise ValueError(f"start is at step {first:,}; expected it within the {steps:,} steps that there are")
    if not isinstance(train, Events):
        return train[..., first:, :]
    kept = (train.step >= first) & (train.step < steps)  # padding lies past the end
    sample = train.sample[kept] if batch else None
    return Events(train.step[kept] - first, train.neuron[kept], (*batch, steps - first, neurons), sample)


def _totals(train: Any, per_neuron: bool) -> Any:
    """The spikes of each neuron, [*batch, neurons], or else of each step, [*batch, steps]."""
    if not isinstance(train, Events):
        return train.sum(-2 if per_neuron else -1, dtype=float)
    *batch, steps, neurons = train.shape
    index, length = (train.neuron, neurons) if per_neuron else (train.step, steps)
    counts = np.bincount(train.sample * np.int64(length) + index, minlength=int(np.prod(batch)) * length)
    return counts.reshape(*batch, length)


def _events_of(raster: np.ndarray) -> Events:
    where = np.nonzero(raster)
    repeats = checks.whole_numbers("each entry of spikes", raster[where] * 1)
    *sample, step, neuron = (np.repeat(index, repeats) for index in where)
    return Events(step, neuron, raster.shape, *sample)
