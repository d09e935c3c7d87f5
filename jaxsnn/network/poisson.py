"""A Poisson encoder that draws as the run goes, inside any transformation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.pytree import Node, array_module, evolve


class Poisson(Node):
    """Spikes with a `probability` per step, [channels] or [batch, channels].

    A draw depends on the seed (a number or a JAX key), the sample's index, the step on the run's clock
    and the channel. It is the same for any chunk length, batch size, device and 64-bit setting.
    """

    chance: Any  # the probability in units of 2⁻³¹
    key: Any
    sample: Any

    def __init__(self, probability: Any, seed: Any = 0, first_sample: Any = 0) -> None:
        probability = checks.probabilities("probability", probability)
        xp = array_module(probability, first_sample)
        # Through float32, so that passing the probabilities into `jit` changes no draw.
        chance = xp.rint(probability.astype(np.float32) * 2.0**31).astype(np.uint32)
        sample = (first_sample + xp.arange(probability[..., 0].size).reshape(probability.shape[:-1])).astype(np.uint32)
        vars(self).update(chance=chance, key=_key_words(seed), sample=sample)

    def draw(self, steps: int, start: Any = 0) -> Array:
        """The spikes of `steps` steps from `start`: [steps, channels], or [batch, steps, channels]."""

        def one(sample: Array, chance: Array, step: Array) -> Array:
            key = jax.random.wrap_key_data(self.key, impl="threefry2x32")
            key = jax.random.fold_in(jax.random.fold_in(key, sample), step)
            return jax.random.bits(key, chance.shape, jnp.uint32) >> 1 < chance

        draw = jax.vmap(one, (None, None, 0))
        draw = jax.vmap(draw, (0, 0, None)) if self.chance.ndim == 2 else draw
        return draw(self.sample, self.chance, start + jnp.arange(steps, dtype=jnp.int32))

    def __getitem__(self, samples: slice) -> "Poisson":
        """A run of samples from a batch."""
        return evolve(self, chance=self.chance[samples], sample=self.sample[samples])


def _key_words(seed: Any) -> Any:
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(seed)
    if np.shape(seed) == (2,):
        return seed
    seed = seed if isinstance(seed, jax.Array) else checks.whole_number("seed", seed, high=2**32 - 1)
    xp = array_module(seed)
    return xp.stack([np.uint32(0), xp.asarray(seed).astype(np.uint32)])
