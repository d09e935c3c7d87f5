"""`lax.scan` over independent samples as a kernel, with a checkpointed reverse-mode derivative."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from jaxsnn.backends.kernels.backward import backward
from jaxsnn.backends.kernels.device import Device
from jaxsnn.backends.kernels.forward import forward
from jaxsnn.backends.kernels.step import Arguments, Step, floats_of, shapes_of
from jaxsnn.backends.primitive import Axes, Flat, Operation, Tangents, Target, jvp_of
from jaxsnn.engine.chunks import CHECKPOINTS


def scan(step: Step, shared: Any, carry: Any, xs: Any, steps: int, interval: int, device: Device) -> tuple[Any, Any]:
    """Repeat `step`. The arrays of the carry are [samples, ...], and those of xs and ys [steps, samples, ...].

    Backpropagation keeps the carry at every `interval` steps.
    """
    arrays = Arguments(*map(jax.tree.leaves, (shared, carry, xs)))
    if step.derivative:
        found = _Differentiable(step, len(arrays.carry[0]), steps, interval, device)(*jax.tree.leaves(arrays))
        last, ys = found[: len(step.carry)], found[len(step.carry) :]
    else:
        last, ys, _ = forward(step, arrays, steps, None, device)
    return jax.tree.unflatten(jax.tree.structure(carry), last), jax.tree.unflatten(step.y_structure, ys)


class _Differentiable(Operation):
    """The backward kernel computes only the gradients that are wanted, so each derivative gets a rule of its own.

    One `custom_vjp` for all would have to pass that choice in the structure of its residuals, of which JAX remembers
    only the latest.
    """

    def __init__(self, step: Step, samples: int, steps: int, interval: int, device: Device) -> None:
        super().__init__([*shapes_of(step.carry, samples), *shapes_of(step.y, steps, samples)])
        self.step, self.samples, self.steps, self.interval, self.device = step, samples, steps, interval, device
        self.structure = jax.tree.structure(step.inputs)

    def implementation(self, target: Target) -> Flat:
        return self._forward

    def jvp(self, primals: Sequence[Any], tangents: Tangents) -> tuple[Sequence[Any], Tangents]:
        return jvp_of(
            self._with_gradients([position in tangents for position in range(len(primals))]), primals, tangents
        )

    def vmap(self, size: int, arrays: Sequence[Any], axes: Axes) -> tuple[Sequence[Any], Axes]:
        shared, carried = len(self.step.inputs.shared), len(self.step.carry)
        if any(axis is not None for axis in axes[:shared]) or not size:
            function = self._with_gradients([x.dtype.kind == "f" for x in arrays])
            return jax.vmap(function, tuple(axes))(*arrays), [0] * len(self.results)

        # The copies become further samples, so that their gradients are added up within the kernel.
        def merged(x: Any, axis: int | None, at: int) -> Any:
            x = jnp.expand_dims(x, at).repeat(size, at) if axis is None else jnp.moveaxis(x, axis, at)
            return x.reshape(*x.shape[:at], -1, *x.shape[at + 2 :])

        own = [merged(arrays[n], axes[n], int(n >= shared + carried)) for n in range(shared, len(arrays))]
        wider = _Differentiable(self.step, size * self.samples, self.steps, self.interval, self.device)
        places = [int(n >= carried) for n in range(len(self.results))]
        found = zip(wider(*arrays[:shared], *own), places, strict=True)
        return [x.reshape(*x.shape[:at], size, self.samples, *x.shape[at + 1 :]) for x, at in found], places

    def _forward(self, *arrays: Any) -> Sequence[Any]:
        # With one checkpoint it is the kernel that a derivative needs, so only one is compiled.
        return jax.tree.leaves(
            forward(self.step, jax.tree.unflatten(self.structure, arrays), self.steps, self.steps, self.device)[:2]
        )

    def _with_gradients(self, wanted: Sequence[bool]) -> Callable[..., Sequence[Any]]:
        step, lengths = self.step, (self.steps, self.interval, self.device)
        function = jax.custom_vjp(lambda *arrays: self._forward(*arrays))

        def run_and_keep(*arrays: Any) -> Any:
            arguments = jax.tree.unflatten(self.structure, arrays)
            last, ys, checkpoints = forward(step, arguments, *lengths)
            return [*last, *ys], (arguments._replace(carry=[]), checkpoint_name(checkpoints, CHECKPOINTS))

        def run_back(kept: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
            # A carry passes gradients back from step to step, whether or not its first value needs one.
            needed = jax.tree.unflatten(self.structure, wanted)._replace(
                carry=[x.dtype.kind == "f" for x in step.carry]
            )
            of_results = floats_of((cotangents[: len(step.carry)], cotangents[len(step.carry) :]))
            found = backward(step, kept[0], needed, kept[1], of_results, *lengths)
            return (*found.shared, *found.carry, *found.x)

        function.defvjp(run_and_keep, run_back)
        return function
