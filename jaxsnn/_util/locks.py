"""Keeping a folder to one run at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from jaxsnn._util import hosts
from jaxsnn._util.files import PathLike


@contextmanager
def claim(folder: PathLike) -> Iterator[None]:
    """Keep other runs out of `folder`. The claim ends with the process, however that ends."""
    lock = filelock.FileLock(Path(folder) / ".lock", blocking=False)

    def acquire() -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise ValueError(
                f"another run is training or sweeping in {folder}; wait for it, or use another folder"
            ) from None

    hosts.from_first(acquire)
    try:
        yield
    finally:
        lock.release()
