"""The three levels of agreement between two runs: spikes, rates and the decision."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.reprs import short_repr
from jaxsnn.drivers.simulation import overflows_of
from jaxsnn.engine.lanes import Carry, Lane, Setup
from jaxsnn.engine.program import Program
from jaxsnn.quant.divergence import Divergence, Replay
from jaxsnn.quant.real_values import chip_unit
from jaxsnn.quant.rounded_away import Counts, rounded_to_one, rounded_to_zero
from jaxsnn.quant.wording import counted, listing, plain, spread, verdict

FLAGS = ("silent", "saturated", "decision_tied")  # they mark agreement that says little
_SATURATED_SHARE = 0.9
_AGREEING_CORRELATION = 0.99
_PREDICTORS = ("m_min", "E_accum", "R", "one_minus_cv", "count_conservation", "fragile_share", "count_deviation")
_PER_NEURON = ("counts", "reference_counts", "neuron_margins", "neuron_R")

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Report:
    """How a run agrees with the float64 reference, as `compare` gives it. `print` it for a summary.

    Each measure is one value, or [batch] for a batch. Those from `m_min` on are None without `margins=True`, and
    docs/certificate.md defines them.

    Attributes:
        spikes_identical: Every neuron of every population agrees at every step.
        first_divergence: The first step that differs, or −1.
        counts_identical: Each neuron has the same number of spikes.
        rate_correlation: Of the neurons' counts: 1 where equal, NaN where unequal and one side is constant.
        same_decision: None where there is no decision.
        silent: The reference has no spike.
        saturated: The reference has 90% or more of the spikes that its neurons could fire.
        decision_tied: The highest mean is shared, in either run.
        overflows: How often a value left the format's range.
        decision, reference_decision: The neuron with the highest mean, in each run.
        spike_count, reference_spike_count: All spikes of each run.
        overflows_in: The overflows by population and input.
        counts, reference_counts: By spiking population, each neuron's spikes: [*batch, neurons].
        arithmetic: The name of the one that was compared with float64.
        m_min, E_accum, R, one_minus_cv, count_conservation, fragile_share, count_deviation: Predictors of
            agreement, from how near the neurons came to their thresholds.
        neuron_margins, neuron_R: Two of those for each neuron, by spiking population: [*batch, neurons].
    """

    spikes_identical: Any
    first_divergence: Any
    counts_identical: Any
    rate_correlation: Any
    same_decision: Any
    silent: Any
    saturated: Any
    decision_tied: Any
    overflows: Any
    decision: Any
    reference_decision: Any
    spike_count: Any
    reference_spike_count: Any
    overflows_in: dict[str, Any]
    counts: dict[str, np.ndarray]
    reference_counts: dict[str, np.ndarray]
    arithmetic: str
    m_min: Any
    E_accum: Any
    R: Any
    one_minus_cv: Any
    count_conservation: Any
    fragile_share: Any
    count_deviation: Any
    neuron_margins: Any
    neuron_R: Any
    _replay: Replay = field(repr=False, compare=False)

    __repr__ = short_repr

    @property
    def rounded_to_zero(self) -> Counts:
        """The weights and operands that the format turns to 0: by path, their `count`, `of` how many were not 0."""
        return rounded_to_zero(self._replay.net, self._replay.arithmetic)

    @property
    def rounded_to_one(self) -> Counts:
        """The decays and other coefficients that the format turns to 1: their `count`, `of` how many were below 1."""
        return rounded_to_one(self._replay.net, self._replay.arithmetic)

    def divergence(self, sample: int | None = None) -> Divergence | None:
        """Where the spikes first differ, in one `sample` or in the batch; None if they never do.

        It replays that sample up to there, so the inputs must not have been changed since.
        """
        steps = np.atleast_1d(self.first_divergence)
        if sample is None:
            sample = int(np.where(steps < 0, np.inf, steps).argmin())
        step = int(steps[checks.whole_number("sample", sample, high=len(steps) - 1)])
        return None if step < 0 else self._replay(sample if np.ndim(self.first_divergence) else None, step)

    def as_dict(self) -> dict[str, Any]:
        """The measures as plain numbers, or lists for a batch, and the first `divergence`. Nothing per neuron."""
        skipped = ("_replay", *_PER_NEURON, *(_PREDICTORS if self.m_min is None else ()))
        measures = {name: value for name, value in vars(self).items() if name not in skipped}
        found = self.divergence()
        rounded = {"rounded_to_zero": self.rounded_to_zero, "rounded_to_one": self.rounded_to_one}
        return plain(measures) | rounded | {"divergence": found and found.as_dict()}

    def __str__(self) -> str:
        overflows = ", ".join(f"{np.sum(n):,} in {name!r}" for name, n in self.overflows_in.items() if np.any(n))
        lines = {
            "spikes identical": verdict(self.spikes_identical),
            "first divergence": self.divergence(),
            "counts identical": verdict(self.counts_identical),
            "spikes": f"{np.sum(self.spike_count):,} against {np.sum(self.reference_spike_count):,}",
            "rate correlation": spread(self.rate_correlation, ".6f"),
            "same decision": verdict(self.same_decision),
            "overflows": overflows or 0,
            "rounded to 0": counted(self.rounded_to_zero),
            "rounded to 1": counted(self.rounded_to_one),
            **{name: spread(vars(self)[name]) for name in ("m_min", "E_accum", "R")},
            "1 − CV of margins": spread(self.one_minus_cv),
            "count conservation": spread(self.count_conservation, ".6f"),
            **{flag.replace("_", " "): verdict(vars(self)[flag]) for flag in FLAGS if np.any(vars(self)[flag])},
        }
        return listing(f"{self.arithmetic} against float64", lines)


def measure(setup: Setup, end: Carry, decision: str | None, steps: Any) -> Columns:
    """The measures of a finished run whose first lane is the reference, and whose last is compared with it."""
    reference, lane = end.lanes[0], end.lanes[-1]
    no_neurons = {"": np.zeros((*end.divergence.shape, 0), np.int32)}  # for a network that has no spiking ones
    expected, counts = (all_neurons(each.counts or no_neurons) for each in (reference, lane))
    spikes, populations = expected.sum(-1, dtype=np.int64), setup.programs[0].populations
    most_in_a_step = sum(populations[name].size * populations[name].model.most_spikes for name in reference.counts)
    columns = {
        "spikes_identical": end.divergence < 0,
        "first_divergence": end.divergence.astype(np.int64),
        "counts_identical": (counts == expected).all(-1),
        "rate_correlation": rate_correlation(expected, counts),
        "silent": spikes == 0,
        "saturated": (spikes > 0) & (spikes >= _SATURATED_SHARE * most_in_a_step * steps),
        "overflows": sum(overflows_of(lane.state).values()),
        "spike_count": counts.sum(-1, dtype=np.int64),
        "reference_spike_count": spikes,
    }
    if decision is not None:
        wanted, wanted_tied = _decide(setup.programs[0], reference, decision)
        chosen, tied = _decide(setup.programs[-1], lane, decision)
        columns |= {
            "same_decision": chosen == wanted,
            "decision_tied": tied | wanted_tied,
            "decision": chosen,
            "reference_decision": wanted,
        }
    return {name: np.asarray(column) for name, column in columns.items()}


def all_neurons(by_population: Mapping[str, np.ndarray]) -> np.ndarray:
    """The populations end to end along the last axis, in the order of their names."""
    return np.concatenate([by_population[name] for name in sorted(by_population)], axis=-1)


def rate_correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Pearson's correlation along the last axis."""
    x, y = (counts - counts.sum(-1, keepdims=True) / max(1, counts.shape[-1]) for counts in (a, b))
    with np.errstate(invalid="ignore"):
        correlation = (x * y).sum(-1) / np.sqrt((x * x).sum(-1) * (y * y).sum(-1))
    return np.where((a == b).all(-1), 1.0, np.clip(correlation, -1, 1))


