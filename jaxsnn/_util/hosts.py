"""Working with the other processes of a `jax.distributed` job. With one process, all of it is a plain call.

JAX is imported late, for the commands that never need it.
"""

import os
import pickle
import sys
from collections.abc import Callable
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")


def join() -> None:
    """Join the job that $JAX_COORDINATOR_ADDRESS or a Slurm step of several tasks describes, if there is one."""
    import jax

    if jax.distributed.is_initialized():
        return
    if "JAX_NUM_PROCESSES" in os.environ:
        jax.distributed.initialize(
            num_processes=int(os.environ["JAX_NUM_PROCESSES"]), process_id=int(os.environ.get("JAX_PROCESS_ID", -1))
        )
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        jax.distributed.initialize()


def is_first() -> bool:
    """Whether this is the process that writes the files. Asking starts no device."""
    jax = sys.modules.get("jax")
    return jax is None or not jax.distributed.is_initialized() or jax.process_index() == 0


def from_each(function: Callable[[], Result]) -> list[Result]:
    """Every process's `function()`, in every process. An error in one is raised in all, so none waits for ever."""
    import jax
    from jax.experimental import multihost_utils

    if jax.process_count() == 1:
        return [function()]
    try:
        outcome: tuple[Result | None, Exception | None] = function(), None
    except Exception as error:
        outcome = None, error
    own = np.frombuffer(pickle.dumps(outcome), np.uint8)
    lengths = multihost_utils.process_allgather(np.int32(len(own)))
    everyone = multihost_utils.process_allgather(np.pad(own, (0, (1 << int(lengths.max()).bit_length()) - len(own))))
    outcomes = [pickle.loads(row.tobytes()) for row in everyone]
    for _, failure in outcomes:
        if failure is not None:
            raise failure
    return [result for result, _ in outcomes]


def from_first(function: Callable[[], Result]) -> Result:
    """The first process's `function()`, in every process."""
    return from_each(lambda: function() if is_first() else None)[0]  # type: ignore[return-value]
