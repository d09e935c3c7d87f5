"""Calling a kernel from a JAX program. Its code is written and compiled only when that program is."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxsnn.backends.kernels.device import Device, Launch, Work
from jaxsnn.backends.kernels.layout import Memory
from jaxsnn.backends.primitive import Axes, Flat, Operation, Target

Emit = Callable[[Memory, Any, Any], None]


def call(device: Device, emit: Emit, arguments: Any, results: Any, work: Work, reused: Mapping[int, int] = {}) -> Any:
    """Each job runs the code that `emit` writes for the addresses of two pytrees: arguments and results.

    `reused` maps the positions of arguments, as leaves, to those of the results that take over their memory.
    """
    (arrays, given), (shapes, wanted) = jax.tree.flatten(arguments), jax.tree.flatten(results)

    def flat_emit(memory: Memory, reads: Any, writes: Any) -> None:
        emit(memory, jax.tree.unflatten(given, reads), jax.tree.unflatten(wanted, writes))

    return jax.tree.unflatten(wanted, _Call(device, flat_emit, shapes, work, reused)(*arrays))


class _Call(Operation):
    """Under a vmap, the results and the `mapped` arguments have a first axis over the copies."""

    def __init__(
        self,
        device: Device,
        emit: Emit,
        results: Any,
        work: Work,
        reused: Mapping[int, int],
        mapped: Sequence[bool] = (),
    ) -> None:
        super().__init__(results)
        self.device, self.emit, self.work, self.reused, self.mapped = device, emit, work, reused, mapped

    def implementation(self, target: Target) -> Flat:
        def run(*arrays: Any) -> Sequence[Any]:
            copies, jobs = (self.results[0].shape[0] if self.mapped else 1), self.device.jobs(self.work)
            mapped = [*(self.mapped or [False] * len(arrays)), *[True] * len(self.results)]
            strides = [
                math.prod(x.shape) * x.dtype.itemsize // copies * own
                for x, own in zip([*arrays, *self.results], mapped, strict=True)
            ]
            launch = Launch(self.emit, self.results, self.reused, self.work, copies, jobs, strides)
            return self.device.launch(launch, arrays, target)

        return run

    def vmap(self, size: int, arrays: Sequence[Any], axes: Axes) -> tuple[Sequence[Any], Axes]:
        mapped = [axis is not None for axis in axes]
        arrays = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(arrays, axes, strict=True)]
        results = [x.update(shape=(size, *x.shape)) for x in self.results]

        def one_copy(index: Any) -> Sequence[Any]:
            return self(*(x[index] if own else x for x, own in zip(arrays, mapped, strict=True)))

        if size == 0:
            found: Any = [jnp.zeros(x.shape, x.dtype) for x in results]
        elif self.mapped:  # a kernel knows of one vmap, so any further one is a loop
            found = lax.map(one_copy, jnp.arange(size))
        else:
            reused = {argument: result for argument, result in self.reused.items() if mapped[argument]}
            found = _Call(self.device, self.emit, results, self.work, reused, mapped)(*arrays)
        return found, [0] * len(results)
