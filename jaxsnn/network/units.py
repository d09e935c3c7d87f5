"""From ms and Hz to steps. A model with an option `dt` takes its times in ms; everything else counts in steps."""

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.pytree import array_module, is_traced

if TYPE_CHECKING:
    from jaxsnn.network.network import Network


def dt_of(net: "Network") -> float | None:
    """The length of a step in ms, on which all models that have one agree."""
    models = (p if net.encoding is None else p.model for p in net.populations.values())
    return next((float(dt) for model in models if isinstance(dt := getattr(model, "dt", None), numbers.Real)), None)


def check_dt(dt: Any) -> None:
    if not (isinstance(dt, numbers.Real) and 0 < float(dt) < math.inf):
        raise ValueError(f"dt is {dt!r}; expected a positive dt, the length of a step")


def steps_in(duration: Any, dt: float, name: str = "the duration", *, nearest: bool = False) -> Any:
    """How many steps a delay, a refractory period or a run lasts.

    Args:
        duration: In ms: one number, or an array of any shape. It must be a whole number of steps, up to float
            round-off.
        dt: The length of a step in ms.
        name: What an error calls the duration.
        nearest: Take any duration, and round it to the nearest step. A half goes up.

    Returns:
        int32, in the shape of `duration`.

    Example:
        >>> int(snn.steps_in(0.3, dt=0.1)), snn.steps_in([0.15, 1.04], dt=0.1, nearest=True).tolist()
        (3, [2, 10])
    """
    check_dt(dt)
    if is_traced(duration):
        raise ValueError(f"{name} is traced; a number of steps must be known before the run")
    duration = checks.reals(name, duration)
    checks.refuse_where(name, duration, duration < 0, "no negative time")
    exact = duration / dt
    steps = np.floor(exact + (0.5 + 1e-9))  # 0.15 / 0.1 falls just short of 1.5
    if not nearest:
        between = ~np.isclose(steps, exact, rtol=1e-6, atol=1e-9)
        checks.refuse_where(name, duration, between, f"a whole number of steps of {dt}")
    return checks.whole_numbers(f"{name} in steps", steps)[()]


def decay_per_step(tau: Any, dt: float) -> Any:
    """The factor exp(−dt / τ) that a time constant leaves after one step, such as the `decay` of a `LIF`.

    Args:
        tau: In ms: one number, or an array of any shape. It may be traced.
        dt: The length of a step in ms.

    Returns:
        The factors, in the shape of `tau`. They are float64 unless `tau` is traced.

    Example:
        >>> round(float(snn.decay_per_step(20.0, dt=1.0)), 4)
        0.9512
    """
    check_dt(dt)
    if not is_traced(tau):
        tau = np.asarray(tau, np.float64)
        checks.refuse_where("the time constant", tau, ~(tau > 0), "a positive number")
    return array_module(tau).exp(-dt / tau)


def spikes_per_step(rate: Any, dt: float) -> Any:
    """The mean number of spikes in one step at a given rate, which is what `Poisson` and `Events.poisson` take.

    Args:
        rate: In Hz: one number, or an array of any shape. It may be traced.
        dt: The length of a step in ms.

    Returns:
        rate × dt / 1000, in the shape of `rate`.

    Example:
        >>> snn.spikes_per_step([20, 50], dt=0.1).tolist()
        [0.002, 0.005]
    """
    check_dt(dt)
    return checks.reals("the rate", rate) * dt / 1000
