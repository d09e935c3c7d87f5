"""How a value depends on the variables that its step began with, so that the certificate can let errors cancel.

In v + k (rest − v), an error of v counts 1 + k times by the rules for intervals, and 1 − k times in truth. The first
would grow from step to step where the second fades. docs/certificate.md says why the difference may be taken off.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

_KEPT = 1 - 2.0**-17  # the rest is room for the float32 round-off of the gains


class Gain(NamedTuple):
    """Each path from a variable to a value multiplies the variable's error by some factor."""

    net: Any = np.float32(1)  # the sum of those factors
    gross: Any = None  # the sum of their sizes. None if there is only one path, so that nothing can cancel

    @property
    def size(self) -> Any:
        return abs(self.net) if self.gross is None else self.gross


Gains = dict[Any, Gain]  # by the variable's stored value


def scaled(gains: Gains | None, factor: Any) -> Gains:
    return {
        variable: Gain(gain.net * factor, None if gain.gross is None else gain.gross * abs(factor))
        for variable, gain in (gains or {}).items()
    }


def summed(a: Gains | None, b: Gains | None) -> Gains:
    a, b = a or {}, b or {}
    return a | b | {key: Gain(a[key].net + b[key].net, a[key].size + b[key].size) for key in a if key in b}


def selected(condition: Any, a: Gains | None, b: Gains | None) -> Gains:
    def choice(x: Gain, y: Gain) -> Gain:
        gross = None if x.gross is None and y.gross is None else jnp.where(condition, x.size, y.size)
        return Gain(jnp.where(condition, x.net, y.net), gross)

    a, b, none = a or {}, b or {}, Gain(np.float32(0))
    return {key: choice(a.get(key, none), b.get(key, none)) for key in a | b}


def cancelled(gains: Gains | None) -> dict[Any, Any]:
    """For each variable with several paths, how many times too often its error has been counted."""
    return {
        variable: jnp.maximum(gain.gross * _KEPT - abs(gain.net), 0)
        for variable, gain in (gains or {}).items()
        if gain.gross is not None
    }
