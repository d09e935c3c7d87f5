"""Labelled samples of spike events, and their binning into counts."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

MAX_CELLS = 2**34  # thirty times SHD's training set at the default bins


@dataclass(frozen=True, eq=False, repr=False)
class EventSamples:
    times: tuple[np.ndarray, ...]  # per sample, in seconds, at least float32
    units: tuple[np.ndarray, ...]  # per sample, the channel of each event
    labels: np.ndarray  # [samples] int32
    speakers: np.ndarray | None  # [samples], where the file has them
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
        """Event counts [samples, bins, channels], as uint8 or as wide as the largest count needs.

        Bin k holds the times in [k, k + 1) × `bin_ms`, counted from 0 in every sample. Events after the last
        bin are an error, unless `late` moves them to the "last" bin or says to "drop" them.
        """
        if late not in ("error", "last", "drop"):
            raise ValueError(f"late is {late!r}, expected 'error', 'last' or 'drop'")
        if bins < 1 or not 0 < bin_ms < math.inf:
            raise ValueError(f"asked for {bins} bins of {bin_ms} ms, expected both to be positive")
        shape = (len(self), bins, self.channels)
        if math.prod(shape) > MAX_CELLS:
            raise ValueError(f"counts of shape {shape} are past the limit of {MAX_CELLS:,}: use fewer bins")
        counts = np.zeros(shape, np.uint8)
        for sample, (times, units) in enumerate(zip(self.times, self.units, strict=True)):
            place = np.floor(times.astype(np.float64) * 1000 / bin_ms)
            if late == "error" and np.any(place >= bins):
                end_ms = 1000 * max(float(times.max(initial=0)) for times in self.times)
                raise ValueError(
                    f"sample {sample} has events after the last of {bins} bins of {bin_ms:g} ms. "
                    f"Use {math.floor(end_ms / bin_ms) + 1} bins, or late='last' or late='drop'"
                )
            cells = place.clip(max=bins - 1).astype(np.int64) * self.channels + units
            tally = np.bincount(cells[place < bins] if late == "drop" else cells, None, bins * self.channels)
            counts = counts.astype(np.promote_types(counts.dtype, np.min_scalar_type(tally.max())), copy=False)
            counts[sample] = tally.reshape(bins, self.channels)
        return counts
