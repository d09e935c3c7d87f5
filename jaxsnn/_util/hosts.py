"""Working with the other processes of a `jax.distributed` job. With one process, all of it is a plain call.

JAX is imported late, for the commands that never need it.
"""

import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from jaxsnn._util import slurm

Result = TypeVar("Result")

_QUIET_SECONDS = 5


def join() -> None:
    """Join the job that JAX's variables describe, or a Slurm step whose tasks all run this very command."""
    import jax

    if jax.distributed.is_initialized():
        return
    count, index = (os.environ.get(name) for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
    if count or (slurm.task_count() > 1 and "JAX_COORDINATOR_ADDRESS" in os.environ):
        with _waiting_for("the other processes to join"):
            jax.distributed.initialize(
                num_processes=int(count) if count else None,
                process_id=int(index) if index else None,
                local_device_ids=slurm.own_gpus(),
            )
    elif slurm.task_count() > 1:
        with _waiting_for("the other tasks of this Slurm step"), slurm.roll_call() as together:
            if together:
                jax.distributed.initialize(local_device_ids=slurm.own_gpus())


def require_same(call: str, describe: Callable[[], Mapping[str, Any]]) -> None:
    """Refuse, in every process, to share work unless all make this call with the same settings."""
    import jax

    from jaxsnn._util.computations import differences

    if not jax.distributed.is_initialized():
        return
    first, *others = from_each(lambda: {"function": call, **describe()})
    for index, other in enumerate(others, 1):
        if changed := differences(first, other):
            raise ValueError(
                f"processes 0 and {index} are one job but make different calls ({', '.join(changed)}); "
                "make the same call in each, or run them without jax.distributed"
            )


def is_first() -> bool:
    """Whether this is the process that writes the files. Asking starts no device."""
    jax = sys.modules.get("jax")
    return jax is None or not jax.distributed.is_initialized() or jax.process_index() == 0


def from_each(function: Callable[[], Result]) -> list[Result]:
    """Every process's `function()`, in every process. An error in one is raised in all, so none waits for ever."""
    import jax
    from jax.experimental import multihost_utils

    if not jax.distributed.is_initialized():
        return [function()]
    try:
        outcome: tuple[Result | None, Exception | None] = function(), None
    except Exception as error:
        outcome = None, error
    own = np.frombuffer(pickle.dumps(outcome), np.uint8)
    with _waiting_for("the other processes to reach the same call"):
        lengths = multihost_utils.process_allgather(np.int32(len(own)))
        room = 1 << int(lengths.max()).bit_length()  # a power of two, so that few sizes are compiled
        everyone = multihost_utils.process_allgather(np.pad(own, (0, room - len(own))))
    outcomes = [pickle.loads(row.tobytes()) for row in everyone]
    for _, failure in outcomes:
        if failure is not None:
            raise failure
    return [result for result, _ in outcomes]


def from_first(function: Callable[[], Result]) -> Result:
    """The first process's `function()`, in every process."""
    return from_each(lambda: function() if is_first() else None)[0]  # type: ignore[return-value]


@contextmanager
def _waiting_for(what: str) -> Iterator[None]:
    """Say what the process is waiting for, if the block takes long."""
    notice = threading.Timer(_QUIET_SECONDS, lambda: print(f"Waiting for {what}...", file=sys.stderr, flush=True))
    notice.start()
    try:
        yield
    finally:
        notice.cancel()
