"""The narrowest Qm.n that keeps a network's spikes, rates or decisions, found by running each width."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import pandas as pd

from jaxsnn._util import checks
from jaxsnn._util.console import progress_bar
from jaxsnn._util.reprs import short_repr
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.watchers import Ranges
from jaxsnn.backends.job import check_request
from jaxsnn.backends.plan import shares_program
from jaxsnn.engine.feeds import check_inputs
from jaxsnn.engine.lanes import Carry, Setup
from jaxsnn.network.network import Network, require_host
from jaxsnn.network.variables import decision_path
from jaxsnn.quant.accumulators import accumulator_bits
from jaxsnn.quant.agreement import measure
from jaxsnn.quant.batches import run_batch
from jaxsnn.quant.comparison import compare_lanes, lanes_for
from jaxsnn.quant.compression import Compression, compress
from jaxsnn.quant.labelled import check_labelled
from jaxsnn.quant.margins import require_spikes
from jaxsnn.quant.wording import listing, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVELS = ("spikes", "rates", "decisions")
_WORD = 32
_IN_A_ROW = 3  # the search ends when this many widths in a row pass


@dataclass(frozen=True)
class WordLengths:
    """What `find_bits` found. `print` it for a summary, or `plot` it.

    Attributes:
        keep: The level that was asked for: "spikes", "rates" or "decisions".
        format: The narrowest `Fixed` that passed, or None.
        accumulator_bits: The width that a neuron's summed input needs in that format.
        narrowest: For each level, the name of the narrowest among the formats that were run, or None.
        reasons: For each level that has no such format, why.
        required: For each level, the share of samples that it needs.
        correlation: What a sample's rate correlation had to exceed.
        state_range: The lowest and the highest state of the float64 run.
        table: A row per format, with the share of samples that keep each level.
        silent: The float64 run gave nothing to keep, so no format is recommended.
        silent_populations: Those that never fired in the float64 run.
    """

    keep: str
    format: Fixed | None
    accumulator_bits: int | None
    narrowest: dict[str, str | None]
    reasons: dict[str, str]
    required: dict[str, float]
    correlation: float
    state_range: tuple[float, float]
    table: pd.DataFrame
    silent: bool
    silent_populations: tuple[str, ...]

    __repr__ = short_repr

    def plot(self) -> "Figure":
        """Agreement against word length."""
        from jaxsnn.plots.word_lengths import plot_word_lengths

        title = f"The narrowest format that keeps the {self.keep}: {self.format or 'none of these'}"
        return plot_word_lengths(self.table, self.correlation, self.narrowest[self.keep], title)

    def as_dict(self) -> dict[str, Any]:
        found = {name: value for name, value in vars(self).items() if name != "table"}
        rows = [plain(row) for row in self.table.to_dict("records")]
        return found | {
            "format": self.narrowest[self.keep],
            "state_range": list(self.state_range),
            "table": rows,
            "silent_populations": list(self.silent_populations),
        }

    def __str__(self) -> str:
        lines: dict[str, Any] = {"why": self.reasons.get(self.keep)}
        lines["state range"] = "{:.4g} to {:.4g}".format(*self.state_range)
        if self.format is not None:
            wider = self.table[self.table["fraction_bits"] > self.format.state.fraction_bits]
            lines["accumulator"] = f"{self.accumulator_bits} bits"
            lines["wider, yet failing"] = ", ".join(wider["format"][~wider["passed"]]) or None
        for level, name in self.narrowest.items():
            if level != self.keep and not self.silent:
                lines[f"for {level}"] = name or f"none of these: {self.reasons[level]}"
        lines["silent populations"] = ", ".join(map(repr, self.silent_populations)) or None
        if self.silent:
            title = "No format is recommended: in float64 the network or its output is silent on these inputs"
            return listing(title, lines)
        answer = "none of these" if self.format is None else f"{self.format}, {self.format.state.bits} bits"
        table = self.table.drop(columns=["integer_bits", "fraction_bits"]).to_string(index=False, float_format="%.4f")
        return f"{table}\n\n" + listing(f"The narrowest format that keeps the {self.keep}: {answer}", lines)


@overload
def find_bits(net: Network, inputs: Any, keep: Literal["accuracy"], **options: Any) -> Compression: ...  # type: ignore[overload-overlap]
@overload
def find_bits(net: Network, inputs: Any = None, keep: str = "spikes", **options: Any) -> WordLengths: ...
def find_bits(  # type: ignore[misc]
    net: Network,
    inputs: Any = None,
    keep: str = "spikes",
    *,
    correlation: float = 0.99,
    share: float = 0.99,
    decision: str | None = None,
    labels: Any = None,
    within: float | None = None,
    fine_tune: int = 0,
    rounding: str | None = None,
    overflow: str = "saturate",
    fraction_bits: Iterable[int] | None = None,
    steps: int | None = None,
    lengths: Any = None,
    seed: Any = None,
    backend: str | None = None,
    progress: bool = False,
) -> WordLengths | Compression:
    """Find the narrowest Qm.n that keeps the "spikes", "rates" or "decisions" of float64 on these inputs.

    Agreement is not monotonic in n, so every n is run from 0 up, until three in a row pass. The
    integer bits are the fewest that hold the parameters, the inputs and the float64 run's states.

    With keep="accuracy", find the least memory instead. The layers are rescaled, and each gets its own formats for
    weights, state and coefficients. Half of the samples choose them, and the other half confirm the choice.

    Args:
        net: The network, not quantized.
        inputs: As in `simulate`: [steps, channels] or [batch, steps, channels], `Events`, `Poisson`, a dict, or None.
        keep: Spikes must be identical in every sample. Rates and decisions must hold in a `share` of them.
            Accuracy must stay `within` some points.
        correlation: What a sample's rate correlation must exceed.
        share: The fraction of the samples that must keep their rates or their decision.
        decision: A population, whose output decides, or a variable such as "out.u". By default the one population
            that no other hears, if there is one.
        labels: For accuracy: [batch] of each sample's right output neuron.
        within: For accuracy: the percentage points that may be lost. By default 1.
        fine_tune: For accuracy: so many epochs of training in the chosen formats, on the samples that chose them.
        rounding, overflow: The rules of every format that is tried, as in `Fixed`. Rounding is by default "nearest"
            for accuracy, and else "floor".
        fraction_bits: Run exactly these values of n instead.
        steps: How long to run, where no input tells.
        lengths: [batch] of each sample's own number of steps.
        seed: Of noise and stochastic rounding: one whole number, or [batch] of them.
        backend: "auto", "xla" or "kernel", as in `simulate`.
        progress: Show a progress bar.

    Returns:
        `WordLengths`, whose `format` is the answer. For accuracy a `Compression`, whose `net` is.

    Example:
        >>> net = snn.Network({"cell": snn.LIF(1, decay=0.9, bias=0.105)})
        >>> print(snn.find_bits(net, steps=100, fraction_bits=[4, 16]).format)
        Q2.16
    """
    require_host("find_bits", net, inputs)
    checks.one_of("keep", keep, (*LEVELS, "accuracy"))
    rounding = ("nearest" if keep == "accuracy" else "floor") if rounding is None else rounding
    base = Fixed("Q16.16", rounding, overflow)
    if keep == "accuracy":
        if labels is None or fraction_bits is not None:
            raise ValueError("keep='accuracy' needs labels=, and chooses the fraction_bits itself")
        path = decision_path(net, decision)
        data = check_labelled(net, check_inputs(net, inputs, steps, seed), labels, path, lengths)
        within = 1.0 if within is None else within
        return compress(net, data, str(path), within, fine_tune, base, check_request(backend), progress)
    if labels is not None or within is not None or fine_tune:
        raise ValueError(f"labels, within and fine-tuning are for keeping the accuracy, not the {keep}")
    if not (isinstance(correlation, numbers.Real) and -1 <= float(correlation) < 1):
        raise ValueError(f"correlation is {correlation!r}; expected a number from −1 to below 1")
    if not (isinstance(share, numbers.Real) and 0 < float(share) <= 1):
        raise ValueError(f"share is {share!r}; expected a fraction above 0 and up to 1")
    widths = _check_widths(range(_WORD) if fraction_bits is None else fraction_bits)
    path = decision_path(net, decision)
    if keep != "decisions":
        require_spikes(net, f"keep={keep!r}")
    elif path is None:
        raise ValueError("keep='decisions' needs decision=, since the network has no single output population")
    required = {"spikes": 1.0, "rates": share} | ({} if path is None else {"decisions": share})
    inputs, request = check_inputs(net, inputs, steps, seed), check_request(backend)
    seen = run_batch(net, inputs, [Ranges()], _measure_reference, request, mean=path, lengths=lengths)
    low, high = float(np.min(seen["lowest"])), float(np.max(seen["highest"]))
    if not -(2**31) <= low <= high < 2**31:
        raise ValueError(f"the float64 run's states go from {low:.4g} to {high:.4g}, which no 32-bit format holds")
    silent_populations = tuple(name for name, fired in seen["fired"].items() if not np.any(fired))
    # A sample in which nothing happens agrees in every format, so it must not help one to pass.
    trivial = {"spikes": False, "rates": seen["silent"], "decisions": seen.get("undecided", False)}
    nothing_to_keep: dict[str, str] = {}  # by level, with the reason
    if seen["fired"] and np.all(seen["silent"]):
        nothing_to_keep = dict.fromkeys(required, "no neuron fires in float64")
    elif np.all(trivial["decisions"]):
        nothing_to_keep["decisions"] = f"in float64 all neurons of {path} have the same mean, so none is chosen"
    if not seen["fired"]:
        nothing_to_keep |= dict.fromkeys(("spikes", "rates"), "no population spikes")

    work = sum(net.sizes.values()) * math.prod(inputs.batch) * inputs.steps
    request = request._replace(any_format=shares_program(len(widths), work))
    lost_to_ties: dict[str, int] = {}  # by format, in so many samples

    def run(m: int, n: int) -> dict[str, Any]:
        arithmetics = lanes_for(net, Fixed(f"Q{m}.{n}", rounding, overflow), margins=False)
        report = compare_lanes(net, inputs, arithmetics, request, path, lengths)
        kept = {"spikes": report.spikes_identical, "rates": np.greater(report.rate_correlation, correlation)}
        if path is not None:
            # A readout that rounding has silenced picks neuron 0, which may be right only by luck.
            by_luck = report.same_decision & report.decision_tied & np.logical_not(seen["decision_tied"])
            kept["decisions"], lost_to_ties[f"Q{m}.{n}"] = report.same_decision & ~by_luck, int(np.sum(by_luck))
        shares = {level: _share(flags, trivial[level]) for level, flags in kept.items()}
        return {
            **{"format": f"Q{m}.{n}", "integer_bits": m, "fraction_bits": n, "bits": m + n, **shares},
            "least_correlation": np.min(report.rate_correlation),
            "overflows": np.sum(report.overflows),
            "passed": shares[keep] >= required[keep] and keep not in nothing_to_keep,
        }

    rows: list[dict[str, Any]] = []
    misfit = f"the states go from {low:.4g} to {high:.4g}"
    with progress_bar("Trying formats", len(widths), progress) as tick:
        for n in widths:
            tried = []
            for m in range(_integer_bits(low, high, n), _WORD + 1 - n):
                try:
                    tried.append(run(m, n))
                except ValueError as error:  # a parameter, a constant or an input needs another integer bit
                    misfit = str(error)
                    continue
                # The fixed-point run may go a little further than float64 did: it gets one more bit, once.
                if tried[-1]["passed"] or not tried[-1]["overflows"] or len(tried) == 2:
                    break
            rows += tried[-1:]
            tick(1)
            passed = sum(row["passed"] for row in rows[-_IN_A_ROW:])
            if fraction_bits is None and (passed == _IN_A_ROW or (rows and keep in nothing_to_keep)):
                tick(len(widths))
                break
    if not rows:
        raise ValueError(f"no format of {_WORD} bits with {widths[0]} or more fraction bits can run this: {misfit}")
    table = pd.DataFrame(rows)
    narrowest: dict[str, str | None] = dict.fromkeys(required)
    reasons = dict(nothing_to_keep)
    for level in (level for level in required if level not in nothing_to_keep):
        passing = table[table[level] >= required[level]]
        if len(passing):
            narrowest[level] = passing["format"][passing["bits"].idxmin()]
        else:
            reasons[level] = _shortfall(table, level, required[level], lost_to_ties)
            if fraction_bits is None and level != keep:
                reasons[level] += f"; this search was for the {keep}, and one for the {level} may try wider formats"
    best = None if (name := narrowest[keep]) is None else Fixed(name, rounding, overflow)
    return WordLengths(
        keep=keep,
        format=best,
        accumulator_bits=None if best is None else accumulator_bits(net, inputs, best),
        narrowest=narrowest,
        reasons=reasons,
        required=required,
        correlation=correlation,
        state_range=(low, high),
        table=table,
        silent=keep in nothing_to_keep,
        silent_populations=silent_populations,
    )


def _shortfall(table: pd.DataFrame, level: str, required: float, lost_to_ties: Mapping[str, int]) -> str:
    """How near the best format came to keeping `level`. Of equally good ones, it names the widest."""
    best = table.loc[table[level][::-1].idxmax()]
    reason = f"at best {best[level]:.2%} of the samples keep them, in {best['format']}, and {required:.2%} must"
    if level == "decisions" and (ties := lost_to_ties[best["format"]]):
        reason += f"; {ties:,} lost to a tie that float64 does not have"
    return reason


def _share(kept: Any, trivial: Any) -> float:
    """The share of the samples that are kept, leaving out those that are kept only because nothing happens in them."""
    counted = np.atleast_1d(kept)[~np.atleast_1d(np.logical_and(kept, trivial))]
    return float(counted.mean()) if len(counted) else 1.0


def _check_widths(fraction_bits: Any) -> list[int]:
    listed = list(fraction_bits) if isinstance(fraction_bits, Iterable) else [fraction_bits]
    if not listed:
        raise ValueError("fraction_bits is empty; expected some widths, such as range(4, 17)")
    return sorted({checks.whole_number("each of fraction_bits", n, high=_WORD - 1) for n in listed})


def _measure_reference(setup: Setup, end: Carry, steps: Any) -> dict[str, Any]:
    """Of a run in `Ranges`: the extremes of its states, which populations fired, and whether anything was decided."""
    (lane,), path = end.lanes, next(iter(setup.watch.means), None)
    found: dict[str, Any] = {"fired": {name: np.asarray(counts.any(-1)) for name, counts in lane.counts.items()}}
    for name, pick in ("lowest", np.min), ("highest", np.max):
        found[name] = np.asarray(pick([pick(own[name], -1) for own in lane.state.all_tallies.values()], 0))
    if path is not None:
        totals, _ = lane.totals(path)
        found["undecided"] = np.asarray((np.ptp(totals, axis=-1) == 0) & (totals.shape[-1] > 1))
    return measure(setup, end, path, steps) | found


def _integer_bits(low: float, high: float, fraction_bits: int) -> int:
    """The least m whose words of Qm.n reach from `low` to `high`."""
    words = max(math.floor(high * 2**fraction_bits), ~math.floor(low * 2**fraction_bits))
    return max(1, words.bit_length() + 1 - fraction_bits)
