"""Checks on what users pass in. Each error names the item and what was expected."""

import numbers
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsnn._util.memory import aligned_copy
from jaxsnn._util.pytree import is_traced

INT32_MAX = 2**31 - 1

_trusted = ContextVar("trusted", default=False)


@contextmanager
def trusting() -> Iterator[None]:
    """Skip the checks for slips of the hand, such as a time constant given as a decay.

    It is for numbers that training or a stored file gave, which must never be lost to such a check.
    """
    token = _trusted.set(True)
    try:
        yield
    finally:
        _trusted.reset(token)


def by_hand() -> bool:
    """Whether the caller is outside `trusting`."""
    return not _trusted.get()


def one_of(name: str, value: Any, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} is {value!r}; expected one of {', '.join(map(repr, options)) or '(none)'}")


def whole_number(name: str, value: Any, low: int = 0, high: int = INT32_MAX) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low <= value <= high or value % 1:  # type: ignore[operator]
        raise ValueError(f"{name} is {value!r}; expected a whole number from {low} to {high:,}")
    return int(value)  # type: ignore[call-overload]


def numeric(name: str, value: Any) -> np.ndarray:
    """A concrete array of finite numbers or booleans, in its own dtype."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if array.dtype.kind in "biu":
        return array
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(f"{name} must be real numbers; got {type(value).__name__} of dtype {array.dtype}")
    refuse_where(name, array, ~np.isfinite(array), "a finite number, not NaN or infinity")
    return array


def reals(name: str, value: Any) -> Any:
    """A float64 copy; a tracer only becomes floating. So `1` and `1.0` compile once."""
    if is_traced(value):
        value = jnp.asarray(value)
        return value.astype(value.dtype if jnp.issubdtype(value.dtype, jnp.floating) else float)
    return aligned_copy(numeric(name, value), np.float64)


def whole_numbers(name: str, value: Any, high: int = INT32_MAX) -> Any:
    """An int32 copy of whole numbers from 0 to `high`."""
    if is_traced(value):
        value = jnp.asarray(value)
        if value.itemsize > 4:  # a number that is out of range must not wrap into it
            value = jnp.where((value < 0) | (value > INT32_MAX), INT32_MAX, value)
        return value.astype(jnp.int32)
    array = numeric(name, value)
    if array.dtype == bool:
        raise ValueError(f"{name} holds booleans; expected whole numbers (np.flatnonzero turns a mask to indices)")
    bad = (array < 0) | (array > np.int64(high))
    if array.dtype.kind not in "iu":
        bad |= array != np.floor(array)
    refuse_where(name, array, bad, f"a whole number in the range 0 to {high:,}")
    return aligned_copy(array, np.int32)


def refuse_where(name: str, array: np.ndarray, bad: np.ndarray, expected: str) -> None:
    if bad.any():
        index = np.unravel_index(np.argmax(bad), array.shape)
        where = f"[{', '.join(map(str, index))}]" if index else ""
        raise ValueError(f"{name}{where} is {array[index]}; expected {expected}")


def probabilities(name: str, value: Any) -> Any:
    value = reals(name, value)
    if value.ndim not in (1, 2):
        raise ValueError(f"{name} has shape {value.shape}; expected [channels] or [batch, channels]")
    if not is_traced(value):
        refuse_where(name, value, (value < 0) | (value > 1), "a probability per step, from 0 to 1 (rate × dt)")
    return value
