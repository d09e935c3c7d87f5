"""Short reprs, which give an array's dtype and shape in place of its values."""

import dataclasses
import textwrap
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

_WIDTH = 100
_MOST_ITEMS = 12


def short_repr(item: Any) -> str:
    """The repr of a dataclass or a named tuple, without the fields that are None, {} or marked `repr=False`."""
    names = [f.name for f in dataclasses.fields(item) if f.repr] if dataclasses.is_dataclass(item) else item._fields
    values = {name: getattr(item, name, None) for name in names}
    shown = {name: x for name, x in values.items() if x is not None and not (isinstance(x, dict) and not x)}
    return _enclose(f"{type(item).__name__}(", [f"{name}={_short(x)}" for name, x in shown.items()], ")")


def _short(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        value = value.item()
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, np.ndarray | jax.Array):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, Mapping):
        return _enclose("{", _first([f"{key!r}: {_short(x)}" for key, x in value.items()]), "}")
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return short_repr(value)
    if isinstance(value, tuple):
        return f"({', '.join(_first([_short(x) for x in value]))}{',' * (len(value) == 1)})"
    if hasattr(value, "columns"):  # a table, told without importing pandas
        return f"{type(value).__name__}{list(value.shape)}"
    if callable(value) and hasattr(value, "__name__"):
        return value.__name__
    # An arithmetic's str is its short name, such as Q8.8.
    return str(value) if dataclasses.is_dataclass(value) else repr(value)


def _first(items: list[str]) -> list[str]:
    return items if len(items) <= _MOST_ITEMS else [*items[:_MOST_ITEMS], f"... {len(items) - _MOST_ITEMS:,} more"]


def _enclose(opening: str, items: list[str], closing: str) -> str:
    """On one line if that fits, else with a line for each item."""
    if len(line := ", ".join(items)) <= _WIDTH and "\n" not in line:
        return opening + line + closing
    return "\n".join([opening, *(textwrap.indent(item, "  ") + "," for item in items), closing])
