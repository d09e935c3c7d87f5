"""A user's measure: a function of one run, which a sweep maps over its configurations and samples."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxsnn._util import memory, parallel
from jaxsnn._util.computations import identify, probes
from jaxsnn._util.paths import field_of, owner_of
from jaxsnn.drivers import recording
from jaxsnn.drivers.recording import Record
from jaxsnn.drivers.simulation import Run, check_arguments, overflows_of
from jaxsnn.engine.feeds import Inputs
from jaxsnn.engine.lanes import Lane
from jaxsnn.engine.program import Program
from jaxsnn.engine.state import SIDES
from jaxsnn.network.network import Network
from jaxsnn.network.units import dt_of
from jaxsnn.quant.agreement import Columns
from jaxsnn.quant.configurations import Configurations
from jaxsnn.quant.real_values import chip_unit, real_trace

Measure = Callable[[Run], Mapping[str, Any]]
Traces = dict[str, np.ndarray]  # by path: [steps, configurations, *batch, neurons], the order in which they arrive

_RECORDED_BYTES = 2**24  # that a tile keeps of one arithmetic's run, unless one configuration needs more


class OwnMeasure:
    """A checked measure, and what a run must gather for it. The arguments are those of `sweep`."""

    def __init__(
        self,
        measure: Measure,
        net: Network,
        spike_dtypes: Mapping[str, np.dtype],
        inputs: Inputs,
        record: str | Record | Iterable[str | Record] | None,
        mean: str | Iterable[str],
    ) -> None:
        if not callable(measure):
            raise ValueError(f"measure is a {type(measure).__name__}; expected a function that takes a run")
        self.net, self.spike_dtypes, self.batch, self.steps = net, spike_dtypes, inputs.batch, inputs.steps
        _, self.records, self.watch = check_arguments(net, inputs, None, record, mean, None)
        for path, each in self.records.items():
            if each.form != "dense":
                raise ValueError(f"a sweep can't record {path!r} as {each.form}, since its measure runs under vmap")
        self.recorded_bytes = sum(
            math.prod(recording.shape_of(net, each, self.batch, self.steps)) * (1 if _is_spikes(path) else 8)
            for path, each in self.records.items()
        )
        self.check_memory(1)
        # It is traced once, so every tile gets the same function, even if that reads a global.
        traced, self.names = _trace(measure, self._probe())
        self._of_run = lambda run: jaxpr_as_fun(traced)(*jax.tree.leaves(run))
        of_runs = jax.vmap(self._of_run, (self._run(0, 1, 0, 0, 0),))
        # Counts and means are so small that compiling for them would take longer than all of the work.
        self._of_runs = parallel.jit(of_runs) if self.records else of_runs

    @property
    def tile_limit(self) -> int:
        return max(1, _RECORDED_BYTES // max(1, self.recorded_bytes))

    def check_memory(self, tile: int) -> None:
        # Every worker holds two runs, each of them as it was recorded, decoded and sent to the device.
        needed = 6 * len(parallel.workers()) * tile * self.recorded_bytes
        advice = "record fewer steps, samples or neurons, use mean=, or pass a smaller tile="
        memory.check_memory(needed, f"recording {', '.join(map(repr, self.records))}", advice)

    def describe(self) -> dict[str, Any]:
        """What the measure computes, and from what."""
        return identify(lambda run: dict(zip(self.names, self._of_run(run), strict=True)), self._probe())

    def empty_traces(self, configurations: int) -> Traces:
        """Room for one lane's traces."""
        traces = {}
        for path, record in self.records.items():
            shape = self.steps, configurations, *self.batch, recording.shape_of(self.net, record, (), self.steps)[-1]
            traces[path] = np.zeros(shape, self._dtype(path))
        return traces

    def columns(self, program: Program, lane: Lane, traces: Traces) -> Columns:
        """The measure of each configuration and sample of a finished lane: [configurations, *batch]."""
        leading = lane.state.batch
        runs = math.prod(leading)
        traces = {path: real_trace(program, path, x, self.watch.traces[path]) for path, x in traces.items()}

        def mean(path: str) -> np.ndarray:
            totals, resolution = lane.totals(path)
            return totals.astype(np.float64) * resolution * chip_unit(program, path) / self.steps

        batch = self._run(
            {name: x.astype(np.int64).reshape(runs, -1) for name, x in lane.counts.items()},
            {path: x.reshape(self.steps, runs, x.shape[-1]) for path, x in traces.items()},
            {path: mean(path).reshape(runs, -1) for path in self.watch.means},
            {name: x.reshape(runs) for name, x in overflows_of(lane.state).items()},
            {name: x.astype(np.float64).reshape(runs, -1) for name, x in lane.state.weights.items()},
        )
        return {name: np.asarray(x).reshape(leading) for name, x in zip(self.names, self._of_runs(batch), strict=True)}

    def _dtype(self, path: str) -> Any:
        return self.spike_dtypes[owner_of(path)] if _is_spikes(path) else np.float64

    def _run(self, counts: Any, traces: Any, means: Any, overflows: Any, weights: Any) -> Run:
        return Run(counts, traces, means, overflows, None, self.steps, dt_of(self.net), weights=weights)  # type: ignore[arg-type]

    def _probe(self) -> Run:
        """A run of fixed numbers, with the shapes and dtypes that a run has in every arithmetic."""
        sizes = self.net.sizes

        def reals(name: str, *shape: int) -> np.ndarray:
            return np.resize(probes(name, 61).T, shape)

        def counts(name: str, *shape: int) -> np.ndarray:
            return np.ceil(np.abs(reals(name, *shape))).astype(np.int64)

        plastic = {name: p for name, p in self.net.projections.items() if p.plastic}
        spiking = [name for name, p in self.net.populations.items() if p.output == "spikes"]
        traces = {p: reals(p, *recording.shape_of(self.net, r, (), self.steps)) for p, r in self.records.items()}
        return self._run(
            {name: counts(name, sizes[name]) for name in spiking},
            {path: (x > 0).astype(self._dtype(path)) if _is_spikes(path) else x for path, x in traces.items()},
            {path: reals(f"mean {path}", sizes[owner_of(path)]) for path in self.watch.means},
            {name: counts(name) for name in [*sizes, *(f"{p}.{side}" for p in plastic for side in SIDES)]},
            {name: reals(name, *p.weight_shape) for name, p in plastic.items()},
        )


