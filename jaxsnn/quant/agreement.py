"""The three levels of agreement between two runs: spikes, rates and the decision."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsnn import checks
from jaxsnn.engine.lanes import Lane, Progress
from jaxsnn.engine.network import Network
from jaxsnn.engine.recording import check_path
from jaxsnn.engine.simulation import overflows_of

SATURATED_SHARE = 0.9
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Report:
    """How a run agrees with the float64 reference. For a batch, each measure is an array."""

    spikes_identical: Any  # every neuron of every population, at every step
    first_divergence: Any  # the first step that differs, or −1
    counts_identical: Any
    rate_correlation: Any  # of the per-neuron counts: 1 where equal, NaN where unequal and one side is constant
    same_decision: Any  # None where there is no decision
    silent: Any  # the reference has no spike
    saturated: Any  # the reference's neurons fire in 90% of the steps or more
    decision_tied: Any  # in either run
    overflows: Any
    decision: Any
    reference_decision: Any
    spike_count: Any
    reference_spike_count: Any
    overflows_in: dict[str, Any]  # by population and input
    counts: dict[str, np.ndarray]
    reference_counts: dict[str, np.ndarray]


def decision_path(net: Network, decision: str | None) -> str | None:
    """The variable whose highest mean decides. By default the output of the one population that no other hears."""
    if decision is None:
        heard = {p.source for p in net.projections.values() if p.source != p.target}
        outputs = [name for name in net.populations if name not in heard]
        if len(outputs) != 1:
            return None
        decision = outputs[0]
    if decision in net.populations:
        return f"{decision}.{net.populations[decision].output}"
    if "." not in str(decision):
        checks.one_of("decision", decision, net.populations)
    check_path(net, decision, "decision")
    return decision


def measure(end: Progress, decision: str | None, steps: Any) -> Columns:
    """The measures of a finished run whose first lane is the reference, and whose last is compared with it."""
    reference, lane = end.lanes[0], end.lanes[-1]
    none = np.zeros((*end.divergence.shape, 0), np.int32)
    expected, counts = (np.concatenate([none, *each.counts.values()], axis=-1) for each in (reference, lane))
    spikes = expected.sum(-1, dtype=np.int64)
    columns = {
        "spikes_identical": end.divergence < 0,
        "first_divergence": end.divergence.astype(np.int64),
        "counts_identical": (counts == expected).all(-1),
        "rate_correlation": rate_correlation(expected, counts),
        "silent": spikes == 0,
        "saturated": (spikes > 0) & (spikes >= SATURATED_SHARE * expected.shape[-1] * steps),
        "overflows": sum(overflows_of(lane.state).values()),
        "spike_count": counts.sum(-1, dtype=np.int64),
        "reference_spike_count": spikes,
    }
    if decision is not None:
        (wanted, wanted_tied), (chosen, tied) = (_decide(each, decision) for each in (reference, lane))
        columns |= {
            "same_decision": chosen == wanted,
            "decision_tied": tied | wanted_tied,
            "decision": chosen,
            "reference_decision": wanted,
        }
    return {name: np.asarray(column) for name, column in columns.items()}


def rate_correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Pearson's correlation along the last axis."""
    x, y = (counts - counts.sum(-1, keepdims=True) / max(1, counts.shape[-1]) for counts in (a, b))
    with np.errstate(invalid="ignore"):
        correlation = (x * y).sum(-1) / np.sqrt((x * x).sum(-1) * (y * y).sum(-1))
    return np.where((a == b).all(-1), 1.0, np.clip(correlation, -1, 1))


def summarize(table: Any, correlation: float = 0.99) -> dict[str, Any]:
    """The share of a sweep's rows that agree at each level, in percent, with and without the flagged rows."""

    def shares(rows: Any) -> dict[str, Any]:
        levels = {
            "spikes_identical": rows["spikes_identical"],
            "counts_identical": rows["counts_identical"],
            "rates_agree": rows["rate_correlation"] > correlation,
            **({"same_decision": rows["same_decision"]} if "same_decision" in rows else {}),
        }
        return {
            "rows": len(rows),
            **{name: 100 * level.mean() for name, level in levels.items()},
            "mean_rate_correlation": rows["rate_correlation"].mean(),
            "undefined_correlations": rows["rate_correlation"].isna().sum(),
            "overflows": rows["overflows"].sum(),
        }

    flags = table[[flag for flag in ("silent", "saturated", "decision_tied") if flag in table]]
    return {"all": shares(table), "unflagged": shares(table[~flags.any(axis=1)]), "flagged": flags.sum().to_dict()}


def _decide(lane: Lane, path: str) -> tuple[np.ndarray, np.ndarray]:
    totals, _ = lane.totals(path)
    return totals.argmax(-1), (totals == totals.max(-1, keepdims=True)).sum(-1) > 1
