import json
import subprocess
import sys
from pathlib import Path

import h5py
import nir
import numpy as np
import oracle
import pandas as pd
import pytest

import jaxsnn as snn
from jaxsnn.cli.app import main
from jaxsnn.data.input_files import InputShape, read_input_file

RANDOM = np.random.default_rng(0)
BATCH = RANDOM.random((2, 40, 6)) < 0.3
SPIKES = BATCH[0]
NET = snn.Network(
    {"out": snn.LIF(3, decay=0.8, strict=True)}, {"in": snn.Dense("input", "out", RANDOM.uniform(0, 0.5, (6, 3)))}
)
NIR = "model.nir --dt 1e-4 --input spikes.npy"
SAVED = "net.snn --input spikes.npy"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxsnn._util.startup.start", lambda: None)
    snn.save(NET, "net.snn")
    snn.to_nir(NET, 1e-4, "model.nir")
    np.save("spikes.npy", SPIKES)


@pytest.fixture
def jaxsnn(capsys):
    def run(line):
        main(line.split())
        text = capsys.readouterr().out
        return json.loads(text, parse_constant=pytest.fail) if "--json" in line else text

    return run


def spikes_in(fmt=None, net=NET, inputs=SPIKES):
    return oracle.run(net, inputs, fmt)[0]["out.spikes"]


def is_png(path):
    return Path(path).read_bytes().startswith(b"\x89PNG")


def write_events(path, times, units, labels):
    with h5py.File(path, "w") as file:
        for name, rows, dtype in ("times", times, np.float32), ("units", units, np.uint16):
            ragged = file.create_dataset(f"spikes/{name}", (len(rows),), h5py.vlen_dtype(dtype))
            for index, row in enumerate(rows):
                ragged[index] = row
        file["labels"] = labels


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxsnn", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"jax", "pandas", "matplotlib", "h5py"}
    assert all(f"  {name} " in done.stdout for name in "info run compare certify bits sweep audit export".split())  # noqa: SIM905


def test_info(jaxsnn):
    found = jaxsnn("info model.nir --dt 1e-4 --reset subtract --json")
    assert (found["neurons"], found["weights"], found["output"]) == (3, 18, "out.spikes")
    assert found["populations"]["out"]["options"]["reset"] == "subtract"
    snn.save(snn.quantize(NET, "Q4.4"), "words.snn")
    assert "as words of Q4.4" in jaxsnn("info words.snn")


def test_a_warning_is_one_line_on_stderr(capsys):
    main(["info", "model.nir", "--source", "norse", "--json"])
    out, err = capsys.readouterr()
    assert json.loads(out)["neurons"] == 3 and err.startswith("warning: ") and err.count("\n") == 1


def test_run_writes_the_output_spikes(jaxsnn):
    text = jaxsnn(f"run {NIR} --arithmetic float64 --out run.npz")
    np.testing.assert_array_equal(np.load("run.npz")["output"], spikes_in())
    assert f"decision: {spikes_in().sum(0).argmax()}" in text


def test_run_takes_a_quantized_networks_format_and_other_rules(jaxsnn):
    snn.save(snn.quantize(NET, "Q4.3"), "words.snn")
    found = jaxsnn("run words.snn --input spikes.npy --rounding even --record out.v --out run.npz --plot a.png --json")
    expected, _ = oracle.run(NET, SPIKES, snn.Fixed("Q4.3", "even"))
    np.testing.assert_array_equal(np.load("run.npz")["out.v"], expected["out.v"])
    assert found["output_counts"] == expected["out.spikes"].sum(0).tolist()
    assert is_png("a.png")


def test_run_without_input_gives_a_readouts_real_values(jaxsnn):
    snn.save(snn.Network({"out": snn.Leaky(1, decay=0.5, bias=1)}, {"in": snn.Dense("input", "out", [[1]])}), "a.snn")
    jaxsnn("run a.snn --steps 3 --format Q4.4 --out run.npz")
    assert np.load("run.npz")["output"].tolist() == [[1], [1.5], [1.75]]


def test_compare(jaxsnn):
    found = jaxsnn(f"compare {NIR} --format Q4.2 --json --plot where.png")
    reference, coarse = spikes_in(), spikes_in(snn.Fixed("Q4.2"))
    assert found["spikes_identical"] is False
    assert found["first_divergence"] == (reference != coarse).any(1).argmax()
    assert found["rate_correlation"] == pytest.approx(np.corrcoef(reference.sum(0), coarse.sum(0))[0, 1])
    assert {"counts_identical", "same_decision", "silent", "saturated", "decision_tied", "overflows"} < found.keys()
    assert is_png("where.png")


