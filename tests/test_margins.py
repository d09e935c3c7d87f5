import json
import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import jaxsnn as snn
from support.scoring import NetworkBootstrap, held_out_scores

FORMAT = snn.Fixed("Q5.4")
RANDOM = np.random.default_rng(0)
# "z" drives "a" within the step, so the order of the names is not the order of cause.
NET = snn.Network(
    {"z": snn.LIF(4, decay=[0.5, 0.6, 0.8, 0.9], threshold=0.93), "a": snn.LIF(3, decay=0.7, threshold=0.51)},
    {"in": snn.Dense("input", "z", RANDOM.random((3, 4)) / 2), "on": snn.Dense("z", "a", RANDOM.random((4, 3)))},
)
INPUTS = RANDOM.random((4, 40, 3)) < np.array([0, 0.3, 0.5, 0.7])[:, None, None]


@pytest.fixture(scope="module")
def report():
    return snn.compare(NET, INPUTS, FORMAT, margins=True)


@pytest.mark.parametrize("sample", [1, 2, 3])
def test_the_predictors_follow_their_definitions(report, sample):
    floats, words = (oracle.run(NET, INPUTS[sample], fmt)[0] for fmt in (None, FORMAT))
    margins = np.hstack([abs(floats["a.u"] - 0.51), abs(floats["z.u"] - 0.93)]).min(0)
    errors = np.hstack([[1.255 / 0.3] * 3, 1.465 / np.array([0.5, 0.4, 0.2, 0.1])]) / 16
    expected, counts = (np.hstack([run["a.spikes"], run["z.spikes"]]).sum(0) for run in (floats, words))
    definitions = {
        "m_min": margins.min(),
        "E_accum": errors.max(),
        "R": margins.min() / errors.max(),
        "one_minus_cv": 1 - margins.std() / margins.mean(),
        "count_conservation": 1 - abs(counts - expected).sum() / expected.sum(),
        "fragile_share": (margins <= errors).mean(),
        "count_deviation": expected.std(),
    }
    assert {name: getattr(report, name)[sample] for name in definitions} == pytest.approx(definitions)
    assert report.neuron_R["z"][sample] == pytest.approx((margins / errors)[3:])


def test_a_sweep_has_the_margins_of_compare(report):
    table = snn.sweep(NET, INPUTS, {"a.decay": [0.95, 0.7, 0.1]}, FORMAT, margins=True, progress=False)
    for name in "m_min", "E_accum", "R", "one_minus_cv", "count_conservation":
        assert table[name][4:8].tolist() == pytest.approx(getattr(report, name).tolist())
    assert table["E_accum"][0] == pytest.approx(1.255 / 0.05 / 16)


def test_a_refractory_neuron_has_no_margin():
    # u = 2.125 fires. It is then held at 1.125 for two steps, nearer the threshold but unable to fire.
    net = snn.Network({"n": snn.LIF(1, decay=1.0, bias=2.125, threshold=1.0, reset="subtract", refractory=3)})
    found = snn.compare(net, None, "float64", steps=3, margins=True)
    assert found.m_min == 1.125
    assert np.isnan(found.R)


@pytest.mark.parametrize("sample", [1, 2, 3])
def test_the_first_divergence_is_located_upstream(report, sample):
    floats, words = (oracle.run(NET, INPUTS[sample], fmt)[0] for fmt in (None, FORMAT))
    differs = np.hstack([floats[path] != words[path] for path in ("z.spikes", "a.spikes")])
    step, column = np.argwhere(differs)[0]
    name, threshold = ("z", 0.93) if column < 4 else ("a", 0.51)
    found = report.divergence(sample)
    assert (found.sample, found.step, found.population) == (sample, step, name)
    spiked = floats[f"{name}.spikes"][step, found.neuron]
    assert spiked != words[f"{name}.spikes"][step, found.neuron]
    assert found.fired_in == ("float64" if spiked else "Q5.4")
    assert found.margin == pytest.approx(abs(floats[f"{name}.u"][step, found.neuron] - threshold))
    if sample == 1:
        window = found.window(2)
        assert window.steps.tolist() == list(range(max(0, step - 2), step + 3))
        assert window.voltages[0] == pytest.approx(floats[f"{name}.u"][window.steps, found.neuron])
        np.testing.assert_array_equal(window.voltages[1] * 16, words[f"{name}.u"][window.steps, found.neuron])
        np.testing.assert_array_equal(window.rasters[1], words[f"{name}.spikes"][window.steps])
        np.testing.assert_array_equal(found.plot(2).axes[0].lines[1].get_ydata(), window.voltages[1])


def test_a_report_reads_as_text_and_as_json(report):
    assert report.divergence(0) is None
    assert report.divergence().step == min(report.first_divergence[1:])
    assert "1 of 4 samples" in str(report)
    assert str(report.divergence()) in str(pickle.loads(pickle.dumps(report)))
    document = json.loads(json.dumps(report.as_dict(), allow_nan=False))
    assert document["spikes_identical"] == [True, False, False, False]
    assert document["divergence"]["neuron"] == report.divergence().neuron
    with pytest.raises(ValueError, match="sample is 4"):
        report.divergence(4)


def corpus_table():
    random = np.random.default_rng(1)
    table = pd.DataFrame({"architecture": np.repeat(["p", "q"], 300), "seed": np.tile(np.repeat(range(3), 100), 2)})
    return table.assign(x=random.normal(size=600).round(1), noise=random.normal(size=600))


def test_auc_equals_scikit_learns_and_intervals_follow_the_networks():
    table = corpus_table()
    outcome, bootstrap = table["x"] + table["noise"] > 0, NetworkBootstrap(table)
    auc = bootstrap.auc(table["x"], outcome)
    assert auc.low < auc.value == pytest.approx(roc_auc_score(outcome, table["x"]))
    # A property of whole networks is as uncertain as six draws, not 600.
    share = bootstrap.share(table["seed"] == 0, table["seed"] >= 0)
    assert share == pytest.approx((1 / 3, 0, 0.75), abs=0.01)


def test_held_out_scores_never_see_their_own_architecture():
    table = corpus_table()
    outcome = (table["x"] > 0) == (table["architecture"] == "p")
    assert roc_auc_score(outcome, held_out_scores(table, table[["x"]], outcome)) < 0.05


def test_the_margin_study_runs(script, tmp_path):
    script("experiments/margin_study.py", "--quick", "--out", tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["false_certificates"] == 0
    rows, aucs = pd.read_csv(tmp_path / "sweeps/configurations.csv"), pd.read_csv(tmp_path / "aucs.csv")
    assert aucs["auc"][0] == pytest.approx(roc_auc_score(rows["spikes_identical"], rows["R"]))
    assert (tmp_path / "coverage.png").stat().st_size > 1000
