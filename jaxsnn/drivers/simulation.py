"""Running a network: `init`, `step` and `simulate`. All three work inside jit, vmap and grad."""

import math
from collections.abc import Iterable
from dataclasses import field
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.console import progress_bar
from jaxsnn._util.paths import field_of, owner_of
from jaxsnn._util.pytree import Node, array_module, evolve, is_traced, on_host, static
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.backends.job import Request, check_request
from jaxsnn.drivers import host, recording, traced
from jaxsnn.drivers.recording import Record
from jaxsnn.drivers.segments import Segment
from jaxsnn.engine import lanes
from jaxsnn.engine import state as states
from jaxsnn.engine.encoding import arithmetic_for, encode
from jaxsnn.engine.feeds import Inputs, check_inputs, check_seed, kind_for, widen
from jaxsnn.engine.state import State
from jaxsnn.network.network import Network
from jaxsnn.network.poisson import Poisson
from jaxsnn.network.units import dt_of
from jaxsnn.network.variables import check_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_VAST_HISTORY = 2**20


class Run(Node):
    """What one call of `simulate` gave. A batch of inputs adds a first axis to every array.

    Attributes:
        counts: By spiking population, the spikes of each neuron: [neurons].
        traces: By recorded path, [steps, neurons] in the arithmetic's own values, which are words in fixed point.
        means: By path, each neuron's mean over the steps as a real number: [neurons].
        overflows_in: By population and input, how often a value left the format's range.
        state: Where the run ended, to carry on from.
        steps: How long it ran.
        dt: The length of a step in ms, or None if no model of the network has one.
        lengths: As given to `simulate`: [batch], or None.
        recorded_neurons: By path, the indices behind the columns of each trace that has only some neurons.
        weights: By plastic projection, the weights at the end as real numbers: [edges].
    """

    counts: dict[str, Any]
    traces: dict[str, Any]
    means: dict[str, Any]
    overflows_in: dict[str, Any]
    state: State
    steps: int = static()
    dt: float | None = static(default=None)
    lengths: Any = None
    recorded_neurons: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, Any] = field(default_factory=dict)

    @property
    def overflows(self) -> Any:
        """How often a value left the format's range."""
        return _total(array_module(self.overflows_in).stack(list(self.overflows_in.values()), axis=-1))

    def plot(self, dt: float | None = None, *, sample: int = 0, title: str | None = None) -> "Figure":
        """Draw what was recorded: a raster for spikes, and for other variables the first five neurons, as real numbers.

        Args:
            dt: The length of a step in ms, by default that of the models. Without either, time is in steps.
            sample: Which one of a batch.
            title: By default the arithmetic.

        Returns:
            A matplotlib `Figure`, with a panel per path. A notebook shows it, and `savefig` writes it.

        Example:
            >>> net = snn.Network({"n": snn.LIF(3, bias=[0.1, 0.2, 0.3])})
            >>> figure = snn.simulate(net, steps=50, record=["n.spikes", "n.v"]).plot(dt=0.5)
            >>> [axis.get_ylabel() for axis in figure.axes]
            ['n neuron', 'n.v']
        """
        from jaxsnn.plots.raster import plot_run

        return plot_run(self, self.dt if dt is None else dt, sample, title)


