"""The squid axon of Hodgkin and Huxley (1952), with its rest at −65 mV, in ms, mV, nA, nF and µS."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

from jaxsnn._util.pytree import array_module
from jaxsnn.arithmetic.ops import Ops
from jaxsnn.models.physical import Physical, biased, noisy
from jaxsnn.network.neuron import Operand, Parameter, initial_values, option, parameter

_FIRST_VOLTAGE = -65.0


class HodgkinHuxley(Physical):
    """C dv/dt = g_Na m³ h (E_Na − v) + g_K n⁴ (E_K − v) + g_L (E_L − v) + I, in exponential Euler steps.

    I is the bias and what reaches the port "current" in this step, in nA. Weights at the port "voltage" are jumps of
    v in mV. The defaults are a patch of 0.1 mm², for which nA, nF and µS equal the textbooks' µA, µF and mS per cm².

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        capacitance: C, in nF.
        sodium: g_Na, in µS.
        potassium: g_K, in µS.
        leak: g_L, in µS.
        sodium_reversal: E_Na, in mV.
        potassium_reversal: E_K, in mV.
        leak_reversal: E_L, in mV.
        threshold: A spike is sent in the step in which v rises to it, in mV. Nothing is reset.
        initial_m: The gate m before the first step. None is its steady state at the first v.
        initial_h: The gate h, likewise.
        initial_n: The gate n, likewise.
        initial_v: v before the first step. None is −65.
        bias: A constant current in nA. None is 0.
        noise: White noise on v, in mV/√ms: each step adds noise √dt times a normal number. None is 0.
        poisson_mean: The mean number of Poisson events that each neuron gets in a step. None is 0.
        poisson_weight: The weight of each such event.
        poisson_port: Where they arrive. None is "current".
        dt: The length of a step in ms.

    Returns:
        A population that sends spikes, and has the variables v (also called u), m, h and n.

    Example:
        >>> net = snn.Network({"n": snn.HodgkinHuxley(2, bias=[0.0, 10.0])})
        >>> snn.simulate(net, steps=2000).counts["n"].tolist()
        [0, 4]
    """

    ports: ClassVar[tuple[str, ...]] = ("current", "voltage")

    capacitance: Parameter = parameter("coefficient", default=1.0, positive=True)
    sodium: Parameter = parameter("state", default=120.0)
    potassium: Parameter = parameter("state", default=36.0)
    leak: Parameter = parameter("state", default=0.3, positive=True)
    sodium_reversal: Parameter = parameter("state", default=50.0)
    potassium_reversal: Parameter = parameter("state", default=-77.0)
    leak_reversal: Parameter = parameter("state", default=-54.387)
    threshold: Parameter = parameter("state", default=0.0)
    initial_m: Parameter = parameter("state", default=None)
    initial_h: Parameter = parameter("state", default=None)
    initial_n: Parameter = parameter("state", default=None)
    dt: float = option(default=0.025)

    def operands(self) -> Mapping[str, Operand]:
        first_v = _FIRST_VOLTAGE if self.initial_v is None else self.initial_v
        xp = array_module(first_v)
        floats = SimpleNamespace(exp=xp.exp, minimum=xp.minimum, phi=lambda a: -xp.expm1(-a - 1e-12) / (a + 1e-12))
        steady = {
            f"initial_{gate}": Operand("state", opening / (opening + closing))
            for gate, (opening, closing) in _rates(floats, first_v).items()
        }
        gain = Operand("coefficient", self.dt / self.capacitance)
        return {**steady, **self.operands_without("capacitance"), "gain": gain}

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return initial_values(c, v=_FIRST_VOLTAGE, m=c.initial_m, h=c.initial_h, n=c.initial_n)

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        inputs, v, m, h, n = self.driven(ops, c, inputs), state.v, state.m, state.h, state.n
        # The conductances come first in their products, since m³ alone would have few bits in fixed point.
        sodium, potassium = c.sodium * m * m * m * h, c.potassium * n * n * n * n
        current = sodium * (c.sodium_reversal - v) + potassium * (c.potassium_reversal - v)
        current = biased(c, current + c.leak * (c.leak_reversal - v) + inputs.current)
        increment = c.gain * current * ops.phi(c.gain * (sodium + potassium + c.leak))
        u = ops.fit(noisy(ops, c, v + increment + inputs.voltage))
        results = {"u": u, "v": u, "spikes": ops.fires(u, c.threshold, enabled=v < c.threshold)}
        for gate, (opening, closing) in _rates(ops, v).items():
            x, rate = vars(state)[gate], opening + closing
            results[gate] = x + self.dt * ((opening - rate * x) * ops.phi(self.dt * rate))
        return results


def _rates(ops: Any, v: Any) -> dict[str, tuple[Any, Any]]:
    """Each gate's α and β, per ms. Products stand for the textbooks' quotients, which take longer."""

    def ramp(x: Any) -> Any:
        """x / (1 − exp(−x)), with no 0 / 0 where x is 0."""
        return ops.exp(ops.minimum(x, 0.0)) / ops.phi(abs(x))

    above_rest = v + 65
    return {
        "m": (ramp(0.1 * (v + 40)), 4 * ops.exp(-1 / 18 * above_rest)),
        "h": (0.07 * ops.exp(-1 / 20 * above_rest), 1 / (1 + ops.exp(-0.1 * (v + 35)))),
        "n": (0.1 * ramp(0.1 * (v + 55)), 0.125 * ops.exp(-1 / 80 * above_rest)),
    }
