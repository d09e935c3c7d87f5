"""The logs of Keras and Lightning."""

import pandas as pd
import pytest

from jaxsnn.train import audit_convergence, read_history

FRACTIONS = [0.5, 0.75, 0.875]
PERCENT = [50, 75, 87.5]


def keras(name="val_accuracy", **more):
    return pd.DataFrame({"epoch": [0, 1, 2], "accuracy": 0.99, "loss": [3, 2, 1], name: FRACTIONS, **more})


def lightning(name="val_acc", last=()):
    """Ten steps an epoch. The learning rate and the validation batches are logged with no epoch."""
    rows = []
    for epoch, accuracy in enumerate(FRACTIONS):
        end = 10 * epoch + 9
        rows += [
            {"step": end - 9, "lr-Adam": 0.1},
            {"epoch": epoch, "step": end - 5, "train_loss": 4 - epoch, name: 0.25},
            {"epoch": epoch, "step": end, "train_loss": 2 - epoch},
            {"step": epoch, "val_acc_step": 1.0},
            {"epoch": epoch, "step": end, name: accuracy, "val/loss": 0.5},
        ]
    return pd.DataFrame([*rows, *last])


@pytest.mark.parametrize(
    "log",
    [
        *map(keras, ["val_accuracy", "val_acc", "val_sparse_categorical_accuracy", "val_binary_accuracy"]),
        keras("val_categorical_accuracy", val_top_k_categorical_accuracy=1.0),
        keras().drop(columns="epoch"),
        keras().set_index("epoch"),
        *map(lightning, ["val_acc", "val/acc", "val_acc_epoch", "Accuracy/val", "valid_MulticlassAccuracy"]),
        lightning()[::-1],
        lightning(last=[{"epoch": 3, "step": 30, "test_acc": 0.1}]),
        lightning(last=[{"epoch": 3, "step": 30, "val_acc": 0.1}]),
        lightning(last=[{"epoch": 3, "step": 34, "train_loss": 0.1}]),
    ],
)
def test_each_log_gives_the_same_history(log):
    history = read_history(log)
    assert history[["epoch", "val_accuracy", "train_loss"]].to_dict("list") == {
        "epoch": [0, 1, 2],
        "val_accuracy": PERCENT,
        "train_loss": [3, 2, 1],
    }


def test_lightnings_own_mean_of_an_epoch_is_preferred():
    log = lightning().rename(columns={"train_loss": "train_loss_step"})
    means = pd.DataFrame({"epoch": [0, 1, 2], "step": [9, 19, 29], "train_loss_epoch": [7, 6, 5]})
    history = read_history(pd.concat([log, means]))
    assert (history["train_loss"].tolist(), history["val_loss"].tolist()) == ([7, 6, 5], [0.5] * 3)


def test_files_are_separate_runs_unless_one_continues_the_other(tmp_path):
    a, b = tmp_path / "a.csv", tmp_path / "b.csv"
    keras().to_csv(a, index=False)
    lightning().to_csv(b, index=False)
    runs = audit_convergence([a, b], window=3).runs
    assert (runs["model"].tolist(), runs["accuracy_slope"].tolist()) == ([str(a), str(b)], [18.75] * 2)
    keras(epoch=[3, 4, 5]).to_csv(b, index=False)
    assert audit_convergence([a, b], window=3).runs["epochs"].tolist() == [6]


def test_naming_the_column_and_its_unit():
    log = keras("val_digit_accuracy", val_colour_accuracy=0.005)
    assert read_history(log, accuracy="val_digit_accuracy")["val_accuracy"].tolist() == PERCENT
    assert read_history(keras(), accuracy_unit="percent")["val_accuracy"].tolist() == FRACTIONS
    assert read_history(read_history(log, accuracy="val_colour_accuracy"))["val_accuracy"].tolist() == [0.5] * 3


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (keras("val_digit_accuracy", val_colour_accuracy=0.5), "val_colour_accuracy.*accuracy="),
        (keras("val_top5_acc"), "no column val_accuracy"),
        (keras(val_accuracy="NA"), "validation set"),
        (keras(val_accuracy=["NA", 0.5, "NA"]), "validation in every epoch"),
        (keras(skipped_updates=0), "accuracy_unit"),
        (lightning().drop(columns="val_acc"), "no column val_accuracy.*val_acc_step"),
        (lightning().drop(index=[6, 9]), "validation in every epoch"),
        (lightning().drop(columns="epoch"), "no column epoch"),
        (pd.concat([keras(), keras()]), "repeats epoch 0, 1, 2"),
        (pd.concat([lightning(), lightning()]), "repeats epoch 0, 1, 2"),
    ],
)
def test_doubtful_logs_are_refused(log, cause):
    with pytest.raises(ValueError, match=cause):
        read_history(log)
