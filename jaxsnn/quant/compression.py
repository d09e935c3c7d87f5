"""The least memory that keeps a classifier's accuracy: `find_bits(keep="accuracy")`."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxsnn._util import checks
from jaxsnn._util.console import progress_bar
from jaxsnn._util.paths import owner_of
from jaxsnn._util.pytree import evolve
from jaxsnn._util.reprs import short_repr
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.imitation import Imitation
from jaxsnn.arithmetic.watchers import REFERENCE, Ranges
from jaxsnn.backends.job import Request
from jaxsnn.engine.encoding import quantize
from jaxsnn.engine.lanes import Carry, Setup
from jaxsnn.network.network import Network, refuse_plastic
from jaxsnn.quant.batches import run_batch
from jaxsnn.quant.costs import Cost, memory_of
from jaxsnn.quant.labelled import Labelled, Loss, paired_loss
from jaxsnn.quant.narrowing import WIDTHS, Candidate, Choice, Narrowing
from jaxsnn.quant.wording import listing, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PROBES = 128  # the samples on which each choice is tried alone
_RUINED = 0.25  # once a choice changes this share of their decisions, it is narrowed no further
_LEAST_PRICE = 0.005  # a bit of any choice counts as at least this part of a bit of all, for the logic that it takes
_MARGIN = 1.5  # standard errors that the search leaves unspent, so that its choice holds on other samples
_LOOKS = 4  # evenly spaced candidates that are run first


@dataclass(frozen=True)
class Compression:
    """What `find_bits(keep="accuracy")` found. `print` it for a summary, or `plot` it. Accuracies are in percent.

    Attributes:
        net: The rescaled and quantized network, for `simulate`, `save` and `export`.
        unrounded: The same before it was quantized, for `evaluate`, `certify` and more training.
        format: Its `Fixed`, with a format per layer.
        cost: Its memory, as a `Cost`.
        within: The points of accuracy that it was allowed to lose.
        search_samples: The indices of the samples that chose the formats: [about half].
        held_out: The indices of the others, on which everything below was measured.
        accuracy_float64: Of the original network.
        accuracy: Of `net`, in integers.
        loss: The difference, in points.
        interval: The 95% confidence interval of the loss.
        verdict: "kept" if the interval ends within what was allowed, "lost" if it begins beyond, else "undecided".
        samples_needed: If undecided, about how many held-out samples would tell, were the loss to stay as it is.
        table: A row per candidate that the search ran, with its memory and its accuracy on the search's samples.
        candidates: For each row, its unrounded `net` and its `format`.
    """

    net: Network
    unrounded: Network
    format: Fixed
    cost: Cost
    within: float
    search_samples: np.ndarray
    held_out: np.ndarray
    accuracy_float64: float
    accuracy: float
    loss: float
    interval: tuple[float, float]
    verdict: str
    samples_needed: int | None
    table: pd.DataFrame
    candidates: tuple[Candidate, ...] = field(repr=False)

    __repr__ = short_repr

    def plot(self) -> "Figure":
        """Accuracy against memory."""
        from jaxsnn.plots.word_lengths import plot_compression

        return plot_compression(self)

    def as_dict(self) -> dict[str, Any]:
        names = "within", "accuracy_float64", "accuracy", "loss", "verdict", "samples_needed"
        return {
            "keep": "accuracy",
            "format": str(self.format),
            "layers": {path: str(fmt) for path, fmt in self.format.layers},
            **self.cost.as_dict(),
            **{name: vars(self)[name] for name in names},
            "interval": list(self.interval),
            "search_sample_count": len(self.search_samples),
            "held_out_count": len(self.held_out),
            "table": [plain(row) for row in self.table.to_dict("records")],
        }

    def __str__(self) -> str:
        table = self.table.to_string(index=False, float_format="%.2f")
        formats = listing(
            f"Formats, with rounding {self.format.rounding!r}",
            {f"{path} ": f"{fmt}, {fmt.bits} bits" for path, fmt in self.format.layers},
        )
        needed = f"; about {self.samples_needed:,} would" if self.samples_needed else ""
        verdicts = {
            "kept": "kept",
            "lost": "NOT kept; allow less to be lost, fine-tune, or give more samples",
            "undecided": f"these are too few samples to tell{needed}",
        }
        confirmation = listing(
            f"On {len(self.held_out):,} samples that the search did not see",
            {
                "accuracy": f"{self.accuracy:.2f}% in integers against {self.accuracy_float64:.2f}% in float64",
                "loss": "{:.2f} points; 95% interval {:.2f} to {:.2f}".format(self.loss, *self.interval),
                f"within {self.within:g}": verdicts[self.verdict],
            },
        )
        searched = f"Candidates, on {len(self.search_samples):,} samples\n{table}"
        return "\n\n".join([searched, formats, str(self.cost), confirmation])


def compress(
    net: Network, data: Labelled, path: str, within: Any, fine_tune: Any, base: Fixed, request: Request, progress: bool
) -> Compression:
    """Search on half of the samples, and confirm on the rest. `path` decides, and `base` has the rules."""
    if not (isinstance(within, numbers.Real) and 0 <= float(within) < 100):
        raise ValueError(f"within is {within!r}; expected points of accuracy, from 0 to below 100")
    allowed, epochs = float(within), checks.whole_number("fine_tune", fine_tune)
    refuse_plastic(net, "a search for formats")
    if net.encoding is not None:
        raise ValueError("the network is already quantized; search from the original")
    if epochs and data.shared_inputs:
        raise ValueError(f"input {data.shared_inputs[0]!r} is shared by all samples; fine-tuning needs a batch of it")
    searched, held_out = data.halves()
    search, unseen = data.take(searched), data.take(held_out)

    def run(net: Network, arithmetic: Arithmetic, samples: Labelled) -> dict[str, Any]:
        return run_batch(net, samples.inputs, [arithmetic], _outputs, request, mean=path, lengths=samples.lengths)

    reference = run(net, Ranges(), search)
    if not np.ptp(reference["output"], axis=-1).any():
        raise ValueError(f"in float64 {path} decides nothing on these inputs: all its neurons have the same mean")
    narrowing = Narrowing(net, {name: x.max(0) for name, x in reference["reach"].items()}, path, base)

    def imitate(widths: Mapping[Choice, int], samples: Labelled) -> np.ndarray:
        """The outputs, in the original's unit."""
        candidate = narrowing.candidate(widths)
        unit = 1 if path.endswith(".spikes") else narrowing.factors(widths)[owner_of(path)]
        return run(candidate.net, Imitation.of(candidate.format), samples)["output"] / unit

    probes = search.take(np.arange(min(_PROBES, len(searched))))
    harms = _harms(narrowing.widest, lambda widths: imitate(widths, probes), progress)
    ladder = _ladder(harms, _prices(narrowing))
    losses: dict[int, Loss] = {}

    def passes(rung: int) -> bool:
        losses[rung] = loss = paired_loss(reference["output"], imitate(ladder[rung], search), search.labels)
        return loss.points <= max(0, allowed - _MARGIN * loss.error)

    best = _last_passing(len(ladder), passes, progress)
    candidates = {rung: narrowing.candidate(ladder[rung]) for rung in sorted(losses)}
    rows = [_row(each, losses[rung], rung == best) for rung, each in candidates.items()]
    chosen, fixed = candidates[best]
    if epochs:
        from jaxsnn.train.fine_tuning import fine_tuned

        chosen = fine_tuned(chosen, fixed, search, path, epochs, request.backend, progress)
    loss = paired_loss(run(net, REFERENCE, unseen)["output"], run(chosen, fixed, unseen)["output"], unseen.labels)
    verdict, samples_needed = loss.verdict(allowed)
    return Compression(
        net=quantize(chosen, fixed),
        unrounded=chosen,
        format=fixed,
        cost=memory_of(chosen, fixed),
        within=allowed,
        search_samples=searched,
        held_out=held_out,
        accuracy_float64=loss.accuracy_before,
        accuracy=loss.accuracy,
        loss=loss.points,
        interval=loss.interval,
        verdict=verdict,
        samples_needed=samples_needed,
        table=pd.DataFrame(rows),
        candidates=tuple(candidates.values()),
    )


