"""Compare one network's runs in two arithmetics."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.names import resolve
from jaxsnn.arithmetic.watchers import REFERENCE, Margins
from jaxsnn.backends.job import Request, check_request
from jaxsnn.drivers.simulation import overflows_of
from jaxsnn.engine.feeds import Inputs, check_inputs
from jaxsnn.engine.lanes import Carry, Setup
from jaxsnn.network.network import Network, require_host
from jaxsnn.network.variables import decision_path
from jaxsnn.quant.agreement import Report, measure
from jaxsnn.quant.batches import run_batch
from jaxsnn.quant.divergence import Replay
from jaxsnn.quant.margins import measure_margins, require_spikes


def compare(
    net: Network,
    inputs: Any = None,
    arithmetic: str | Arithmetic = "Q16.16",
    *,
    decision: str | None = None,
    margins: bool = False,
    steps: int | None = None,
    lengths: Any = None,
    seed: Any = None,
    backend: str | None = None,
    chunk: int | None = None,
    progress: bool = False,
) -> Report:
    """Run `net` in float64 and in `arithmetic`, side by side, in memory that does not grow with the steps.

    Both runs hear the same noise. A batch is spread over the cores and devices.

    Args:
        net: The network, not quantized.
        inputs: As in `simulate`: [steps, channels] or [batch, steps, channels], `Events`, `Poisson`, a dict, or None.
        arithmetic: "Qm.n", a `Fixed`, or "float32".
        decision: A population, whose output decides, or a variable such as "out.u". By default the one population
            that no other hears, if there is one.
        margins: Add the predictors m_min, E_accum, R, 1 − CV and count conservation.
        steps: How long to run, where no input tells.
        lengths: [batch] of each sample's own number of steps.
        seed: Of noise and stochastic rounding: one whole number, or [batch] of them.
        backend: "auto", "xla" or "kernel", as in `simulate`.
        chunk: The steps that are scheduled together, as in `simulate`.
        progress: Show a progress bar.

    Returns:
        A `Report` of how the spikes, the rates and the decision agree.

    Example:
        >>> net = snn.Network({"cell": snn.LIF(1, decay=0.9, bias=0.105)})
        >>> [bool(snn.compare(net, None, each, steps=100).spikes_identical) for each in ("Q16.16", "Q4.4")]
        [True, False]
    """
    require_host("compare", net, inputs)
    arithmetics, path = lanes_for(net, arithmetic, margins), decision_path(net, decision)
    inputs, request = check_inputs(net, inputs, steps, seed), check_request(backend, chunk)
    return compare_lanes(net, inputs, arithmetics, request, path, lengths, margins, progress)


def compare_lanes(
    net: Network,
    inputs: Inputs,
    arithmetics: Sequence[Arithmetic],
    request: Request,
    path: str | None,
    lengths: Any,
    margins: bool = False,
    progress: bool = False,
) -> Report:
    """`compare`, with checked arguments."""

    def measures(setup: Setup, end: Carry, steps: Any) -> dict[str, Any]:
        reference, lane = end.lanes[0], end.lanes[-1]
        return {
            **measure(setup, end, path, steps),
            **(measure_margins(setup, end) if margins else {}),
            "overflows_in": overflows_of(lane.state),
            "counts": lane.counts,
            "reference_counts": reference.counts,
        }

    label = "Comparing" if progress else None
    found = run_batch(net, inputs, arithmetics, measures, request, mean=path, lengths=lengths, label=label)
    found |= {"arithmetic": str(arithmetics[-1]), "_replay": Replay(net, inputs, arithmetics[-1], request)}
    return Report(**{field.name: found.get(field.name) for field in dataclasses.fields(Report)})  # type: ignore[arg-type]


def lanes_for(net: Network, arithmetic: str | Arithmetic, margins: bool) -> tuple[Arithmetic, ...]:
    """The reference, then `arithmetic`. float64 runs only once."""
    if margins:
        require_spikes(net, "margins=True")
    reference, other = Margins() if margins else REFERENCE, resolve(arithmetic).without_gradients()
    return (reference,) if other == REFERENCE else (reference, other)
