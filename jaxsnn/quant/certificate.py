"""A guarantee, from one float64 run, that a fixed-point run has the same spikes."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from jaxsnn._util.paths import owner_of
from jaxsnn._util.reprs import short_repr
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.formats import MAX_FRACTION_BITS
from jaxsnn.arithmetic.intervals import FLOAT_BITS, REASONS, Interval
from jaxsnn.arithmetic.names import resolve_fixed
from jaxsnn.backends.job import check_request
from jaxsnn.engine.feeds import check_inputs
from jaxsnn.engine.lanes import Carry, Setup
from jaxsnn.network.network import Network, require_host
from jaxsnn.network.variables import decision_path
from jaxsnn.quant.agreement import Columns, all_neurons
from jaxsnn.quant.batches import run_batch
from jaxsnn.quant.divergence import place_of
from jaxsnn.quant.wording import listing, plain, verdict

CERTIFICATE_COLUMNS = ("certified", "fraction_bits", "failure_step", "decision_certified")
_EXPLANATIONS = {
    "overflow": "a value may leave the format's range",
    "threshold": "the error interval reaches the threshold",
}


@dataclass(frozen=True)
class Failure:
    """The first place at which the proof can't go on. The runs may still agree."""

    sample: int | None
    step: int
    population: str
    neuron: int
    reason: str  # "threshold" or "overflow"

    def __str__(self) -> str:
        return f"{place_of(self.sample, self.step, self.population, self.neuron)}: {_EXPLANATIONS[self.reason]}"


@dataclass(frozen=True)
class Certificate:
    """What `certify` guarantees for its inputs. For a batch it covers every sample. `print` it for a summary.

    Attributes:
        arithmetic: The name of the format.
        certified: The spikes equal those of float64, and nothing overflows.
        fraction_bits: So does every Qm.n with at least this n that doesn't overflow, under any rounding rule.
            None if no n up to 31 can be promised.
        failure: The sample, step, population and neuron at which the proof stops, with the reason; or None.
        decision_certified, decision_fraction_bits: The same two promises for the decision. None where there is none.
        silent: No neuron fired in any sample, so the proof says nothing about a network at work.
        samples: For a batch, arrays of [batch] by the names above, with NaN for no width, and "failure_step" or −1.
    """

    arithmetic: str
    certified: bool
    fraction_bits: int | None
    failure: Failure | None
    decision_certified: bool | None
    decision_fraction_bits: int | None
    silent: bool
    samples: Columns | None

    __repr__ = short_repr

    def __bool__(self) -> bool:
        return self.certified

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"samples": self.samples and plain(self.samples)}

    def __str__(self) -> str:
        def width(bits: int | None) -> str:
            return f"{bits} or more, if nothing overflows" if bits is not None else "none that fits 32 bits"

        each = self.samples or vars(self)
        lines = {
            "spikes certified": verdict(each["certified"]),
            "first failure": self.failure,
            "fraction bits": width(self.fraction_bits),
            "decision certified": verdict(each.get("decision_certified")),
        }
        if self.silent:
            lines["silent"] = "yes: no neuron fired, so this says nothing about inputs that make it fire"
        elif np.any(each.get("silent")):
            lines["silent"] = verdict(each["silent"])
        if self.decision_certified is not None and self.decision_fraction_bits != self.fraction_bits:
            lines["  its fraction bits"] = width(self.decision_fraction_bits)
        return listing(f"Certificate for {self.arithmetic}", lines)


