"""The base of a chip's neuron models, and the integer rules that they are written with."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.pytree import is_traced
from jaxsnn.arithmetic.aware import Shadowed
from jaxsnn.arithmetic.ops import Value
from jaxsnn.network.neuron import Neuron, Operand, Parameter, option, parameter


class ChipNeuron(Neuron):
    """The base of neuron models whose parameters and variables are a chip's words.

    A subclass names its `arithmetic`, lists the `ranges` of its words, and writes `step` with `+`, `-`, `*`, `rule`,
    `saturate` and `ops`. Parameters of the role "state" can be trained, and are rounded for each run. Those of the
    role "steps", such as shifts, reach `step` as plain int32 arrays.

    Args:
        size: The number of neurons. Each parameter is one number, or has shape [size].
        unit: What one step of a word stands for in the float network that was mapped. Means are multiplied by it.
        sends: "spikes", or "v" for a readout whose voltage is its result.
    """

    ranges: ClassVar[Mapping[str, tuple[int, int]]] = {}
    """By parameter, its lowest and highest word."""

    unit: Parameter = parameter("coefficient", default=1.0)
    sends: str = option(default="spikes", choices=("spikes", "v"))

    @property
    def output(self) -> str:  # type: ignore[override]
        return self.sends

    def check_plausible(self, name: str) -> None:
        value = vars(self)[name]
        if name in self.ranges and not is_traced(value):
            low, high = self.ranges[name]
            bad = (value < low) | (value > high) | (value % 1 != 0)
            checks.refuse_where(f"{type(self).__name__} {name}", value, bad, f"a whole number from {low} to {high:,}")

    def operands(self) -> Mapping[str, Operand]:
        # Training may have left a word outside its range.
        words = {
            name: Operand(role, value.clip(*self.ranges[name]) if name in self.ranges else value)
            for name, (role, value) in self.operands_without("unit").items()
        }
        return words | {"unit": Operand("steps", self.unit)}  # this role is not rounded

    def words(self) -> dict[str, np.ndarray]:
        """Each parameter as the chip stores it: int32 of [size]."""
        values = {name: value for name, (_, value) in self.operands().items() if name != "unit"}
        return {name: np.broadcast_to(np.round(x), self.size).astype(np.int32) for name, x in values.items()}


def rule(function: Callable[[Array], Array], x: Value, slope: Any = 1.0) -> Value:
    """Apply one of a chip's own integer rules, in the step of a `ChipNeuron`.

    Args:
        function: From the words of `x` to new ones, both int32 of [*batch, neurons].
        x: A variable, an operand, an input, or something computed from them.
        slope: The rule's derivative for training, as if nothing were rounded: one number, or one per neuron.

    Returns:
        The new value.
    """
    return Value(x.ops, Shadowed(function(x.data.exact), jax.tree.map(lambda d: d * slope, x.data.shadow)))


def saturate(x: Value, low: Any, high: Any) -> Value:
    """Clamp a value in the step of a `ChipNeuron`, and count an overflow where that changes it.

    Args:
        x: The value.
        low, high: The lowest and the highest word: one number, or int32 of [*batch, neurons].

    Returns:
        The clamped value. No gradient passes where it was clamped.
    """
    outside = (x.data.exact < low) | (x.data.exact > high)
    x.ops.note("overflows", outside)
    return rule(lambda words: jnp.clip(words, low, high), x, (~outside).astype(np.float32))
