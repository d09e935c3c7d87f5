"""Where two runs first differ. A comparison keeps only the step; replaying that sample finds the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.reprs import short_repr
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.watchers import REFERENCE, LastComparison
from jaxsnn.backends.job import Request
from jaxsnn.drivers import host
from jaxsnn.drivers.segments import Segment
from jaxsnn.engine import lanes
from jaxsnn.engine.encoding import encode
from jaxsnn.engine.feeds import Inputs
from jaxsnn.network.network import Network
from jaxsnn.quant.real_values import real_trace
from jaxsnn.quant.wording import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RASTER_NEURONS = 64


@dataclass(frozen=True)
class Window:
    """The steps around a divergence. Pairs hold the float64 run and then the other."""

    steps: np.ndarray
    variable: str
    voltages: tuple[np.ndarray, ...]  # of the diverging neuron, as real numbers
    neurons: np.ndarray  # its neighbours by index
    rasters: tuple[np.ndarray, ...]  # [steps, neurons]

    __repr__ = short_repr


@dataclass(frozen=True)
class Divergence:
    """The first spike that only one run has."""

    sample: int | None
    step: int
    population: str
    neuron: int
    margin: float  # |u − threshold| there, in the float64 run
    threshold: float
    fired_in: str  # the arithmetic that has the spike
    replay: "Replay" = field(repr=False, compare=False)

    def __str__(self) -> str:
        place = place_of(self.sample, self.step, self.population, self.neuron)
        return f"{place}: it fires only in {self.fired_in}, at a margin of {self.margin:.3g}"

    def as_dict(self) -> dict[str, Any]:
        return plain({name: value for name, value in vars(self).items() if name != "replay"})

    def window(self, around: int = 30, variable: str = "u") -> Window:
        """Both runs for `around` steps on each side. `variable` names the model's voltage."""
        return self.replay.window(self, checks.whole_number("around", around), variable)

    def plot(self, around: int = 30, variable: str = "u") -> "Figure":
        """Both voltages and both rasters in that window."""
        from jaxsnn.plots.divergence import plot_divergence

        return plot_divergence(
            **vars(self.window(around, variable)),
            step=self.step,
            neuron=self.neuron,
            threshold=self.threshold,
            arithmetic=str(self.replay.arithmetic),
            title=f"First divergence at {self}".replace(": it", "\nIt"),
        )


def place_of(sample: int | None, step: int, population: str, neuron: int) -> str:
    return f"{'' if sample is None else f'sample {sample}, '}step {step}, neuron {neuron} of {population!r}"


class Replay:
    """A comparison's arguments, and the divergences that were found from them so far."""

    def __init__(self, net: Network, inputs: Inputs, arithmetic: Arithmetic, request: Request) -> None:
        self.net, self.inputs, self.arithmetic, self.request = net, inputs, arithmetic, request
        self.found: dict[int | None, Divergence] = {}

    def __call__(self, sample: int | None, step: int) -> Divergence:
        if sample not in self.found:
            self.found[sample] = self._locate(sample, step)
        return self.found[sample]

    def window(self, at: Divergence, around: int, variable: str) -> Window:
        first, stop = max(0, at.step - around), min(self.inputs.steps, at.step + around + 1)
        size = self.net.sizes[at.population]
        lowest = max(0, min(at.neuron - _RASTER_NEURONS // 2, size - _RASTER_NEURONS))
        neurons = np.arange(lowest, min(size, lowest + _RASTER_NEURONS))
        pieces = []

        def keep(segment: Segment) -> None:
            rows = slice(max(0, first - segment.start), segment.steps)
            if rows.start < rows.stop:
                pieces.append(jax.tree.map(lambda trace: np.asarray(trace)[rows].copy(), segment.recorded))

        with REFERENCE.precision():
            voltage, spikes = f"{at.population}.{variable}", f"{at.population}.spikes"
            traces = {voltage: np.array([at.neuron]), spikes: neurons}
            setup, start = self._prepare([REFERENCE, self.arithmetic], at.sample, traces)
            host.drive(setup, start, stop, self.request, keep)
        runs = jax.tree.map(lambda *parts: np.concatenate(parts).reshape(stop - first, -1), *pieces)
        voltages = tuple(
            real_trace(program, voltage, run[voltage], traces[voltage]).ravel()
            for program, run in zip(setup.programs, runs, strict=True)
        )
        return Window(np.arange(first, stop), variable, voltages, neurons, tuple(run[spikes] for run in runs))

    def _locate(self, sample: int | None, step: int) -> Divergence:
        with REFERENCE.precision():
            setup, start = self._prepare([LastComparison(), self.arithmetic], sample, {})
            reference, other = host.drive(setup, start, step + 1, self.request).lanes
        # The counts were equal a step ago. Upstream goes first: it may have moved the rest within the step.
        program = setup.programs[0]
        names = [name for group in program.groups for name in group.populations if name in reference.counts]
        extra = {name: (other.counts[name] - reference.counts[name]).ravel() for name in names}
        sides = {name: jax.tree.map(np.ravel, reference.state.tallies[name]) for name in names}
        margins = {name: np.abs(side["level"] - side["threshold"]) for name, side in sides.items()}
        # A replay without the difference had other last bits in float64: the least margin is then the place.
        name = next((name for name in names if extra[name].any()), min(names, key=lambda name: margins[name].min()))
        neuron = int(np.lexsort((margins[name], extra[name] == 0))[0])
        fired_in = str(self.arithmetic if extra[name][neuron] > 0 else REFERENCE)
        margin, threshold = float(margins[name][neuron]), float(sides[name]["threshold"][neuron])
        return Divergence(sample, step, name, neuron, margin, threshold, fired_in, self)

    def _prepare(
        self, arithmetics: Sequence[Arithmetic], sample: int | None, traces: dict[str, Any]
    ) -> tuple[lanes.Setup, lanes.Carry]:
        inputs = self.inputs if sample is None else self.inputs[sample : sample + 1]
        return lanes.prepare([encode(self.net, each) for each in arithmetics], inputs, lanes.Watch(traces, ()))
