"""Reading and checking training histories: a row per model, seed and epoch."""

import os
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from jaxsnn._util.files import PathLike
from jaxsnn.data.table import Table, listed
from jaxsnn.data.table_file import parse_text, read_table

Histories: TypeAlias = pd.DataFrame | PathLike | Sequence[pd.DataFrame | PathLike]

RUN = ["model", "seed"]
WEIGHT_NORM = "weight_norm_"
_REQUIRED = {name: [name] for name in ("epoch", "val_accuracy")}
_MEASURES = ("train_loss", "val_loss", "e_rate_hz", "i_rate_hz", "margin", "confidence", "skipped_updates")
_OPTIONAL = {name: [name] for name in (*RUN, *_MEASURES)}


def read_history(histories: Histories) -> pd.DataFrame:
    """Join DataFrames or files into one table in order of model, seed and epoch, with no gap or repeat.

    Only `epoch` and `val_accuracy` (percent) are required.
    """
    sources = [histories] if isinstance(histories, pd.DataFrame | str | os.PathLike) else histories
    if not sources:
        raise ValueError("no history was given, expected one or more history.csv files")
    history = pd.concat([_frame(_table(source)) for source in sources])
    history = history.sort_values([*RUN, "epoch"], ignore_index=True)
    for (model, seed), epochs in history.groupby(RUN)["epoch"]:
        if epochs.duplicated().any():
            raise ValueError(
                f"{model}, seed {seed} repeats epoch {listed(epochs[epochs.duplicated()].unique())}: "
                "expected one row per model, seed and epoch"
            )
        before = np.concatenate([[0], epochs])
        if len(gaps := np.flatnonzero(np.diff(before) > 1)):
            raise ValueError(
                f"{model}, seed {seed} has a gap: epoch {before[gaps[0]] + 1} is missing, "
                f"expected consecutive epochs from 1 in each model ({listed(history['model'].unique())})"
            )
    return history


def _table(source: pd.DataFrame | PathLike) -> Table:
    if isinstance(source, pd.DataFrame):  # as text, so that it meets the same checks as a file
        text = source.to_csv(index=False).encode()
        return parse_text(text, "the history", _REQUIRED, _OPTIONAL, WEIGHT_NORM)
    return read_table(source, _REQUIRED, _OPTIONAL, WEIGHT_NORM)


def _frame(table: Table) -> pd.DataFrame:
    if not len(table):
        raise ValueError(f"{table.source} has a header but no rows")
    epochs, accuracy = table.integers("epoch"), table.numbers("val_accuracy")
    table.refuse("epoch", epochs < 0, "expected epochs from 1")
    table.refuse("val_accuracy", (accuracy < 0) | (accuracy > 100), "expected a percentage from 0 to 100")
    if 0 < accuracy.max() <= 1:  # any slope of a fraction would pass for stable
        raise ValueError(f"{table.source}: val_accuracy never passes 1, expected percent: multiply it by 100")
    models = np.full(len(table), "model")
    if "model" in table:
        names, codes = table.labels("model")
        models = np.array(names)[codes]
        table.refuse("model", models == "", "expected a name")
    seeds = table.integers("seed") if "seed" in table else 0
    norms = sorted(role for role in table.headers if role not in _REQUIRED | _OPTIONAL)
    measures = {role: table.numbers(role, missing=True) for role in (*_MEASURES, *norms) if role in table}
    return pd.DataFrame({"model": models, "seed": seeds, "epoch": epochs, "val_accuracy": accuracy, **measures})
