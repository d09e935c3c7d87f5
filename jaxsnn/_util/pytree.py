"""Frozen dataclasses that are pytrees, and telling traced values from concrete ones."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from jaxsnn._util.reprs import short_repr

T = TypeVar("T")


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """A field that is part of the structure: hashable, and a new value compiles anew."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, static))
class Node:
    """Subclasses are frozen dataclasses and pytrees. Unflattening skips their validation."""

    __repr__ = short_repr

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False, init="__init__" not in vars(cls))(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if not field.metadata.get("static")]
        keys = [jax.tree_util.GetAttrKey(name) for name in leaves]

        def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            return [vars(node)[name] for name in leaves], tuple(vars(node)[name] for name in fixed)

        def flatten_with_keys(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children, structure = flatten(node)
            return list(zip(keys, children, strict=True)), structure

        def unflatten(structure: tuple[Any, ...], children: Any) -> Any:
            node = object.__new__(cls)
            vars(node).update(zip([*fixed, *leaves], [*structure, *children], strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def evolve(node: T, **changes: Any) -> T:
    """A copy with some fields changed and nothing validated."""
    changed = copy.copy(node)
    vars(changed).update(changes)
    return changed


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def on_host() -> bool:
    """Whether the caller is outside every JAX transformation."""
    current = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return current == jax.extend.core.get_opaque_trace_state()


def array_module(*values: Any) -> ModuleType:
    """NumPy for concrete values, so that float64 stays float64; jax.numpy for traced ones."""
    return jnp if is_traced(values) else np


class _Static(Node):
    value: Any = static()


def cached_with_traces(function: Callable[..., T], arrays: int = 0) -> Callable[..., T]:
    """Keep a function's results as `jit` keeps its traces, so that `jax.clear_caches` frees them.

    Its first `arrays` arguments are pytrees, which it sees as tracers. The others, and its result, are hashable.
    """
    traced = jax.jit(lambda trees, options: _Static(function(*trees, *options)), static_argnums=1)
    return functools.wraps(function)(lambda *given: traced.eval_shape(given[:arrays], given[arrays:]).value)
