"""Events as tonic keeps them: records of a time `t` in µs, a pixel `x` and perhaps `y`, and a polarity `p`."""

import math
import re

import numpy as np

from jaxsnn._util import checks

_FIELDS = ("t", "x", "y", "p")
_SHORTEST_RECORDING_US = 10_000

Sensor = tuple[int, int, int]  # width, height and polarities, as in tonic's `sensor_size`


def join_fields(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Where a .npz file keeps each field as an array of its own, put one array of records in their place."""
    fields = {name: arrays[name] for name in _FIELDS if name in arrays}
    if not {"t", "x"} <= fields.keys() or any(x.ndim != 1 or x.shape != arrays["t"].shape for x in fields.values()):
        return arrays
    events = np.rec.fromarrays(list(fields.values()), names=list(fields))  # type: ignore[call-overload]
    return {"events": events} | {name: array for name, array in arrays.items() if name not in fields}


def times_and_channels(
    source: str, events: np.ndarray, frame: tuple[int, ...], at_least: bool, sensor: str | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """Each event's time in µs and its channel, and the number of channels.

    Channels are in the order of tonic's frames, [polarity, y, x]. `frame` is what the network takes in a step,
    or with `at_least` the least that it takes. `sensor` is the user's "W,H,P".
    """
    names = {name.lower(): name for name in events.dtype.names or ()}
    has_arrays = any(events.dtype[name].shape for name in names.values())
    if not {"t", "x"} <= names.keys() or events.ndim not in (1, 2) or has_arrays:
        raise ValueError(
            f"{source} holds {events.shape} records of {list(names.values())}; "
            "expected a list of events with the fields t (in µs) and x, and perhaps y and p"
        )
    t, x, y, p = (
        checks.numeric(f"{source}: {key}", events[names[key]]) if key in names else np.zeros(events.shape, int)
        for key in _FIELDS
    )
    t = t.astype(np.float64)
    checks.refuse_where(f"{source}: t", t, t < 0, "a time from 0, in µs")
    if (t % 1).any() and t.max() < _SHORTEST_RECORDING_US:
        raise ValueError(f"{source} has times with fractions, up to {t.max():g}, like seconds or ms; expected µs")
    x, y = (checks.whole_numbers(f"{source}: {key}", at).astype(np.int64) for key, at in (("x", x), ("y", y)))
    checks.refuse_where(f"{source}: p", p, ~np.isin(p, (-1, 0, 1)), "a polarity of 0 or 1, or of -1 or 1")
    on = p > 0
    seen = (int(x.max(initial=0)) + 1, int(y.max(initial=0)) + 1, 1 + bool(on.any() and not on.all()))
    size = _parse(sensor) if sensor else _sensor_of(source, seen, frame, at_least, "y" in names)
    if any(needed > has for needed, has in zip(seen, size, strict=True)):
        raise ValueError(f"{source} has events that need a sensor of {seen} (W, H, P) or more; expected {size}")
    width, height, polarities = size
    if len(frame) == 3 and frame != size[::-1]:
        raise ValueError(f"--sensor is {sensor}, but the network takes frames of {frame}, which is (P, H, W)")
    channels = math.prod(size)
    if channels < math.prod(frame) or (channels > math.prod(frame) and not at_least):
        raise ValueError(f"a sensor of {size} has {channels:,} channels, but the network takes {math.prod(frame):,}")
    # A sensor with one polarity ignores p, which tonic's audio data sets fill with 1.
    return t, (on * (polarities - 1) * height + y) * width + x, channels


def _parse(sensor: str) -> Sensor:
    if not (found := re.fullmatch(r"([1-9]\d*)[,x] ?([1-9]\d*)[,x] ?([12])", sensor.strip("() "))):
        raise ValueError(f"--sensor is {sensor!r}; expected the width, height and polarities, such as 34,34,2")
    return int(found[1]), int(found[2]), int(found[3])


def _sensor_of(source: str, seen: Sensor, frame: tuple[int, ...], at_least: bool, has_y: bool) -> Sensor:
    """The one sensor that suits the network and has room for the events `seen`."""
    channels = math.prod(frame)
    match frame:
        case (*_, polarities, height, width):
            return width, height, polarities
        case (rows, width):
            return (width, rows, 1) if has_y and (seen[1] > 1 or rows > 2) else (width, 1, rows)
    if seen[1:] == (1, 1):
        return max(channels, seen[0] * at_least), 1, 1
    heights = range(seen[1], channels // seen[0] + 1) if seen[1] > 1 else [1]
    sizes = [(channels // (h * p), h, p) for p in range(seen[2], 3) for h in heights if channels % (h * p) == 0]
    sizes = [size for size in sizes if size[0] >= seen[0]]
    if len(sizes) != 1 or at_least:
        doubt = "several sensors have" if sizes or at_least else "no such sensor has"
        raise ValueError(
            f"{source} has events that need a sensor of {seen} or more, and {doubt} the network's "
            f"{channels:,} channels; pass --sensor W,H,P with tonic's sensor_size"
        )
    return sizes[0]
