"""Telling whether two runs have the same settings."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxsnn._util.pytree import Node


def digest(value: Any) -> str:
    """A SHA-256 of nested settings that depends on their values, and not on JAX's way of printing them."""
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
