"""How much memory there is, refusing work that it can't hold, and sparing copies of large arrays."""

from typing import Any

import jax
import numpy as np
import psutil

_ALIGNMENT = 64  # bytes
_LARGE = 2**16  # entries


class TooLarge(MemoryError, ValueError):
    pass


def device_bytes() -> int:
    """What JAX may use of one device's memory, however much of it is in use. A CPU's is the host's."""
    return _device_stats().get("bytes_limit") or psutil.virtual_memory().total


def check_memory(needed: int, what: str, advice: str, *, on_device: bool = True) -> None:
    """Raise if `what` needs more bytes than are free on the host or, with `on_device`, on the device."""
    free = {"memory": psutil.virtual_memory().available}
    if on_device and (stats := _device_stats()).get("bytes_limit"):
        free["the device's memory"] = stats["bytes_limit"] - stats["bytes_in_use"]
    for where, room in free.items():
        if needed > room:
            raise TooLarge(
                f"{what} needs {needed / 1e9:,.1f} GB of {where}, and {room / 1e9:,.1f} GB is free; {advice}"
            )


def aligned_copy(array: np.ndarray, dtype: Any) -> np.ndarray:
    """`array.astype(dtype)`. A large one is aligned so that XLA reads it in place on a CPU, and needs no copy."""
    if array.size < _LARGE:
        return array.astype(dtype)
    size = array.size * np.dtype(dtype).itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    copy = room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(array.shape)
    np.copyto(copy, array, "unsafe")
    return copy


def _device_stats() -> dict[str, int]:
    """Those of the device that this thread computes on. A CPU has none."""
    device = jax.default_device.value
    if not isinstance(device, jax.Device):
        device = jax.local_devices(backend=device)[0]
    return device.memory_stats() or {}
