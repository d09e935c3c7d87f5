"""A JAX primitive whose rules are the methods of an object. Only this module uses JAX's interpreters."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

Flat = Callable[..., Sequence[Any]]  # from arrays to arrays
Axes = Sequence[int | None]  # for each array, the axis that a vmap maps
Tangents = Mapping[int, Any]  # by position; an array that is not here has no derivative

# The caller may have left these contexts by the time that a rule is called.
_SETTINGS: Sequence[Any] = jax.enable_x64, jax.numpy_dtype_promotion, jax.numpy_rank_promotion


class Target(NamedTuple):
    """What a program is being compiled for."""

    platform: str | None  # such as "cpu" or "cuda"; None for several, or for export to another process
    keep_alive: Callable[[Any], None]  # ties an object's life to the compiled program


class Operation(ABC):
    """A call that JAX can't see into. It stays whole until it is compiled, and says itself how it is transformed."""

    def __init__(self, results: Sequence[Any]) -> None:
        self.results = [jax.core.ShapedArray(x.shape, x.dtype, getattr(x, "weak_type", False)) for x in results]
        self.settings = [setting.value for setting in _SETTINGS]

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        return _primitive.bind(*arrays, operation=self)

    def __repr__(self) -> str:
        return type(self).__name__.strip("_")

    @abstractmethod
    def implementation(self, target: Target) -> Flat:
        """The JAX function that is compiled in the call's place."""

    @abstractmethod
    def vmap(self, size: int, arrays: Sequence[Any], axes: Axes) -> tuple[Sequence[Any], Axes]:
        """The results under a vmap of that size, and their mapped axes."""

    def jvp(self, primals: Sequence[Any], tangents: Tangents) -> tuple[Sequence[Any], Tangents]:
        """The results, and their tangents."""
        raise NotImplementedError(f"{self} has no derivative")

    def transpose(self, known: Sequence[Any], cotangents: Sequence[Any]) -> Sequence[Any]:
        """For an operation that is linear in its last arguments: their cotangents, given the `known` first ones."""
        raise NotImplementedError(f"{self} is not linear")


class Traced(NamedTuple):
    """A function after one trace. Transforming it runs none of its Python again."""

    function: Flat
    jaxpr: Any
    structure: Any  # of its results

    @property
    def results(self) -> Sequence[Any]:
        return self.jaxpr.out_avals


def trace(function: Callable[..., Any], *arguments: Any) -> Traced:
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return Traced(jaxpr_as_fun(jaxpr), jaxpr, jax.tree.structure(shapes))


def of_some(function: Flat, arrays: Sequence[Any]) -> Callable[[Mapping[int, Any]], Sequence[Any]]:
    """`function` of only the arrays in a mapping by position. The others are fixed at `arrays`."""
    return lambda some: function(*(some.get(position, x) for position, x in enumerate(arrays)))


def jvp_of(function: Flat, primals: Sequence[Any], tangents: Tangents) -> tuple[Sequence[Any], Tangents]:
    """`jax.jvp`. A result that does not depend on the `tangents` gets none, since even a zero one can give NaN."""
    moving: list[int] = []
    noted = jax.custom_jvp(lambda results: results)

    def note(results: Any, tangents: Any) -> Any:
        moving[:] = [position for position, x in enumerate(tangents[0]) if not isinstance(x, SymbolicZero)]
        return results[0], tangents[0]

    noted.defjvp(note, symbolic_zeros=True)
    results, found = jax.jvp(
        lambda some: noted(list(of_some(function, primals)(some))),
        [{n: primals[n] for n in tangents}],
        [dict(tangents)],
    )
    return results, {position: found[position] for position in moving}


def mapped_results(function: Flat, arrays: Sequence[Any], axes: Axes) -> list[bool]:
    """Which results differ between the copies of a vmap."""
    mapped: list[bool] = []
    noted = jax.custom_batching.custom_vmap(lambda results: results)

    @noted.def_vmap
    def _(size: int, flags: Any, results: Any) -> Any:
        mapped[:] = flags[0]
        return results, flags[0]

    results = jax.eval_shape(jax.vmap(lambda *arrays: noted(list(function(*arrays))), tuple(axes)), *arrays)
    return mapped or [False] * len(results)


@contextlib.contextmanager
def _as_when_made(operation: Operation) -> Any:
    with contextlib.ExitStack() as stack:
        for setting, value in zip(_SETTINGS, operation.settings, strict=True):
            stack.enter_context(setting(value))
        yield


def _run_eagerly(*arrays: Any, operation: Operation) -> Any:
    with jax.disable_jit(False):
        return jax.jit(lambda *arrays: operation(*arrays))(*arrays)


def _lower(context: Any, *arrays: Any, operation: Operation) -> Any:
    module = context.module_context
    alone = len(module.platforms) == 1 and not module.lowering_parameters.for_export
    target = Target(module.platforms[0] if alone else None, module.add_keepalive)
    with _as_when_made(operation):
        return mlir.lower_fun(operation.implementation(target))(context, *arrays)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], operation: Operation) -> Any:
    moving = {position: x for position, x in enumerate(tangents) if type(x) is not ad.Zero}
    with _as_when_made(operation):
        results, found = operation.jvp(primals, moving) if moving else (operation(*primals), {})
    return results, [found.get(n, ad.Zero(jax.typeof(x).to_tangent_aval())) for n, x in enumerate(results)]


def _transpose(cotangents: Sequence[Any], *arrays: Any, operation: Operation) -> Any:
    known = [x for x in arrays if not ad.is_undefined_primal(x)]
    with _as_when_made(operation):
        found = operation.transpose(known, [ad.instantiate_zeros(x) for x in cotangents])
    first = len(arrays) - len(found)
    return [found[n - first] if ad.is_undefined_primal(x) else None for n, x in enumerate(arrays)]


def _vmap(axis: Any, arrays: Sequence[Any], axes: Axes, operation: Operation) -> Any:
    if all(each is None for each in axes):
        return operation(*arrays), [None] * len(operation.results)
    with _as_when_made(operation):
        return operation.vmap(axis.size, arrays, axes)


_primitive = Primitive("jaxsnn")
_primitive.multiple_results = True
_primitive.def_impl(_run_eagerly)
_primitive.def_abstract_eval(lambda *_, operation: operation.results)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.fancy_primitive_batchers[_primitive] = _vmap
mlir.register_lowering(_primitive, _lower)