def simulate(
    net: Network,
    inputs: Any = None,
    arithmetic: str | Arithmetic | None = None,
    *,
    steps: int | None = None,
    state: State | None = None,
    record: str | Record | Iterable[str | Record] | None = None,
    mean: str | Iterable[str] = (),
    lengths: Any = None,
    seed: Any = None,
    backend: str | None = None,
    chunk: int | None = None,
    progress: bool = False,
) -> Run:
    """Run a network. It is a pure function, so it also works inside jit, vmap and grad.

    Args:
        net: The network.
        inputs: [steps, channels] or [batch, steps, channels] of booleans, counts or real values; `Events`;
            a `Poisson` encoder; a dict of those, by input name; or None.
        arithmetic: "float32", "float64", "Qm.n", a `Fixed` or a `Float`. By default that of the
            state or of a quantized network, else float32.
        steps: How long to run, where no input tells.
        state: Where to carry on from: `run.state`, or the result of `init`.
        record: Paths such as "out.spikes" and "out.v", or `Record`s.
        mean: Paths to average over the steps, without recording them.
        lengths: [batch] of each sample's own number of steps. Later steps are left out of counts and means.
        seed: Of noise and stochastic rounding: one whole number, or [batch] of them. By default the state's, else 0.
            A `Poisson` input has its own. The copies of a vmap draw the same unless their seeds differ.
        backend: "auto", "xla" or "kernel". By default $JAXSNN_BACKEND, else "auto". `explain` tells what it chooses.
        chunk: The steps that are scheduled and checkpointed together. Like `backend`, it changes no fixed-point result.
        progress: Show a progress bar, outside transformations.

    Returns:
        A `Run`. Outside transformations it holds NumPy arrays, spikes are booleans and counts are integers.
        Inside, a float arithmetic gives spikes and counts as floats, so that gradients pass.

    Example:
        >>> net = snn.Network({"cell": snn.LIF(1, decay=0.9, bias=0.3)})
        >>> run = snn.simulate(net, None, "Q16.16", steps=5, record="cell.u")
        >>> run.counts["cell"].tolist(), run.traces["cell.u"].ravel().tolist()
        ([1], [19661, 37355, 53280, 67612, 19661])
    """
    arithmetic = arithmetic_for(net, getattr(state, "arithmetic", None) if arithmetic is None else arithmetic)
    request = check_request(backend, chunk)
    with arithmetic.precision():
        inputs, records, watch = check_arguments(
            net, check_inputs(net, inputs, steps, seed), steps, record, mean, lengths, getattr(state, "batch", ())
        )
        shapes = {path: recording.shape_of(net, r, inputs.batch, inputs.steps) for path, r in records.items()}
        pure = not on_host() or is_traced((net, inputs, state, watch))
        running = arithmetic if pure else arithmetic.without_gradients()
        dt, net = dt_of(net), encode(net, running)
        sizes = {p: math.prod(shapes[p]) * _itemsize(p, net, running) for p, r in records.items() if r.form == "dense"}
        recording.check_memory(sizes)
        setup, start = lanes.prepare([net], inputs, watch, state)
        clock = start.lanes[0].state.clock
        if not is_traced(clock) and int(clock) + inputs.steps > checks.INT32_MAX:
            raise ValueError(f"the clock would pass {checks.INT32_MAX:,} steps")
        if pure:
            end, traces = _run_traced(setup, start, inputs.steps, request, records)
        else:
            recorders = {path: recording.Recorder(records[path], shapes[path]) for path in records}
            end, traces = _run_on_host(setup, start, inputs.steps, request, recorders, progress)
        return _result(net, end.lanes[0], state, traces, watch, inputs.steps, arithmetic, dt)


def init(
    net: Network,
    arithmetic: str | Arithmetic | None = None,
    *,
    batch: int | None = None,
    input_dtype: Any = bool,
    seed: Any = None,
) -> State:
    """The state before the first step.

    Args:
        net: The network.
        arithmetic: As in `simulate`.
        batch: The number of samples. By default one, with no batch axis.
        seed: As in `simulate`.
        input_dtype: The state holds the past of an input that has a delay, and widens it as other dtypes arrive.
            The carry of a `lax.scan` can't change, so there give the inputs' dtype from the start.

    Returns:
        A `State`, for `step` or `simulate`.
    """
    arithmetic = arithmetic_for(net, arithmetic)
    with arithmetic.precision():
        shape = () if batch is None else (checks.whole_number("batch", batch, low=1),)
        key = Inputs({}, 1, shape, check_seed(seed, shape)).key
        state = states.start(encode(net, arithmetic), arithmetic, shape, shape, key)
        delayed = [(name, ring) for name, ring in state.history.items() if name not in net.populations]
        widened = {
            name: evolve(ring, rows=widen(ring.rows, kind_for(input_dtype), arithmetic.at(name)))
            for name, ring in delayed
        }
        return evolve(state, history=state.history | widened)


def step(
    net: Network,
    state: State,
    inputs: Any = None,
    arithmetic: str | Arithmetic | None = None,
    *,
    backend: str | None = None,
) -> tuple[State, dict[str, Any]]:
    """Take one step, for a closed loop.

    Args:
        net: The network.
        state: From `init`, or from the step before.
        inputs: [channels] or [batch, channels], a `Poisson` encoder, a dict of those, or None.
        arithmetic: By default the one that the state was made for.
        backend: As in `simulate`.

    Returns:
        The next state, and each population's output by name: [neurons] or [batch, neurons].

    Example:
        >>> net = snn.Network({"n": snn.LIF(2)}, {"in": snn.Dense("input", "n", [[1.0, 0.5]])})
        >>> state, outputs = snn.step(net, snn.init(net), [True])
        >>> outputs["n"].tolist()
        [True, False]
    """
    outputs = {name: f"{name}.{p.output}" for name, p in net.populations.items()}
    inputs = jax.tree.map(
        lambda x: x if isinstance(x, Poisson) else array_module(x).asarray(x)[..., None, :],
        inputs,
        is_leaf=lambda x: isinstance(x, list | tuple | Poisson),
    )
    run = simulate(net, inputs, arithmetic, steps=1, state=state, record=outputs.values(), backend=backend)
    return run.state, {name: run.traces[path][..., 0, :] for name, path in outputs.items()}


