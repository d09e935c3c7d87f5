"""What a neuron model computes with: opaque values, and the few operations on them."""

import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import numpy as np
from jax import Array

from jaxsnn.arithmetic import functions
from jaxsnn.arithmetic.base import Arithmetic, Function, Role
from jaxsnn.arithmetic.noise import Noise
from jaxsnn.arithmetic.stream import Stream
from jaxsnn.arithmetic.table import Table


class NoStream(TypeError):
    """A step drew a random number where there is no run to key it by."""


class NotAnArray(TypeError, ValueError):
    """A step used a value in a way that only floats would have a meaning for."""


_BRANCHING = "a neuron's step can't branch on its values with if; use ops.select, ops.minimum or ops.maximum"
_FOREIGN = (
    "jnp, np and math can't take a neuron's values, which may be fixed point; use + - * / **, abs(x), "
    "comparisons with ops.select (for where), ops.minimum and ops.maximum (for clip), ops.exp, ops.log, ops.tanh, "
    "or ops.lookup with an snn.Table of any other function"
)


def explaining_mistakes(step: Callable[..., Any]) -> Callable[..., Any]:
    """A step whose errors name the operation to use, where JAX's own would advise on arrays and `jit`."""

    @functools.wraps(step)
    def explained(*arguments: Any, **named: Any) -> Any:
        try:
            return step(*arguments, **named)
        except jax.errors.TracerBoolConversionError as error:
            raise NotAnArray(_BRANCHING) from error
        except TypeError as error:
            if repr(Value) not in str(error):  # JAX asks an unknown argument nothing, and only names its type
                raise
            raise NotAnArray(_FOREIGN) from error

    return explained


# NumPy's names for Python's operators, which its scalars call when they stand on the left of a value.
_OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


