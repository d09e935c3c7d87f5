"""The Spiking Heidelberg Digits (SHD), and other files in their HDF5 layout."""

import io
import math
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from jaxsnn._util.file_sizes import check_unpacked_size
from jaxsnn._util.files import PathLike
from jaxsnn.data.event_samples import EventSamples
from jaxsnn.data.lookup import DataFile, locate
from jaxsnn.data.packing import unpack

_ZENKE_LAB = ("https://zenkelab.org/datasets/",)
FILES = {
    "train": DataFile("shd/shd_train.h5.gz", _ZENKE_LAB, "md5:d47c9825dee33347913e8ce0f2be08b0"),
    "test": DataFile("shd/shd_test.h5.gz", _ZENKE_LAB, "md5:3062a80ec0c5719404d5b02e166543b1"),
}
_LAYOUT = ("spikes/times", "spikes/units", "labels")
_EXTRAS = ("extra/speaker", "extra/keys")
MAX_CLASSES = 1_000_000
_BYTES_PER_LIST = 128  # what NumPy needs for each sample's array, even an empty one


def load_shd(split: str = "train", data: PathLike | None = None, stand_in: bool = False) -> EventSamples:
    """Load the Spiking Heidelberg Digits, and download them if need be.

    Args:
        split: "train" or "test".
        data: The data folder. Default: $JAXSNN_DATA, else the user's cache.
        stand_in: Read the folder's spoken_digits/ in place of SHD.

    Returns:
        The samples, on 700 channels. Their `binned()` gives counts of [samples, bins, 700].
    """
    if split not in FILES:
        raise ValueError(f"split is {split!r}, expected 'train' or 'test'")
    file = DataFile(f"spoken_digits/digits_{split}.h5.gz") if stand_in else FILES[split]
    samples = read_shd(locate([file], data)[0])
    name = "stand-in made from the Free Spoken Digit Dataset, not SHD" if stand_in else "SHD"
    return replace(samples, origin=f"{name}: {samples.origin}")


def read_shd(path: PathLike, channels: int = 700) -> EventSamples:
    """Read a file in SHD's layout.

    Args:
        path: A .h5, .h5.gz or .h5.zip file. Its data sets spikes/times (in seconds) and spikes/units have a list
            for each sample, and labels is [samples].
        channels: How many channels there are. An event on any other is a `ValueError`.

    Returns:
        The samples. Their `binned()` gives counts of [samples, bins, channels].
    """
    path = Path(path)
    content = io.BytesIO(unpack(path))
    try:
        with h5py.File(content) as file:
            if absent := [name for name in _LAYOUT if not isinstance(file.get(name), h5py.Dataset)]:
                raise ValueError(f"{path} has no {absent[0]}, expected SHD's layout: {', '.join(_LAYOUT)}")
            sets = {name: file[name] for name in (*_LAYOUT, *_EXTRAS) if isinstance(file.get(name), h5py.Dataset)}
            check_unpacked_size(path, sum(map(_bytes_to_read, sets.values())))
            found = {name: np.atleast_1d(data[()]) for name, data in sets.items()}
    except OSError as error:
        raise ValueError(f"{path} is truncated, damaged or not an HDF5 file: {error}") from error
    times, units, labels = (found[name] for name in _LAYOUT)
    speakers, keys = map(found.get, _EXTRAS)
    if not len(times) == len(units) == len(labels):
        raise ValueError(
            f"{path} has times for {len(times)} samples, units for {len(units)} and {len(labels)} labels, "
            "expected equally many"
        )
    for sample, (when, where) in enumerate(zip(times, units, strict=True)):
        if fault := _fault(when, where, channels):
            raise ValueError(f"{path}, sample {sample}: {fault}")
    if labels.dtype.kind not in "iu" or labels.ndim != 1:
        raise ValueError(f"{path} has labels of {labels.dtype} {labels.shape}, expected an integer a sample")
    keys = np.arange(min(int(labels.max(initial=0)) + 1, MAX_CLASSES)) if keys is None else keys
    if np.any((labels < 0) | (labels >= len(keys))):
        raise ValueError(f"{path} has labels {labels.min()} to {labels.max()}, expected 0 to {len(keys) - 1}")
    return EventSamples(
        # SHD's float16 overflows as soon as it is scaled to microseconds.
        tuple(when.astype(np.promote_types(when.dtype, np.float32)) for when in times),
        tuple(where.astype(np.min_scalar_type(channels), copy=False) for where in units),
        labels.astype(np.int32),
        speakers,
        tuple(key.decode() if isinstance(key, bytes) else str(key) for key in keys),
        channels,
        path.name,
    )


def _bytes_to_read(data: h5py.Dataset) -> int:
    """HDF5 fills in whatever was declared but never written, and unpacks a whole chunk at a time."""
    items = max(data.size or 0, math.prod(data.chunks or ()))
    return items * (_BYTES_PER_LIST if data.dtype.hasobject else data.dtype.itemsize)


def _fault(times: np.ndarray, units: np.ndarray, channels: int) -> str | None:
    if np.ndim(times) != 1 or np.shape(times) != np.shape(units):
        return f"times of shape {np.shape(times)} and units of shape {np.shape(units)}, expected equal lists"
    if times.dtype.kind not in "iuf" or units.dtype.kind not in "iuf":
        return f"times of {times.dtype} and units of {units.dtype}, expected numbers"
    if (bad := ~np.isfinite(times) | (times < 0)).any():
        return f"an event at {times[bad][0]} s, expected a finite time from 0"
    if (bad := (units < 0) | (units >= channels) | (units != np.round(units))).any():
        return f"an event on unit {units[bad][0]}, expected 0 to {channels - 1}"
    return None
