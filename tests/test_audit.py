import json
import statistics
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsnn.train import audit_convergence
from jaxsnn.train.audit_plots import plot_endpoints, plot_training


def history(model="coba", seed=1, drift=0.5):
    """Twelve epochs, so the final window runs from epoch 3 to epoch 12."""
    epoch = np.arange(1, 13)
    return pd.DataFrame(
        {
            "model": model,
            "seed": seed,
            "epoch": epoch,
            "val_accuracy": [50, 89.1, 89.55, 70, 80, 85, 88, 89, 89, 91, 89, 90],
            "e_rate_hz": 20 + drift * epoch,
            "weight_norm_in": epoch**2 * 2.0,
        }
    )


def test_a_history_worked_by_hand():
    audit = audit_convergence([history(seed=2, drift=-0.04), history(), history("ping")])
    assert audit.runs.iloc[0].to_dict() == pytest.approx(
        {
            "model": "coba",
            "seed": 1,
            "accuracy_slope": 0.05,  # (90 - 89.55) / 9
            "e_rate_slope": 0.5,
            "accuracy_stable": True,
            "e_rate_stable": False,
            "epoch_99": 2,  # exactly 99% of 90, and the later dip does not count
            "epochs": 12,
            "final_accuracy": 90,
            "final_e_rate": 26,
            "final_weight_norm_in": 288,
            "weight_norm_in_slope": 30,  # (288 - 18) / 9
            "weight_norm_in_ratio": 144,
        }
    )
    coba = audit.summary["coba"]
    assert (coba["seeds"], coba["accuracy_stable"], coba["e_rate_stable"]) == ([1, 2], 2, 1)
    assert coba["e_rate_slope"] == pytest.approx({"mean": 0.23, "std": statistics.stdev([0.5, -0.04]), "n": 2})


@settings(max_examples=25)
@given(st.lists(st.integers(8990, 9030), min_size=4, max_size=12), st.integers(2, 4), st.randoms())
def test_shuffled_rows_against_exact_fractions(hundredths, window, random):
    exact = [Fraction(value, 100) for value in hundredths]
    rows = [{"epoch": epoch, "val_accuracy": float(value)} for epoch, value in enumerate(exact, 1)]
    random.shuffle(rows)
    run = audit_convergence(pd.DataFrame(rows), window).runs.iloc[0]
    slope = (exact[-1] - exact[len(exact) - window]) / (window - 1)
    assert run["accuracy_slope"] == pytest.approx(float(slope))
    assert run["accuracy_stable"] == (abs(slope) < Fraction(1, 10))
    assert pd.isna(run["e_rate_stable"])


def test_a_slope_on_the_threshold_is_not_stable():
    frame = pd.DataFrame({"epoch": [1, 2], "val_accuracy": [90.0, 90.1]})  # 0.0999… apart in floats
    assert not audit_convergence(frame, window=2).runs["accuracy_stable"][0]


def test_a_spreadsheet_export_equals_the_frame(tmp_path):
    export = history().rename(columns=lambda name: name.replace("_", " ").title())
    text = export.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    (tmp_path / "history.csv").write_bytes(f"\ufeffFirst run\r\n\r\n{text};;;;;\r\n".encode())
    pd.testing.assert_frame_equal(*(audit_convergence(one).runs for one in (tmp_path / "history.csv", history())))


@pytest.mark.parametrize(
    ("histories", "cause"),
    [
        (history().drop(index=4), "coba, seed 1 has a gap: epoch 5 is missing"),
        (history()[1:], "epoch 1 is missing"),
        ([history(), history()[3:4]], "repeats epoch 4"),
        (history()[:9], "9 epochs, fewer than the window of 10"),
        (history()[:0], "no rows"),
        ([], "no history"),
        (history().drop(columns="val_accuracy"), "no column val_accuracy"),
        (history().replace(70, np.nan), "row 4: val_accuracy is empty"),
        (pd.concat([history(), history("ping").assign(val_accuracy=0.9)]), "ping, seed 1 never passes 1"),
        (history().assign(e_rate_hz="fast"), "e_rate_hz is 'fast'"),
    ],
)
def test_bad_histories_are_refused(histories, cause):
    with pytest.raises(ValueError, match=cause):
        audit_convergence(histories)


def test_figures_show_each_seed_and_only_what_was_recorded():
    audit = audit_convergence([history(), history(seed=2, drift=1), history("ping").drop(columns="e_rate_hz")])
    assert audit.summary["ping"]["e_rate_stable"] is None
    _, rate, _ = plot_training(audit, "coba").axes
    assert [line.get_ydata()[-1] for line in rate.lines] == [26, 32]
    assert "E rate (Hz)" not in [axis.get_ylabel() for axis in plot_training(audit, "ping").axes]
    slopes = next(axis for axis in plot_endpoints(audit).axes if "E-rate slope" in axis.get_ylabel())
    assert [label.get_text() for label in slopes.get_xticklabels()] == ["coba\n0/2 stable", "ping"]
    assert slopes.lines[0].get_ydata().tolist() == [0.5, 1]


def test_the_audit_does_not_import_jax():
    code = "import sys; from jaxsnn.train import audit_convergence; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_experiment(script, tmp_path):
    files, out = [tmp_path / "a.csv", tmp_path / "b.csv"], tmp_path / "out"
    for model, file in zip(("=$^$/../x", "ping"), files, strict=True):
        history(model)[:4].to_csv(file, index=False)
    script("experiments/convergence_audit.py", *files, "--quick", "--out", out)
    table = pd.read_csv(out / "audit.csv")
    assert table["model"].tolist() == ["'=$^$/../x", "ping"]
    assert table["accuracy_slope"].tolist() == pytest.approx([20 / 3] * 2)
    summary = json.loads((out / "summary.json").read_text())
    assert summary["settings"]["window"] == 4
    assert summary["models"]["ping"]["e_rate_slope"] == {"mean": 0.5, "std": None, "n": 1}
    assert len(list(out.glob("*.png"))) == 3
