"""The starting voltage and the resets that other tools' networks need, in every arithmetic."""

import numpy as np
import pytest

import jaxsnn as snn


def driven(model):
    return snn.Network({"a": model}, {"in": snn.Dense("input", "a", np.ones((1, model.size)))})


@pytest.mark.parametrize("arithmetic", ["float32", "Q8.8"])
@pytest.mark.parametrize(
    ("reset", "spikes", "v"),
    [
        ("none", [1, 1, 1, 1], [2.5, 2.75, 2.75, 2.75]),
        ("subtract", [1, 1, 0, 0], [1.5, 0.75, 0.75, 0.75]),
        ("subtract_raised", [1, 0, 0, 0], [1.5, 1.75, 1.75, 1.75]),
    ],
)
def test_resets_worked_out_on_paper(reset, spikes, v, arithmetic):
    inputs = np.array([[2.5], [0.25], [0], [0]])
    run = snn.simulate(driven(snn.LIF(1, decay=1.0, reset=reset)), inputs, arithmetic, record=["a.spikes", "a.v"])
    assert run.traces["a.spikes"].ravel().tolist() == spikes
    assert (run.traces["a.v"].ravel() / (256 if arithmetic == "Q8.8" else 1)).tolist() == v


@pytest.mark.parametrize("model", [snn.LIF, snn.Leaky, snn.CubaLIF, snn.CubaLeaky, snn.AdaptiveLIF])
def test_v_decays_from_initial_v(model):
    net = snn.Network({"a": model(2, decay=0.5, initial_v=[0.5, -2])})
    assert snn.simulate(net, None, "Q8.8", steps=2, record="a.v").traces["a.v"].tolist() == [[64, -256], [32, -128]]


@pytest.mark.parametrize("reset", ["none", "subtract_raised"])
def test_they_are_certified_saved_and_exported(reset, tmp_path):
    net = driven(snn.LIF(2, decay=0.7, initial_v=[0.5, -2], reset=reset))
    inputs = 2.3 * (np.random.default_rng(0).random((30, 1)) < 0.4)
    expected = snn.simulate(net, inputs, "float64", record="a.spikes").traces["a.spikes"]
    assert snn.certify(net, inputs, "Q16.16").certified
    snn.save(snn.quantize(net, "Q16.16"), tmp_path / "a.snn")
    exported = snn.export(snn.load(tmp_path / "a.snn"), inputs, tmp_path / "out")["populations"]["a"]
    with np.load(tmp_path / "out/words.npz") as words:
        assert words[exported["start"]["v"]].tolist() == [2**15, -(2**17)]
        np.testing.assert_array_equal(words[exported["expected"]["spikes"]], expected)
    assert any("state.v >= c.threshold" in line for line in exported["step"]) == (reset == "subtract_raised")
