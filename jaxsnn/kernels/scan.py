"""`lax.scan` over independent samples as a kernel, with a checkpointed derivative."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from jaxsnn.kernels import CHECKPOINTS
from jaxsnn.kernels.backward import backward
from jaxsnn.kernels.forward import forward
from jaxsnn.kernels.step import Arguments, Step, floats_of


class Scan:
    """Repeats `function(shared, carry, x)`, which gives `(carry, y)` for one sample and step.

    It is made from examples of those arguments, and raises `Unsupported` if no kernel can do the step.
    """

    def __init__(self, function: Callable[..., Any], shared: Any, carry: Any, x: Any, differentiable: bool) -> None:
        leaves, structures = zip(*map(jax.tree.flatten, (shared, carry, x)), strict=True)

        def on_leaves(*leaves: Any) -> Any:
            carry, y = function(*map(jax.tree.unflatten, structures, leaves))
            return jax.tree.leaves(carry), y

        self.step = Step(on_leaves, jax.eval_shape(Arguments, *leaves), differentiable)

    def __call__(self, shared: Any, carry: Any, xs: Any, steps: int, interval: int, cores: int) -> tuple[Any, Any]:
        """The arrays of the carry are [samples, ...], and those of xs and ys [steps, samples, ...].

        Backpropagation keeps the carry at every `interval` steps, under the name `CHECKPOINTS`.
        """
        last, ys = _run(self.step, steps, interval, cores, Arguments(*map(jax.tree.leaves, (shared, carry, xs))))
        return jax.tree.unflatten(jax.tree.structure(carry), last), jax.tree.unflatten(self.step.y_structure, ys)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2, 3))
def _run(step: Step, steps: int, interval: int, cores: int, arrays: Arguments) -> Any:
    # With one checkpoint it is the kernel that a derivative needs, so only one is compiled.
    return forward(step, arrays, steps, steps if step.derivative else None, cores)[:2]


def _run_and_keep(step: Step, steps: int, interval: int, cores: int, arrays: Arguments) -> Any:
    # Only a pytree's structure reaches the backward rule untraced, so that says which gradients are wanted.
    marks = [[() if leaf.perturbed else None for leaf in leaves] for leaves in (arrays.shared, arrays.x)]
    arrays = custom_vjp_primal_tree_values(arrays)
    carry, ys, checkpoints = forward(step, arrays, steps, interval, cores)
    return (carry, ys), (arrays._replace(carry=[]), marks, checkpoint_name(checkpoints, CHECKPOINTS))


def _run_back(step: Step, steps: int, interval: int, cores: int, kept: Any, cotangents: Any) -> tuple[Arguments]:
    arrays, (shared, x), checkpoints = kept
    carry = floats_of(step.carry)
    wanted = Arguments(*([mark is not None for mark in marks] for marks in (shared, carry, x)))
    cotangents = jax.tree.map(
        lambda x: jnp.zeros(x.shape, x.dtype) if isinstance(x, SymbolicZero) else x, floats_of(cotangents)
    )
    return (backward(step, arrays, wanted, checkpoints, cotangents, steps, interval, cores),)


_run.defvjp(_run_and_keep, _run_back, symbolic_zeros=True)
