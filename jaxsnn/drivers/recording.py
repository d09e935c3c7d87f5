"""What to record, and gathering it on the host as the segments of a run arrive."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsnn._util import checks, memory
from jaxsnn._util.paths import owner_of
from jaxsnn._util.pytree import Node, on_host, static
from jaxsnn.network.events import Events
from jaxsnn.network.network import Network
from jaxsnn.network.variables import check_path


@dataclass(frozen=True)
class Record:
    """What to record of one variable.

    Args:
        path: A population and its variable, such as "out.v".
        neurons: [count] indices of the neurons to keep, in that order. By default all.
        form: "dense" is an array. Spikes may also be "events", which gives `Events`, or a "digest", which keeps
            only what `fingerprint` needs.
    """

    path: str
    neurons: Any = None
    form: str = "dense"


class Digest(Node):
    """The SHA-256 of a spike train that was not kept."""

    sha256: str = static()


def check_records(net: Network, record: str | Record | Iterable[str | Record] | None) -> dict[str, Record]:
    records: dict[str, Record] = {}
    for item in [record] if isinstance(record, str | Record) else record or ():
        item = item if isinstance(item, Record) else Record(item)
        size = net.sizes[check_path(net, item.path, "record")]
        forms = ("dense", "events", "digest") if item.path.endswith(".spikes") else ("dense",)
        checks.one_of(f"the form of {item.path!r}", item.form, forms)
        if item.path in records:
            raise ValueError(f"record lists {item.path!r} twice")
        if item.neurons is not None:
            neurons = checks.whole_numbers(f"the neurons of {item.path!r}", item.neurons, size - 1).ravel()
            item = Record(item.path, neurons, item.form)
        records[item.path] = item
    return records


def shape_of(net: Network, record: Record, batch: tuple[int, ...], steps: int) -> tuple[int, ...]:
    return (*batch, steps, net.sizes[owner_of(record.path)] if record.neurons is None else len(record.neurons))


def check_memory(sizes: dict[str, int]) -> None:
    """Refuse recordings, given in bytes by path, that the machine can't hold. Only a traced run keeps them on a GPU."""
    advice = "record fewer steps, or use snn.Record(path, neurons=...) or snn.Record(path, form='events')"
    what = f"recording {', '.join(map(repr, sizes))}"
    memory.check_memory(sum(sizes.values()), what, advice, on_device=not on_host())


def spike_positions(raster: np.ndarray) -> np.ndarray:
    """The flat position of each spike. Several spikes in one place repeat it."""
    positions = np.flatnonzero(raster)
    return positions if raster.dtype == bool else positions.repeat(raster.flat[positions].astype(int))


class SpikeHash:
    """SHA-256 over a spike train's shape and then its spikes. docs/numerics.md gives the layout."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.per_step = math.prod(shape[:-2]) * shape[-1]
        self.hash = hashlib.sha256(np.array([math.prod(shape[:-2]), *shape[-2:]], "<i8").tobytes())

    def add(self, start: int, positions: np.ndarray) -> None:
        """Spikes by their rising positions in a [steps, batch, neurons] raster that begins at step `start`."""
        self.hash.update((positions + start * self.per_step).astype("<i8", copy=False).data)


class Recorder:
    """Gathers one record. Segments are [steps, *batch, neurons], or hold only some `columns` of it."""

    def __init__(self, record: Record, shape: tuple[int, ...]) -> None:
        self.record, self.shape = record, shape
        self.raster: Any = None
        self.hash = SpikeHash(shape)
        self.positions: list[np.ndarray] = []

    def add(self, start: int, segment: np.ndarray, columns: np.ndarray | None) -> None:
        if self.record.form == "dense":
            if self.raster is None:
                self.raster = np.zeros(self.shape, segment.dtype)
            rows = self.raster[..., start : start + len(segment), :]
            rows[..., slice(None) if columns is None else columns] = np.moveaxis(segment, 0, -2)
            return
        positions = spike_positions(segment)
        if columns is not None:
            positions = positions // len(columns) * self.shape[-1] + columns[positions % len(columns)]
        if self.record.form == "digest":
            self.hash.add(start, positions)
        else:
            self.positions.append(positions + start * self.hash.per_step)
            check_memory({self.record.path: 5 * sum(part.nbytes for part in self.positions)})

    def result(self) -> np.ndarray | Events | Digest:
        if self.record.form == "dense":
            return self.raster
        if self.record.form == "digest":
            return Digest(self.hash.hash.hexdigest())
        step, cell = np.divmod(np.concatenate(self.positions), max(1, self.hash.per_step))
        sample, neuron = np.divmod(cell, max(1, self.shape[-1]))
        return Events(step, neuron, self.shape, sample if len(self.shape) == 3 else None)
