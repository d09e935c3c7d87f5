"""Whether the tasks of a Slurm step are one job, or unrelated commands started together, and which GPUs each has.

Each task leaves a digest of its command in the user's cache folder, which the nodes of a cluster share.
"""

import atexit
import hashlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from jaxsnn._util.files import atomic_path

_PATIENCE_SECONDS = 30
_STEP = ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "JAX_COORDINATOR_PORT")


def task_count() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def own_gpus() -> list[int] | None:
    """This task's share of the GPUs that it sees, or None to leave the choice to JAX, which takes only one.

    All shares are equal, since JAX's processes must have as many devices each.
    """
    visible, layout = os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("SLURM_STEP_TASKS_PER_NODE")
    if not visible or not layout or os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    count = len(visible.split(","))
    if count < int(os.environ.get("SLURM_GPUS_ON_NODE") or 0):  # Slurm has bound the GPUs to tasks already
        return list(range(count))
    tasks = max(int(nodes.partition("(")[0]) for nodes in layout.split(","))  # as in "2(x3),1"
    share = max(1, count // tasks)
    first = int(os.environ["SLURM_LOCALID"]) * share % count
    return list(range(first, first + share))


@contextmanager
def roll_call() -> Iterator[bool]:
    """Yield whether every task runs this very command. All that do get the same answer, and join within the block."""
    folder = platformdirs.user_cache_path("jaxsnn") / "slurm"
    step, command = "-".join(os.environ.get(name, "") for name in _STEP), _command_digest()
    own, verdict = folder / f"{step}.task-{os.environ.get('SLURM_PROCID')}", folder / f"{step}.verdict-{command}"

    def clean_up() -> None:
        for path in own, verdict:
            with suppress(OSError):
                path.unlink()

    atexit.register(clean_up)
    try:
        with atomic_path(own) as scratch:
            scratch.write_text(command)
        answers = _answers([folder / f"{step}.task-{index}" for index in range(task_count())], verdict)
        same = answers == [command] * task_count()
        # Only the first link can be made, so a task that comes late can't disagree with one that gave up on it.
        # The other commands get theirs too, since this task may have ended by the time they look for it.
        for each in {command, *answers}:
            with suppress(FileExistsError):
                (folder / f"{step}.verdict-{each}").symlink_to("together" if same else "alone")
        together = verdict.readlink().name == "together"
    except OSError:  # without a folder to meet in, nothing is proved
        together = False
    yield together
    if together:
        clean_up()


def _answers(tasks: list[Path], verdict: Path) -> list[str]:
    """The tasks' commands, once all have answered, two differ, or it is too late."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    answers: dict[Path, str] = {}
    while not verdict.is_symlink():
        for task in set(verdict.parent.iterdir()).intersection(tasks).difference(answers):
            with suppress(FileNotFoundError):  # it has just ended
                answers[task] = task.read_text()
        if len(answers) == len(tasks) or len(set(answers.values())) > 1:
            break
        if time.monotonic() > deadline:
            print(f"Only {len(answers)} of {len(tasks)} tasks answered, so this one runs alone.", file=sys.stderr)
            break
        time.sleep(0.1)
    return list(answers.values())


def _command_digest() -> str:
    """Covers the files that the command names, since one path may lead to other content on each node."""
    words = sys.orig_argv[1:]
    whole = hashlib.sha256(repr([words, str(Path.cwd()), os.environ.get("JAXSNN_DATA")]).encode())
    for word in words:
        path = Path(word.partition("=")[2] if word.startswith("--") else word)
        with suppress(OSError):  # most words are no file's name
            if path.is_file():
                with path.open("rb") as file:
                    whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
