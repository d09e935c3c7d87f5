"""Labelled samples of spike events, and their binning into counts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

MAX_CELLS = 2**34  # thirty times SHD's training set at the default bins


@dataclass(frozen=True, eq=False, repr=False)
class EventSamples:
    """Recordings of spike times with a label each, as `load_shd` and `read_shd` return them.

    Args:
        times: For each sample, [events] times in seconds, as float32 or wider.
        units: For each sample, [events] channels.
        labels: [samples] classes, as int32.
        speakers: [samples] speakers, or None where the file has none.
        class_names: The name of each class.
        channels: How many channels there are.
        origin: Where the samples came from, for reports to quote.
    """

    times: tuple[np.ndarray, ...]
    units: tuple[np.ndarray, ...]
    labels: np.ndarray
    speakers: np.ndarray | None
    class_names: tuple[str, ...]
    channels: int
    origin: str

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"EventSamples({self.description})"

    @property
    def description(self) -> str:
        events = sum(map(len, self.times))
        return f"{len(self):,} samples, {len(self.class_names)} classes, {events:,} events; {self.origin}"

    def binned(
        self, bins: int = 100, bin_ms: float = 14.0, late: Literal["error", "last", "drop"] = "error"
    ) -> np.ndarray:
        """Count the events in bins. Bin k holds the times in [k, k + 1) × `bin_ms`, from 0 in every sample.

        Args:
            bins: How many bins each sample gets.
            bin_ms: The width of a bin, in ms.
            late: Events after the last bin are an "error", are moved to the "last" bin, or are left out ("drop").

        Returns:
            Counts of [samples, bins, channels], as uint8 or as wide as the largest count needs.
        """
        if late not in ("error", "last", "drop"):
            raise ValueError(f"late is {late!r}, expected 'error', 'last' or 'drop'")
        if bins < 1 or not 0 < bin_ms < math.inf:
            raise ValueError(f"asked for {bins} bins of {bin_ms} ms, expected both to be positive")
        shape = (len(self), bins, self.channels)
        if math.prod(shape) > MAX_CELLS:
            raise ValueError(f"counts of shape {shape} are past the limit of {MAX_CELLS:,}: use fewer bins")
        if late == "error":
            ends = [_bin_of(times.max(initial=0), bin_ms) for times in self.times]
            if max(ends, default=0) >= bins:
                raise ValueError(
                    f"sample {np.argmax(np.array(ends) >= bins)} has events after the last of {bins} bins of "
                    f"{bin_ms:g} ms. Use {max(ends) + 1:.0f} bins, or late='last' or late='drop'"
                )
        last = bins - 1 if late == "last" else None
        return count_events((_bin_of(times, bin_ms).clip(0, last) for times in self.times), self.units, shape)


def _bin_of(seconds: np.ndarray, bin_ms: float) -> np.ndarray:
    return np.floor(seconds.astype(np.float64) * 1000 / bin_ms)


def count_events(steps: Iterable[np.ndarray], units: Iterable[np.ndarray], shape: tuple[int, int, int]) -> np.ndarray:
    """Counts of [samples, steps, channels], from each sample's events. Those after the last step are left out."""
    counts = np.zeros(shape, np.uint8)
    for sample, (step, unit) in enumerate(zip(steps, units, strict=True)):
        kept = step < shape[1]
        cells, tally = np.unique(step[kept].astype(int) * shape[2] + unit[kept].astype(int), return_counts=True)
        counts = counts.astype(np.promote_types(counts.dtype, np.min_scalar_type(tally.max(initial=0))), copy=False)
        counts[sample].flat[cells] = tally
    return counts
