"""The Spiking Heidelberg Digits (SHD), and other files in their HDF5 layout."""

import io
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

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


def load_shd(split: str = "train", data: PathLike | None = None, stand_in: bool = False) -> EventSamples:
    """SHD's "train" or "test" split, downloaded if need be, or with `stand_in` local spoken digits."""
    if split not in FILES:
        raise ValueError(f"split is {split!r}, expected 'train' or 'test'")
    file = DataFile(f"spoken_digits/digits_{split}.h5.gz") if stand_in else FILES[split]
    samples = read_shd(locate([file], data)[0])
    name = "stand-in made from the Free Spoken Digit Dataset, not SHD" if stand_in else "SHD"
    return replace(samples, origin=f"{name}: {samples.origin}")


def read_shd(path: PathLike, channels: int = 700) -> EventSamples:
    """Read a .h5, .h5.gz or .h5.zip file with the data sets spikes/times, spikes/units and labels."""
    path = Path(path)
    content = io.BytesIO(unpack(path))
    try:
        with h5py.File(content) as file:
            if absent := [name for name in _LAYOUT if not isinstance(file.get(name), h5py.Dataset)]:
                raise ValueError(f"{path} has no {absent[0]}, expected SHD's layout: {', '.join(_LAYOUT)}")
            times, units, labels = (np.atleast_1d(file[name][()]) for name in _LAYOUT)
            speakers, keys = (file[at][()] if at in file else None for at in ("extra/speaker", "extra/keys"))
    except OSError as error:
        raise ValueError(f"{path} is truncated, damaged or not an HDF5 file: {error}") from error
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
    keys = range(int(labels.max(initial=0)) + 1) if keys is None else keys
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


def _fault(times: np.ndarray, units: np.ndarray, channels: int) -> str | None:
    if np.ndim(times) != 1 or np.shape(times) != np.shape(units):
        return f"times of shape {np.shape(times)} and units of shape {np.shape(units)}, expected equal lists"
    if (bad := ~np.isfinite(times) | (times < 0)).any():
        return f"an event at {times[bad][0]} s, expected a finite time from 0"
    if (bad := (units < 0) | (units >= channels) | (units != np.round(units))).any():
        return f"an event on unit {units[bad][0]}, expected 0 to {channels - 1}"
    return None