def _outputs(setup: Setup, end: Carry, steps: Any) -> dict[str, Any]:
    """The totals that decide and, of a run in `Ranges`, the largest size that each neuron's values "reach"."""
    (lane,), (path,) = end.lanes, setup.watch.means
    totals, unit = lane.totals(path)
    found: dict[str, Any] = {"output": np.asarray(totals, float) * unit}
    if isinstance(lane.state.arithmetic, Ranges):
        tallies = lane.state.tallies.items()
        found["reach"] = {name: np.maximum(x["highest"], -x["lowest"]).max(0, keepdims=True) for name, x in tallies}
    return found


def _harms(
    widest: dict[Choice, int], outputs: Callable[[Mapping[Choice, int]], np.ndarray], progress: bool
) -> dict[Choice, dict[int, float]]:
    """For each choice and width, how far the outputs move while all else stays wide. That is steadier than accuracy."""
    expected, harms = outputs(widest), {choice: {bits: 0.0} for choice, bits in widest.items()}
    with progress_bar("Trying each layer", len(widest), progress) as tick:
        for choice in widest:
            for bits in WIDTHS[choice[1]][1:]:
                found = outputs(widest | {choice: bits})
                # The spikes that move, and so this variance, grow in proportion to a rounding error. Independent
                # errors add in squares, so it is the square that can be summed over the choices.
                harms[choice][bits] = float(np.var(found - expected, axis=-1).mean()) ** 2
                if np.mean(found.argmax(-1) != expected.argmax(-1)) > _RUINED:
                    break
            tick(1)
    return harms


