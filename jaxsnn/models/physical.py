"""What the models in physical units share. The units are ms, mV, nA, nF and µS."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from jaxsnn._util.pytree import array_module
from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.network.neuron import Neuron, Parameter, option, parameter
from jaxsnn.network.units import check_dt, decay_per_step


class Physical(Neuron):
    """A neuron that takes steps of `dt` ms, and may have a bias current and a first voltage of its own."""

    bias: Parameter = parameter("state", default=None)
    initial_v: Parameter = parameter("state", default=None)
    dt: float = option(default=0.1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_dt(self.dt)


def biased(c: SimpleNamespace, current: Value) -> Value:
    return current + c.bias if "bias" in vars(c) else current


def spike_and_hold(
    ops: Ops, c: SimpleNamespace, state: SimpleNamespace, u: Value, reset_gradient: bool
) -> Mapping[str, Any]:
    """Finish a step whose voltage would reach `u`. A spike holds v at `c.reset` for `c.refractory` steps."""
    free = state.countdown.free
    u = ops.fit(ops.select(free, u, c.reset))
    spikes = ops.fires(u, c.threshold, enabled=free)
    v = ops.select(spikes, c.reset, u, gradient=reset_gradient)
    return {"u": u, "v": v, "spikes": spikes, "countdown": state.countdown.after(spikes, c.refractory)}


def synaptic_coupling(membrane_tau: Any, synapse_tau: Any, dt: float) -> Any:
    """What g = 1 at the start of a step has added to v by its end, if τ_m dv/dt = g − v and τ_s dg/dt = −g."""
    gap = dt / synapse_tau - dt / membrane_tau
    xp = array_module(gap)
    gap = xp.where(gap == 0, 1e-30, gap)  # equal time constants are the limit of unequal ones
    return decay_per_step(membrane_tau, dt) * dt / membrane_tau * -xp.expm1(-gap) / gap
