"""What mapping tells a chip about each population of a float network, and what the chip answers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxsnn.chips.neuron import ChipNeuron
from jaxsnn.network.projection import Projection

_SLOWEST = 2.0**-15  # stands for a leak of 0, whose gain would be infinite
_HORIZON = 256  # steps; a slower voltage is taken to reach no steady state within a run


@dataclass(frozen=True)
class Layer:
    """A float population that is to be mapped: i = current_decay i + input, and v = decay v + bias + i.

    Attributes:
        name: The population's.
        size: The number of neurons.
        leak, current_leak: 1 − decay and 1 − current_decay: [size]. A model without a current has a current_leak of 1.
        bias: [size]
        threshold: [size], or None for a readout that never fires.
        strict: Whether the threshold must be passed, and not only reached.
        reset: As in `LIF`, or None for such a readout.
        incoming: The projections that end here, by name.
        peaks: By projection, the largest |weight| that each neuron has: [size].
        load: The larger of each neuron's sum of positive and of negative weights: [size].
        hears_input: Whether a projection comes from an input.
        is_heard: Whether a projection starts here.
        changes: The report's lines, which `note` adds to.
    """

    name: str
    size: int
    leak: np.ndarray
    current_leak: np.ndarray
    bias: np.ndarray
    threshold: np.ndarray | None
    strict: bool
    reset: str | None
    incoming: dict[str, Projection]
    peaks: dict[str, np.ndarray]
    load: np.ndarray
    hears_input: bool
    is_heard: bool
    changes: list[str]

    def note(self, change: str) -> None:
        """Tell the user of something that the chip does differently."""
        self.changes.append(f"{self.name}: {change}")

    def use_reset(self, reset: str) -> None:
        """Note it if the chip's `reset` is not the layer's own."""
        if self.reset not in (None, reset):
            self.note(f"the reset {self.reset!r} becomes {reset!r}")

    def use_leaks(self, leak: Any, current_leak: Any) -> tuple[np.ndarray, np.ndarray]:
        """Note the chip's leaks. It returns the factors on the bias and the weights that make up for them: [size]."""
        ratios = []
        for what, own, new in ("voltage", self.leak, leak), ("current", self.current_leak, current_leak):
            ratios.append(np.maximum(new, 1 / _HORIZON) / np.maximum(own, 1 / _HORIZON))
            if what == "current" and np.all(own == 1) and np.any(new != 1):
                self.note("the chip adds a short-lived current to a model that has none, and the gain is adjusted")
            elif abs(moved := max(np.maximum(own, _SLOWEST) / np.maximum(new, _SLOWEST) - 1, key=abs)) >= 0.005:
                self.note(f"the {what}'s time constant moves by up to {moved:+.0%}, and the gain is adjusted")
        # The full ratio keeps a steady voltage. But a neuron that fires often loses its charge to resets and not to the
        # leak, and needs no correction. The square root lies between the two, and is bounded for its sake.
        of_voltage = ratios[0] if self.threshold is None else np.sqrt(ratios[0].clip(0.5, 2))
        return of_voltage, of_voltage * ratios[1]

    @property
    def reach(self) -> np.ndarray:
        """How far from 0 each voltage can go without a reset, if no source fires more than once in a step: [size]."""
        drive = self.load / np.maximum(self.current_leak, _SLOWEST) + np.abs(self.bias)
        return np.where(drive > 0, drive / np.maximum(self.leak, 1 / _HORIZON), 1)


class MappedLayer(NamedTuple):
    """A `Layer` in a chip's words.

    Args:
        neurons: The population.
        factor: Turns a float weight into what a spike adds on the chip: one number, or [size] by target.
        exponents: By incoming projection, the power of two that multiplies its words. By default 0.
    """

    neurons: ChipNeuron
    factor: Any
    exponents: dict[str, int] | None = None
