"""The options and the choices of samples that the experiments on spoken digits share."""

from typing import Annotated

import numpy as np
import typer
from sklearn.model_selection import train_test_split

Seeds = Annotated[list[int] | None, typer.Option(help="Default: 0 1 2.")]
StandIn = Annotated[bool, typer.Option("--stand-in", help="Use spoken_digits/ in place of SHD.")]


def chosen_seeds(seeds: list[int] | None, quick: bool) -> list[int]:
    return list(dict.fromkeys(seeds or ([0] if quick else [0, 1, 2])))


def source_name(stand_in: bool) -> str:
    return "stand-in, not SHD" if stand_in else "SHD"


def chosen_samples(labels: np.ndarray, quick: bool) -> np.ndarray | slice:
    """All samples, or in a quick run the first ten of each class."""
    if not quick:
        return slice(None)
    return np.concatenate([np.flatnonzero(labels == label)[:10] for label in np.unique(labels)])


def hold_out(labels: np.ndarray, share: float) -> list[np.ndarray]:
    """The indices of the samples to train on, and of a `share` of each class that is held out."""
    return train_test_split(np.arange(len(labels)), test_size=share, stratify=labels, random_state=0)
