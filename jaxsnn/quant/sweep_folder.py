"""A sweep's folder: its settings, and the tiles that are finished."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jaxsnn._util.files import PathLike, write_json
from jaxsnn._util.numpy_files import write_arrays
from jaxsnn.quant.agreement import Columns

VERSION = 1


class SweepFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    def open(self, settings: Mapping[str, str], tile: int, size: int) -> tuple[int, dict[int, Columns]]:
        """Start or resume. Returns the tile size, which a sweep keeps on any machine, and the finished tiles."""
        manifest = self.path / "sweep.json"
        if not manifest.exists():
            if any(self.path.glob("tile-*.npz")):
                raise ValueError(f"{self.path} has tiles but no sweep.json to tell their settings; use another folder")
            write_json(manifest, {"format": "jaxsnn sweep", "version": VERSION, "tile": tile, "settings": settings})
        try:
            saved = json.loads(manifest.read_bytes())
            if saved["version"] > VERSION:
                raise ValueError(
                    f"{self.path} was made by a newer jaxsnn (format {saved['version']}); upgrade to open it"
                )
            tile = int(saved["tile"])
            changed = [name for name in settings if saved["settings"].get(name) != settings[name]]
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            raise ValueError(f"{manifest} is damaged or is not a sweep's; use another folder") from None
        if changed:
            raise ValueError(
                f"{self.path} holds a sweep with other settings ({', '.join(changed)}); use another folder"
            )
        return tile, {first: done for first in range(0, size, tile) if (done := self._load(first))}

    def _load(self, first: int) -> Columns | None:
        """The tile that starts at configuration `first`, or None if it has to be run."""
        try:
            with self._file(first).open("rb") as file, np.load(file) as saved:
                return dict(saved)
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
            return None

    def save(self, first: int, columns: Columns) -> None:
        write_arrays(self._file(first), columns)

    def _file(self, first: int) -> Path:
        return self.path / f"tile-{first:09d}.npz"
