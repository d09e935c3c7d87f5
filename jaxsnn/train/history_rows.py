"""A log's rows as one row per epoch, with accuracy in percent.

Lightning writes a row each time it logs, so an epoch has rows for training steps and rows for validation.
"""

import numpy as np
import pandas as pd

from jaxsnn.data.columns import missing_column
from jaxsnn.data.table import Table, fold, listed
from jaxsnn.train.history_columns import MEASURES, RUN, WEIGHT_NORM

_EPOCH = [*RUN, "epoch"]


def epoch_rows(table: Table, accuracy_unit: str | None) -> pd.DataFrame:
    """The columns model, seed, epoch and val_accuracy, and the other measures that the table has."""
    if not len(table):
        raise ValueError(f"{table.source} has a header but no rows")
    norms = sorted(role for role in table.headers if fold(role).startswith(fold(WEIGHT_NORM)))
    roles = [role for role in ("val_accuracy", *MEASURES, *norms) if role in table]
    rows = pd.DataFrame({role: table.numbers(role, missing=True) for role in roles})
    accuracy = rows["val_accuracy"].to_numpy()
    table.refuse("val_accuracy", (accuracy < 0) | (accuracy > 100), "expected a percentage from 0 to 100")
    if np.isnan(accuracy).all():
        raise ValueError(f"{table.source}: {table.headers['val_accuracy']} is empty. Was there a validation set?")
    if "step" in table and "epoch" in table:
        # Rows for the learning rate or a validation batch have no epoch, and rows for a test have no measure.
        useful = ~np.isnan(accuracy) | (~np.isnan(table.numbers("epoch", missing=True)) & rows.notna().any(axis=1))
        table, rows = table.keep(useful.to_numpy()), rows[useful].reset_index(drop=True)
    rows = rows.assign(model=_models(table), seed=table.integers("seed") if "seed" in table else 0)
    rows = rows.assign(epoch=_epochs(table), step=table.numbers("step", missing=True) if "step" in table else np.nan)

    refuse_repeats(rows.dropna(subset="val_accuracy"), [*_EPOCH, "step"])
    rows = pd.concat([_finished_epochs(run) for _, run in rows.groupby(RUN)])
    unvalidated = rows.index[rows.groupby(_EPOCH)["val_accuracy"].transform("count") == 0]
    table.refuse("val_accuracy", np.isin(np.arange(len(table)), unvalidated), "expected validation in every epoch")

    merges = {role: {"train_loss": "mean", "skipped_updates": "sum"}.get(role, "last") for role in roles}
    by_epoch = rows.sort_values("step", kind="stable").groupby(_EPOCH)
    history = by_epoch.agg(merges).where(by_epoch[roles].count() > 0).reset_index()
    if _is_fraction(table, history, accuracy_unit):
        table.refuse("val_accuracy", table.numbers("val_accuracy", missing=True) > 1, "expected a fraction")
        history["val_accuracy"] *= 100
    return history


def refuse_repeats(rows: pd.DataFrame, key: list[str]) -> None:
    """Raise an error if two rows agree in all of the columns `key`."""
    for (model, seed), epochs in rows[rows.duplicated(key)].groupby(RUN)["epoch"]:
        raise ValueError(
            f"{model}, seed {seed} repeats epoch {listed(epochs.unique())}: expected each epoch once. "
            "Tell runs apart by a column model or seed, or give each its own file"
        )


def _models(table: Table) -> np.ndarray:
    if "model" not in table:
        return np.full(len(table), "model")
    names, codes = table.labels("model")
    models = np.array(names)[codes]
    table.refuse("model", models == "", "expected a name")
    return models


def _epochs(table: Table) -> np.ndarray:
    role = "epoch"
    if role not in table:
        # Keras's History.history, which names the training loss `loss`, is in order of epoch and has no such column.
        if "step" in table or fold(table.headers.get("train_loss", "")) != "loss":
            raise missing_column(table.source, ["epoch"], table.names, None)
        if "index" not in table:
            return np.arange(len(table))
        role = "index"
    epochs = table.integers(role)
    table.refuse(role, epochs < 0, "expected epochs from 0 or 1")
    return epochs


def _finished_epochs(run: pd.DataFrame) -> pd.DataFrame:
    """A run's rows, without a last epoch that Lightning numbered but did not train to its end."""
    ends = run.groupby("epoch")["step"].max()
    if len(ends) < 2 or ends.isna().any():
        return run
    last, lengths = run["epoch"] == ends.index[-1], np.diff(ends)
    interrupted = run[last].filter(like="val_").isna().all(axis=None)
    # A call of `validate` after training is logged as one more epoch, a single step later.
    only_validated = len(lengths) > 1 and lengths[-1] <= 1 < lengths[-2]
    return run[~last] if interrupted or only_validated else run


def _is_fraction(table: Table, history: pd.DataFrame, accuracy_unit: str | None) -> bool:
    if accuracy_unit is not None:
        return accuracy_unit == "fraction"
    best = history.groupby(RUN)["val_accuracy"].max()
    low = best[(best > 0) & (best <= 1)]
    # `fit` writes skipped_updates, and accuracy in percent however low it is.
    if len(low) and (best.max() > 1 or "skipped_updates" in table):
        model, seed = low.index[0]
        raise ValueError(
            f"{table.source}: the accuracy of {model}, seed {seed} never passes 1, but the rest of the log suggests "
            "percent. Pass accuracy_unit='percent' or 'fraction' (--accuracy-unit), and keep to one unit in a file"
        )
    return bool(len(low))
