"""Choosing between two ways to compute a result only when it is compiled.

By then it is known whether the user's transformations differentiate it, how they map it, and where it runs.
"""

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jaxsnn._util.pytree import is_traced

Flat = Callable[..., Sequence[Any]]  # from arrays to arrays
# They may have changed by the time of compiling.
_SETTINGS: Sequence[Any] = jax.enable_x64, jax.numpy_dtype_promotion, jax.numpy_rank_promotion


class Mapped(NamedTuple):
    """The copies that all enclosing vmaps make, and for each array, whether every copy has its own."""

    copies: int
    arguments: Any
    results: Any


def choose_late(usual: Callable[..., Any], faster: Callable[[Mapped], Any], *arguments: Any) -> Any:
    """`usual(*arguments)`. Compiled for this CPU with no derivative, the function that `faster` may give stands in."""
    jaxpr, shapes = jax.make_jaxpr(usual, return_shape=True)(*arguments)
    (arrays, given), wanted = jax.tree.flatten(arguments), jax.tree.structure(shapes)

    def flat_faster(flat: Mapped) -> Flat | None:
        trees = jax.tree.unflatten(given, flat.arguments), jax.tree.unflatten(wanted, flat.results)
        function = faster(Mapped(flat.copies, *trees))
        return function and (lambda *arrays: jax.tree.leaves(function(*jax.tree.unflatten(given, arrays))))

    choice = _Choice(jaxpr_as_fun(jaxpr), flat_faster, jaxpr.out_avals, [setting.value for setting in _SETTINGS])
    # JAX must see into what may be sharded, has effects, or closes over the caller's tracers.
    sharded = jax.device_count() > 1 or not jax.sharding.get_abstract_mesh().empty
    if sharded or jaxpr.effects or is_traced(jaxpr.consts):
        return jax.tree.unflatten(wanted, choice.usual(*arrays))
    return jax.tree.unflatten(wanted, _choose.bind(*arrays, choice=choice))


@dataclasses.dataclass(frozen=True, eq=False)
class _Choice:
    usual: Flat
    faster: Callable[[Mapped], Flat | None]
    results: Sequence[Any]  # their abstract values
    settings: Sequence[Any]


def _differentiate(primals: Sequence[Any], tangents: Sequence[Any], choice: _Choice) -> Any:
    moving = {number: tangent for number, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}
    constant = [True] * len(choice.results)
    noted = jax.custom_jvp(lambda results: results)

    def note(results: Any, tangents: Any) -> Any:
        """What does not depend on the moving arguments gets no tangent, since even a zero one can give NaN."""
        constant[:] = [isinstance(tangent, SymbolicZero) for tangent in tangents[0]]
        return results[0], tangents[0]

    def of_moving(some: dict[int, Any]) -> Sequence[Any]:
        return noted(choice.usual(*(some.get(number, primal) for number, primal in enumerate(primals))))

    noted.defjvp(note, symbolic_zeros=True)
    results, found = jax.jvp(of_moving, [{number: primals[number] for number in moving}], [moving])
    return results, [ad.Zero(jax.typeof(x)) if zero else x for x, zero in zip(found, constant, strict=True)]


def _map(axis: Any, arrays: Sequence[Any], in_axes: Sequence[Any], choice: _Choice) -> Any:
    given, own = [each is not None for each in in_axes], [False] * len(choice.results)
    if not any(given):
        return _choose.bind(*arrays, choice=choice), [None] * len(own)
    noted = jax.custom_batching.custom_vmap(lambda results: results)

    @noted.def_vmap
    def _(size: int, mapped: Any, results: Any) -> Any:
        """What all copies share, such as a clock, stays shared."""
        own[:] = mapped[0]
        return results, mapped[0]

    jax.eval_shape(jax.vmap(lambda *arrays: noted(choice.usual(*arrays)), in_axes), *arrays)
    out_axes = tuple(0 if each else None for each in own)

    def faster(outer: Mapped) -> Flat | None:
        flags = jax.tree.map(operator.and_, [outer.arguments, outer.results], [given, own])
        function = choice.faster(Mapped(outer.copies * axis.size, *flags))
        return function and (
            lambda *arrays: [
                x if each else x[0] for x, each in zip(jax.vmap(function, in_axes)(*arrays), own, strict=True)
            ]
        )

    results = [
        jax.core.ShapedArray((axis.size, *x.shape), x.dtype, x.weak_type) if each else x
        for x, each in zip(choice.results, own, strict=True)
    ]
    usual = jax.vmap(lambda *arrays: tuple(choice.usual(*arrays)), in_axes, out_axes)
    mapped = _Choice(lambda *arrays: list(usual(*arrays)), faster, results, choice.settings)
    return _choose.bind(*arrays, choice=mapped), out_axes


def _lower(context: Any, *arrays: Any, choice: _Choice) -> Any:
    module = context.module_context
    here = tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export
    with contextlib.ExitStack() as restored:
        for setting, value in zip(_SETTINGS, choice.settings, strict=True):
            restored.enter_context(setting(value))
        faster = here and choice.faster(Mapped(1, [True] * len(arrays), [True] * len(choice.results)))
        return mlir.lower_fun(faster or choice.usual)(context, *arrays)


_choose = Primitive("late_choice")
_choose.multiple_results = True
_choose.def_impl(lambda *arrays, choice: choice.usual(*arrays))
_choose.def_abstract_eval(lambda *_, choice: choice.results)
ad.primitive_jvps[_choose] = _differentiate
batching.fancy_primitive_batchers[_choose] = _map
mlir.register_lowering(_choose, _lower)
