"""The convergence audit: did accuracy settle, and did the firing rate settle with it?

A measure's slope is its change per epoch between the two ends of the final window of w epochs,
(x[E] − x[E − w + 1]) / (w − 1). It says nothing about swings inside the window.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxsnn.train.history_columns import RUN, WEIGHT_NORM
from jaxsnn.train.history_table import Histories, read_history

# The audit's name for each of the history's columns.
_MEASURES = {
    "accuracy": "val_accuracy",
    "e_rate": "e_rate_hz",
    "i_rate": "i_rate_hz",
    **{name: name for name in ("train_loss", "val_loss", "margin", "confidence")},
}
_CRITERIA = ("accuracy_stable", "e_rate_stable")
# Rounding to this many decimals keeps float noise from deciding a value that is exactly on a threshold.
_DECIMALS = 12


@dataclass(frozen=True, eq=False)
class Audit:
    """What `audit_convergence` found.

    Args:
        history: A row per model, seed and epoch, as `read_history` gives it.
        runs: A row per model and seed, with its slopes, its final values and whether it is stable.
        window: How many final epochs the slopes span.
        accuracy_tolerance: Accuracy is stable below this slope, in points an epoch.
        rate_tolerance: The E rate is stable below this slope, in Hz an epoch.
    """

    history: pd.DataFrame
    runs: pd.DataFrame
    window: int
    accuracy_tolerance: float
    rate_tolerance: float

    @property
    def summary(self) -> dict[str, dict[str, Any]]:
        """The runs gathered by model.

        Returns:
            For each model: its seeds, how many meet each criterion, and each figure's mean and sample deviation.
        """
        return {
            str(model): {
                "seeds": runs["seed"].tolist(),
                **{name: int(runs[name].sum()) if runs[name].notna().any() else None for name in _CRITERIA},
                **{
                    name: {"mean": values.mean(), "std": values.std(ddof=1), "n": int(values.count())}
                    for name, values in runs.drop(columns=[*RUN, *_CRITERIA]).items()
                    if values.notna().any()
                },
            }
            for model, runs in self.runs.groupby("model")
        }


def audit_convergence(
    histories: Histories,
    window: int = 10,
    accuracy_tolerance: float = 0.1,
    rate_tolerance: float = 0.05,
    *,
    accuracy: str | None = None,
    accuracy_unit: str | None = None,
) -> Audit:
    """Check whether accuracy and firing rate settled, for each model and seed.

    Args:
        histories: One or more DataFrames or files, such as the logs of `fit`, Keras and Lightning.
        window: How many final epochs the slopes span.
        accuracy_tolerance: Accuracy is stable if its absolute slope is below this, in points an epoch.
        rate_tolerance: The E rate is stable if its absolute slope is below this, in Hz an epoch.
        accuracy: The column of validation accuracy, where its name does not tell or there are several.
        accuracy_unit: "percent" or "fraction". By default an accuracy that never passes 1 is a fraction.

    Returns:
        An `Audit`. What a history does not record is left empty in it.
    """
    if window < 2:
        raise ValueError(f"window is {window}, expected at least 2 epochs")
    if not (accuracy_tolerance > 0 and rate_tolerance > 0):
        raise ValueError(f"the tolerances are {accuracy_tolerance} and {rate_tolerance}, expected above 0")
    history = read_history(histories, accuracy=accuracy, accuracy_unit=accuracy_unit)
    finite = history.replace([np.inf, -np.inf], np.nan)
    runs = pd.DataFrame([_audit_run(run, window) for _, run in finite.groupby(RUN)])
    for name, tolerance in zip(_CRITERIA, (accuracy_tolerance, rate_tolerance), strict=True):
        slopes = runs[name.replace("stable", "slope")]
        runs[name] = (slopes.abs().round(_DECIMALS) < tolerance).astype("boolean").mask(slopes.isna())
    first = [*RUN, "accuracy_slope", "e_rate_slope", *_CRITERIA, "epoch_99"]
    return Audit(history, runs[[*first, *runs.columns.drop(first)]], window, accuracy_tolerance, rate_tolerance)


def _audit_run(run: pd.DataFrame, window: int) -> dict[str, Any]:
    first, last = run.iloc[0], run.iloc[-1]
    if len(run) < window:
        raise ValueError(
            f"{last['model']}, seed {last['seed']} has {len(run)} epochs, fewer than the window of {window}: "
            "train for longer, or choose a shorter window"
        )
    reached = (run["val_accuracy"] - 0.99 * last["val_accuracy"]).round(_DECIMALS) >= 0
    row = {**last[RUN], "e_rate_slope": np.nan, "epoch_99": run["epoch"][reached].iloc[0], "epochs": len(run)}
    norms = [column for column in run if column.startswith(WEIGHT_NORM)]
    for name, column in (_MEASURES | dict(zip(norms, norms, strict=True))).items():
        if column in run:
            row[f"final_{name}"] = last[column]
            row[f"{name}_slope"] = (last[column] - run[column].iloc[-window]) / (window - 1)
    for column in norms:
        row[f"{column}_ratio"] = last[column] / first[column] if first[column] else np.nan
    if "skipped_updates" in run:
        row["skipped_updates"] = run["skipped_updates"].sum(min_count=1)
    return row
