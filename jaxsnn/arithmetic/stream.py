"""Random bits that are a pure function of where and when they are drawn. docs/numerics.md defines them.

Nothing is carried from one draw to the next, so the bits don't depend on the back end, the chunk, the batch or the
device, and a step that backpropagation repeats draws the same again.
"""

import hashlib
from collections import Counter
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


class Key(NamedTuple):
    """What tells the samples of a run apart. Both are uint32 that broadcast against [*batch, 1]."""

    seed: Any
    sample: Any


class Stream:
    """The draws of one step of the population or projection `owner`. `index` numbers its neurons or synapses."""

    def __init__(self, key: Key, owner: str, clock: Array, index: Array) -> None:
        self.key, self.owner, self.clock, self.index = key, owner, clock, index
        self.drawn: Counter[str] = Counter()
        self.spare: dict[str, Array] = {}

    def bits(self, purpose: str) -> Array:
        """32 new bits for each index, as uint32.

        Each purpose counts its own draws, so that rounding leaves the noise as a float run hears it.
        """
        if purpose in self.spare:
            return self.spare.pop(purpose)
        name = f"{self.owner}\0{purpose}\0{self.drawn[purpose]}"
        tag = np.frombuffer(hashlib.sha256(name.encode()).digest()[:8], "<u4")
        self.drawn[purpose] += 1
        counter = (jnp.asarray(x).astype(jnp.uint32) for x in (self.clock, self.index))
        first, self.spare[purpose] = threefry(self.key.seed ^ tag[0], self.key.sample ^ tag[1], *counter)
        return first


def threefry(key0: Any, key1: Any, x: Any, y: Any) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), in the elementwise operations that kernels have."""
    keys = key0, key1, key0 ^ key1 ^ np.uint32(0x1BD11BDA)
    x, y = x + key0, y + key1
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = (y << np.uint32(distance) | y >> np.uint32(32 - distance)) ^ x
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + np.uint32(group))
    return x, y
