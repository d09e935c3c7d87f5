"""Choosing parameters by path, and the constraints that they are held to."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util import checks

Constraint = str | tuple[float | None, float | None]
Patterns = str | Iterable[str]

WEIGHTS = "*.weights"
_BOUNDS = {"nonnegative": (0.0, None), "nonpositive": (None, 0.0)}


def select(paths: Collection[str], patterns: Patterns, purpose: str) -> tuple[str, ...]:
    """The paths that are named, or matched by a glob. A pattern that matches nothing is an error."""
    chosen: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = [pattern] if pattern in paths else [path for path in paths if fnmatchcase(path, str(pattern))]
        if not found:
            raise ValueError(f"{purpose} has {pattern!r}, which matches none of {', '.join(paths)}")
        chosen.update(found)
    return tuple(sorted(chosen))


def check_constraint(pattern: str, constraint: Any) -> Constraint:
    name = f"the constraint on {pattern!r}"
    if isinstance(constraint, str):
        checks.one_of(name, constraint, [*_BOUNDS, "keep_sign"])
        return _BOUNDS.get(constraint, constraint)
    try:
        low, high = (None if bound is None else float(bound) for bound in constraint)
        if (-np.inf if low is None else low) <= (np.inf if high is None else high):
            return low, high
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} is {constraint!r}; expected a name such as 'nonnegative', or (low, high)")


def constrain(value: Array, constraint: Constraint, initial: Any) -> Array:
    """The nearest allowed value. Under "keep_sign", what starts at zero stays there."""
    if isinstance(constraint, str):
        return jnp.where(jnp.where(value > 0, initial > 0, initial < 0), value, 0)
    return jnp.clip(value, *constraint)
