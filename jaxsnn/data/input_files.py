"""A network's input from a file: arrays or tonic's frames and events in .npy or .npz, or HDF5 in SHD's layout."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.numpy_files import read_arrays
from jaxsnn.data.event_samples import count_events
from jaxsnn.data.input_labels import find_labels, match_labels
from jaxsnn.data.sensor_events import join_fields, times_and_channels
from jaxsnn.data.shd import read_shd

MAX_BINNED = 2**32
# Without --steps the last event sets the length, so one stray time could ask for hours of silence.
MAX_IMPLIED_STEPS = 10_000_000
MAX_BINNED_IF_SPARSE = 2**28
SPARSE_COUNTS_PER_EVENT = 100_000
_ALWAYS_UNPACKED = 2**30  # sparse spikes compress almost as well as zeros


class InputShape(NamedTuple):
    """What one step of an input holds: its channels, or the frame that they are flattened from."""

    frame: tuple[int, ...]
    at_least: bool = False


class InputFile(NamedTuple):
    arrays: dict[str, np.ndarray]  # by input: [steps, channels] or [samples, steps, channels]
    labels: np.ndarray | None  # [samples], or one label for an input without a batch


def read_input_file(
    path: Path,
    shapes: Mapping[str, InputShape],
    *,
    key: str | None = None,
    time_first: bool = False,
    bin_ms: float | None = None,
    sensor: str | None = None,
    labels: str | None = None,
    steps: int | None = None,
    samples: int | None = None,
) -> InputFile:
    """The first `samples` samples and `steps` steps of each input. Messages name the command's options."""
    if not shapes:
        raise ValueError("the network has no input; pass --steps instead of --input")
    if {".h5", ".hdf5"} & {suffix.lower() for suffix in path.suffixes[-2:]} and path.suffix not in (".npy", ".npz"):
        found, time_first = _read_spike_times(path, next(iter(shapes.values())), bin_ms, steps, samples), False
    else:
        content = read_arrays(path, "a .npy, .npz or SHD-style .h5 file", always_allowed=_ALWAYS_UNPACKED)
        found = content if isinstance(content, dict) else {key or "": content}
        found = found if key in found or shapes.keys() <= found.keys() else join_fields(found)
    keys = _choose(path, found, shapes, key, labels or "labels")
    classes = find_labels(found, labels, keys.values())
    arrays = {}
    for name, shape in shapes.items():
        array = found[keys[name]]
        if array.dtype.names:
            arrays[name] = _bin_sensor_events(path, array, shape, sensor, bin_ms, steps)
            continue
        # [n, 1, channels] is tonic's frames, unless the user or the labels say that the first two axes both count.
        two_axes = time_first or (classes is not None and classes.shape[:1] == array.shape[:1])
        laid_out = array if two_axes and array.ndim == 3 and _fits(array.shape[2:], shape) else _lay_out(array, shape)
        if laid_out is None or not array.size:
            raise ValueError(f"{path} has shape {array.shape}; {_expected(name, array, shape)}")
        arrays[name] = laid_out.swapaxes(0, 1) if time_first and laid_out.ndim == 3 else laid_out
    if classes is not None:
        classes = match_labels(path, classes, max((x.shape for x in arrays.values()), key=len), time_first)
        classes = classes[:samples] if classes.ndim else classes
    return InputFile({name: _first_part(path, array, samples, steps) for name, array in arrays.items()}, classes)


def _first_part(path: Path, array: np.ndarray, samples: int | None, steps: int | None) -> np.ndarray:
    if steps is not None and steps > array.shape[-2]:
        raise ValueError(f"{path} has {array.shape[-2]:,} steps, fewer than --steps {steps}")
    array = (array[:samples] if array.ndim == 3 else array)[..., :steps, :]
    return checks.numeric(str(path), array).astype(array.dtype.newbyteorder("="), copy=False)


def _read_spike_times(
    path: Path, shape: InputShape, bin_ms: float | None, steps: int | None, samples: int | None
) -> dict[str, np.ndarray]:
    bin_ms = _bin_width(path, bin_ms)
    events = read_shd(path, max(math.prod(shape.frame), 700 * shape.at_least))
    events = dataclasses.replace(events, **{key: vars(events)[key][:samples] for key in ("times", "units", "labels")})
    last = max((float(times.max(initial=0)) for times in events.times), default=0) * 1000 / bin_ms
    steps = _steps_to_bin(path, events.units, last, events.channels, bin_ms, steps)
    return {"spikes": events.binned(steps, bin_ms, late="drop"), "labels": events.labels}


