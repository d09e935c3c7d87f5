"""compare and sweep against the oracle, and resuming a sweep."""

import itertools
import json

import numpy as np
import oracle
import pandas as pd
import pytest

import jaxsnn as snn
from jaxsnn.quant import agreement
from jaxsnn.quant.sweep_folder import SweepFolder

NET, FORMAT = oracle.random_network(7), snn.Fixed("Q4.6")
SPIKES = np.random.default_rng(0).random((2, 60, 3)) < 0.4
GRID = {"c.decay": [0.5, 0.75, 0.9], "b.threshold": [0.3, 7.0]}


def measures(net, spikes, variable="b.spikes"):
    (reference, _), (fixed, overflows) = oracle.run(net, spikes), oracle.run(net, spikes, FORMAT)
    a, b = (np.concatenate([x[p] for p in x if p.endswith("spikes")], 1) for x in (reference, fixed))
    totals = [x[variable].sum(0) for x in (reference, fixed)]
    same_counts = (a.sum(0) == b.sum(0)).all()
    return {
        "spikes_identical": (a == b).all(),
        "first_divergence": next(iter(np.flatnonzero((a != b).any(1))), -1),
        "counts_identical": same_counts,
        "rate_correlation": pytest.approx(1 if same_counts else np.corrcoef(a.sum(0), b.sum(0))[0, 1]),
        "same_decision": totals[0].argmax() == totals[1].argmax(),
        "decision_tied": any((x == x.max()).sum() > 1 for x in totals),
        "overflows": overflows,
    }


def sweep(grid=GRID, **options):
    return snn.sweep(NET, SPIKES[0], grid, FORMAT, **{"decision": "b", "progress": False, "tile": 4, **options})


@pytest.mark.parametrize("decision", ["b.spikes", "b.u"])
def test_compare_equals_the_oracle(decision):
    report, expected = snn.compare(NET, SPIKES[0], FORMAT, decision=decision), measures(NET, SPIKES[0], decision)
    assert not expected["spikes_identical"]
    assert {name: getattr(report, name) for name in expected} == expected


def test_each_row_equals_the_oracle():
    table = sweep()
    assert list(zip(table["c.decay"], table["b.threshold"], strict=True)) == list(itertools.product(*GRID.values()))
    for row in table.to_dict("records"):
        expected = measures(NET.with_params({path: row[path] for path in GRID}), SPIKES[0])
        assert {name: row[name] for name in expected} == expected


def test_weights_arrays_and_step_counts_are_swept_over_a_batch():
    weights = [NET.params()["c_a.weights"], -NET.params()["c_a.weights"]]
    biases = np.random.default_rng(1).uniform(0, 0.4, (2, 5))
    grid = {
        "c_a.weights": weights,
        "input_c.scale": [0.5, 2],
        "c.bias": biases,
        ("b.refractory", "c.refractory"): [0, 3],
    }
    table = snn.sweep(NET, SPIKES, grid, FORMAT, decision="b", progress=False)
    assert len(table) == 32
    for row in table.to_dict("records")[::3]:
        params = {path: row[path] for path in ("input_c.scale", "b.refractory", "c.refractory")}
        params |= {"c_a.weights": weights[row["c_a.weights"]], "c.bias": biases[row["c.bias"]]}
        expected = measures(NET.with_params(params), SPIKES[row["sample"]])
        assert {name: row[name] for name in expected} == expected


def test_trivial_agreement_is_flagged():
    table = snn.sweep(snn.Network({"n": snn.LIF(2)}), None, {"n.bias": [0, 0.3, 2]}, steps=50, progress=False)
    assert table["silent"].tolist() == [True, False, False]
    assert table["saturated"].tolist() == [False, False, True]
    assert table["rate_correlation"].tolist() == [1, 1, 1]
    assert np.isnan(agreement.rate_correlation(np.array([2, 2]), np.array([2, 3])))


def test_a_few_large_bursts_are_not_saturation():
    net = snn.Network({"n": snn.LIF(1, max_spikes=10)}, {"in": snn.Dense("input", "n", [[10.0]])})
    inputs = np.stack([np.arange(20) % 10 == 0, np.ones(20, bool)])[..., None]
    assert snn.compare(net, inputs).saturated.tolist() == [False, True]


def test_a_decision_is_summed_exactly():
    """The totals differ by one in 2⁴⁰, which float32 would call a tie."""
    inputs = np.zeros((1000, 1), bool)
    inputs[500] = True
    net = snn.Network({"n": snn.Leaky(2, decay=0, bias=20000)}, {"in": snn.Dense("input", "n", [[0, 2**-16]])})
    report = snn.compare(net, inputs, "Q16.16")
    assert (report.decision, report.decision_tied) == (1, False)


def test_an_interrupted_sweep_resumes_to_the_same_table(tmp_path, monkeypatch):
    save, saved = SweepFolder.save, []

    def save_once(self, first, columns):
        if saved:
            raise KeyboardInterrupt
        saved.append(first)
        save(self, first, columns)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SweepFolder, "save", save_once)
        sweep(folder=tmp_path)
    (kept,) = tmp_path.glob("tile-*")
    written = kept.stat().st_mtime_ns
    pd.testing.assert_frame_equal(sweep(folder=tmp_path, tile=1), sweep())
    assert kept.stat().st_mtime_ns == written
    kept.write_bytes(kept.read_bytes()[:100])
    pd.testing.assert_frame_equal(sweep(folder=tmp_path), sweep())


def test_a_folder_with_other_settings_is_refused(tmp_path):
    sweep(folder=tmp_path)
    changes = {
        "grid": lambda: sweep({**GRID, "c.decay": [0.5, 0.75, 0.91]}, folder=tmp_path),
        "decision": lambda: sweep(folder=tmp_path, decision="c"),
        "inputs": lambda: snn.sweep(NET, SPIKES[1], GRID, FORMAT, decision="b", folder=tmp_path),
        "arithmetic": lambda: snn.sweep(NET, SPIKES[0], GRID, snn.Fixed("Q4.6", "even"), decision="b", folder=tmp_path),
        "network": lambda: snn.sweep(
            NET.with_params({"c.bias": 0}), SPIKES[0], GRID, FORMAT, decision="b", folder=tmp_path
        ),
    }
    for name, change in changes.items():
        with pytest.raises(ValueError, match=rf"other settings \({name}\)"):
            change()
    manifest = tmp_path / "sweep.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 99}))
    with pytest.raises(ValueError, match="newer jaxsnn"):
        sweep(folder=tmp_path)
