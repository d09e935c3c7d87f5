"""Reading and checking training histories: a row per model, seed and epoch."""

import os
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from jaxsnn._util.files import PathLike
from jaxsnn.data.columns import Wanted
from jaxsnn.data.delimited import parse_text
from jaxsnn.data.table import Table, listed
from jaxsnn.data.table_file import read_table
from jaxsnn.train.history_columns import RUN, wanted_columns
from jaxsnn.train.history_rows import epoch_rows, refuse_repeats

Histories: TypeAlias = pd.DataFrame | PathLike | Sequence[pd.DataFrame | PathLike]


def read_history(
    histories: Histories, *, accuracy: str | None = None, accuracy_unit: str | None = None, sheet: str | None = None
) -> pd.DataFrame:
    """Join training logs, such as those of `fit`, Keras and Lightning, into one table with no gap or repeat.

    Args:
        histories: One or more DataFrames or files, each with epochs and validation accuracies at least.
        accuracy: The column of validation accuracy, where its name does not tell or there are several.
        accuracy_unit: "percent" or "fraction". By default an accuracy that never passes 1 is a fraction.
        sheet: The sheet of a workbook, where several could be meant.

    Returns:
        A row per epoch, sorted by its columns `model`, `seed` and `epoch`. It also has `val_accuracy`, in percent,
        and the other measures that were found. Epochs keep their numbers, whether from 0 or from 1.
    """
    sources = [histories] if isinstance(histories, pd.DataFrame | str | os.PathLike) else histories
    if not sources:
        raise ValueError("no history was given, expected one or more history.csv files")
    if accuracy_unit not in (None, "percent", "fraction"):
        raise ValueError(f"accuracy_unit is {accuracy_unit!r}, expected 'percent' or 'fraction'")
    tables = [_table(source, wanted_columns(accuracy), sheet) for source in sources]
    units = [accuracy_unit or getattr(source, "attrs", {}).get("accuracy_unit") for source in sources]
    frames = list(map(epoch_rows, tables, units))
    _name_separate_runs(tables, frames)
    history = pd.concat(frames).sort_values([*RUN, "epoch"], ignore_index=True)
    refuse_repeats(history, [*RUN, "epoch"])
    for (model, seed), epochs in history.groupby(RUN)["epoch"]:
        before = np.concatenate([[0], epochs])
        if len(gaps := np.flatnonzero(np.diff(before) > 1)):
            raise ValueError(
                f"{model}, seed {seed} has a gap: epoch {before[gaps[0]] + 1} is missing, "
                f"expected consecutive epochs from 0 or 1 in each model ({listed(history['model'].unique())})"
            )
    if history.groupby(RUN)["val_accuracy"].max().min() <= 1:
        history.attrs["accuracy_unit"] = "percent"  # or reading the result again would take it for a fraction
    return history


def _table(source: pd.DataFrame | PathLike, wanted: Wanted, sheet: str | None) -> Table:
    if isinstance(source, pd.DataFrame):  # as text, so that it meets the same checks as a file
        keep_index = any(name is not None and name not in source for name in source.index.names)
        return parse_text(source.to_csv(index=keep_index).encode(), "the history", wanted)
    return read_table(source, wanted, sheet)


def _name_separate_runs(tables: Sequence[Table], frames: Sequence[pd.DataFrame]) -> None:
    """Files that name no model or seed and all start together are separate runs, so each is named by its path."""
    unnamed = [(table, frame) for table, frame in zip(tables, frames, strict=True) if not table.headers.keys() & RUN]
    if len(unnamed) > 1 and all(frame["epoch"].min() <= 1 < len(frame) for _, frame in unnamed):
        for table, frame in unnamed:
            frame["model"] = table.source
