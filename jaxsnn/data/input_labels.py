"""The labels in an input file: finding them, and matching them to the samples."""

import math
import re
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from jaxsnn._util import checks

WITHOUT = "pass --labels none to run without them"


def find_labels(arrays: Mapping[str, np.ndarray], name: str | None, taken: Collection[str]) -> np.ndarray | None:
    """The array that --labels names, else the one called "labels". The arrays `taken` are the network's inputs."""
    others = [key for key in arrays if key not in taken]
    if name == "none":
        return None
    if name is not None:
        checks.one_of("--labels", name, [*others, "none"])
    if name or "labels" in others:
        return arrays[name or "labels"]
    if alike := [key for key in others if re.search(r"label|target|(^|_)ys?($|_)", key, re.IGNORECASE)]:
        warnings.warn(f"the array {alike[0]!r} is unused; if it holds labels, pass --labels {alike[0]}", stacklevel=1)
    return None


def match_labels(path: Path, labels: np.ndarray, shape: tuple[int, ...], time_first: bool) -> np.ndarray:
    """A label for each sample of an input of `shape`, [steps, channels] or [samples, steps, channels]."""
    samples, steps = math.prod(shape[:-2]), shape[-2]
    numbers = labels.dtype.kind in "biuf"
    if numbers and labels.ndim == 2 and labels.shape[1] > 1 and _is_one_hot(labels):
        labels = labels.argmax(1)
    if labels.size != samples or labels.squeeze().ndim > 1:
        hint = f"expected one for each sample, or {WITHOUT}"
        if len(shape) == 3 and labels.shape[:1] == (steps,):
            hint = "leave out --time-first" if time_first else "if it is [steps, samples, channels], pass --time-first"
        raise ValueError(
            f"{path} has labels of shape {labels.shape}, but its input was read as "
            f"{samples:,} sample{'s' * (samples > 1)} of {steps:,} steps; {hint}"
        )
    return labels.reshape(shape[:-2])


def _is_one_hot(rows: np.ndarray) -> bool:
    return bool(np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all())
