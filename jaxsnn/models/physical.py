"""What the models in physical units share. The units are ms, mV, nA, nF and µS."""

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from jaxsnn._util import checks
from jaxsnn._util.pytree import array_module, is_traced
from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.network.neuron import Neuron, Operand, Parameter, option, parameter
from jaxsnn.network.poisson import poisson_mean
from jaxsnn.network.units import check_dt, decay_per_step


class Physical(Neuron):
    """A neuron that takes steps of `dt` ms, and may have a bias current, noise, a Poisson drive and a first voltage."""

    bias: Parameter = parameter("state", default=None)
    initial_v: Parameter = parameter("state", default=None)
    noise: Parameter = parameter("coefficient", default=None)
    poisson_mean: Parameter = parameter("coefficient", default=None)
    poisson_weight: Parameter = parameter("weight", default=None)
    poisson_port: str | None = option(default=None)
    dt: float = option(default=0.1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_dt(self.dt)
        model, port = type(self).__name__, self.poisson_port or self.ports[0]
        checks.one_of(f"{model} poisson_port", port, self.ports)
        if (self.poisson_mean is None) != (self.poisson_weight is None):
            raise ValueError(f"{model} has only one of poisson_mean and poisson_weight; a Poisson drive needs both")
        for name in ("noise", "poisson_mean", *(["poisson_weight"] if port in self.conductances else [])):
            if (value := vars(self)[name]) is not None and not is_traced(value):
                checks.refuse_where(f"{model} {name}", value, value < 0, "no negative number")

    def operands_without(self, *names: str) -> dict[str, Operand]:
        operands = super().operands_without("poisson_mean", *names)
        if self.noise is not None:
            operands["noise"] = Operand("coefficient", self.noise * math.sqrt(self.dt))
        return operands if self.poisson_mean is None else operands | poisson_mean("poisson_mean", self.poisson_mean)

    def driven(self, ops: Ops, c: SimpleNamespace, inputs: SimpleNamespace) -> SimpleNamespace:
        """The inputs, with this step's Poisson events."""
        if "poisson_mean" not in vars(c):
            return inputs
        port, drive = self.poisson_port or self.ports[0], c.poisson_weight * ops.random.poisson(c.poisson_mean)
        return SimpleNamespace(**vars(inputs) | {port: vars(inputs)[port] + drive})


def noisy(ops: Ops, c: SimpleNamespace, u: Value) -> Value:
    return u + c.noise * ops.random.normal() if "noise" in vars(c) else u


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