def summarize(table: Any) -> dict[str, Any]:
    """The share of a sweep's rows that agree at each level, in percent, with and without the flagged rows."""

    def shares(rows: Any) -> dict[str, Any]:
        levels = {
            "spikes_identical": rows["spikes_identical"],
            "counts_identical": rows["counts_identical"],
            "rates_agree": rows["rate_correlation"] > _AGREEING_CORRELATION,
            **({"same_decision": rows["same_decision"]} if "same_decision" in rows else {}),
        }
        return {
            "rows": len(rows),
            **{name: 100 * level.mean() for name, level in levels.items()},
            "mean_rate_correlation": rows["rate_correlation"].mean(),
            "undefined_correlations": rows["rate_correlation"].isna().sum(),
            "overflows": rows["overflows"].sum(),
        }

    flags = table[[flag for flag in FLAGS if flag in table]]
    return {"all": shares(table), "unflagged": shares(table[~flags.any(axis=1)]), "flagged": flags.sum().to_dict()}


def _decide(program: Program, lane: Lane, path: str) -> tuple[np.ndarray, np.ndarray]:
    """The neuron with the highest total, and whether another has the same. Sums of words stay exact integers."""
    totals = lane.totals(path)[0] * chip_unit(program, path)
    return totals.argmax(-1), (totals == totals.max(-1, keepdims=True)).sum(-1) > 1
