"""Reading and writing .npy and .npz files, never through pickle."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxsnn._util.file_sizes import check_unpacked_size
from jaxsnn._util.files import PathLike, atomic_path

_DAMAGE = (
    ValueError,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
)


def read_arrays(
    path: PathLike, expected: str = "a .npy or .npz file", **limit: int
) -> np.ndarray | dict[str, np.ndarray]:
    """The array of a .npy file, or the arrays of a .npz file by name. `limit` goes to `check_unpacked_size`."""
    with Path(path).open("rb") as file:
        if file.read(2) != b"PK":
            check_unpacked_size(path, size := Path(path).stat().st_size)
            file.seek(0)
            with _reporting_damage(path, expected):
                return _read_array(file, size)
        with _reporting_damage(path, expected):
            archive = zipfile.ZipFile(file)
        check_unpacked_size(path, sum(member.file_size for member in archive.infolist()), **limit)
        with _reporting_damage(path, expected):
            return {name: _read_member(archive, member) for name, member in _members(archive).items()}


def array_names(path: Path) -> list[str]:
    """The names in a .npz file, in order. Any other file has none."""
    try:
        with zipfile.ZipFile(path) as archive:
            return list(_members(archive))
    except zipfile.BadZipFile:
        return []


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    # macOS adds a folder of metadata to the archives that it makes.
    members = [each for each in archive.infolist() if not each.filename.startswith("__MACOSX/")]
    return {each.filename.removesuffix(".npy"): each for each in members if each.filename.endswith(".npy")}


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    # With its other methods, zipfile unpacks a whole block at once, however large that turns out to be.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} is compressed by a method that NumPy does not use")
    with archive.open(member) as stream:
        array = _read_array(stream, member.file_size)
        # The checksum is tested at the member's end, which a damaged header would stop short of.
        if stream.read(1):
            raise ValueError(f"{member.filename} is longer than its header says")
        return array


def _read_array(stream: IO[bytes], size: int) -> np.ndarray:
    """NumPy sets aside whatever memory a header asks for, so first see that the `size` bytes can hold the array."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are unsafe to open; expected arrays of numbers")
    if math.prod(shape) * max(dtype.itemsize, 1) > size - stream.tell():
        raise ValueError(f"it declares an array of shape {shape}, but has only {size - stream.tell():,} bytes for it")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


@contextmanager
def _reporting_damage(path: PathLike, expected: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = "" if "magic string" in str(error) else f" ({error})"
        raise ValueError(f"{path} is damaged, or is not {expected}{cause}") from None


def write_arrays(path: PathLike, arrays: Mapping[str, Any], *, compress: bool = False) -> None:
    """Write a .npz archive at exactly `path`. Unlike `np.savez`, it takes any name for an array."""
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w", method, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
