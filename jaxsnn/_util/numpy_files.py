"""Reading and writing .npy and .npz files, never through pickle."""

import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxsnn._util.files import PathLike, atomic_path

_DAMAGE = (
    ValueError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
)


def read_arrays(path: PathLike, expected: str = "a .npy or .npz file") -> np.ndarray | dict[str, np.ndarray]:
    """The array of a .npy file, or the arrays of a .npz file by name."""
    with Path(path).open("rb") as file:
        try:
            found = np.load(file, allow_pickle=False)
            if isinstance(found, np.ndarray):
                return found
            # NumPy stops reading where a damaged header tells it to, and so misses the checksum.
            if broken := found.zip.testzip():
                raise zipfile.BadZipFile(f"{broken} fails its checksum")
            return {name: np.asarray(array) for name, array in found.items()}
        except _DAMAGE as error:
            if "Object arrays" in str(error):
                raise ValueError(
                    f"{path} holds pickled Python objects, which are unsafe to open; expected arrays of numbers"
                ) from None
            cause = "" if "pickle" in str(error) else f" ({error})"
            raise ValueError(f"{path} is damaged, or is not {expected}{cause}") from None


def write_arrays(path: PathLike, arrays: Mapping[str, Any], *, compress: bool = False) -> None:
    """Write a .npz archive at exactly `path`. Unlike `np.savez`, it takes any name for an array."""
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w", method, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
