"""Choosing between XLA and kernels only once the caller's transformations are known.

When `simulate` is traced, it can't see the vmap, grad or export around it. So the run becomes one operation that
holds its XLA reference, and asks for a faster function when JAX differentiates or compiles it. Whatever kernels lack
is done by the reference: forward mode, second derivatives, other devices and export.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsnn._util.pytree import is_traced
from jaxsnn.backends.primitive import Axes, Flat, Operation, Tangents, Target, jvp_of, mapped_results, of_some, trace


class Fallback(NamedTuple):
    platform: str  # the one that the faster functions are for
    notify: Callable[[str], None]  # is told why the reference has to do the work, and may raise


class Use(NamedTuple):
    """What the caller's transformations make of a run."""

    differentiated: bool  # in reverse mode
    copies: int  # that all enclosing vmaps make
    arguments: Any  # for each array, whether every copy has its own
    results: Any


def choose_late(
    reference: Callable[..., Any], faster: Callable[[Use], Any], fallback: Fallback, *arguments: Any
) -> Any:
    """`reference(*arguments)`, or a function with the same results that `faster` gives in place of None."""
    traced = trace(reference, *arguments)
    arrays, structure = jax.tree.flatten(arguments)

    def flat_faster(use: Use) -> Flat | None:
        trees = {
            "arguments": jax.tree.unflatten(structure, use.arguments),
            "results": jax.tree.unflatten(traced.structure, use.results),
        }
        function = faster(use._replace(**trees))
        return function and (lambda *arrays: jax.tree.leaves(function(*jax.tree.unflatten(structure, arrays))))

    if traced.jaxpr.effects or is_traced(traced.jaxpr.consts):  # JAX must see those for itself
        fallback.notify("a step has a side effect, or closes over a traced value")
        return jax.tree.unflatten(traced.structure, traced.function(*arrays))
    choice = _Choice(traced.function, flat_faster, fallback, traced.results, len(arrays))
    return jax.tree.unflatten(traced.structure, choice(*arrays))


class _Choice(Operation):
    """A reference, and a way to ask for a faster function."""

    def __init__(
        self, reference: Flat, faster: Callable[[Use], Flat | None], fallback: Fallback, results: Any, arguments: int
    ) -> None:
        super().__init__(results)
        self.reference, self.faster, self.fallback = reference, faster, fallback
        self.use = Use(False, 1, [True] * arguments, [True] * len(results))

    def implementation(self, target: Target) -> Flat:
        if target.platform == self.fallback.platform:
            return self.faster(self.use) or self.reference
        self.fallback.notify(
            "kernels are made for this process's default device, and can't be exported or run on another"
        )
        return self.reference

    def vmap(self, size: int, arrays: Sequence[Any], axes: Axes) -> tuple[Sequence[Any], Axes]:
        # What all copies share, such as the clock, stays shared.
        own = self.mapped_results(arrays, axes)

        def mapped(function: Flat) -> Flat:
            return lambda *arrays: [
                x if each else x[0] if size else jnp.zeros(x.shape[1:], x.dtype)
                for x, each in zip(jax.vmap(function, tuple(axes))(*arrays), own, strict=True)
            ]

        def faster(use: Use) -> Flat | None:
            flags = [axis is not None for axis in axes], own
            arguments, results = jax.tree.map(operator.and_, (use.arguments, use.results), flags)
            function = size > 0 and self.faster(Use(use.differentiated, use.copies * size, arguments, results))
            return mapped(function) if function else None

        results = [x.update(shape=(size, *x.shape)) if each else x for x, each in zip(self.results, own, strict=True)]
        choice = self.like(mapped, faster, results, len(arrays))
        return choice(*arrays), [0 if each else None for each in own]

    def mapped_results(self, arrays: Sequence[Any], axes: Axes) -> list[bool]:
        return mapped_results(self.reference, arrays, axes)

    def like(self, change: Callable[[Flat], Flat], faster: Any, results: Any, arguments: int) -> "_Choice":
        return _Choice(change(self.reference), faster, self.fallback, results, arguments)

    def jvp(self, primals: Sequence[Any], tangents: Tangents) -> tuple[Sequence[Any], Tangents]:
        if (fast := self.faster(self.use._replace(differentiated=True))) is None:
            return jvp_of(self.reference, primals, tangents)
        # JAX makes reverse mode by transposing forward mode, so which of the two is wanted shows only later.
        return _Derivative(self, fast, primals, tangents).start(primals, tangents)


