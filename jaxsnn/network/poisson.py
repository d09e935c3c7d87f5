"""Poisson drive that is drawn as the run goes, inside any transformation: as an input, or within a neuron's step."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.pytree import Node, array_module, evolve, is_traced
from jaxsnn.arithmetic.noise import poisson_quantile, poisson_table
from jaxsnn.network.neuron import Operand


class Poisson(Node):
    """An input of random spikes, at most one per channel and step. `PoissonCounts` has any number.

    A draw depends on the seed, the sample's index, the step on the run's clock and the channel. It is the same for
    any chunk length, batch size, device and 64-bit setting.

    Args:
        probability: The chance of a spike in each step: [channels] or [batch, channels].
        seed: A whole number below 2³², or a JAX key.
        first_sample: The index of the first sample, where these are a part of a larger batch.

    Returns:
        An input for `simulate` and every tool built on it. It draws booleans.
    """

    chance: Any  # the probability in units of 2⁻³¹
    key: Any
    sample: Any

    parameter: ClassVar[str] = "probability"  # what a sweep calls the first argument

    def __init__(self, probability: Any, seed: Any = 0, first_sample: Any = 0) -> None:
        probability = checks.probabilities("probability", probability)
        xp = array_module(probability, first_sample)
        # Through float32, so that passing the probabilities into `jit` changes no draw.
        chance = xp.rint(probability.astype(np.float32) * 2.0**31).astype(np.uint32)
        sample = (first_sample + xp.arange(probability[..., 0].size).reshape(probability.shape[:-1])).astype(np.uint32)
        vars(self).update(chance=chance, key=_key_words(seed), sample=sample)

    @property
    def highest(self) -> int:
        """The most spikes that a channel can have in a step."""
        return 1

    def draw(self, steps: int, start: Any = 0) -> Array:
        """Draw some steps, as a run would.

        Args:
            steps: How many.
            start: The first one, on the run's clock.

        Returns:
            The spikes: [steps, channels], or [batch, steps, channels].
        """

        def one(sample: Array, step: Array) -> Array:
            key = jax.random.wrap_key_data(self.key, impl="threefry2x32")
            key = jax.random.fold_in(jax.random.fold_in(key, sample), step)
            return jax.random.bits(key, self.chance.shape[-1:], jnp.uint32)

        draw = jax.vmap(one, (None, 0))
        draw = jax.vmap(draw, (0, None)) if self.chance.ndim == 2 else draw
        return self._spikes(draw(self.sample, start + jnp.arange(steps, dtype=jnp.int32)))

    def _spikes(self, bits: Array) -> Array:
        return bits >> 1 < self.chance[..., None, :]

    def __getitem__(self, samples: slice | None) -> "Poisson":
        """A run of samples from a batch."""
        return evolve(jax.tree.map(lambda x: x[samples], evolve(self, key=None)), key=self.key)


class PoissonCounts(Poisson):
    """An input of Poisson-distributed spike counts. One channel can stand for many independent sources.

    Args:
        mean: The mean count per step, from 0 to 10⁶: [channels] or [batch, channels].
        seed: A whole number below 2³², or a JAX key.
        first_sample: The index of the first sample, where these are a part of a larger batch.

    Returns:
        An input for `simulate` and every tool built on it. It draws int32 counts.

    Example:
        >>> counts = snn.PoissonCounts([0.0, 40.0], seed=1).draw(1000)
        >>> np.round(np.mean(counts, axis=0)).tolist()
        [0.0, 40.0]
    """

    table: tuple[Any, ...]

    parameter = "mean"

    def __init__(self, mean: Any, seed: Any = 0, first_sample: Any = 0) -> None:
        mean = checks.reals("mean", mean)
        if mean.ndim not in (1, 2):
            raise ValueError(f"mean has shape {mean.shape}; expected [channels] or [batch, channels]")
        vars(self)["table"] = poisson_table(mean, "mean")
        super().__init__(-array_module(mean).expm1(-mean), seed, first_sample)  # the chance of any spike

    @property
    def highest(self) -> int:
        if is_traced(self.table):
            return checks.INT32_MAX
        with jax.ensure_compile_time_eval():
            return int(_counts(np.uint32(2**32 - 1), self.table).max(initial=0))

    def _spikes(self, bits: Array) -> Array:
        return _counts(bits, [words[..., None, :] for words in self.table])


_counts = jax.jit(poisson_quantile)


def poisson_mean(name: str, mean: Any) -> dict[str, Operand]:
    """The operands with which a neuron's step can call `ops.random.poisson(c.<name>)`.

    Args:
        name: What the step calls the mean.
        mean: The mean count per step, from 0 to 10⁶: one number, or [neurons].

    Returns:
        Entries for the dict that `Neuron.operands` gives. They are plain integers, the same in every arithmetic.

    Example:
        >>> class Driven(snn.Leaky):
        ...     mean: float = snn.parameter("state")
        ...
        ...     def operands(self):
        ...         return self.operands_without("mean") | snn.poisson_mean("drive", self.mean)
        ...
        ...     def step(self, ops, c, state, inputs):
        ...         return {"v": state.v + 0.001 * ops.random.poisson(c.drive)}
        >>> run = snn.simulate(snn.Network({"n": Driven(1, mean=50.0)}), steps=1000, record="n.v")
        >>> round(float(run.traces["n.v"][-1, 0]))
        50
    """
    table = poisson_table(mean, f"the Poisson mean {name!r}")
    return {f"{name}[{index:02}]": Operand("steps", words) for index, words in enumerate(table)}


def _key_words(seed: Any) -> Any:
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(seed)
    if np.shape(seed) == (2,):
        return seed
    seed = seed if isinstance(seed, jax.Array) else checks.whole_number("seed", seed, high=2**32 - 1)
    xp = array_module(seed)
    return xp.stack([np.uint32(0), xp.asarray(seed).astype(np.uint32)])
