"""Replacing several files in a folder together, and leaving the folder's other files alone."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from jaxsnn._util.files import check_writable, errors_naming, write_json


class FileSet:
    """Files that are only of use together. The one named `index` lists the rest, and is absent while they change."""

    def __init__(self, folder: Path, index: str) -> None:
        self.folder, self.index = folder, index
        self.work = folder / ".jaxsnn-unfinished"
        self.new, self.old = self.work / "new", self.work / "old"
        self.journal = self.new / ".moving.json"  # the new files' names, for as long as they are being moved in

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other writers out, and undo a `replace` that fails here or that a killed process left half done."""
        check_writable(self.folder / self.index)
        with errors_naming(self.folder):
            self.work.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.work / "lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise ValueError(f"another run is writing to {self.folder}; wait for it, or use another folder") from None
        try:
            self._undo()
            yield
        finally:
            try:
                self._undo()
            finally:
                lock.release()
            with suppress(OSError):  # another run may have come in already
                (self.work / "lock").unlink(missing_ok=True)
                self.work.rmdir()

    def replace(self, writers: Mapping[str, Callable[[Path], None]], obsolete: Iterable[str]) -> None:
        """Write each named file aside, then move them all in and drop the `obsolete` ones. Call it while `claimed`."""
        for name, write in writers.items():
            with errors_naming(self.folder / name):
                write(self.new / name)
        with errors_naming(self.folder):
            self.old.mkdir()
            write_json(self.journal, list(writers))
        self._move(self._index_last({*writers, *obsolete})[::-1], self.folder, self.old)
        self._move(self._index_last(writers), self.new, self.folder)
        self.journal.unlink()

    def _undo(self) -> None:
        if self.journal.exists():
            moved_in = [name for name in json.loads(self.journal.read_bytes()) if not (self.new / name).exists()]
            self._move(self._index_last(moved_in)[::-1], self.folder, self.new)
            self._move(self._index_last(path.name for path in self.old.iterdir()), self.old, self.folder)
            self.journal.unlink()
        for folder in self.new, self.old:
            shutil.rmtree(folder, ignore_errors=True)

    def _move(self, names: list[str], source: Path, target: Path) -> None:
        for name in names:
            if (source / name).exists():
                with errors_naming(self.folder / name):
                    (source / name).replace(target / name)

    def _index_last(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: name == self.index)