class _Pass(_Choice):
    """The forward or the backward pass of reverse mode. Its own derivative is the reference's.

    The last `kept` results of a forward pass are residuals. Only the fast backward pass reads them, and the reference
    gives zeros in their place.
    """

    def __init__(
        self, reference: Flat, fast: Flat, fallback: Fallback, results: Any, arguments: int, kept: int
    ) -> None:
        super().__init__(reference, lambda use: fast, fallback, results, arguments)
        self.fast, self.kept = fast, kept

    def mapped_results(self, arrays: Sequence[Any], axes: Axes) -> list[bool]:
        own, first = super().mapped_results(arrays, axes), len(self.results) - self.kept
        return own[:first] + mapped_results(self.fast, arrays, axes)[first:] if self.kept else own

    def like(self, change: Callable[[Flat], Flat], faster: Any, results: Any, arguments: int) -> "_Pass":
        return _Pass(change(self.reference), change(self.fast), self.fallback, results, arguments, self.kept)

    def jvp(self, primals: Sequence[Any], tangents: Tangents) -> tuple[Sequence[Any], Tangents]:
        self.fallback.notify("kernels have no second derivatives")
        results, found = jvp_of(self.reference, primals, tangents)
        first = len(results) - self.kept
        return [*results[:first], *(self(*primals)[first:] if self.kept else ())], found


class _Derivative(Operation):
    """From (*primals, *residuals, *tangents) to the results' tangents. Its transpose is the fast backward pass."""

    def __init__(self, choice: _Choice, fast: Flat, primals: Sequence[Any], tangents: Tangents) -> None:
        self.reference, self.fallback, self.count = choice.reference, choice.fallback, len(primals)
        self.moving = sorted(tangents)
        shapes = jax.eval_shape(lambda *arguments: jvp_of(self.reference, *arguments)[1], primals, tangents)
        self.moved = sorted(shapes)
        super().__init__([shapes[position] for position in self.moved])
        forward = trace(lambda *primals: self._with_pullback(fast, primals), *primals)
        self.structure, first = forward.structure.children()[1], len(choice.results)
        # A residual that is an argument is not passed on again, or a loop around the run would stack its copies.
        jaxpr = forward.jaxpr.jaxpr
        arguments = {id(variable): position for position, variable in enumerate(jaxpr.invars)}
        self.origins = [arguments.get(id(variable)) for variable in jaxpr.outvars[first:]]
        kept = [position for position, origin in enumerate(self.origins, first) if origin is None]
        residuals = [forward.results[position] for position in kept]

        def fast_forward(*primals: Any) -> Sequence[Any]:
            results = forward.function(*primals)
            return [*results[:first], *(results[position] for position in kept)]

        def plain_forward(*primals: Any) -> Sequence[Any]:
            return [*self.reference(*primals), *(jnp.zeros(x.shape, x.dtype) for x in residuals)]

        results = [*choice.results, *residuals]
        self.forward = _Pass(plain_forward, fast_forward, self.fallback, results, len(primals), len(kept))

    def start(self, primals: Sequence[Any], tangents: Tangents) -> tuple[Sequence[Any], Tangents]:
        found = self.forward(*primals)
        first = len(found) - self.forward.kept
        moved = self(*primals, *found[first:], *(tangents[position] for position in self.moving))
        return found[:first], dict(zip(self.moved, moved, strict=True))

    def _with_pullback(self, function: Flat, primals: Sequence[Any]) -> tuple[Sequence[Any], Any]:
        def moved(some: Any) -> Any:
            results = of_some(function, primals)(some)
            return [results[position] for position in self.moved], list(results)

        _, pullback, results = jax.vjp(moved, {position: primals[position] for position in self.moving}, has_aux=True)
        return results, pullback

    def _forward_mode(self, *arrays: Any) -> Sequence[Any]:
        self.fallback.notify("kernels have no forward-mode derivative")
        tangents = dict(zip(self.moving, arrays[len(arrays) - len(self.moving) :], strict=True))
        found = jvp_of(self.reference, arrays[: self.count], tangents)[1]
        return [found[position] for position in self.moved]

    def implementation(self, target: Target) -> Flat:
        return self._forward_mode

    def vmap(self, size: int, arrays: Sequence[Any], axes: Axes) -> tuple[Sequence[Any], Axes]:
        return jax.vmap(self._forward_mode, tuple(axes))(*arrays), [0] * len(self.results)

    def jvp(self, primals: Sequence[Any], tangents: Tangents) -> tuple[Sequence[Any], Tangents]:
        return jvp_of(self._forward_mode, primals, tangents)

    def transpose(self, known: Sequence[Any], cotangents: Sequence[Any]) -> Sequence[Any]:
        first = self.count + self.forward.kept

        def fast(*arrays: Any) -> Sequence[Any]:
            kept = iter(arrays[self.count : first])
            residuals = [next(kept) if origin is None else arrays[origin] for origin in self.origins]
            return jax.tree.leaves(jax.tree.unflatten(self.structure, residuals)(list(arrays[first:])))

        def plain(*arrays: Any) -> Sequence[Any]:
            return jax.tree.leaves(self._with_pullback(self.reference, arrays[: self.count])[1](list(arrays[first:])))

        arrays = [*known[:first], *cotangents]
        results = [jax.typeof(known[position]) for position in self.moving]
        return _Pass(plain, fast, self.fallback, results, len(arrays), 0)(*arrays)