def check_arguments(
    net: Network, inputs: Any, steps: int | None, record: Any, mean: Any, lengths: Any, batch: tuple[int, ...] = ()
) -> tuple[Inputs, dict[str, Record], lanes.Watch]:
    """What `simulate` is given, checked. `batch` is the state's, for inputs that have none."""
    inputs = check_inputs(net, inputs, steps)
    inputs = evolve(inputs, batch=inputs.batch or batch)
    records = recording.check_records(net, record)
    traces = {path: each.neurons for path, each in records.items()}
    return inputs, records, lanes.Watch(traces, _check_means(net, mean), check_lengths(lengths, inputs))


def check_lengths(lengths: Any, inputs: Inputs) -> Any:
    if lengths is None:
        return None
    lengths = checks.whole_numbers("lengths", lengths, inputs.steps)
    if lengths.shape != inputs.batch:
        raise ValueError(f"lengths has shape {lengths.shape}; expected {inputs.batch}, one per sample")
    return lengths


def _check_means(net: Network, mean: str | Iterable[str]) -> tuple[str, ...]:
    paths = [mean] if isinstance(mean, str) else list(mean)
    for path in paths:
        check_path(net, path, "mean")
    return tuple(sorted(set(paths)))


def _itemsize(path: str, net: Network, arithmetic: Arithmetic) -> int:
    if not path.endswith(".spikes"):
        return arithmetic.observe(arithmetic.encode(np.zeros(()))).dtype.itemsize
    return arithmetic.dtype_of_spikes(net.populations[owner_of(path)].count_dtype).itemsize


def _run_traced(
    setup: lanes.Setup, start: lanes.Carry, steps: int, request: Request, records: dict[str, Record]
) -> tuple[lanes.Carry, dict[str, Any]]:
    for path, record in records.items():
        if record.form != "dense":
            raise ValueError(f"{path!r} can't be recorded as {record.form} inside jit, vmap or grad; record it densely")
    end, (traces,) = traced.run(setup, start, steps, request)
    return end, {path: jnp.moveaxis(trace, 0, -2) for path, trace in traces.items()}


def _run_on_host(
    setup: lanes.Setup,
    start: lanes.Carry,
    steps: int,
    request: Request,
    recorders: dict[str, recording.Recorder],
    show: bool,
) -> tuple[lanes.Carry, dict[str, Any]]:
    with progress_bar("Simulating", steps, show) as tick:

        def on_segment(segment: Segment) -> None:
            for path, trace in segment.recorded[0].items():
                recorders[path].add(segment.start, np.asarray(trace)[: segment.steps], segment.columns.get(path))
            tick(segment.steps)

        end = host.drive(setup, start, steps, request, on_segment)
    return end, {path: recorder.result() for path, recorder in recorders.items()}


def _result(
    net: Network,
    lane: lanes.Lane,
    before: State | None,
    traces: dict[str, Any],
    watch: lanes.Watch,
    steps: int,
    arithmetic: Arithmetic,
    dt: float | None,
) -> Run:
    means = {}
    for path in watch.means:
        totals, unit = lane.totals(path)
        if field_of(path) != "spikes":
            unit = unit * arithmetic.unit(net.populations[owner_of(path)].operands)
        taken = steps if watch.lengths is None else array_module(watch.lengths).maximum(watch.lengths, 1)[..., None]
        xp, dtype = array_module(totals, taken, unit), totals.dtype if totals.dtype.kind == "f" else float
        means[path] = xp.asarray(totals, dtype) * unit / xp.asarray(taken, dtype)
    overflows = overflows_of(lane.state)
    if before is not None:
        overflows = {
            name: count - earlier
            for (name, count), earlier in zip(overflows.items(), overflows_of(before).values(), strict=True)
        }
    # A state like `init`'s can be the carry of a user's scan, but a vast delay buffer is better left boolean.
    vast = sum(past.size for past in jax.tree.leaves(lane.state.history)) > _VAST_HISTORY
    state = (
        evolve(lane.state, arithmetic=arithmetic) if vast else states.adopted(lane.state, net.populations, arithmetic)
    )
    recorded_neurons = {path: neurons for path, neurons in watch.traces.items() if neurons is not None}
    return Run(lane.counts, traces, means, overflows, state, steps, dt, watch.lengths, recorded_neurons, state.weights)


def overflows_of(state: State) -> dict[str, Any]:
    """The overflows since the start, by population and input."""
    leading = jax.tree.leaves(state.variables)[0].shape[:-1]
    return {
        name: _total(tallies.get("overflows", np.zeros((*leading, 1), np.int32)))
        for name, tallies in sorted(state.all_tallies.items())
    }


def _total(counts: Any) -> Any:
    if not is_traced(counts):
        return np.sum(np.asarray(counts), axis=-1, dtype=np.int64)
    # Traced totals are int32, and stop at the top rather than wrap.
    return jnp.where(jnp.sum(counts, -1, jnp.float32) < 2e9, jnp.sum(counts, -1, jnp.int32), checks.INT32_MAX)
