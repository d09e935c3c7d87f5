"""What release 0.3.0 stored opens whole, and the same commands still write over it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from release_0_3 import FOLDER, NET, RULES, SPIKES
from test_saved_network import same

import jaxsnn as snn
from jaxsnn.cli.app import main


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "copy"))
    monkeypatch.setattr("jaxsnn._util.startup.start", lambda: None)


def jaxsnn(line):
    main([*line.split(), "--input", "spikes.npy"])


def assert_same_arrays(name):
    np.testing.assert_equal(dict(np.load(name)), dict(np.load(FOLDER / name)))


def test_networks_open_whole():
    assert same(snn.load("plain.snn"), NET)
    assert same(snn.load("quantized.snn"), snn.quantize(NET, RULES))


def test_a_run_is_written_again_with_the_same_arrays():
    jaxsnn("run quantized.snn --record cuba.v --out run.npz --plot raster.png")
    assert_same_arrays("run.npz")
    assert np.load("run.npz")["output"].any()


@pytest.mark.parametrize("lost", [[], ["manifest.json"]])
def test_an_export_is_written_again_byte_for_byte(lost):
    for name in lost:  # as after an export that failed in 0.3.0
        Path("export", name).unlink()
    snn.export(snn.load("quantized.snn"), SPIKES, "export")
    assert_same_arrays("export/words.npz")
    new, old = (
        {path.name: path.read_text() for path in (root / "export").iterdir() if path.suffix != ".npz"}
        for root in (Path(), FOLDER)
    )
    assert new == old


def test_a_sweep_carries_on_in_its_folder(capsys):
    jaxsnn("sweep plain.snn --grid lif.decay=0.5,0.9 --out sweep")
    assert "Every row is in sweep" in capsys.readouterr().out
    assert len(Path("sweep/sweep.csv").read_text().splitlines()) == 3
