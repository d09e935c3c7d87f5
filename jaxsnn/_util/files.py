"""Writing files so that a killed process leaves the old content or the new, never a part."""

import errno
import json
import math
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that replaces `path` once the block succeeds."""
    path = Path(path)
    scratch = path.parent / f".{uuid.uuid4().hex}{path.suffix}"
    check_writable(path)
    with errors_naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Make errors of the disk name `path`. By themselves they name a scratch file, or nothing."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, os.strerror(error.errno) if error.errno else str(error), str(path)) from error


def check_writable(path: Path) -> None:
    """Raise the error that writing the file `path` is sure to meet, so that a command can stop before its work."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "Is a folder, where a file is expected", str(path))
    if path.exists() and not path.is_file():
        raise FileExistsError(errno.EEXIST, "Is not an ordinary file", str(path))
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, f"{folder} is a file, where a folder is expected", str(path))
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


def check_replaceable(path: Path, is_earlier_output: Callable[[Path], bool]) -> None:
    """Refuse to go on if `path` can't be written, or holds anything but earlier output of the same kind.

    Output is known by its content, so this holds for every release's files, and for files that were moved.
    """
    check_writable(path)
    if path.exists() and path.stat().st_size and not is_earlier_output(path):
        raise ValueError(
            f"{path} is not recognised as earlier output of this command, so it was left alone; "
            "move it, or write somewhere else"
        )


def json_object(path: Path) -> dict[str, Any]:
    """The object in a JSON file. It is empty if the file is missing or holds anything else."""
    try:
        found = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def to_json(document: Any) -> str:
    """Strict JSON: NumPy values become numbers and lists, NaN and infinities null, the rest text."""
    return json.dumps(_plain(document), indent=2, default=str, allow_nan=False)


def write_json(path: PathLike, document: Any) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(to_json(document) + "\n", encoding="utf-8")


def _plain(value: Any) -> Any:
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
