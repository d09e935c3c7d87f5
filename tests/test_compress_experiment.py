"""The experiment on accuracy against memory, run as a user would."""

import pandas as pd
from test_fixed_point_experiments import write_digits


def test_compress(script, tmp_path):
    for seed, split in enumerate(["train", "test"]):
        write_digits(tmp_path / "spoken_digits" / f"digits_{split}.h5", seed)
    options = ["--quick", "--stand-in", "--data", tmp_path, "--out", tmp_path]
    assert "cnn_sinabs.nir" in script("experiments/compress.py", *options, check=False).stderr
    script("experiments/compress.py", "--networks", "digits", *options)
    results = pd.read_csv(tmp_path / "results.csv").set_index("method")
    bits = results["weight_bits"] / results["weights"]
    assert bits["float32"] == 32 and bits["one format"] == 8 and bits["per layer"] < 8
    assert results["format"]["per layer, fine-tuned"] == results["format"]["per layer"]
    assert results["task"].str.contains("not SHD").all()
    assert (tmp_path / "memory.png").exists()
