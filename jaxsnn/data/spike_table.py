"""Tables of spikes or stimulus events: a row per event."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxsnn._util.files import PathLike
from jaxsnn.data.columns import Wanted
from jaxsnn.data.neuron_table import ID_NAMES
from jaxsnn.data.table import Table, fold
from jaxsnn.data.table_file import read_table

_SECONDS_IN = {
    **dict.fromkeys(("ms", "msec", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "usec", "microseconds"), 1e-6),
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
}
_STEP_NAMES = ("step", "steps", "time_step")
_TIME_NAMES = tuple(
    f"{name} {unit}".strip()
    for unit in ("", *_SECONDS_IN)
    for name in ("t", "time", "times", "spike_time", "spike_times", "timestamp")
)
# Brian2 calls the neuron `i`, and NEST `sender`.
_ID_NAMES = ("id", *ID_NAMES, "neuron_index", "unit", "unit_id", "sender", "senders", "i")
_MAX_STEP = 2**53


@dataclass(frozen=True, eq=False)
class SpikeTable:
    """Events in the file's order. A repeated row is a repeated event.

    Args:
        steps: Each event's step, int64 [events], from 0.
        ids: Each event's neuron, int64 or text [events].
        trials: Each event's trial, int64 [events]. All 0 if the file has no such column.
    """

    steps: np.ndarray
    ids: np.ndarray
    trials: np.ndarray


def read_spike_table(
    path: PathLike,
    dt: float | None = None,
    *,
    time_unit: str | None = None,
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
) -> SpikeTable:
    """Read a table with a column of steps or of times, a column of ids, and optionally `trial`.

    Args:
        path: The table. Its `step` column is used if it has one, and otherwise times such as `t` or `time_ms`.
        dt: The length of a step in seconds. Times need it, and each goes to the step that it falls in.
        time_unit: "s", "ms" or "us", for times whose header names no unit. By default they are seconds.
        columns: The names of the columns in order, for a table with no header.
        sheet: The sheet of a workbook, where several could be meant.

    Returns:
        A `SpikeTable` with an event for each row.
    """
    if dt is not None and not 0 < dt < math.inf:
        raise ValueError(f"dt is {dt}, expected the positive length of a step in seconds")
    if time_unit is not None and time_unit not in _SECONDS_IN:
        raise ValueError(f"time_unit is {time_unit!r}, expected 's', 'ms' or 'us'")
    hint = "If the table has no header, name its columns in order, as in columns=['t', 'id']"
    required = {"when": (*_STEP_NAMES, *_TIME_NAMES), "id": _ID_NAMES}
    table = read_table(path, Wanted(required, {"trial": ["trial"]}, hints={"when": hint}, given_names=columns), sheet)

    def counted(role: str) -> np.ndarray:
        values = table.integers(role) if role in table else np.zeros(len(table), np.int64)
        table.refuse(role, values < 0, "expected 0 or more")
        return values.copy()

    has_steps = fold(table.headers["when"]) in map(fold, _STEP_NAMES)
    steps = counted("when") if has_steps else _steps_of_times(table, dt, time_unit)
    ids, codes = table.ids("id")
    return SpikeTable(steps, ids[codes], counted("trial"))


def _steps_of_times(table: Table, dt: float | None, time_unit: str | None) -> np.ndarray:
    header = table.headers["when"]
    if dt is None:
        raise ValueError(
            f"{table.source} has times in {header}, not steps: pass dt, the length of a step in seconds, "
            "such as dt=1e-4 for 0.1 ms"
        )
    written = _unit_in(header)
    if written and time_unit and _SECONDS_IN[written] != _SECONDS_IN[time_unit]:
        raise ValueError(f"time_unit is {time_unit!r}, but the times of {table.source} are headed {header}")
    times = table.numbers("when")
    table.refuse("when", times < 0, "expected 0 or more")
    exact = times * (_SECONDS_IN[written or time_unit or "s"] / dt)
    table.refuse("when", exact > _MAX_STEP, f"which is too many steps of {dt:g} s to count")

    # 0.0003 / 0.0001 is just under 3, so a time within rounding error of a step's start is in that step.
    # A simulator's times are all at the starts of steps, and may have been stored as float32.
    nearest = np.rint(exact)
    error = np.abs(exact - nearest)
    all_on_steps = np.all(error <= 1e-6 + np.finfo(np.float32).eps * exact)
    steps = np.where(all_on_steps | (error <= 1e-6 + 1e-14 * exact), nearest, np.floor(exact)).astype(np.int64)
    if not (written or time_unit) and times.max(initial=0) > 10 and not np.any(steps % 1000):
        raise ValueError(
            f"{table.source}: as seconds, the times in {header} reach {times.max():g} s and are all whole thousands "
            "of steps, so they may be milliseconds. Pass time_unit='ms' or 's', or head the column t_ms or t_s"
        )
    return steps


def _unit_in(header: str) -> str | None:
    """The unit that ends a header. The s of `times` is not one, so a lone s needs a mark before it."""
    if re.search(r"[\W_][sS]\W*$", header):
        return "s"
    return next((unit for unit in _SECONDS_IN if unit != "s" and fold(header).endswith(unit)), None)
