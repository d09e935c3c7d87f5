"""The two experiments that take trained networks to fixed point, run as a user would."""

import json

import h5py
import numpy as np
import pandas as pd

import jaxsnn as snn


def write_digits(path, seed):
    """Two classes in SHD's layout, each heard in its own half of the channels."""
    random, labels = np.random.default_rng(seed), np.arange(20) % 2
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["labels"], file["extra/speaker"] = labels, seed + np.arange(20) // 10
        times = file.create_dataset("spikes/times", (20,), h5py.vlen_dtype(np.float32))
        units = file.create_dataset("spikes/units", (20,), h5py.vlen_dtype(np.uint16))
        for sample, label in enumerate(labels):
            times[sample], units[sample] = random.uniform(0, 1, 4000), 350 * label + random.integers(350, size=4000)


def test_spoken_digits(script, tmp_path):
    for seed, split in enumerate(["train", "test"]):
        write_digits(tmp_path / "spoken_digits" / f"digits_{split}.h5", seed)
    options = ["--quick", "--formats", "Q16.16", "--data", tmp_path, "--out", tmp_path]
    assert "shd_train" in script("experiments/spoken_digits.py", *options, check=False).stderr
    script("experiments/spoken_digits.py", "--stand-in", *options)
    results = pd.read_csv(tmp_path / "results.csv")
    assert len(results) == len(results.drop_duplicates(["network", "training", "seed", "surrogate", "format"])) == 14
    assert set(results["training"]) == {"float", "aware", "stdp", "none"}
    assert set(results["surrogate"]) == {"fast_sigmoid", "arctan", "triangle", "none"}
    assert set(results["data"]) == {"stand-in, not SHD"}
    wide = results[results["format"] == "Q16.16"]
    assert (wide["same_decision"] >= 90).all() and (abs(wide["accuracy_fixed"] - wide["accuracy_float64"]) <= 10).all()
    assert set(pd.read_csv(tmp_path / "margins.csv")["training"]) == set(results["training"])
    assert "not SHD" in json.loads((tmp_path / "summary.json").read_text())["data"]
    assert {path.name for path in tmp_path.glob("*.png")} == {"formats.png", "margins.png"}


def test_unseen_speakers(script, tmp_path):
    write_digits(tmp_path / "spoken_digits" / "digits_train.h5", 0)
    options = ["experiments/unseen_speakers.py", "--quick", "--stand-in", "--data", tmp_path, "--out"]
    script(*options, tmp_path / "validation", "--validate", 1)  # there is no test file yet
    held_out = pd.read_csv(tmp_path / "validation" / "results.csv")
    assert dict(zip(held_out["speakers"], held_out["samples"], strict=True)) == {"all": 10, "unseen": 10}
    write_digits(tmp_path / "spoken_digits" / "digits_test.h5", 1)
    script(*options, tmp_path / "test")
    results = pd.read_csv(tmp_path / "test" / "results.csv").set_index("speakers")
    assert results["samples"].to_dict() == {"all": 20, "unseen": 10, "seen": 10}
    assert set(results["data"]) == {"stand-in, not SHD"}
    net = snn.load(tmp_path / "test" / "runs" / "seed-0" / "network.snn")
    assert all(-128 <= p.weights.min() < p.weights.max() < 128 for p in net.projections.values())


def test_ping_fixed_point(script, tmp_path):
    done = script("experiments/ping_fixed_point.py", "--quick", "--out", tmp_path)
    results = pd.read_csv(tmp_path / "results.csv").set_index("model")
    assert "stand-in" in done.stdout and results["data"].str.startswith("stand-in").all()
    np.testing.assert_allclose(results["e_rate_hz_fixed"], results["e_rate_hz_float64"], rtol=0.1)
    assert results["e_rate_hz_fixed"]["ping"] < results["e_rate_hz_fixed"]["coba"]
    verdicts = json.loads((tmp_path / "summary.json").read_text())["more_fragile"]
    assert verdicts["decisions"]["ping"] == results["same_decision"]["ping"]
    assert (tmp_path / "formats.png").exists()

    results.drop("ping").to_csv(tmp_path / "results.csv")
    resumed = script("experiments/ping_fixed_point.py", "--quick", "--out", tmp_path)
    assert "ping, seed" in resumed.stdout and "coba, seed" not in resumed.stdout
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "results.csv").set_index("model"), results, check_like=True, check_dtype=False
    )


def test_ping_fixed_point_says_how_to_get_trained_networks(script, tmp_path):
    done = script("experiments/ping_fixed_point.py", "--trained", tmp_path, "--out", tmp_path, check=False)
    assert done.returncode == 1 and "coba_ping.py --model coba" in done.stderr
