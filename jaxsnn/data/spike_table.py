"""Tables of spikes or stimulus events: a row per event."""

from dataclasses import dataclass

import numpy as np

from jaxsnn._util.files import PathLike
from jaxsnn.data.edge_list import COLUMNS
from jaxsnn.data.table_file import read_table


@dataclass(frozen=True, eq=False)
class SpikeTable:
    """Events in the file's order. A repeated row is a repeated event."""

    steps: np.ndarray  # int64, from 0
    ids: np.ndarray  # int64 or text
    trials: np.ndarray  # int64, all 0 if the file has no such column


def read_spike_table(path: PathLike) -> SpikeTable:
    """Read a table with the columns `step` and `id`, and optionally `trial`."""
    table = read_table(path, {"step": ["step"], "id": ["id", *COLUMNS["id"]]}, {"trial": ["trial"]})

    def counted(role: str) -> np.ndarray:
        values = table.integers(role) if role in table else np.zeros(len(table), np.int64)
        table.refuse(role, values < 0, "expected 0 or more")
        return values.copy()

    ids, codes = table.ids("id")
    return SpikeTable(counted("step"), ids[codes], counted("trial"))
