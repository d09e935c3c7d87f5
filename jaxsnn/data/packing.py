"""The content of a file that may be compressed."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxsnn._util.file_sizes import check_unpacked_size

MAX_BYTES = 8 << 30  # four times a CSV file of 37 million edges


def unpack(path: Path) -> bytearray:
    """The file's bytes, decompressed if its name ends in .gz, .bz2, .xz or .zip."""
    _check_size(path, path.stat().st_size)
    content = bytearray()
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
            while block := stream.read(1 << 22):
                content += block
                _check_size(path, len(content))
                check_unpacked_size(path, len(content))
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if isinstance(error, OSError) and error.errno:  # a fault of the disk: the decompressors' errors have no number
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise ValueError(f"{path} is truncated, damaged or not a {path.suffix} file: {error}") from error
    return content


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} holds more than the limit of {MAX_BYTES / 2**30:g} GiB")


def _open_zip(path: Path, _mode: str) -> Any:
    with zipfile.ZipFile(path) as archive:
        # macOS adds a folder of metadata to the archives that it makes.
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise ValueError(f"{path} holds {len(names)} files, expected one: unpack the one to read")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
}
