"""A classifier's accuracy in float64 and in fixed point, and how the two runs agree, over a data set."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxsnn._util.reprs import short_repr
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.names import resolve
from jaxsnn.engine.feeds import check_inputs
from jaxsnn.network.network import Network, require_host
from jaxsnn.network.variables import decision_path
from jaxsnn.quant.agreement import FLAGS, Report, summarize
from jaxsnn.quant.comparison import compare
from jaxsnn.quant.costs import Cost, cost_of_run
from jaxsnn.quant.labelled import check_labelled

_LEVELS = ("spikes_identical", "counts_identical", "rate_correlation", "same_decision", "overflows")


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found. Accuracies, agreements and flags are percentages of the samples.

    Attributes:
        samples: How many there were.
        accuracy_float64, accuracy_fixed: The decision is the label, in each run.
        same_decision, counts_identical, spikes_identical: The two runs agree at that level, as in `Report`.
        rates_agree: The rate correlation is above 0.99.
        mean_rate_correlation: Its mean over the samples where it is defined.
        silent, saturated, decision_tied: The flags of `Report`, which mark agreement that says little.
        overflows: How often a value left the format's range, in all samples.
        overflows_in: The same by population and input.
        cost: The memory, and the spikes and synaptic operations per sample, of the run in the format: a `Cost`.
        report: The `Report`, with each measure for each sample: [samples].
    """

    samples: int
    accuracy_float64: float
    accuracy_fixed: float
    same_decision: float
    rates_agree: float
    counts_identical: float
    spikes_identical: float
    mean_rate_correlation: float
    silent: float
    saturated: float
    decision_tied: float
    overflows: int
    overflows_in: dict[str, int]
    cost: Cost
    report: Report = field(repr=False)

    __repr__ = short_repr

    def row(self) -> dict[str, Any]:
        """The numbers as one row of a table."""
        numbers = {name: value for name, value in vars(self).items() if name not in ("overflows_in", "cost", "report")}
        return numbers | {f"overflows_{name}": n for name, n in self.overflows_in.items()} | self.cost.as_dict()


def evaluate(
    net: Network,
    inputs: Any,
    labels: Any,
    arithmetic: str | Arithmetic = "Q16.16",
    *,
    decision: str | None = None,
    steps: int | None = None,
    **options: Any,
) -> Evaluation:
    """Classify a batch of any size in float64 and in `arithmetic`.

    Args:
        net: The network, not quantized.
        inputs: [samples, steps, channels], or any other batch that `simulate` takes.
        labels: [samples] of each sample's right output neuron.
        arithmetic: "Qm.n", a `Fixed`, or "float32".
        decision: A population, whose output decides, or a variable such as "out.u". By default the one population
            that no other hears, if there is one.
        steps: How long to run, where no input tells.
        **options: `margins`, `lengths`, `seed`, `backend`, `chunk` and `progress`, as in `compare`.

    Returns:
        An `Evaluation`: both accuracies, how the runs agree, and the cost.

    Example:
        >>> net = snn.Network({"out": snn.LIF(2)}, {"in": snn.Dense("input", "out", np.eye(2))})
        >>> inputs = np.eye(2, dtype=bool)[:, None].repeat(10, axis=1)
        >>> snn.evaluate(net, inputs, [0, 1], "Q8.8").accuracy_fixed
        100.0
    """
    require_host("evaluate", net, inputs)
    path = decision_path(net, decision)
    inputs = check_inputs(net, inputs, steps, options.get("seed"))
    _, labels, lengths = check_labelled(net, inputs, labels, path, options.get("lengths"))
    report = compare(net, inputs, arithmetic, decision=path, **options)
    shares = summarize(pd.DataFrame({name: getattr(report, name) for name in _LEVELS + FLAGS}))["all"]
    agreement = ("same_decision", "rates_agree", "counts_identical", "spikes_identical", "mean_rate_correlation")
    return Evaluation(
        samples=len(labels),
        accuracy_float64=_percent(report.reference_decision == labels),
        accuracy_fixed=_percent(report.decision == labels),
        **{name: float(shares[name]) for name in agreement},
        **{name: _percent(getattr(report, name)) for name in FLAGS},
        overflows=int(shares["overflows"]),
        overflows_in={name: int(counts.sum()) for name, counts in report.overflows_in.items()},
        cost=cost_of_run(net, inputs, resolve(arithmetic), report.counts, lengths, options.get("backend")),
        report=report,
    )


def _percent(flags: np.ndarray) -> float:
    return 100 * float(flags.mean())
