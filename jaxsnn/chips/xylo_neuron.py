"""Xylo's neuron, as SynSense's simulator has it."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util.pytree import Node, static
from jaxsnn.arithmetic.aware import Shadowed
from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.chips.neuron import ChipNeuron, rule, saturate
from jaxsnn.network.neuron import Parameter, option, parameter

LOW, HIGH = -(2**15), 2**15 - 1
MOST_INPUT_SPIKES, MOST_SPIKES = 15, 31


class Delivery(Node):
    """What a projection does to a current i in one step, if i saturates after each source.

    However many sources fire, i ends at clamp(i + total, floor, ceiling). The floor is where the lowest current would
    end, and the ceiling where the highest would. So all three are found without knowing i.
    """

    rank: int = static()  # the lower comes first
    total: Shadowed
    floor: Any
    ceiling: Any


class XyloNeuron(ChipNeuron):
    """A population of Xylo's neurons. Its variables are i, i2, u (the voltage before the reset), v and spikes.

    A neuron fires ⌊u / threshold⌋ times in a step, and each spike takes the threshold off. Projections end at the
    port "current" or "current2".

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        dash_mem, dash_syn: The voltage and the current lose x >> dash in a step.
        dash_syn2: The same for the second current, or None if there is none.
        threshold: From 1 to 32,767.
        bias: What the voltage gains in a step.
        readout: These are output neurons, which fire at most once in a step. The others fire up to 31 times.
        alias: For each neuron, the one of this population that its spikes are added to, or −1. Empty for none.
        unit, sends: As for `ChipNeuron`.
    """

    arithmetic: ClassVar[Any] = "xylo"
    ports: ClassVar[tuple[str, ...]] = ("current", "current2")
    ranges: ClassVar[Mapping[str, tuple[int, int]]] = {
        **dict.fromkeys(("dash_mem", "dash_syn", "dash_syn2"), (0, 15)),
        "threshold": (1, HIGH),
        "bias": (LOW, HIGH),
    }

    dash_mem: Parameter = parameter("steps", kw_only=True)
    dash_syn: Parameter = parameter("steps", kw_only=True)
    dash_syn2: Parameter = parameter("steps", default=None)
    threshold: Parameter = parameter("state", kw_only=True)
    bias: Parameter = parameter("state", default=0.0)
    readout: bool = option(default=False)
    alias: tuple[int, ...] = option(default=())

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.readout and (self.alias or self.dash_syn2 is not None):
            raise ValueError("Xylo's output neurons have no alias and no second current")
        if len(self.alias) not in (0, self.size) or not set(self.alias) <= set(range(-1, self.size)):
            raise ValueError(f"alias must have {self.size} entries, each from -1 to {self.size - 1}")
        vars(self)["alias"] = tuple(map(int, self.alias)) if max(self.alias, default=-1) >= 0 else ()

    @property
    def most_spikes(self) -> int:
        return 1 if self.readout else MOST_SPIKES

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return dict.fromkeys(["i", "v", *["i2"] * ("dash_syn2" in vars(c))], 0.0)

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        currents = {"i": _current(state.i, inputs.current, c.dash_syn)}
        if "dash_syn2" in vars(c):
            currents["i2"] = _current(state.i2, inputs.current2, c.dash_syn2)
        # The leak is negated in 16 bits, so the lowest word stays what it is.
        change = rule(lambda leak: jnp.where(leak == LOW, LOW, -leak), _leak(state.v, c.dash_mem), -1.0)
        change = saturate(saturate(sum(currents.values(), change), LOW, HIGH) + c.bias, LOW, HIGH)
        u = saturate(state.v + change, LOW, HIGH)

        spikes = ops.count_spikes(u, c.threshold, False, None, self.most_spikes)
        own = wanted = spikes.astype(np.int32)
        if self.alias:
            own, sent = _aliased(wanted, self.alias)
            spikes = spikes + (sent - wanted).astype(spikes.dtype)  # which keeps the gradient
        v = rule(lambda words: words - own * c.threshold.data.exact, u)
        return {**currents, "u": u, "v": v, "spikes": spikes}


def _leak(x: Value, dash: Array) -> Value:
    """x >> dash, but at least 1 for a positive x."""
    slope = 1 / jnp.left_shift(1, dash).astype(np.float32)
    return rule(lambda words: jnp.where(words > 0, jnp.maximum(words >> dash, 1), words >> dash), x, slope)


def _current(i: Value, arriving: Value, dash: Array) -> Value:
    if isinstance(arriving.data, list):
        for each in sorted(arriving.data, key=lambda each: each.rank):
            i = saturate(i + Value(i.ops, each.total), each.floor, each.ceiling)
    else:  # it is proven never to saturate
        i = i + arriving
    return i - _leak(i, dash)


def _aliased(wanted: Array, alias: tuple[int, ...]) -> tuple[Array, Array]:
    """The spikes that reset each neuron, and those that it sends.

    The chip goes through the neurons in rising order. What a neuron was given before its turn leaves it less room for
    its own spikes, and is passed on with them.
    """
    before, after = np.zeros((2, len(alias), len(alias)), np.int32)
    for source, target in enumerate(alias):
        if target > source:
            before[:, target] += before[:, source]
            before[source, target] = 1
        elif target >= 0:
            after[source, target] = 1
    given = jnp.minimum(wanted @ before, MOST_SPIKES)
    total = jnp.minimum(given + wanted, MOST_SPIKES)
    return total - given, jnp.minimum(total + total @ after, MOST_SPIKES)
