"""Predictors of agreement: how near the float64 run comes to its thresholds, against what rounding can add up to."""

from typing import Any

import numpy as np

from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.engine.encoding import Encoded
from jaxsnn.engine.lanes import Carry, Setup
from jaxsnn.network.network import Network
from jaxsnn.quant.agreement import all_neurons


def require_spikes(net: Network, purpose: str) -> None:
    if all(population.output != "spikes" for population in net.populations.values()):
        raise ValueError(f"{purpose} needs a population that spikes; this network has none")


def measure_margins(setup: Setup, end: Carry) -> dict[str, Any]:
    """The predictors of a finished comparison whose reference ran in `Margins`. docs/certificate.md defines them."""
    reference, lane = end.lanes[0], end.lanes[-1]
    margins = {name: reference.state.tallies[name]["margin"] for name in reference.counts}
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = {
            name: _accumulated_error(setup.programs[0].populations[name], lane.state.arithmetic.at(name), margin.shape)
            for name, margin in margins.items()
        }
        ratios = {name: margins[name] / errors[name] for name in margins}
        margin, error, expected, counts = map(all_neurons, (margins, errors, reference.counts, lane.counts))
        moved = np.abs(counts - expected).sum(-1, dtype=np.int64)
        return {
            "m_min": margin.min(-1),
            "E_accum": error.max(-1),
            "R": margin.min(-1) / error.max(-1),
            "one_minus_cv": 1 - margin.std(-1) / margin.mean(-1),
            "count_conservation": np.where(moved == 0, 1.0, 1 - moved / expected.sum(-1, dtype=np.int64)),
            "fragile_share": np.where(np.isnan(error), np.nan, margin <= error).mean(-1),
            "count_deviation": expected.std(-1),
            "neuron_margins": margins,
            "neuron_R": ratios,
        }


def _accumulated_error(population: Encoded, arithmetic: Arithmetic, shape: tuple[int, ...]) -> np.ndarray:
    """2⁻ⁿ (1 + threshold / 2) / (1 − decay) for each neuron; NaN for a model or an arithmetic without those."""
    resolution = arithmetic.state.resolution if isinstance(arithmetic, Fixed) else np.nan
    decay, threshold = (np.abs(population.operands.get(name, np.nan)) for name in ("decay", "threshold"))
    return np.broadcast_to(resolution * (1 + threshold / 2) / np.maximum(1 - decay, 0), shape)
