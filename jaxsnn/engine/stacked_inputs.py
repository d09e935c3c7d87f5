"""Inputs whose seeds and Poisson encoders differ among the configurations that run together."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsnn.arithmetic.stream import Key
from jaxsnn.engine.feeds import Inputs
from jaxsnn.network.poisson import Poisson


class StackedPoisson(Poisson):
    """An encoder for each configuration, along a first axis of every leaf of `encoders`."""

    encoders: Poisson

    def __init__(self, encoders: Poisson) -> None:
        vars(self).update(chance=encoders.chance, key=None, sample=None, encoders=encoders)

    @property
    def highest(self) -> int:
        return self.encoders.highest

    def draw(self, steps: int, start: Any = 0) -> Array:
        return jax.vmap(lambda one: one.draw(steps, start))(self.encoders)


class StackedInputs(Inputs):
    """Here `seed` is [configurations], and a configuration's samples share its seed."""

    @property
    def key(self) -> Key:
        alone = Inputs(self.sources, self.steps, self.batch).key
        return Key(self.seed.reshape(-1, *[1] * len(self.batch)), alone[1])


def stack_inputs(each: Sequence[Inputs]) -> StackedInputs:
    """One for all configurations, from inputs that differ only in their seeds and their Poisson encoders."""
    first = each[0]

    def stacked(encoders: list[Poisson]) -> StackedPoisson:
        if first.batch and encoders[0].chance.ndim == 1:  # the samples share it, and it needs an axis for them
            encoders = [one[np.newaxis] for one in encoders]
        return StackedPoisson(jax.tree.map(lambda *leaves: np.stack(leaves), *encoders))

    sources = {
        name: stacked([one.sources[name] for one in each]) if isinstance(source, Poisson) else source
        for name, source in first.sources.items()
    }
    return StackedInputs(sources, first.steps, first.batch, np.array([one.seed or 0 for one in each], np.uint32))