def certify(
    net: Network,
    inputs: Any = None,
    arithmetic: str | Arithmetic = "Q16.16",
    *,
    decision: str | None = None,
    steps: int | None = None,
    lengths: Any = None,
    seed: Any = None,
    backend: str | None = None,
    chunk: int | None = None,
    progress: bool = False,
) -> Certificate:
    """Prove from one float64 run that `arithmetic` gives the same spikes on these inputs, or tell where that fails.

    Args:
        net: The network, not quantized.
        inputs: As in `simulate`: [steps, channels] or [batch, steps, channels], `Events`, `Poisson`, a dict, or None.
        arithmetic: "Qm.n" or a `Fixed`.
        decision: A population, whose output decides, or a variable such as "out.u". By default the one population
            that no other hears, if there is one.
        steps: How long to run, where no input tells.
        lengths: [batch] of each sample's own number of steps.
        seed: Of noise and stochastic rounding: one whole number, or [batch] of them.
        backend: "auto", "xla" or "kernel", as in `simulate`.
        chunk: The steps that are scheduled together, as in `simulate`.
        progress: Show a progress bar.

    Returns:
        A `Certificate`, which is true if the proof holds.

    Example:
        >>> net = snn.Network({"cell": snn.LIF(1, decay=0.9, bias=0.105)})
        >>> snn.certify(net, None, "Q16.16", steps=100).certified
        True
    """
    require_host("certify", net, inputs)
    interval = Interval(resolve_fixed(arithmetic))
    path = decision_path(net, decision)
    inputs = check_inputs(net, inputs, steps, seed)
    request = check_request(backend, chunk)
    label = "Certifying" if progress else None
    found = run_batch(net, inputs, [interval], measure_certificate, request, mean=path, lengths=lengths, label=label)
    found = {name: np.atleast_1d(column) for name, column in found.items()}
    step, population, neuron, reason = (found[f"failure_{key}"] for key in ("step", "population", "neuron", "reason"))
    failure, first = None, int(np.where(step < 0, np.inf, step).argmin())
    if step[first] >= 0:
        place = int(step[first]), str(population[first]), int(neuron[first]), REASONS[reason[first]]
        failure = Failure(first if inputs.batch else None, *place)

    def width(name: str) -> int | None:
        return None if name not in found or np.isnan(found[name]).any() else int(found[name].max())

    kept = [name for name in (*CERTIFICATE_COLUMNS, "decision_fraction_bits", "silent") if name in found]
    return Certificate(
        str(interval.fixed),
        failure is None,
        width("fraction_bits"),
        failure,
        None if path is None else bool(found["decision_certified"].all()),
        width("decision_fraction_bits"),
        bool(found["silent"].all()),
        {name: found[name] for name in kept} if inputs.batch else None,
    )


def measure_certificate(setup: Setup, end: Carry, steps: Any) -> Columns:
    """The verdicts of a finished run in `Interval`."""
    (lane,), names = end.lanes, [name for group in setup.programs[0].groups for name in group.populations]
    tallies = [lane.state.tallies[name] for name in names]
    failures, neurons = (np.stack([pick(t["failure"], -1) for t in tallies]) for pick in (np.min, np.argmin))
    step, reason = np.divmod(failures.min(0).astype(np.int64), len(REASONS))
    population = failures.argmin(0)
    demand = np.max([t["demand"].max(-1) for t in tallies], axis=0)
    certified = step >= steps
    columns = {
        "certified": certified,
        "fraction_bits": _fraction_bits(demand),
        "failure_step": np.where(certified, -1, step),
        "failure_population": np.array(names)[population],
        "failure_neuron": np.take_along_axis(neurons, population[None], 0)[0],
        "failure_reason": reason,
        "silent": all_neurons(lane.counts).sum(-1) == 0 if lane.counts else np.zeros_like(certified),
    }
    for path in setup.watch.means:
        if not path.endswith(".spikes"):
            resolution = setup.programs[0].arithmetic.fixed.at(owner_of(path)).state.resolution  # type: ignore[attr-defined]
            clear, own = _decision_gap(lane.totals(path)[0], resolution, int(np.max(end.step)))
            certified, demand = certified & clear, np.maximum(demand, own)
        columns |= {"decision_certified": certified, "decision_fraction_bits": _fraction_bits(demand)}
    return {name: np.asarray(column) for name, column in columns.items()}


def _decision_gap(sums: np.ndarray, resolution: float, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Whether the highest sum stays the highest in both runs, and the 2ⁿ that any format needs for that."""
    value, size, error, radius, worst = np.split(np.asarray(sums), 5, axis=-1)
    round_off = (steps + 2) * 2.0**-51
    centre = value + error * resolution
    radius = radius * resolution * (1 + round_off) + (size + np.abs(error) * resolution) * round_off
    worst = worst * (1 + round_off) + size * round_off * 2.0**FLOAT_BITS
    winner = value.argmax(-1)[..., None]
    rivals = np.arange(value.shape[-1]) != winner

    def best(of: np.ndarray) -> np.ndarray:
        return np.take_along_axis(of, winner, -1)

    with np.errstate(divide="ignore", invalid="ignore"):
        demand = np.where(rivals, (best(worst) + worst) / (best(value) - value), 0).max(-1)
        return (~rivals | (best(centre - radius) > centre + radius)).all(-1) & (demand < 2.0**FLOAT_BITS), demand


def _fraction_bits(demand: np.ndarray) -> np.ndarray:
    """The least n with 2ⁿ above `demand`, or NaN where no format has it."""
    return np.where(demand < 2.0**MAX_FRACTION_BITS, np.maximum(0, np.frexp(demand)[1]), np.nan)
