"""MNIST, and the IDX format that it comes in."""

import math
from pathlib import Path

import numpy as np

from jaxsnn._util.files import PathLike
from jaxsnn.data.lookup import DataFile, locate
from jaxsnn.data.packing import unpack

_MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
FILES = {
    "train": (
        DataFile("mnist/train-images-idx3-ubyte.gz", _MIRRORS, "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        DataFile("mnist/train-labels-idx1-ubyte.gz", _MIRRORS, "md5:d53e105ee54ea40749a09fcbcd1e9432"),
    ),
    "test": (
        DataFile("mnist/t10k-images-idx3-ubyte.gz", _MIRRORS, "md5:9fb629c4189551a2d022fa330f9573f3"),
        DataFile("mnist/t10k-labels-idx1-ubyte.gz", _MIRRORS, "md5:ec29112dd5afa0611ce80d1b7f02629c"),
    ),
}
_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def load_mnist(split: str = "train", data: PathLike | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Load MNIST's handwritten digits.

    Args:
        split: "train" or "test".
        data: The data folder. By default $JAXSNN_DATA, or else the cache, which is filled by download.

    Returns:
        The images, uint8 [samples, 784], and their labels, int32 [samples].
    """
    if split not in FILES:
        raise ValueError(f"split is {split!r}, expected 'train' or 'test'")
    paths = locate(FILES[split], data)
    images, labels = map(read_idx, paths)
    if images.dtype != np.uint8 or images.shape[1:] != (28, 28) or labels.shape != images.shape[:1]:
        raise ValueError(
            f"{paths[0]} holds {images.dtype} {images.shape} and {paths[1]} holds {labels.shape}, "
            "expected n uint8 images of 28 × 28 and n labels"
        )
    return images.reshape(-1, 784), labels.astype(np.int32)


def read_idx(path: PathLike) -> np.ndarray:
    """Read an IDX file, the format of MNIST.

    Args:
        path: The file, which may be packed as .gz, .bz2, .xz or .zip.

    Returns:
        Its array, with the shape and the type that the file states.
    """
    content = unpack(Path(path))
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
        raise ValueError(f"{path} is not an IDX file: it starts with {bytes(content[:4])!r}")
    dtype, start = np.dtype(_IDX_TYPES[content[2]]), 4 + 4 * content[3]
    shape = [int.from_bytes(content[at : at + 4]) for at in range(4, start, 4)]
    expected = start + math.prod(shape) * dtype.itemsize
    if len(content) != expected:
        raise ValueError(f"{path} is truncated or damaged: {len(content):,} bytes, expected {expected:,}")
    values = np.frombuffer(content, dtype, offset=start)
    return values.astype(dtype.newbyteorder("="), copy=False).reshape(shape)
