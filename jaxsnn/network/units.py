"""From physical time to steps."""

import math
from typing import Any

import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.pytree import array_module


def steps_in(duration: float, dt: float, name: str = "the duration") -> np.int32:
    """How many steps of `dt` last `duration`. It must be a whole number, up to float round-off."""
    if not (0 < dt < math.inf and 0 <= duration < math.inf):
        raise ValueError(f"{name} is {duration} and dt is {dt}; expected a positive dt and no negative time")
    steps = round(duration / dt)
    if not math.isclose(steps, duration / dt, rel_tol=1e-6, abs_tol=1e-9):
        raise ValueError(
            f"{name} is {duration}, or {duration / dt:.6g} steps of {dt}; expected a whole number of steps"
        )
    return np.int32(checks.whole_number(f"{name} in steps", steps))


def decay_per_step(tau: Any, dt: float) -> Any:
    """exp(−dt/τ), in float64 unless τ is traced."""
    return array_module(tau).exp(-dt / tau)
