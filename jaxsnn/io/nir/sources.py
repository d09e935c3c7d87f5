"""How each tool runs the neurons that it writes to a NIR file. All that differs between tools is in `SOURCES`.

A neuron has one or two leaky stages, the current and the membrane. Each takes the step x = decay x + gain input.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from jaxsnn._util import checks
from jaxsnn.io.nir.graph import GraphNode
from jaxsnn.io.nir.repairs import drop_sample_axes, repair_spyx


class Stage(NamedTuple):
    """What a file says about one stage. The arrays have an entry per neuron."""

    name: str  # of the time constant's field
    tau: np.ndarray  # infinite in an integrator
    r: np.ndarray  # the factor on the input: r for the membrane, and w_in for the current
    dt: float


# Leaks: the part of x that is lost in a step, which is 1 − decay.


def _euler(s: Stage) -> np.ndarray:
    expected = f"at least dt, {s.dt:g} s, so that the decay 1 − dt/τ is between 0 and 1"
    checks.refuse_where(s.name, s.tau, ~(s.tau >= s.dt * (1 - 1e-6)), expected)
    return np.minimum(s.dt / s.tau, 1)


def _clamped(s: Stage) -> np.ndarray:
    """The tool clamps a learned decay as it runs, but exports it raw: a decay above 1 is a negative τ."""
    checks.refuse_where(s.name, s.tau, ~(np.abs(s.tau) > 0), "a time constant")
    # Dividing in float32, as the exporter did, gives a decay such as 0.5 back exactly.
    return np.clip(np.float32(s.dt) / s.tau.astype(np.float32), 0, 1).astype(np.float64)


def _exponential(s: Stage) -> np.ndarray:
    checks.refuse_where(s.name, s.tau, ~(s.tau > 0), "a positive time constant")
    return -np.expm1(-s.dt / s.tau)


# Gains, and the values that exporters write as r.


def _one(s: Stage) -> np.ndarray:
    return np.ones_like(s.tau)


def _tau_in_steps(s: Stage) -> np.ndarray:
    return s.tau / s.dt


def _as_written(s: Stage) -> np.ndarray:
    # A decay of 1 may be written as an infinite τ with an infinite r, which cancel.
    return np.divide(s.r * s.dt, s.tau, _one(s), where=~(np.isinf(s.r) & np.isinf(s.tau)))


def _exponential_decay(s: Stage) -> np.ndarray:
    return 1 - _exponential(s)


def _rockpool_r(s: Stage) -> np.ndarray:
    return _tau_in_steps(s) * _exponential_decay(s)


def _spikingjelly_r(s: Stage) -> np.ndarray:
    """1 with `decay_input`, and τ/dt without."""
    return np.where(s.r == 1, 1, _tau_in_steps(s))


class Rule(NamedTuple):
    """How a tool runs one stage."""

    leak: Callable[[Stage], np.ndarray]
    gain: Callable[[Stage], np.ndarray]
    writes: Callable[[Stage], np.ndarray] | None = None  # its r; any other shows a wrong source or a wrong dt


class Source(NamedTuple):
    """How a tool runs what it writes, with its default neurons."""

    stages: Mapping[str, tuple[Rule, ...]]  # by kind of node: the membrane, and then the current if it has one
    dt: float | None = None  # its time step, if it has one of its own
    other_dt: bool = False  # its exporter can be told another
    tau_times_dt: bool = False  # it writes τ × dt in place of τ
    strict: bool = True  # it fires on v > threshold, not on v ≥ threshold
    fires_late: bool = False  # it fires on the previous step's v
    reset: str = "zero"  # of IF and LIF nodes
    cuba_reset: str = "zero"
    start: tuple[str, ...] = ()  # v starts at the first of these fields that a node has, or else at 0
    several_spikes: bool = False  # its neurons fire ⌊v / threshold⌋ spikes in a step
    repair: Callable[[dict[str, GraphNode]], dict[str, GraphNode]] = dict  # of the graph that it writes


_EULER = Rule(_euler, _as_written)
_NIR = {
    **dict.fromkeys(("I", "IF"), (Rule(_euler, lambda s: s.r * s.dt),)),
    **dict.fromkeys(("LI", "LIF"), (_EULER,)),
    **dict.fromkeys(("CubaLI", "CubaLIF"), (_EULER, _EULER)),
}
_SUM = Rule(_euler, _one, _one)  # an integrator that adds its input whole
_SNNTORCH = Rule(_clamped, _one, _tau_in_steps)
_NORSE = Rule(_euler, _euler, _one)
_NORSE_STAGES = {"IF": (_SUM,), "LI": (_NORSE,), "LIF": (_NORSE,), "CubaLIF": (_NORSE, Rule(_euler, _one, _one))}
_ROCKPOOL = Rule(_exponential, _one, _rockpool_r)
_SPYX = Rule(_clamped, _one, lambda s: 1 - s.dt / s.tau)

SOURCES = {
    "nir": Source(_NIR),
    "jaxsnn": Source(_NIR),
    "snntorch": Source(
        _NIR | {"LIF": (_SNNTORCH,), "CubaLIF": (_SNNTORCH, _SNNTORCH)},
        dt=1e-4,
        reset="snntorch-subtract",
        cuba_reset="snntorch-subtract",
    ),
    "norse-main": Source(_NORSE_STAGES, start=("v_leak", "v_reset")),
    "norse-1.1.0": Source(_NORSE_STAGES, start=("v_leak", "v_reset"), tau_times_dt=True, repair=drop_sample_axes),
    "rockpool": Source(
        {
            "LI": (Rule(_exponential, _exponential_decay, _rockpool_r),),
            "LIF": (_ROCKPOOL,),
            "CubaLIF": (_ROCKPOOL, Rule(_exponential, _exponential_decay, _one)),
        },
        strict=False,
        reset="subtract",
        cuba_reset="subtract",
        several_spikes=True,
        repair=drop_sample_axes,
    ),
    "sinabs": Source(
        {"IF": (_SUM,), "LI": (Rule(_exponential, _one, _one),), "LIF": (Rule(_exponential, _exponential, _one),)},
        dt=1.0,
        strict=False,
        reset="subtract",
        several_spikes=True,
        repair=drop_sample_axes,
    ),
    "spyx": Source(
        {"IF": (_SUM,), "LI": (Rule(_euler, _one, _one),), "LIF": (_SPYX,), "CubaLIF": (_SPYX, Rule(_clamped, _one))},
        dt=1.0,
        other_dt=True,
        fires_late=True,
        reset="subtract-late",
        cuba_reset="subtract",
        repair=repair_spyx,
    ),
    "spikingjelly": Source(
        {
            "IF": (Rule(_euler, _one, lambda s: _one(s) / s.dt),),
            "LIF": (Rule(_euler, _as_written, _spikingjelly_r),),
            "CubaLIF": (Rule(_euler, _one, _tau_in_steps),) * 2,
        },
        strict=False,
        start=("v_reset",),
    ),
}