def _prices(narrowing: Narrowing) -> dict[Choice, float]:
    """The memory that one bit of each choice takes."""
    net, fixed = narrowing.candidate(narrowing.widest)
    before, layers, prices = memory_of(net, fixed).memory_bits, dict(fixed.layers), {}
    for name, kind in narrowing.widest:
        path = f"{name}.{kind if kind in ('weights', 'coefficients') else 'state'}"
        wider = layers | {path: replace(layers[path], integer_bits=layers[path].integer_bits + 1)}
        prices[name, kind] = float(memory_of(net, evolve(fixed, layers=tuple(wider.items()))).memory_bits - before)
    return {choice: max(price, _LEAST_PRICE * sum(prices.values())) for choice, price in prices.items()}


def _ladder(harms: Mapping[Choice, Mapping[int, float]], prices: Mapping[Choice, float]) -> list[dict[Choice, int]]:
    """Ever smaller candidates. Each narrows the one choice that adds the least harm for the memory that it saves."""
    ladder = [{choice: max(own) for choice, own in harms.items()}]
    while moves := [
        ((harm - harms[choice][now]) / (prices[choice] * (now - bits)), bits, choice)
        for choice, now in ladder[-1].items()
        for bits, harm in harms[choice].items()
        if bits < now
    ]:
        _, bits, choice = min(moves)
        ladder.append(ladder[-1] | {choice: bits})
    return ladder


def _last_passing(rungs: int, passes: Callable[[int], bool], progress: bool) -> int:
    """A rung that passes, just before one that fails; or the first. Few are tried, so that luck gets few chances."""
    with progress_bar("Trying candidates", _LOOKS + math.log2(rungs), progress) as tick:
        tried: dict[int, bool] = {}
        waiting = sorted({(rungs - 1) * k // _LOOKS for k in range(_LOOKS + 1)})
        while waiting:
            for rung in waiting:
                tried[rung] = passes(rung)
                tick(1)
            low = max((rung for rung, passed in tried.items() if passed), default=0)
            high = min((rung for rung in tried if rung > low), default=low)
            waiting = [(low + high) // 2] if high - low > 1 else []
        tick(rungs + _LOOKS)
    return low


def _row(candidate: Candidate, loss: Loss, chosen: bool) -> dict[str, Any]:
    memory = memory_of(*candidate)
    return {
        "memory_bits": memory.memory_bits,
        "weight_bits": memory.weight_bits,
        "bits_per_weight": memory.weight_bits / max(1, memory.weights),
        "state_bits": memory.state_bits,
        "accuracy": loss.accuracy,
        "loss": loss.points,
        "chosen": chosen,
    }
