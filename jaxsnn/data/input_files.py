"""A network's input from a file: .npy, .npz, or HDF5 in SHD's layout."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.numpy_files import read_arrays
from jaxsnn.data.shd import read_shd

MAX_BINNED = 2**32


class InputShape(NamedTuple):
    """What one step of an input holds: its channels, or the frame that they are flattened from."""

    frame: tuple[int, ...]
    at_least: bool = False


class InputFile(NamedTuple):
    arrays: dict[str, np.ndarray]  # by input: [steps, channels] or [samples, steps, channels]
    labels: np.ndarray | None


def read_input_file(
    path: Path,
    shapes: Mapping[str, InputShape],
    *,
    key: str | None = None,
    time_first: bool = False,
    bin_ms: float | None = None,
    steps: int | None = None,
    samples: int | None = None,
) -> InputFile:
    """The first `samples` samples and `steps` steps of each input. Messages name the command's options."""
    if not shapes:
        raise ValueError("the network has no input; pass --steps instead of --input")
    found: np.ndarray | dict[str, np.ndarray]
    if {".h5", ".hdf5"} & {suffix.lower() for suffix in path.suffixes[-2:]} and path.suffix not in (".npy", ".npz"):
        found, time_first = _binned(path, shapes, bin_ms, steps, samples), False
    else:
        found = read_arrays(path, "a .npy, .npz or SHD-style .h5 file")
    labels = found.get("labels") if isinstance(found, dict) else None
    arrays = {}
    for name, array in _choose(path, found, shapes, key).items():
        laid_out = _lay_out(array, shapes[name])
        if laid_out is None:
            raise ValueError(f"{path} has shape {array.shape}; {_expected(name, array, shapes[name])}")
        array = laid_out.swapaxes(0, 1) if time_first and laid_out.ndim == 3 else laid_out
        if steps is not None and steps > array.shape[-2]:
            raise ValueError(f"{path} has {array.shape[-2]:,} steps, fewer than --steps {steps}")
        array = (array[:samples] if array.ndim == 3 else array)[..., :steps, :]
        arrays[name] = checks.numeric(str(path), array).astype(array.dtype.newbyteorder("="), copy=False)
    return InputFile(arrays, labels[:samples] if labels is not None and labels.ndim == 1 else None)


def _binned(
    path: Path, shapes: Mapping[str, InputShape], bin_ms: float | None, steps: int | None, samples: int | None
) -> dict[str, np.ndarray]:
    if bin_ms is None or not 0 < bin_ms < math.inf:
        raise ValueError(f"{path} holds spike times; pass --bin-ms, the positive length of the network's step in ms")
    shape = next(iter(shapes.values()))
    events = read_shd(path, max(math.prod(shape.frame), 700 * shape.at_least))
    events = dataclasses.replace(events, **{key: vars(events)[key][:samples] for key in ("times", "units", "labels")})
    end = max((float(times.max(initial=0)) for times in events.times), default=0)
    steps = steps or math.floor(end * 1000 / bin_ms) + 1
    if len(events) * steps * events.channels > MAX_BINNED:
        raise ValueError(
            f"{path} makes {len(events):,} samples of {steps:,} steps of {bin_ms:g} ms, past the limit of "
            f"{MAX_BINNED:,} counts; check --bin-ms, or take fewer with --samples or --steps"
        )
    return {"spikes": events.binned(steps, bin_ms, late="drop"), "labels": events.labels}


def _choose(
    path: Path, found: np.ndarray | dict[str, np.ndarray], shapes: Mapping[str, InputShape], key: str | None
) -> dict[str, np.ndarray]:
    found = found if isinstance(found, dict) else {key or "": found}
    if shapes.keys() <= found.keys() and key is None:
        return {name: found[name] for name in shapes}
    if len(shapes) > 1:
        raise ValueError(f"the network has several inputs; expected {path} to be a .npz with the arrays {list(shapes)}")
    ((name, shape),) = shapes.items()
    if key is None:
        candidates = [each for each in found if each != "labels"]
        fitting = [each for each in candidates if len(candidates) == 1 or _lay_out(found[each], shape) is not None]
        if len(fitting) != 1:
            listed = ", ".join(f"{each!r} {array.shape}" for each, array in found.items()) or "no array"
            raise ValueError(
                f"{path} holds {listed}; pass --key to name the input, of {math.prod(shape.frame)} channels"
            )
        (key,) = fitting
    checks.one_of("--key", key, found)
    return {name: found[key]}


def _lay_out(array: np.ndarray, shape: InputShape) -> np.ndarray | None:
    """[steps, channels] or [samples, steps, channels], or None if the array is neither."""
    channels = math.prod(shape.frame)
    frame = shape.frame[1:] if shape.frame[0] == 1 and array.shape[-len(shape.frame) :] != shape.frame else shape.frame
    if len(frame) > 1 and array.shape[-len(frame) :] == frame:
        array = array.reshape(*array.shape[: -len(frame)], channels)
    if array.ndim == channels == 1:
        array = array[:, None]
    fits = array.ndim in (2, 3) and (array.shape[-1] >= channels if shape.at_least else array.shape[-1] == channels)
    return array if fits and array.size else None


def _expected(name: str, array: np.ndarray, shape: InputShape) -> str:
    channels = math.prod(shape.frame)
    frames = f", or frames of {shape.frame} in place of {channels}" if len(shape.frame) > 1 else ""
    hint = "; it looks transposed: the channels go last" if channels in array.shape[:-1] else ""
    return f"input {name!r} expects [steps, {channels}] or [samples, steps, {channels}]{frames}{hint}"
