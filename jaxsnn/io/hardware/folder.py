"""The folder of an export: which of its files may be replaced, and replacing them together."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxsnn._util.file_sets import FileSet
from jaxsnn._util.files import check_replaceable, json_object, write_json
from jaxsnn._util.numpy_files import array_names, write_arrays
from jaxsnn.io.hardware.hex_files import is_hex_file, write_hex

FORMAT = "jaxsnn hardware export"
MANIFEST, WORDS = "manifest.json", "words.npz"


class ExportFolder(FileSet):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, MANIFEST)

    def check(self, hex_files: Iterable[str]) -> None:
        """Refuse if an export with these hex files would replace a file that no export wrote."""
        check_replaceable(self.folder / MANIFEST, lambda _: bool(self._earlier_arrays()))
        check_replaceable(self.folder / WORDS, self._is_words_file)
        for name in hex_files:
            check_replaceable(self.folder / name, is_hex_file)

    def write(self, manifest: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        writers = {
            layout["file"]: partial(write_hex, words=arrays[key], bits=layout["bits"])
            for key, layout in manifest["arrays"].items()
        }
        self.check(writers)  # again, since files may have been added during the run
        writers[WORDS] = partial(write_arrays, arrays=arrays, compress=True)
        writers[MANIFEST] = partial(write_json, document=manifest)
        # A test bench would load the earlier export's other hex files as if they were the new one's.
        earlier = self._earlier_arrays()
        obsolete = [path.name for path in self.folder.glob("*.hex") if path.stem in earlier and is_hex_file(path)]
        self.replace(writers, obsolete)

    def _earlier_arrays(self) -> set[str]:
        match json_object(self.folder / MANIFEST):
            case {"format": kind, "arrays": dict(arrays)} if kind == FORMAT:
                return set(arrays)
        return set()

    def _is_words_file(self, path: Path) -> bool:
        names = array_names(path)
        if earlier := self._earlier_arrays():
            return set(names) == earlier
        return bool(names) and is_hex_file(self.folder / f"{names[0]}.hex")  # the manifest has been lost
