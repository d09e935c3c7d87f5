"""Telling whether two runs have the same settings."""

import dataclasses
import hashlib
import inspect
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxsnn._util.pytree import Node


def digest(value: Any) -> str:
    """A SHA-256 of nested values. Folders on users' disks hold these, so the rules must not change."""
    whole = hashlib.sha256()

    def add(item: Any) -> None:
        if isinstance(item, Node):
            add([type(item).__name__, vars(item)])
        elif isinstance(item, Mapping):
            add(sorted(item.items()))
        elif isinstance(item, list | tuple):
            add(len(item))
            for each in item:
                add(each)
        elif isinstance(item, np.ndarray | np.generic | jax.Array):
            add([item.dtype.name, item.shape])
            whole.update(np.ascontiguousarray(item).data)
        else:
            whole.update(f"{item}\0".encode())

    add(value)
    return whole.hexdigest()


def is_built_in(item: Any) -> bool:
    """Whether jaxsnn defines this function or class, or the very class of this object."""
    owner = item if inspect.isfunction(item) or inspect.isclass(item) else type(item)
    # A decorator copies the module's name from the function that it wraps.
    return str(owner.__module__).startswith("jaxsnn.") and not hasattr(owner, "__wrapped__")


def own_fields(item: Any) -> set[str]:
    """The fields of a dataclass that the user's classes declare."""
    declared = {name for base in type(item).__mro__ if not is_built_in(base) for name in inspect.get_annotations(base)}
    return declared & {field.name for field in dataclasses.fields(item)}


def at_default(item: Any, field: dataclasses.Field[Any]) -> bool:
    value = getattr(item, field.name, field.default)
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:  # constructors turn numbers into arrays
        value = value.item()
    return value is field.default or (isinstance(value, int | float | str) and value == field.default)