def test_compare_scores_a_labelled_h5_file(jaxsnn):
    steps, units = zip(*map(np.nonzero, BATCH), strict=True)
    right = [spikes_in(inputs=sample).sum(0).argmax() for sample in BATCH]
    write_events("data.h5", [(each + 0.5) * 1e-4 for each in steps], units, [right[0], (right[1] + 1) % 3])
    text = jaxsnn("compare model.nir --dt 1e-4 --input data.h5")
    assert "2 samples of 40 steps" in text and "50.00% against 50.00%" in text


def test_certify(jaxsnn):
    found = jaxsnn(f"certify {SAVED} --json --plot proof.png")
    assert found["certified"] is True and is_png("proof.png")
    np.testing.assert_array_equal(spikes_in(snn.Fixed(f"Q4.{found['fraction_bits']}")), spikes_in())


def test_bits(jaxsnn):
    found = jaxsnn(f"bits {SAVED} --keep spikes --json --plot bits.png")
    assert found["format"] == str(snn.find_bits(NET, SPIKES, keep="spikes").format)
    assert is_png("bits.png")


def test_sweep(jaxsnn):
    line = f"sweep {SAVED} --grid out.decay=0.5:0.9:3 --grid out.threshold=0.7,1 --format Q4.4 --out s"
    rows = jaxsnn(f"{line} --json --plot grid.png")["rows"]
    assert len(rows) == len(pd.read_csv("s/sweep.csv")) == 6 and is_png("grid.png")
    for row in rows:
        net = NET.with_params({path: row[path] for path in ("out.decay", "out.threshold")})
        assert row["spike_count"] == spikes_in(snn.Fixed("Q4.4"), net).sum()
    assert "6 configurations" in jaxsnn(line)


def test_sweep_of_the_corpus(jaxsnn):
    assert (
        jaxsnn("sweep --corpus --quick --out study --json").keys()
        <= json.loads(Path("study/summary.json").read_text()).keys()
    )


def test_audit(jaxsnn):
    epochs = np.arange(1, 13)
    pd.DataFrame({"epoch": epochs, "val_accuracy": 90, "e_rate_hz": 2 * epochs}).to_csv("history.csv", index=False)
    (run,) = jaxsnn("audit history.csv --json --plot audit.png")["runs"]
    assert (run["accuracy_stable"], run["e_rate_stable"], run["e_rate_slope"]) == (True, False, 2)
    assert is_png("audit.png")
    pd.DataFrame({"epoch": epochs, "val_accuracy": 90}).to_csv("history.csv", index=False)
    assert jaxsnn("audit history.csv --json")["runs"][0]["e_rate_stable"] is None


def test_export(jaxsnn):
    assert "hex files to chip" in jaxsnn(f"export {SAVED} --format Q4.3 --rounding even --out chip")
    np.testing.assert_array_equal(np.load("chip/words.npz")["out_spikes"], spikes_in(snn.Fixed("Q4.3", "even")))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fly", "No such command"),
        ("run net.snn --steps many", "--steps"),
        ("run", "name a MODEL"),
        ("run missing.snn --steps 1", "missing.snn"),
        ("run spikes.npy --steps 1", "not a network"),
        ("run net.snn", "pass --input"),
        (f"run {SAVED} --source norse", "--source is for .nir files"),
        (f"run {NIR} --reset soft", "snntorch-subtract"),
        (f"run {SAVED} --out spikes.npy", "would overwrite"),
        (f"run {SAVED} --rounding even", "--rounding is for fixed point"),
        (f"run {SAVED} --steps 41", "has 40 steps"),
        (f"run {SAVED} --plot raster", "--plot is raster"),
        (f"compare {SAVED} --format Q20.20", "Q20.20"),
        (f"compare {SAVED} --decision nobody", "'nobody'"),
        (f"sweep {SAVED}", "--grid"),
        (f"sweep {SAVED} --grid out.decay=1:2", "LOW:HIGH:COUNT"),
        (f"sweep {SAVED} --grid out.tau=1,2", "'out.decay'"),
        (f"sweep {SAVED} --corpus", "no MODEL"),
        (f"export {SAVED}", "--out"),
    ],
)
def test_errors_are_one_line(jaxsnn, capsys, line, message):
    with pytest.raises(SystemExit) as stop:
        jaxsnn(line)
    assert stop.value.code.startswith("error: ") and message in stop.value.code and "\n" not in stop.value.code
    assert capsys.readouterr() == ("", "")


