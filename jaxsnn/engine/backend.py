"""The interface between the scheduler and a back end.

The scheduler says what is computed and in which order. A back end decides how, at three levels: a projection's
product, a population's loop over steps, and a whole chunk. It has no equations and no schedule of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
from jax import Array, lax

from jaxsnn.network.wiring import Wiring

if TYPE_CHECKING:
    from jaxsnn.engine.lanes import Carry, Recorded, Setup

Step = Callable[[Any, Any, Any], tuple[Any, Any]]  # (operands, carry, x) to (carry, y)


class Backend(ABC):
    """Back ends are hashable: one is part of a program's structure, and a different one compiles anew."""

    @abstractmethod
    def run_chunk(self, setup: "Setup", carry: "Carry", steps: int) -> tuple["Carry", tuple["Recorded", ...]]:
        """Advance every lane by `steps` steps, with the result of `lanes.advance_lanes`."""

    def loop(self, body: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any, length: int) -> tuple[Any, Any]:
        """`lax.scan`, with no loop around a single turn."""
        if length > 1:
            return lax.scan(body, carry, xs, length)
        carry, ys = body(carry, jax.tree.map(lambda x: x[0], xs))
        return carry, jax.tree.map(lambda y: y[None], ys)

    @abstractmethod
    def product(self, projection: str, wiring: Wiring, signal: Array, weights: Array) -> Array:
        """The result of `wiring.product(signal, weights)`, for the projection of that name."""

    def visit(self, projection: str, wiring: Any, *arguments: Any) -> tuple[Any, Any]:
        """The result of `wiring.visit(*arguments)`, for the plastic projection of that name."""
        return wiring.visit(*arguments)

    @abstractmethod
    def scan(self, population: str, step: Step, operands: Any, carry: Any, xs: Any, steps: int) -> tuple[Any, Any]:
        """Repeat `step` for the population of that name, as `lax.scan` does. Arrays have the neurons last."""

    @abstractmethod
    def count(self, population: str, counts: Array, spikes: Array) -> Array:
        """`counts` plus the population's `spikes`, which have a first axis over steps."""