class Value:
    """A number per neuron, in whichever arithmetic runs. It has `+`, `-`, `*`, `/`, `**`, `abs` and comparisons.

    Sums are exact, and the rest is rounded. A value is fitted to the state's range where a word is needed: as a
    factor or an argument, in a comparison, or to be kept. Python numbers act as coefficients in a product and as
    state values elsewhere. A comparison gives a mask for `Ops.select`, and masks combine with `&`, `|` and `~`.
    """

    def __init__(self, ops: "Ops", data: Any, role: Role | None = None) -> None:
        self.ops = ops
        self.data = data
        self.role = role  # None for a sum or a product that may be out of range
        self.fitted: Value | None = None

    def __add__(self, other: "Value | float") -> "Value":
        return Value(self.ops, self.ops.arithmetic.add(self.data, self.ops.value(other).data))

    def __neg__(self) -> "Value":
        return Value(self.ops, self.ops.arithmetic.negate(self.data))

    def __sub__(self, other: "Value | float") -> "Value":
        return self + -self.ops.value(other)

    def __rsub__(self, other: float) -> "Value":
        return -self + other

    def __mul__(self, other: "Value | float") -> "Value":
        a, b = self.ops.words(self, self.ops.value(other, "coefficient"))
        return Value(self.ops, self.ops.arithmetic.multiply(a, b, self.ops))

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.ops.apply(functions.Divide(), self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.ops.value(other) / self

    def __pow__(self, exponent: "Value | float") -> "Value":
        """Products for a whole exponent. Any other takes exp and log, and so needs a positive base."""
        if isinstance(exponent, Value) or exponent % 1:
            return self.ops.exp(self.ops.log(self) * exponent)
        if exponent <= 0:
            return 1 / self**-exponent if exponent else self.ops.value(1.0)
        if exponent == 1:
            return self
        root = self ** (exponent // 2)
        return root * root * self if exponent % 2 else root * root

    def __rpow__(self, base: float) -> "Value":
        if not base > 0:
            raise ValueError(f"a neuron's step raises {base} to the power of a value; expected a positive base")
        return self.ops.exp(self * math.log(base))

    def __abs__(self) -> "Value":
        return self.ops.apply(functions.Abs(), self)

    def __gt__(self, other: "Value | float") -> Array:
        return self.ops.exceeds(self, other, strict=True)

    def __ge__(self, other: "Value | float") -> Array:
        return self.ops.exceeds(self, other, strict=False)

    def __lt__(self, other: "Value | float") -> Array:
        return self.ops.exceeds(other, self, strict=True)

    def __le__(self, other: "Value | float") -> Array:
        return self.ops.exceeds(other, self, strict=False)

    def __eq__(self, other: Any) -> Any:
        return (self >= other) & (self <= other) if isinstance(other, Value | int | float) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return ~(self == other) if isinstance(other, Value | int | float) else NotImplemented

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise NotAnArray(_BRANCHING)

    def __float__(self) -> NoReturn:
        raise NotAnArray(_FOREIGN)

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotAnArray(_FOREIGN)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name, first = ufunc.__name__, inputs[0]
        if name in _OPERATORS and not isinstance(first, Value) and not np.ndim(first):
            return _OPERATORS[name](np.asarray(first).item(), self)
        if name in ("exp", "log", "tanh", "minimum", "maximum"):
            raise NotAnArray(f"np.{name} can't take a neuron's values, which may be fixed point; use ops.{name}")
        raise NotAnArray(_FOREIGN)


class Ops:
    """The operations that a neuron's `step` is given, beside the operators of its values.

    Each takes values or plain numbers, and works on every neuron of [*batch, size] at once. In fixed point a
    function's result is rounded and fitted, and an argument outside its domain counts as an overflow.

    Args:
        arithmetic: The one that runs. The engine makes an `Ops` and passes it to a model's `step`.
        tallies: By name, what was counted so far: [*batch, neurons].
        clock: The number of this step.
        stream: The source of the step's random bits.

    Attributes:
        random: Draws random numbers, which are the same in every arithmetic.
        clock: The number of this step, as int32.

    Example:
        >>> class Exponential(snn.Neuron):
        ...     def step(self, ops, c, state, inputs):
        ...         u = state.v + 0.1 * ops.exp(state.v / 2)
        ...         spikes = ops.fires(u, 5.0)
        ...         return {"v": ops.select(spikes, 0.0, u), "spikes": spikes}
        >>> snn.simulate(snn.Network({"n": Exponential(1)}), None, "Q16.16", steps=100).counts["n"].tolist()
        [5]
    """

    def __init__(
        self, arithmetic: Arithmetic, tallies: dict[str, Array], clock: Array, stream: Stream | None = None
    ) -> None:
        self.arithmetic = arithmetic
        self.tallies = dict(tallies)
        self.clock = clock
        self.stream = stream
        self.random = Noise(self)

    def fit(self, a: Value | float) -> Value:
        """Bring a value into the state's range by the overflow rule, and count it if it was outside.

        Args:
            a: A sum, say.

        Returns:
            A value that is one word.
        """
        a = self.value(a)
        if a.role == "state":
            return a
        if a.fitted is None:
            a.fitted = Value(self, self.arithmetic.fit(a.data, self), "state")
        return a.fitted

    def fires(self, a: Value, threshold: Value | float, *, strict: bool = False, enabled: Array | None = None) -> Array:
        """Spikes where a ≥ threshold. Unlike a comparison, they have a surrogate gradient and a margin.

        Args:
            a: The voltage.
            threshold: What it must reach.
            strict: It must be passed, not only reached.
            enabled: A mask of the neurons that may fire. None is all.

        Returns:
            An array of [*batch, size]: booleans, or floats where gradients may pass.
        """
        return self.arithmetic.fires(self.fit(a).data, self.fit(threshold).data, strict, enabled, self)

    def select(self, condition: Array, a: Value | float, b: Value | float, *, gradient: bool = False) -> Value:
        """Choose for each neuron. Both choices are computed, so the overflows of both count.

        Args:
            condition: A mask or spikes, [*batch, size].
            a: The choice where it is set.
            b: The choice elsewhere.
            gradient: Gradients pass through the spikes too.

        Returns:
            The chosen values.
        """
        a, b = self.value(a), self.value(b)
        role: Role | None = "state" if a.role == b.role == "state" else None
        return Value(self, self.arithmetic.select(condition, a.data, b.data, gradient), role)

    def damp(self, a: Value, damping: float) -> Value:
        """Weaken a gradient.

        Args:
            a: Any value.
            damping: What its derivative is divided by.

        Returns:
            The same value going forward.
        """
        return a if damping == 1 else Value(self, self.arithmetic.damp(a.data, damping), a.role)

    def exp(self, a: Value | float) -> Value:
        """The exponential function.

        Args:
            a: Any value. A result beyond the format is an overflow.

        Returns:
            eᵃ.
        """
        return self.apply(functions.Exp(), a)

    def log(self, a: Value | float) -> Value:
        """The natural logarithm.

        Args:
            a: A positive value. Any other is an overflow in fixed point, and gives NaN or −∞ in floats.

        Returns:
            ln a.
        """
        return self.apply(functions.Log(), a)

    def tanh(self, a: Value | float) -> Value:
        """The hyperbolic tangent.

        Args:
            a: Any value.

        Returns:
            tanh a.
        """
        return self.apply(functions.Tanh(), a)

    def phi(self, a: Value) -> Value:
        """The factor that turns an Euler step of dx/dt = b − x / τ into an exact one.

        Args:
            a: dt / τ, which must not be negative.

        Returns:
            (1 − e⁻ᵃ) / a, which is 1 at 0.
        """
        return Value(self, self.arithmetic.apply(functions.Phi(), [self.fit(a).data], self))

    def minimum(self, a: Value | float, b: Value | float) -> Value:
        """The lower of two values. Unlike a comparison, it can be certified where they are close.

        Args:
            a: One value.
            b: The other.

        Returns:
            The lower, for each neuron.
        """
        return self.apply(functions.Minimum(), a, b)

    def maximum(self, a: Value | float, b: Value | float) -> Value:
        """The higher of two values. Unlike a comparison, it can be certified where they are close.

        Args:
            a: One value.
            b: The other.

        Returns:
            The higher, for each neuron.
        """
        return self.apply(functions.Maximum(), a, b)

    def lookup(self, table: Table, a: Value | float) -> Value:
        """A function of your own.

        Args:
            table: An `snn.Table` of the function.
            a: A value between the table's ends.

        Returns:
            The table's straight line between the two nearest entries.
        """
        if not isinstance(table, Table):
            raise ValueError(f"ops.lookup got a {type(table).__name__}; expected snn.Table(function, low, high) first")
        return self.apply(table, a)

    # What values and the engine call

    def apply(self, function: Function, *arguments: Value | float) -> Value:
        return self.fit(Value(self, self.arithmetic.apply(function, self.words(*arguments), self)))

    def count_spikes(self, a: Value, threshold: Value, strict: bool, enabled: Array | None, most: int) -> Array:
        """As `fires`, with a spike for each multiple of the threshold. `most` is the model's `max_spikes`."""
        if most == 1:
            return self.fires(a, threshold, strict=strict, enabled=enabled)
        return self.arithmetic.count_spikes(self.fit(a).data, self.fit(threshold).data, strict, enabled, most, self)

    def per_spike(self, spikes: Array, a: Value, most: int, gradient: bool) -> Value:
        """`a` times the spikes that `count_spikes` gave. `gradient` lets it pass the spikes."""
        if most == 1:
            return self.select(spikes, a, 0.0, gradient=gradient)
        total = self.exact(spikes.astype(np.int32), 0, 0, most) * a
        if gradient and self.arithmetic.spike_dtype != bool:  # the two terms differ only in their gradients
            total += self.select(spikes, a, 0.0, gradient=True) - self.select(spikes, a, 0.0)
        return total

    def exceeds(self, a: Value | float, b: Value | float, strict: bool) -> Array:
        return self.arithmetic.exceeds(self.fit(a).data, self.fit(b).data, strict, self)

    def words(self, *values: Value | float) -> list[Any]:
        """The data of each value as one word: an operand in its own format, and anything else fitted."""
        return [(a if a.role else self.fit(a)).data for a in map(self.value, values)]

    def value(self, a: Value | float, role: Role = "state") -> Value:
        if isinstance(a, Value):
            return a
        if not isinstance(a, numbers.Real):
            raise NotAnArray(
                f"a neuron model computes with its operands and plain numbers, not {type(a).__name__}; "
                "make an array a parameter, and turn a mask or spikes into a value with ops.select(mask, x, 0.0)"
            )
        return self.load(self.arithmetic.encode(np.asarray(a, np.float64), role, "a constant"), role)

    def exact(self, integers: Array, fraction_bits: int, low: int, high: int) -> Value:
        """`integers` / 2^`fraction_bits`, for int32 from `low` to `high` that are the same in every arithmetic."""
        # Like a coefficient, it is one word in a format of its own, so a product takes it as it is.
        return Value(self, self.arithmetic.exact(integers, fraction_bits, low, high), "coefficient")

    def bits(self, purpose: str) -> Array:
        if self.stream is None:
            raise NoStream("random numbers can be drawn only in the start and the steps of a run")
        return self.stream.bits(purpose)

    def load(self, stored: Any, role: Role = "state") -> Value:
        return Value(self, self.arithmetic.load(stored, role), role)

    def store(self, a: Value | float) -> Any:
        return self.arithmetic.store(self.fit(a).data)

    def note(self, tally: str, value: Array) -> None:
        self.tallies[tally] = self.arithmetic.tallies[tally].combine(self.tallies[tally], value)
