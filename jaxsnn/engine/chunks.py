"""The loop over chunks, which both drivers use."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn.engine.lanes import Carry, Recorded, Setup

CHECKPOINTS = "checkpoints"  # names what a back end keeps for backpropagation, so that no chunk is run twice for it


def run_chunks(
    setup: Setup, carry: Carry, chunk: int, room: int, count: Array | None = None
) -> tuple[Carry, tuple[Recorded, ...]]:
    """Run `room` chunks of `chunk` steps. Backpropagation keeps the carry at the start of each, and redoes the rest.

    With a `count`, only so many are run, and the other rows of the recording are padding. It may be traced, so that
    shorter segments compile nothing new, but then there is no reverse-mode derivative.
    """
    if room == 1:
        return setup.backend.run_chunk(setup, carry, chunk)
    run_chunk: Any = jax.jit(functools.partial(setup.backend.run_chunk, steps=chunk))  # traced once, and used twice
    shapes = run_chunk.eval_shape(setup, carry)[1]
    if count is None:
        policy = jax.checkpoint_policies.save_only_these_names(CHECKPOINTS)
        run_chunk = jax.checkpoint(run_chunk, prevent_cse=False, policy=policy)

    def body(index: Array, so_far: tuple[Carry, Any]) -> tuple[Carry, Any]:
        carry, recorded = run_chunk(setup, so_far[0])
        return carry, jax.tree.map(
            lambda x, new: lax.dynamic_update_index_in_dim(x, new, index, 0), so_far[1], recorded
        )

    empty = jax.tree.map(lambda x: jnp.zeros((room, *x.shape), x.dtype), shapes)
    carry, recorded = lax.fori_loop(np.int32(0), np.int32(room) if count is None else count, body, (carry, empty))
    return carry, jax.tree.map(lambda x: x.reshape(room * chunk, *x.shape[2:]), recorded)
