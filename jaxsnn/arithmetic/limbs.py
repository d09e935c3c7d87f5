"""Exact sums of weight × signal, from ordinary float32 or int32 products.

Both factors are cut into limbs so narrow that no partial sum passes 2²⁴ in float32, or 2³¹ in
int32. Every partial sum is then exact, in whatever order a device adds.
"""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util.pytree import Node, evolve, is_traced, static
from jaxsnn.arithmetic import wide
from jaxsnn.arithmetic.base import Wiring

_EXACT_BITS = {"float32": 24, "int32": 31}


class Limbs(Node):
    weights: tuple[Any, ...]
    weight_width: int = static()
    signal_width: int = static()
    signal_limbs: int = static()
    signal_bits: int = static()
    joined: int = static(default=1)  # so many limbs are interleaved along the last axis of a single array

    def join(self) -> "Limbs":
        """The same in one array, for a wiring that then gives all their sums in one product, interleaved."""
        interleaved = jnp.stack(self.weights, -1).reshape(*self.weights[0].shape[:-1], -1)
        return evolve(self, weights=(interleaved,), joined=self.joined * len(self.weights))


def cut(weights: Any, weight_bits: int, signal_bits: int, wiring: Wiring) -> Limbs:
    """Cut weights for a signal of `signal_bits` bits, which is 0 for spikes, into the fewest products."""
    dtypes = ("float32", "int32") if wiring.prefers_float else ("int32",)
    # A GPU's matrix units take no int32, so there it is left for sums of millions of terms, which float32 can't hold.
    if wiring.prefers_float and jax.default_backend() != "cpu" and wiring.fan_in < 2**22:
        dtypes = ("float32",)
    if not is_traced((weights, wiring)):
        reach = wiring.largest_load(weights) * 2**signal_bits
        for dtype in dtypes:
            if reach < 2 ** _EXACT_BITS[dtype]:
                return Limbs((weights.astype(dtype, copy=False),), 32, 32, 1, signal_bits)

    def designs(dtype: str) -> Any:
        room = _EXACT_BITS[dtype] - wiring.fan_in.bit_length()
        for width in range(min(1, signal_bits), min(signal_bits + 1, room)):
            counts = -(-weight_bits // (room - width)), -(-signal_bits // width) if width else 1
            yield counts[0] * counts[1] * (1 if dtype == "float32" else 2), dtype, room - width, width, *counts

    _, dtype, weight_width, signal_width, weight_limbs, signal_limbs = min(itertools.chain(*map(designs, dtypes)))
    limbs = tuple(limb.astype(dtype) for limb in _limbs(weights, weight_width, weight_limbs))
    return Limbs(limbs, weight_width, signal_width, signal_limbs, signal_bits)


def product(limbs: Limbs, wiring: Wiring, signal: Array) -> wide.Wide:
    bound = 2 ** _EXACT_BITS[limbs.weights[0].dtype.name] - 1
    terms = [
        wide.shift(wide.of(sums, -bound, bound), i * limbs.signal_width + j * limbs.weight_width)
        for i, part in enumerate(_limbs(signal, limbs.signal_width, limbs.signal_limbs))
        for j, sums in enumerate(_sums_by_limb(limbs, wiring, part))
    ]
    return functools.reduce(wide.add, terms)


def _sums_by_limb(limbs: Limbs, wiring: Wiring, signal: Array) -> list[Array]:
    products = [wiring.product(signal, weights) for weights in limbs.weights]
    if limbs.joined == 1:
        return products
    return list(jnp.unstack(products[0].reshape(*products[0].shape[:-1], -1, limbs.joined), axis=-1))


def _limbs(words: Any, width: int, count: int) -> list[Any]:
    """Unsigned limbs below a signed top one, least significant first."""
    if count == 1:
        return [words]
    words = words.astype(np.int32)
    return [words >> (i * width) & ((1 << width) - 1) for i in range(count - 1)] + [words >> ((count - 1) * width)]
