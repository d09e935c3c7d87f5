"""The interface between a neuron model, the engine and an arithmetic.

An arithmetic has two kinds of data, both pytrees of arrays that are indexed like the neurons:

- *stored* values, which are kept in parameters, states and traces (int32 words, say);
- *working* values, which exist within a step (exact sums wider than a word, say).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util.pytree import Node

Role = Literal["weight", "coefficient", "state"]


class Real(Node):
    """A real-valued signal in stored form. Any other signal is an array of spikes or spike counts.

    `Real(fmt.encode(values))` is an input that passes through `jit` without being rounded to float32.

    Args:
        stored: The values as the run's arithmetic keeps them, such as int32 words: [*batch, steps, channels].

    Returns:
        An input for `simulate`, which can be indexed like its array.
    """

    stored: Any

    def __getitem__(self, index: Any) -> "Real":
        return jax.tree.map(lambda x: x[index], self)


class Tally(NamedTuple):
    """Something that an arithmetic gathers for each neuron as a run goes, such as overflows."""

    start: np.generic
    combine: Callable[[Array, Array], Array]


class Notes(Protocol):
    """Where an operation reports to the tallies, and gets random bits."""

    clock: Array

    def note(self, tally: str, value: Array) -> None: ...

    def bits(self, purpose: str) -> Array: ...


class Wiring(Protocol):
    """What an arithmetic needs of `jaxsnn.network.wiring.Wiring`, which says what each of these is."""

    @property
    def fan_in(self) -> int: ...
    @property
    def weight_rank(self) -> int: ...
    @property
    def prefers_float(self) -> bool: ...
    def product(self, signal: Array, weights: Array) -> Array: ...
    def largest_load(self, weights: np.ndarray) -> float: ...
    def largest_heard(self, values: Array) -> Array: ...


class Function:
    """Something beyond sums and products, with all that the arithmetics need to know of it.

    A subclass defines these three, with one argument for each of the function's own:

    - `floats(*arrays)`: the result in floats, which can be differentiated.
    - `words(fraction_bits, *exacts)`: the result in integers, before it is rounded to the state's fraction bits.
    - `slopes(*(low, high))`: for each argument, a bound on the size of the derivative between those ends.
    """

    name: str
    domain = -math.inf, math.inf  # of the first argument. In fixed point, a word outside it is an overflow
    rounds = True  # False if the result is always one of the arguments, or its negative

    floats: Callable[..., Array]
    words: Callable[..., Any]
    slopes: Callable[..., tuple[Any, ...]]

    def error(self, size: Array) -> Any:
        """How far `words` may be from the true result, if that has at most this `size`."""
        return 0.0

    def nearby(self, arguments: Sequence[Array]) -> Sequence[Any]:
        """For each argument, a distance within which the slopes change little."""
        return [1 / 8] * len(arguments)


class Arithmetic(ABC):
    """Subclasses are frozen dataclasses: an arithmetic is a static argument."""

    @property
    def tallies(self) -> Mapping[str, Tally]:
        return {}

    @property
    def spike_dtype(self) -> np.dtype:
        """Boolean, or a float where spikes carry gradients."""
        return np.dtype(bool)

    def dtype_of_spikes(self, counts: np.dtype) -> np.dtype:
        """The dtype of a population's spikes, from the one that holds their counts."""
        return counts if self.spike_dtype == bool else self.spike_dtype

    @property
    def storage(self) -> str:
        """Names the stored form. Arithmetics that share it can share networks and states."""
        return str(self)

    def without_gradients(self) -> "Arithmetic":
        """The same forward pass with boolean spikes, which the host driver runs."""
        return self

    def for_weights(self) -> "Arithmetic":
        """The arithmetic in which weights change during a run: its state is in the weights' format, and saturates."""
        return self

    def at(self, name: str) -> "Arithmetic":
        """The arithmetic of the population or the input of this name."""
        return self

    def on_link(self, name: str, source: str, target: str) -> "Arithmetic":
        """The arithmetic of a projection. It takes its source's stored values, and gives sums in its target's form."""
        return self

    def check_paths(self, paths: Collection[str]) -> None:
        """Refuse a format that is meant for something other than these, such as "out.state" and "in.weights"."""
        return

    def word_bits(self, role: Role) -> int:
        """The bits that one number of this role takes in memory."""
        return 8 * self.observe(self.encode(np.zeros(()), role)).dtype.itemsize

    def precision(self) -> AbstractContextManager[Any]:
        """A context in which JAX has the dtypes that this arithmetic needs."""
        return nullcontext()

    # Before a run

    def adapt(self, net: Any) -> Any:
        """The network that runs in place of `net`, with the same populations. A chip maps it to its own neurons."""
        return net

    @abstractmethod
    def encode(self, value: Any, role: Role = "state", name: str = "value") -> Any:
        """The stored form of real numbers."""

    def encode_operands(self, derive: Callable[[Any], Mapping[str, Any]], model: Any, name: str) -> dict[str, Any]:
        """The stored form of the `Operand`s that `derive(model)` computes from a model's parameters."""
        return {
            key: value if role == "steps" else self.encode(value, role, f"{name}.{key}")
            for key, (role, value) in derive(model).items()
        }

    def encode_weights(self, weights: Any, scale: Any, name: str) -> Any:
        """The stored form of `weights` times `scale`, which may be None."""
        return self.encode(weights if scale is None else weights * scale, "weight", name)

    def encode_input(self, values: Any, name: str) -> tuple[Any, Mapping[str, Array]]:
        """The stored form of a real-valued input, [..., steps, channels], and what each channel adds to the tallies."""
        return self.encode(values, "state", name), {}

    def holds(self, count: int) -> bool:
        """Whether real inputs that are whole numbers up to `count` may be taken as spike counts."""
        return True

    def prepare(self, weights: Any, wiring: Wiring, signal: np.dtype | None) -> Any:
        """Stored weights in the form that `collect` takes. `signal` is None for a `Real` source."""
        return weights

    # Within a step

    def in_step(self, operands: Mapping[str, Any]) -> "Arithmetic":
        """The arithmetic for one step of a population, which may read numbers of its own among the operands."""
        return self

    @abstractmethod
    def load(self, stored: Any, role: Role = "state") -> Any:
        """The working form of a stored value."""

    @abstractmethod
    def store(self, value: Any) -> Any:
        """The stored form of a value that `fit` returned."""

    @abstractmethod
    def collect(self, weights: Any, wiring: Wiring, signal: Array | Real) -> Any:
        """Each target's sum of weight × signal for many steps, in a compact form that `receive` finishes."""

    def receive(self, collected: Any, notes: Notes) -> Any:
        """One step of what `collect` gave, as a working value."""
        return collected

    @abstractmethod
    def exact(self, integers: Array, fraction_bits: int, low: int, high: int) -> Any:
        """The working value of `integers` / 2^`fraction_bits`. They are int32 from `low` to `high`."""

    @abstractmethod
    def add(self, a: Any, b: Any) -> Any: ...

    @abstractmethod
    def negate(self, a: Any) -> Any: ...

    @abstractmethod
    def multiply(self, a: Any, b: Any, notes: Notes) -> Any:
        """The rounded product of two values that are loaded or fitted."""

    @abstractmethod
    def fit(self, a: Any, notes: Notes) -> Any:
        """Bring a value into the range of the state."""

    @abstractmethod
    def fires(self, a: Any, threshold: Any, strict: bool, enabled: Array | None, notes: Notes) -> Array:
        """Spikes where `a` reaches the threshold, or passes it if `strict`, in the enabled neurons."""

    @abstractmethod
    def count_spikes(
        self, a: Any, threshold: Any, strict: bool, enabled: Array | None, most: int, notes: Notes
    ) -> Array:
        """As `fires`, with a spike for each multiple of the threshold, up to `most`, which is 2 or more."""

    @abstractmethod
    def select(self, condition: Array, a: Any, b: Any, gradient: bool) -> Any:
        """`a` where a mask or spike is set, else `b`. With `gradient`, spikes are differentiated too."""

    def damp(self, a: Any, damping: float) -> Any:
        """`a` itself, with its derivative divided by `damping`."""
        return a

    def exceeds(self, a: Any, b: Any, strict: bool, notes: Notes) -> Array:
        """A mask of where `a` reaches `b`, or passes it if `strict`. Both are fitted."""
        return self.fires(a, b, strict, None, notes).astype(bool)

    @abstractmethod
    def apply(self, function: Function, arguments: Sequence[Any], notes: Notes) -> Any:
        """The rounded result of a function of values that are loaded or fitted."""

    # Over many steps

    def observe(self, stored: Any) -> Array:
        """What a trace of a stored value holds."""
        return stored

    def decode(self, stored: Any, role: Role = "state") -> Any:
        """The real numbers that stored values stand for."""
        return self.observe(stored)

    def unit(self, operands: Mapping[str, Any]) -> Any:
        """The factor on the means of a population with these operands, which undoes a scale that `adapt` chose."""
        return 1

    def zero_total(self, shape: tuple[int, ...]) -> Any:
        return self.observe(self.encode(np.zeros(shape)))

    def accumulate(self, total: Any, trace: Array) -> Any:
        """Add the sum of a trace over its first axis to `total`."""
        return total + jnp.sum(trace, axis=0)

    def totals(self, total: Any) -> tuple[Any, float]:
        """An accumulated total as an array, exact if concrete, and the real value of its unit."""
        return total, 1.0