def own_measures(measure: Measure, points: Configurations, record: Any, mean: Any) -> list[OwnMeasure]:
    """An `OwnMeasure` for each network. Those whose runs look alike to a measure share one, which is traced once."""
    by_look: dict[Hashable, OwnMeasure] = {}

    def for_network(net: Network) -> OwnMeasure:
        dtypes = points.spike_dtypes(net)
        plastic = tuple((name, p.weight_shape) for name, p in net.projections.items() if p.plastic)
        look = dt_of(net), tuple(dtypes.items()), plastic, tuple(net.sizes.items())
        if look not in by_look:
            by_look[look] = OwnMeasure(measure, net, dtypes, points.inputs[0], record, mean)
        return by_look[look]

    return list(map(for_network, points.networks))


def _is_spikes(path: str) -> bool:
    return field_of(path) == "spikes"


def _trace(measure: Measure, run: Run) -> tuple[Any, Sequence[str]]:
    """The measure's jaxpr, and the names of its outputs."""
    names: list[str] = []

    def outputs(run: Run) -> list[Any]:
        found = measure(run)
        if not isinstance(found, Mapping) or not found or not all(isinstance(name, str) for name in found):
            raise ValueError(f"measure returned a {type(found).__name__}; expected a dict of numbers by column name")
        for name, value in found.items():
            if shape := jnp.asarray(value).shape:
                raise ValueError(f"the measure {name!r} has shape {shape}; expected one number")
        names.extend(found)
        return list(map(jnp.asarray, found.values()))

    try:
        return jax.make_jaxpr(outputs)(run), names
    except KeyError as error:
        held = f"counts of {list(run.counts)}, traces of {list(run.traces)} and means of {list(run.means)}"
        raise ValueError(f"measure reads {error}, but its run has {held}; add paths with record= or mean=") from error
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        cause = type(error).__name__
        raise ValueError(f"measure runs under vmap, so it needs jax.numpy, and no `if` on a value ({cause})") from error
