"""Loihi's standard LIF neuron, as Lava's bit-accurate model has it."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.chips.neuron import ChipNeuron, rule, saturate
from jaxsnn.network.neuron import Parameter, parameter

LARGEST = 2**23  # of the current and the voltage
DECAY_BITS = 12
INPUT_SHIFT = 6  # of the weights and the threshold


class LoihiNeuron(ChipNeuron):
    """A population of Loihi's neurons. Its variables are i (Lava's u), u (the voltage before the reset), v and spikes.

    Args:
        size: The number of neurons.
        du: The current loses (du + 1) / 4096 of itself in a step. One number.
        dv: The voltage loses dv / 4096 of itself in a step. One number.
        vth: The neuron fires, and v becomes 0, where u > 64 vth. One number.
        bias_mant, bias_exp: The voltage gains bias_mant << bias_exp in a step. One number, or [size].
        unit, sends: As for `ChipNeuron`.
    """

    arithmetic: ClassVar[Any] = "loihi"
    ranges: ClassVar[Mapping[str, tuple[int, int]]] = {
        "du": (0, 4095),
        "dv": (0, 4095),
        "vth": (0, 2**17 - 1),
        "bias_mant": (-4096, 4095),
        "bias_exp": (0, 7),
    }

    du: Parameter = parameter("steps", kw_only=True)
    dv: Parameter = parameter("steps", kw_only=True)
    vth: Parameter = parameter("state", kw_only=True)
    bias_mant: Parameter = parameter("state", default=0.0)
    bias_exp: Parameter = parameter("steps", default=0)

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        return {"i": 0.0, "v": 0.0}

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        i = _wrap_once(_decay(state.i, c.du + 1) + _shift(inputs.current, INPUT_SHIFT))
        u = saturate(_decay(state.v, c.dv) + i + _shift(c.bias_mant, c.bias_exp), 1 - LARGEST, LARGEST - 1)
        spikes = ops.fires(u, _shift(c.vth, INPUT_SHIFT), strict=True)
        return {"i": i, "u": u, "v": ops.select(spikes, 0.0, u), "spikes": spikes}


def _shift(x: Value, bits: Any) -> Value:
    return rule(lambda words: words << bits, x, jnp.left_shift(1, bits).astype(np.float32))


def _decay(x: Value, lost: Array) -> Value:
    """x × (4096 − lost) / 4096, rounded toward 0."""
    kept = 2**DECAY_BITS - lost

    def decayed(words: Array) -> Array:
        size = jnp.maximum(words, -words)
        # In two halves, since the whole product would not fit 32 bits.
        size = (size >> DECAY_BITS) * kept + ((size & (2**DECAY_BITS - 1)) * kept >> DECAY_BITS)
        return jnp.where(words < 0, -size, size)

    return rule(decayed, x, kept.astype(np.float32) * 2.0**-DECAY_BITS)


def _wrap_once(x: Value) -> Value:
    above, below = x.data.exact > LARGEST, x.data.exact <= -LARGEST
    x.ops.note("overflows", above | below)
    return rule(lambda words: jnp.where(above, words - 2 * LARGEST, jnp.where(below, words + 2 * LARGEST, words)), x)