def _bin_sensor_events(
    path: Path, events: np.ndarray, shape: InputShape, sensor: str | None, bin_ms: float | None, steps: int | None
) -> np.ndarray:
    times, units, channels = times_and_channels(str(path), events, shape.frame, shape.at_least, sensor)
    bin_ms = _bin_width(path, bin_ms)
    if not events.size and not steps:
        raise ValueError(f"{path} has no events; pass --steps to run on silence")
    # The width is rounded so that an event on the edge of a bin is not moved by the float error in 1.1 × 1000.
    bins = np.atleast_2d(times // float(f"{bin_ms * 1000:.12g}"))
    steps = _steps_to_bin(path, list(bins), bins.max(initial=0), channels, bin_ms, steps)
    counts = count_events(bins, np.atleast_2d(units), (len(bins), steps, channels))
    return counts if events.ndim == 2 else counts[0]


def _bin_width(path: Path, bin_ms: float | None) -> float:
    if bin_ms is None or not 0 < bin_ms < math.inf:
        raise ValueError(f"{path} holds spike times; pass --bin-ms, the positive length of the network's step in ms")
    return bin_ms


def _steps_to_bin(
    path: Path, samples: Sequence[np.ndarray], last_bin: float, channels: int, bin_ms: float, steps: int | None
) -> int:
    """`steps`, else as many as reach the last event. Each of `samples` has an entry for each of its events."""
    limit, per_step = MAX_BINNED, len(samples) * channels
    if steps is None:
        by_events = max(MAX_BINNED_IF_SPARSE, SPARSE_COUNTS_PER_EVENT * sum(map(len, samples)))
        limit = min(limit, by_events, MAX_IMPLIED_STEPS * per_step)
    if (length := steps or np.floor(last_bin) + 1) * per_step > limit:
        raise ValueError(
            f"{path} makes {len(samples):,} × {length:,.0f} steps of {bin_ms:g} ms, past the limit of "
            f"{limit:,} counts; check --bin-ms and that its times start from 0, or take fewer with --samples or --steps"
        )
    return int(length)


def _choose(
    path: Path, found: dict[str, np.ndarray], shapes: Mapping[str, InputShape], key: str | None, labels: str
) -> dict[str, str]:
    """For each input, the name of its array."""
    if shapes.keys() <= found.keys() and key is None:
        return {name: name for name in shapes}
    if len(shapes) > 1:
        raise ValueError(f"the network has several inputs; expected {path} to be a .npz with the arrays {list(shapes)}")
    ((name, shape),) = shapes.items()
    if key is None:
        fitting = [each for each in found if each not in (labels, "labels")]
        if len(fitting) > 1:
            fitting = [each for each in fitting if found[each].dtype.names or _lay_out(found[each], shape) is not None]
        if len(fitting) != 1:
            listed = ", ".join(f"{each!r} {array.shape}" for each, array in found.items()) or "no array"
            raise ValueError(
                f"{path} holds {listed}; pass --key to name the input, of {math.prod(shape.frame)} channels"
            )
        (key,) = fitting
    checks.one_of("--key", key, found)
    return {name: key}


def _lay_out(array: np.ndarray, shape: InputShape) -> np.ndarray | None:
    """[steps, channels] or [samples, steps, channels], or None if the array is neither."""
    if array.ndim == math.prod(shape.frame) == 1:
        array = array[:, None]
    for leading in 1, 2:
        if array.size and array.ndim > leading and _fits(array.shape[leading:], shape):
            return array.reshape(*array.shape[:leading], -1)
    return None


def _fits(step: tuple[int, ...], shape: InputShape) -> bool:
    """Whether the axes `step` can be what the input takes in one step."""
    channels = math.prod(shape.frame)
    if math.prod(step) < channels or (math.prod(step) > channels and not shape.at_least):
        return False
    if len(step) == 1:
        return True
    if len(frame := _long_axes(shape.frame)) > 1:
        return _long_axes(step) == frame
    if len(step) == 2 and step[0] > 1 and step[1] >= channels:
        return False  # these are a sample's steps, each wide enough by itself
    return step == shape.frame or (len(step) <= 3 and step[0] <= 2)  # tonic's frames begin with the polarities


def _long_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length > 1)


def _expected(name: str, array: np.ndarray, shape: InputShape) -> str:
    channels = math.prod(shape.frame)
    frames = f", or frames of {shape.frame if len(shape.frame) > 1 else '[polarities, y, x]'} in place of {channels}"
    hint = "; it looks transposed: the channels go last" if channels in array.shape[:-1] else ""
    return f"input {name!r} expects [steps, {channels}] or [samples, steps, {channels}]{frames}{hint}"
