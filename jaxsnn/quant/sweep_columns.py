"""The columns of a sweep's table, and running a tile of configurations to find them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.intervals import Interval
from jaxsnn.arithmetic.names import resolve_fixed
from jaxsnn.backends.job import Request
from jaxsnn.drivers import host
from jaxsnn.drivers.segments import Segment
from jaxsnn.engine import lanes
from jaxsnn.engine.encoding import encode
from jaxsnn.network.network import Network
from jaxsnn.quant.agreement import Columns, measure
from jaxsnn.quant.certificate import CERTIFICATE_COLUMNS, measure_certificate
from jaxsnn.quant.comparison import lanes_for
from jaxsnn.quant.configurations import Configurations, Tile
from jaxsnn.quant.margins import measure_margins
from jaxsnn.quant.own_measure import OwnMeasure, Traces

_OF_ONE_RUN = ("silent", "saturated", "overflows", "spike_count", "decision_tied", "decision")  # need no reference


@dataclass(frozen=True)
class TileRunner:
    """Runs tiles with the checked options of `sweep`."""

    points: Configurations
    request: Request
    decisions: Sequence[str | None]  # for each network
    reference: bool
    margins: bool
    certify: bool
    measures: Sequence[OwnMeasure]  # for each network, or none

    def __post_init__(self) -> None:
        if None in self.decisions and any(self.decisions):
            raise ValueError(f"network {self.decisions.index(None)} has no single output population; pass decision=")
        if self.margins and not self.reference:
            raise ValueError("margins=True measures the float64 run, which reference=False leaves out")
        for group in self.points.groups:
            self._lanes(self.points.arithmetic(group[0]))

    def columns(self, tile: Tile, tick: Callable[[float], None]) -> Columns:
        """A row for each of the tile's configurations and samples. `tick` is told how many have been run."""
        index, steps = self.points.network_index(tile.numbers[0]), self.points.inputs[0].steps
        decision, own = self.decisions[index], self.measures[index] if self.measures else None
        arithmetics, interval = self._lanes(self.points.arithmetic(tile.numbers[0]))
        net, inputs = self.points.network(tile.padded), self.points.inputs_for(tile.padded)
        deciding = lanes.Watch({}, () if decision is None else (decision,))
        ticks_per_step = len(tile.numbers) / steps / (2 if interval else 1)  # the certificate is a second run

        def run(
            arithmetics: Sequence[Arithmetic], watch: lanes.Watch, traces: Sequence[Traces] = ()
        ) -> tuple[lanes.Setup, lanes.Carry]:
            def on_segment(segment: Segment) -> None:
                for recorded, kept in zip(segment.recorded, traces, strict=False):
                    for path, trace in recorded.items():
                        rows = kept[path][segment.start : segment.start + segment.steps]
                        rows[..., segment.columns.get(path, slice(None))] = np.asarray(trace)[: segment.steps]
                tick(ticks_per_step * segment.steps)

            setup, start = lanes.prepare([encode(net, each) for each in arithmetics], inputs, watch, stack=tile.width)
            return setup, host.drive(setup, start, steps, self.request, on_segment)

        # The certificate goes first, since it may refuse the network.
        proof = measure_certificate(*run([interval], deciding), steps) if interval else {}
        traces = [own.empty_traces(tile.width) for _ in arithmetics] if own else []
        watch = lanes.Watch(own.watch.traces, tuple(sorted({*own.watch.means, *deciding.means}))) if own else deciding
        setup, end = run(arithmetics, watch, traces)
        found = measure(setup, end, decision, steps)
        found = found if self.reference else {name: found[name] for name in _OF_ONE_RUN if name in found}
        found |= measure_margins(setup, end) if self.margins else {}
        found |= {name: proof[name] for name in CERTIFICATE_COLUMNS if name in proof}
        found = {name: x for name, x in found.items() if not isinstance(x, dict)}  # nothing per neuron
        of_lanes = [
            {column: lane.counts[name].mean(-1) / steps for column, name in rate_columns(net).items()}
            | (own.columns(setup.programs[number], lane, traces[number]) if own else {})
            for number, lane in enumerate(end.lanes)
        ]
        by_prefix = {"": of_lanes[-1]} | ({"reference_": of_lanes[0]} if self.reference else {})
        for name in of_lanes[0]:
            for prefix, of_lane in by_prefix.items():
                if prefix + name in (*found, *self.points.grid.varied, "sample"):
                    raise ValueError(f"the table has a column {prefix + name!r} already; give the measure another name")
                found[prefix + name] = of_lane[name]
        return {name: x[: len(tile.numbers)].ravel() for name, x in found.items()}

    def _lanes(self, arithmetic: Arithmetic) -> tuple[tuple[Arithmetic, ...], Interval | None]:
        """The arithmetics that run side by side, and the certificate's."""
        together = lanes_for(self.points.networks[0], arithmetic, self.margins) if self.reference else (arithmetic,)
        return together, Interval(resolve_fixed(arithmetic)) if self.certify else None


def rate_columns(net: Network) -> dict[str, str]:
    """Each spiking population, by the name of its rate's column. "rate_correlation" is taken."""
    spiking = [name for name, p in sorted(net.populations.items()) if p.output == "spikes"]
    return {f"rate_{name}{'_' * (name == 'correlation')}": name for name in spiking}
