import json

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import jaxsnn as snn


@pytest.fixture
def chain(tmp_path):
    """1 → 2 → 3, each edge strong enough to make its target fire."""
    path = tmp_path / "edges.csv"
    path.write_text("pre,post,synapses,sign\n1,2,400,1\n2,3,400,1\n")
    return path


def test_the_fly_neuron_integrates_exactly_and_hears_after_18_steps(chain):
    net = snn.models.fly_brain_network(snn.data.read_connectome(chain), [1])
    run = snn.simulate(net, snn.Events([0], [0], (30, 1)), "float64", record=["brain.spikes", "brain.u", "brain.g"])
    assert np.flatnonzero(run.traces["brain.spikes"][:, 0]).tolist() == [1]
    assert np.flatnonzero(run.traces["brain.g"][:, 1])[0] == 19
    expected = expm(np.array([[-1 / 20, 1 / 20], [0, -1 / 5]]) * 1.0) @ [0, 400 * 0.275]
    assert [run.traces[path][29, 1] for path in ("brain.u", "brain.g")] == pytest.approx(expected, rel=1e-12)


def test_silencing_cuts_outgoing_edges_only(chain, script, tmp_path):
    options = ["--connections", chain, "--stimulate", 1, "--silence", 2, "--rates", 0, 200, "--quick"]
    script("experiments/fly_brain.py", *options, "--arithmetic", "Q16.16", "--out", tmp_path)
    rates = pd.read_csv(tmp_path / "rates.csv").set_index(["stimulus_hz", "id"])["rate_hz"]
    assert (rates[200].sort_index() > 0).tolist() == [True, True, False]
    assert rates[0].sum() == 0
    assert list(pd.read_csv(tmp_path / "spikes.csv")) == ["step", "id", "trial", "stimulus_hz"]


def test_the_sugar_replay_gives_every_spike_of_brian2(data_dir, script, tmp_path):
    script(
        "experiments/fly_brain.py",
        *("--connections", data_dir / "flywire/connections_within_hemispheres.parquet"),
        *("--neurons", data_dir / "flywire/neurons.csv.gz"),
        *("--stimulus", data_dir / "fly_reference/sugar_stimulus.csv.gz"),
        *("--steps", 10_000, "--arithmetic", "float64", "--out", tmp_path),
    )
    expected = pd.read_csv(data_dir / "fly_reference/sugar_spikes.csv.gz").sort_values(
        ["step", "id"], ignore_index=True
    )
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "spikes.csv"), expected)


def test_the_scale_experiment_names_its_graph_and_replays(script, tmp_path):
    script("experiments/connectome_scale.py", "--quick", "--out", tmp_path)
    table = pd.read_csv(tmp_path / "scales.csv")
    assert table["neurons"].tolist() == [1000, 1000, 2000, 2000]
    assert table["replay_identical"].all()
    assert (table["rate_correlation"] > 0.99).all()
    assert "synthetic" in json.loads((tmp_path / "summary.json").read_text())["settings"]["graph"]
