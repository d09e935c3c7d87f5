import runpy
from pathlib import Path

import numpy as np
import pytest

import jaxsnn as snn


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(Path(__file__).parent.parent / "examples" / name))


def test_custom_neuron(example, capsys):
    spikes = np.flatnonzero(example("custom_neuron.py")["run"].traces["cell.spikes"])
    # u is 0.3, 0.57, 0.813, 1.032; and then it must reach 1 + 0.5 × 0.98ᵏ, which 3 (1 − 0.9⁷) does.
    assert spikes[:2].tolist() == [3, 10] and np.diff(spikes)[-1] > 7
    assert "Certificate for Q4.12" in capsys.readouterr().out


def test_grid_under_vmap(example):
    found = example("grid_under_vmap.py")
    decay, bias = np.meshgrid(found["decays"], found["biases"], indexing="ij")
    reached = bias * (1 - decay ** np.arange(1, 51)[:, None, None]) / (1 - decay) >= 1
    np.testing.assert_allclose(found["latencies"], np.where(reached.any(0), reached.argmax(0), -1), atol=1)


def test_train_to_hardware(example):
    found = example("train_to_hardware.py")
    assert found["test"].accuracy_fixed > 90 and found["found"].format.state.bits < 16
    words = snn.quantize(snn.load("out/train_to_hardware/network.snn"), found["found"].format)
    np.testing.assert_array_equal(
        np.load("out/train_to_hardware/words.npz")["in_weights"], words.params()["in.weights"]
    )
