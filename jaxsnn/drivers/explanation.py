"""Telling how a run would be executed, without running it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import jax

from jaxsnn._util import checks
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.backends.job import check_request, describe
from jaxsnn.backends.plan import Plan
from jaxsnn.backends.selection import plan_and_build
from jaxsnn.drivers.recording import Record
from jaxsnn.drivers.simulation import check_arguments
from jaxsnn.drivers.traced import traced_job
from jaxsnn.engine import lanes
from jaxsnn.engine.encoding import arithmetic_for, encode
from jaxsnn.network.network import Network, require_host


def explain(
    net: Network,
    inputs: Any = None,
    arithmetic: str | Arithmetic | None = None,
    *,
    steps: int | None = None,
    record: str | Record | Iterable[str | Record] | None = None,
    mean: str | Iterable[str] = (),
    lengths: Any = None,
    backend: str | None = None,
    chunk: int | None = None,
    under: str | None = None,
) -> Plan:
    """The plan by which `simulate` would run with these arguments. Nothing is run or compiled.

    Args:
        net, inputs, arithmetic, steps, record, mean, lengths, backend, chunk: As in `simulate`.
        under: "jit" or "grad", for the plan inside that transformation. By default, outside any.

    Returns:
        The `Plan`. Printing it tells what executes each population and projection, and why. If a back end is named
        and can't be used, its `refusal` says why.

    Example:
        >>> net = snn.Network({"n": snn.LIF(1000, bias=0.2)})
        >>> snn.explain(net, steps=10, backend="auto").backend
        'xla'
        >>> print(snn.explain(net, steps=10, backend="xla"))
        Back end: xla
          kernels  none: the XLA back end was asked for
          chunk    10 of the 10 steps at a time
    """
    require_host("explain", net, inputs)
    if under is not None:
        checks.one_of("under", under, ("jit", "grad"))
    arithmetic, request = arithmetic_for(net, arithmetic), check_request(backend, chunk)
    with arithmetic.precision():
        inputs, _, watch = check_arguments(net, inputs, steps, record, mean, lengths)
        setup, carry = lanes.prepare(
            [encode(net, arithmetic if under else arithmetic.without_gradients())], inputs, watch
        )
        if under is None:
            return plan_and_build(setup, carry, describe(setup, carry, inputs.steps, request))[0]
        setup, carry = jax.eval_shape(lambda *arguments: arguments, setup, carry)
        job = traced_job(setup, carry, inputs.steps, request)
        return plan_and_build(setup, carry, replace(job, differentiated=under == "grad"))[0]