def read(path, frame=(6,), **options):
    return read_input_file(Path(path), {"input": InputShape(frame)}, **options).arrays["input"]


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "u8", "f2", "f4", ">f8", ">i4"])
def test_any_dtype_and_order_gives_the_same_run(jaxsnn, dtype):
    np.save("spikes.npy", np.asfortranarray(SPIKES.astype(dtype)))
    assert jaxsnn(f"run {SAVED} --format Q4.3 --rounding even --json")["output_counts"] == list(
        spikes_in(snn.Fixed("Q4.3", "even")).sum(0)
    )


def test_inputs_as_users_keep_them():
    np.savez("one.npz", BATCH)
    np.savez("labelled.npz", x=BATCH, speakers=[0, 1], note="text")
    np.savez("two.npz", train=~BATCH, test=BATCH)
    np.save("torch.npy", BATCH.swapaxes(0, 1).reshape(40, 2, 2, 3))
    np.save("line.npy", SPIKES[:, 0])
    found = [read("one.npz"), read("labelled.npz"), read("two.npz", key="test")]
    for array in *found, read("torch.npy", (1, 2, 3), time_first=True):
        np.testing.assert_array_equal(array, BATCH)
    np.testing.assert_array_equal(read("one.npz", samples=1, steps=5), BATCH[:1, :5])
    assert read("line.npy", (1,)).shape == (40, 1)


def test_unclear_inputs_are_refused():
    np.savez("two.npz", train=BATCH, test=BATCH)
    np.save("turned.npy", SPIKES.T)
    np.save("ragged.npy", np.array([[1], [1, 2]], object))
    np.save("holes.npy", np.where(SPIKES, 1, np.nan))
    write_events("late.h5", [[1e5]], [[0]], [0])
    causes = {
        "two.npz": "--key",
        "turned.npy": "transposed",
        "ragged.npy": "pickled",
        "holes.npy": "finite",
        "model.nir": "is not a .npy",
        "late.h5": "check --bin-ms",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            read(name, bin_ms=0.1)


def test_a_nir_file_takes_frames_and_names_its_output(jaxsnn):
    ones = np.ones((2, 3))
    nodes = {"in": nir.Input([2, 3]), "seen": nir.IF(ones, ones / 2), "end": nir.Output([2, 3]), "aside": nir.I(ones)}
    nir.write("frames.nir", nir.NIRGraph(nodes, [("in", "seen"), ("seen", "end"), ("seen", "aside")], type_check=False))
    np.save("frames.npy", SPIKES.reshape(40, 2, 3))
    jaxsnn("run frames.nir --source nir --dt 1 --input frames.npy --out run.npz")
    np.testing.assert_array_equal(np.load("run.npz")["output"], SPIKES)


def test_another_tools_file_needs_its_source(jaxsnn):
    nir.write("sinabs.nir", nir.NIRGraph.from_list(nir.Linear(np.array([[0.5]])), nir.IF(np.ones(1), np.ones(1))))
    np.save("weak.npy", np.ones((4, 1), int))
    np.save("strong.npy", np.full((4, 1), 5))
    found = jaxsnn("run sinabs.nir --source sinabs --input weak.npy --json")
    assert (found["output_counts"], found["reading"]["source"]) == ([2], "sinabs")
    assert jaxsnn("run sinabs.nir --source sinabs --input strong.npy --json")["output_counts"][0] > 4
    for options, cause in ("", "--source"), ("--source norse", "needs --dt"):
        with pytest.raises(SystemExit, match=cause):
            jaxsnn(f"run sinabs.nir --input strong.npy {options}")


def test_only_the_first_process_of_a_job_writes_and_prints(jaxsnn, monkeypatch):
    monkeypatch.setattr("jax.distributed.is_initialized", lambda: True)
    monkeypatch.setattr("jax.process_index", lambda: 1)
    before = set(Path().iterdir())
    assert jaxsnn(f"run {SAVED} --out run.npz --plot run.png") == jaxsnn(f"export {SAVED} --out vectors") == ""
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"run {SAVED} --out .", "Is a folder"),
        (f"export {SAVED} --out net.snn", "is a file"),
        ("export net.snn --input words.npz --out .", "would overwrite"),
    ],
)
def test_an_unusable_out_is_refused_before_the_run(jaxsnn, line, message):
    np.savez("words.npz", SPIKES)
    with pytest.raises(SystemExit, match=message):
        jaxsnn(line)
