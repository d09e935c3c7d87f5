"""Scatter-adds whose result does not depend on the order in which a GPU's threads arrive, and the matching gather.

Float additions round, so their order shows in the last bits. Integer additions commute. So each float is cut into
integer limbs, aligned to the largest term of its own sum, and those are added.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Index = tuple[Array, ...]  # into an array's leading axes; an entry that is negative or too large points nowhere
Linear = Callable[[Array], Array]

_GUARD_BITS = 8  # kept below the last bit of a sum's largest term, so that less is lost than by adding floats


def gather(values: Array, index: Index, most_repeats: int) -> Array:
    """`values[index]`, for an index in range that reads no entry over `most_repeats` times."""

    def forward(x: Array) -> Array:
        return x.at[index].get(mode="clip", wrap_negative_indices=False)

    return linear(forward, forward, lambda y: add_up(lambda y: (y, index), y, values.shape, most_repeats), values)


def scatter_add(terms: Array, index: Index, shape: tuple[int, ...], most_repeats: int) -> Array:
    """Zeros of `shape`, with `terms` added at `index`. A sum that has a term that is not finite is NaN."""
    return linear(
        lambda x: _add(x, index, shape),
        lambda x: add_up(lambda x: (x, index), x, shape, most_repeats),
        lambda y: y.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False),
        terms,
    )


def linear(definition: Linear, forward: Linear, backward: Linear, x: Array) -> Array:
    """The linear map `definition` of `x`, computed by `forward`, and with `backward` for its transpose.

    `definition` is only differentiated, by the arrays that it closes over, and the other two never are.
    `jax.custom_vjp` would lose forward mode, and `jax.custom_jvp` can't name a transpose. So y = f(x) is posed as the
    linear system (a, y − f(a)) = (x, 0), for which JAX takes both solvers and keeps every transformation.
    """
    if x.dtype.kind != "f":
        return forward(x)
    like = jax.eval_shape(definition, x)

    # The pair is one vector, since jax 0.10 can't transpose a solve of which only a part has a tangent.
    def joined(a: Array, y: Array) -> Array:
        return jnp.concatenate([a.ravel(), y.ravel()])

    def split(pair: Array) -> tuple[Array, Array]:
        return pair[: x.size].reshape(x.shape), pair[x.size :].reshape(like.shape)

    def on_pair(function: Callable[[Array, Array], tuple[Array, Array]]) -> Callable[..., Array]:
        return lambda *arguments: joined(*function(*split(arguments[-1])))

    solution = lax.custom_linear_solve(
        on_pair(lambda a, y: (a, y - definition(a))),
        joined(x, jnp.zeros(like.shape, like.dtype)),
        solve=on_pair(lambda a, y: (a, y + forward(a))),
        transpose_solve=on_pair(lambda a, y: (a + backward(y), y)),
    )
    return split(solution)[1]


def _add(terms: Array, index: Index, shape: tuple[int, ...]) -> Array:
    return jnp.zeros(shape, terms.dtype).at[index].add(terms, mode="drop", wrap_negative_indices=False)


def add_up(
    entries: Callable[[Array], tuple[Array, Index]], x: Array, shape: tuple[int, ...], most_repeats: int
) -> Array:
    """`scatter_add` of the terms and the index that `entries(x)` gives, with no derivative."""
    if x.dtype.kind != "f":
        terms, index = entries(x)
        return _add(terms.astype(np.int32), index, shape).astype(x.dtype)  # a GPU has no atomic addition of bytes
    info = jnp.finfo(x.dtype)
    word, digits, not_finite = np.dtype(f"int{info.bits}"), info.nmant + 1, 2**info.nexp - 1
    width = 31 - most_repeats.bit_length()  # of a limb, so that no sum overflows
    ends = width * np.arange(1, 1 - (digits + _GUARD_BITS) // -width, dtype=np.int32)  # bits below the largest's top

    def read(x: Array) -> tuple[Array, Array, Index]:
        terms, index = entries(x)
        bits = lax.bitcast_convert_type(terms, word)
        return bits, (bits >> info.nmant & not_finite).astype(np.int32), index

    def sum_limb(x: Array, end: ArrayLike) -> Array:
        bits, exponent, index = read(x)
        mantissa = jnp.where(exponent > 0, bits & (2**info.nmant - 1) | 2**info.nmant, 0)
        left = (exponent - largest.at[index].get(mode="clip", wrap_negative_indices=False) + end - digits).astype(word)
        # XLA gives 0 for a shift past the end of the word.
        limb = (jnp.where(left >= 0, mantissa << left, mantissa >> -left) & (2**width - 1)).astype(np.int32)
        return _add(jnp.where(bits < 0, -limb, limb), index, shape).astype(x.dtype)

    _, exponent, index = read(x)
    largest = jnp.zeros(shape, np.int32).at[index].max(exponent, mode="drop", wrap_negative_indices=False)
    # Each limb works the terms out anew, from its own copy of x. If they were shared, XLA would store them all.
    sums = jax.vmap(sum_limb)(lax.optimization_barrier(jnp.broadcast_to(x, (len(ends), *x.shape))), ends)
    total = sum(sums[k] * 2.0 ** (1 - int(ends[k])) for k in reversed(range(len(ends))))
    unit = lax.bitcast_convert_type(largest.astype(word) << info.nmant, x.dtype)
    return jnp.where(largest == not_finite, np.nan, total * unit)
