"""Choosing between two ways to compute a result only when it is compiled.

By then it is known whether the user's transformations differentiate it, how many copies they map, and where it runs.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jaxsnn.pytree import is_traced

Flat = Callable[..., Sequence[Any]]  # from arrays to arrays


def choose_late(usual: Callable[..., Any], faster: Callable[[int], Callable[..., Any] | None], *arguments: Any) -> Any:
    """`usual(*arguments)`. Where that is compiled for this CPU with no derivative, `faster(copies)` may stand in."""
    arrays, structure = jax.tree.flatten(arguments)
    jaxpr, shapes = jax.make_jaxpr(usual, return_shape=True)(*arguments)

    def flat_faster(copies: int) -> Flat | None:
        function = faster(copies)
        return function and (lambda *arrays: jax.tree.leaves(function(*jax.tree.unflatten(structure, arrays))))

    choice = _Choice(jaxpr_as_fun(jaxpr), flat_faster, jaxpr.out_avals, jax.enable_x64.value)
    sharded = jax.device_count() > 1 or not jax.sharding.get_abstract_mesh().empty
    opaque = not (sharded or jaxpr.effects or is_traced(jaxpr.consts))  # nothing inside concerns the caller's program
    results = _choose.bind(*arrays, choice=choice) if opaque else choice.usual(*arrays)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


@dataclasses.dataclass(frozen=True, eq=False)
class _Choice:
    usual: Flat
    faster: Callable[[int], Flat | None]
    results: Sequence[Any]
    x64: bool


def _differentiate(primals: Sequence[Any], tangents: Sequence[Any], choice: _Choice) -> Any:
    moving = {number: tangent for number, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}

    def of_moving(some: dict[int, Any]) -> Sequence[Any]:
        return choice.usual(*(some.get(number, primal) for number, primal in enumerate(primals)))

    return jax.jvp(of_moving, [{number: primals[number] for number in moving}], [moving])


def _map(axis: Any, arrays: Sequence[Any], in_axes: Sequence[Any], choice: _Choice) -> Any:
    if all(each is None for each in in_axes):
        return _choose.bind(*arrays, choice=choice), [None] * len(choice.results)
    out_axes: list[int | None] = [None] * len(choice.results)
    noted = jax.custom_batching.custom_vmap(lambda results: results)

    @noted.def_vmap
    def _(size: int, mapped: Any, results: Any) -> Any:
        """What all copies share, such as a clock, stays shared."""
        out_axes[:] = [0 if each else None for each in mapped[0]]
        return results, mapped[0]

    jax.eval_shape(jax.vmap(lambda *arrays: noted(choice.usual(*arrays)), in_axes), *arrays)

    def faster(copies: int) -> Flat | None:
        if (function := choice.faster(copies * axis.size)) is None:
            return None
        return lambda *arrays: [
            x[0] if own is None else x for x, own in zip(jax.vmap(function, in_axes)(*arrays), out_axes, strict=True)
        ]

    results = [
        x if own is None else jax.core.ShapedArray((axis.size, *x.shape), x.dtype, x.weak_type)
        for x, own in zip(choice.results, out_axes, strict=True)
    ]
    usual = jax.vmap(lambda *arrays: tuple(choice.usual(*arrays)), in_axes, tuple(out_axes))
    mapped = _Choice(lambda *arrays: list(usual(*arrays)), faster, results, choice.x64)
    return _choose.bind(*arrays, choice=mapped), out_axes


def _lower(context: Any, *arrays: Any, choice: _Choice) -> Any:
    module = context.module_context
    here = tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export
    with jax.enable_x64(choice.x64):
        return mlir.lower_fun((here and choice.faster(1)) or choice.usual)(context, *arrays)


_choose = Primitive("late_choice")
_choose.multiple_results = True
_choose.def_impl(lambda *arrays, choice: choice.usual(*arrays))
_choose.def_abstract_eval(lambda *_, choice: choice.results)
ad.primitive_jvps[_choose] = _differentiate
batching.fancy_primitive_batchers[_choose] = _map
mlir.register_lowering(_choose, _lower)
