"""A fingerprint of a run's spikes. docs/numerics.md gives the byte layout."""

import hashlib
from typing import Any

import numpy as np

from jaxsnn.drivers.recording import Digest, SpikeHash, spike_positions
from jaxsnn.drivers.simulation import Run
from jaxsnn.network.events import Events

_VALUES_AT_ONCE = 2**22


def fingerprint(run: Run) -> str:
    """The SHA-256 of the recorded spikes. It is the same for a raster, an event list and a digest.

    Args:
        run: A `Run` that recorded the spikes of at least one population.

    Returns:
        64 hexadecimal digits.
    """
    paths = sorted(path for path in run.traces if path.endswith(".spikes"))
    if not paths:
        raise ValueError("no spikes were recorded, so there is no fingerprint; pass record=['<population>.spikes']")
    whole = hashlib.sha256()
    for path in paths:
        whole.update(path.encode() + b"\0" + bytes.fromhex(_digest(run.traces[path])))
    return whole.hexdigest()


def _digest(spikes: Any) -> str:
    if isinstance(spikes, Digest):
        return spikes.sha256
    stream = SpikeHash(spikes.shape)
    if isinstance(spikes, Events):
        for first in range(0, len(spikes), _VALUES_AT_ONCE):
            step, sample, neuron = (
                x[first : first + _VALUES_AT_ONCE] for x in (spikes.step, spikes.sample, spikes.neuron)
            )
            stream.add(0, step.astype(np.int64) * stream.per_step + sample * spikes.shape[-1] + neuron)
    else:
        raster = np.moveaxis(np.asarray(spikes), -2, 0)
        steps = max(1, _VALUES_AT_ONCE // max(1, stream.per_step))
        for start in range(0, len(raster), steps):
            stream.add(start, spike_positions(raster[start : start + steps]))
    return stream.hash.hexdigest()
