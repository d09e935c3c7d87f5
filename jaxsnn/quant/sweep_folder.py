"""A sweep's folder: its settings, and the tiles that are finished."""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxsnn._util.computations import Settings, differences, refuse_other
from jaxsnn._util.files import PathLike, write_json
from jaxsnn._util.numpy_files import write_arrays
from jaxsnn.quant.agreement import Columns

VERSION = 2


class SweepFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.manifest = self.path / "sweep.json"

    def open(
        self, settings: Settings, old_settings: Callable[[], Settings], tile: int
    ) -> tuple[int, dict[int, Columns], bool]:
        """Start or resume, in a folder that the caller has claimed.

        Returns:
            The tile size, which a sweep keeps on any machine; the finished tiles; and whether the folder is of
            format 1, in which case it was compared with `old_settings()`.
        """
        begun = [int(file.stem.removeprefix("tile-")) for file in self.path.glob(f"tile-{'[0-9]' * 9}.npz")]
        saved = self._read_manifest() if self.manifest.exists() else None
        if not begun:  # so a sweep that failed at once can be mended and run again
            self.record(settings, tile)
            return tile, {}, False
        if saved is None:
            raise ValueError(f"{self.path} has tiles but no sweep.json to tell their settings; use another folder")
        recorded, tile, old = saved
        refuse_other(self.path, differences(recorded, old_settings() if old else settings))
        tiles = {first: done for first in begun if (done := self._load("tile", first))}
        return tile, {first: done | self._load("added", first) for first, done in tiles.items()}, old

    def _read_manifest(self) -> tuple[Settings, int, bool]:
        try:
            saved = json.loads(self.manifest.read_bytes())
            if saved["version"] > VERSION:
                raise ValueError(
                    f"{self.path} was made by a newer jaxsnn (format {saved['version']}); upgrade to open it"
                )
            return {**saved["settings"]}, int(saved["tile"]), saved["version"] == 1
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            raise ValueError(f"{self.manifest} is damaged or is not a sweep's; use another folder") from None

    def record(self, settings: Settings, tile: int) -> None:
        write_json(self.manifest, {"format": "jaxsnn sweep", "version": VERSION, "tile": tile, "settings": settings})

    def upgrade(self, settings: Settings, tile: int, saved: Columns, rerun: Columns) -> None:
        """Format 1 knew a user's code by name alone, so a `saved` tile must equal its `rerun` to be trusted."""
        if not all(np.allclose(x, rerun[name], equal_nan=True) for name, x in saved.items() if name in rerun):
            refuse_other(self.path, ["a neuron or projection of your own"])
        self.record(settings, tile)

    def _load(self, kind: str, first: int) -> Columns:
        """A file of the tile that starts at configuration `first`. One that is missing or damaged has no columns."""
        try:
            with self._file(kind, first).open("rb") as file, np.load(file) as saved:
                return dict(saved)
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
            return {}

    def save(self, first: int, columns: Columns) -> None:
        """A finished tile is never written over. The columns that it lacks go into a second file."""
        kept = self._load("tile", first)
        new = {name: column for name, column in columns.items() if name not in kept}
        write_arrays(self._file("added" if kept else "tile", first), new)

    def _file(self, kind: str, first: int) -> Path:
        return self.path / f"{kind}-{first:09d}.npz"
