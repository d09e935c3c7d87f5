"""A wiring diagram: neurons by id, and one signed edge per connected pair."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jaxsnn.data.table import listed


@dataclass(frozen=True, eq=False, repr=False)
class Connectome:
    """A wiring diagram. Edges are sorted by `pre`, then by `post`, and the arrays are read-only.

    Args:
        ids: The neurons' ascending ids, int64 or text [neurons].
        pre: Each edge's source, as int32 indices into `ids` [edges].
        post: Each edge's target, likewise [edges].
        synapses: Each edge's positive count, int32 [edges].
        signs: Each edge's sign, +1 or -1, int8 [edges].
        origin: What was read, and how the signs were chosen.
    """

    ids: np.ndarray
    pre: np.ndarray
    post: np.ndarray
    synapses: np.ndarray
    signs: np.ndarray
    origin: str

    def __post_init__(self) -> None:
        types = {"ids": None, "pre": np.int32, "post": np.int32, "synapses": np.int32, "signs": np.int8}
        for name, dtype in types.items():
            array = np.asarray(getattr(self, name), dtype).view()
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    def __repr__(self) -> str:
        return f"Connectome({self.description})"

    @property
    def weights(self) -> np.ndarray:
        """Signed synapse counts.

        Returns:
            `synapses` times `signs`, int32 [edges].
        """
        return self.synapses * self.signs

    @property
    def name(self) -> str:
        """A name short enough for a title.

        Returns:
            The start of `origin`.
        """
        return re.split(r"[:;]| \(", self.origin)[0]

    @property
    def description(self) -> str:
        """What the graph is.

        Returns:
            One line with its counts of neurons, edges and synapses, and its `origin`.
        """
        return (
            f"{len(self.ids):,} neurons, {len(self.pre):,} edges ({np.count_nonzero(self.signs < 0):,} "
            f"inhibitory), {self.synapses.sum(dtype=np.int64):,} synapses; {self.origin}"
        )

    def index(self, ids: ArrayLike) -> np.ndarray:
        """Find neurons by id.

        Args:
            ids: Ids of any shape. Numeric ids may be given as integers or as text.

        Returns:
            Their int32 indices into `self.ids`, in the same shape.
        """
        wanted = np.asarray(ids)
        if wanted.size and wanted.dtype.kind == "f":
            raise ValueError("ids are floats, which round away an id's last digits: give integers or text")
        indices, known = search_ids(self.ids, wanted)
        if not known.all():
            raise ValueError(f"the connectome has no neuron with the id {listed(np.unique(wanted[~known]))}")
        return indices

    def largest(self, n: int) -> "Connectome":
        """Cut the graph down to the neurons with the most edges, in and out. Ties go to the lower id.

        Args:
            n: How many neurons to keep.

        Returns:
            A `Connectome` of those neurons and the edges among them.
        """
        size = len(self.ids)
        if not 1 <= n <= size:
            raise ValueError(f"asked for the largest {n:,} neurons, expected 1 to {size:,}")
        if n == size:
            return self
        degrees = np.bincount(self.pre, minlength=size) + np.bincount(self.post, minlength=size)
        chosen = np.zeros(size, bool)
        chosen[np.argsort(-degrees, kind="stable")[:n]] = True
        renumbered = np.cumsum(chosen, dtype=np.int32) - 1
        kept = chosen[self.pre] & chosen[self.post]
        return Connectome(
            self.ids[chosen],
            renumbered[self.pre[kept]],
            renumbered[self.post[kept]],
            self.synapses[kept],
            self.signs[kept],
            f"the most connected of {size:,} neurons; {self.origin}",
        )


def search_ids(ids: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each of `wanted` is in the ascending `ids`, and whether it is there at all."""
    order = np.arange(len(ids), dtype=np.int32)
    if ids.dtype.kind != wanted.dtype.kind:  # as text, because int64 and uint64 would meet in float64
        ids, wanted = ids.astype(str), wanted.astype(str)
        order = np.argsort(ids).astype(np.int32)
    indices = order[np.searchsorted(ids[order], wanted).clip(max=len(ids) - 1)]
    return indices, np.asarray(ids[indices] == wanted)


def run_starts(ascending: np.ndarray) -> np.ndarray:
    """Marks the first of each run of equal values."""
    first = np.ones(len(ascending), bool)
    first[1:] = ascending[1:] != ascending[:-1]
    return first
