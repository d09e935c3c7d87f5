"""The columns of a training history, under the names that jaxsnn, Keras and Lightning give them."""

import re
from collections.abc import Sequence

from jaxsnn.data.columns import INDEX, Columns, Wanted
from jaxsnn.data.table import fold

RUN = ["model", "seed"]
WEIGHT_NORM = "weight_norm_"
MEASURES = ("train_loss", "val_loss", "e_rate_hz", "i_rate_hz", "margin", "confidence", "skipped_updates")

_VALIDATION = ("val", "valid", "validation")
_ALIASES = {
    "train_loss": ("training_loss", "loss_train", "loss"),
    "val_loss": ("valid_loss", "validation_loss", "loss_val"),
}
_ACCURACY = [
    f"{split}_{name}{suffix}" for split in _VALIDATION for name in ("accuracy", "acc") for suffix in ("", "_epoch")
]
# Accuracies that are not that of the whole validation set in this epoch, by the top class.
_OTHER_ACCURACY = re.compile(r"step|batch|best|max|(top|acc|accuracy)(k|[2-9]|1\d)")


def wanted_columns(accuracy: str | None) -> Wanted:
    """What to read from a history. `accuracy` is the user's name for the column of validation accuracy."""

    def derived(names: Sequence[str]) -> Columns:
        found = {
            re.sub(r"\s+", "_", name.strip().lower()): [name]
            for name in names
            if fold(name).startswith(fold(WEIGHT_NORM))
        }
        # A longer name, such as Keras's val_sparse_categorical_accuracy, serves if it has no rival.
        if accuracy is None and len(candidates := [name for name in names if _is_validation_accuracy(name)]) == 1:
            found["val_accuracy"] = [*_ACCURACY, *candidates]
        return found

    # Lightning adds _epoch and _step to a measure that is logged both ways.
    measures = {
        role: [name + suffix for name in (role, *_ALIASES.get(role, ())) for suffix in ("", "_epoch", "_step")]
        for role in MEASURES
    }
    return Wanted(
        {"val_accuracy": _ACCURACY if accuracy is None else [accuracy]},
        {**{name: [name] for name in (*RUN, "epoch", "step")}, "index": INDEX, **measures},
        derived,
        {"val_accuracy": "Pass accuracy= (--accuracy) to name the column with each epoch's validation accuracy"},
    )


def _is_validation_accuracy(name: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    is_accuracy = {"acc", "accuracy"}.intersection(words) and set(_VALIDATION).intersection(words)
    return bool(is_accuracy) and not _OTHER_ACCURACY.search(fold(name))
