"""Sweep folders and checkpoints that jaxsnn 0.3.0 wrote carry on."""

import json
import shutil

import pandas as pd
import pytest
import version_1_task as task
from conftest import ROOT

import jaxsnn as snn
from jaxsnn import train


@pytest.fixture
def runs(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/version_1_runs", tmp_path / "runs")


@pytest.mark.parametrize(("name", "sweep"), [("sweep", task.sweep), ("built_ins", task.sweep_built_ins)])
def test_a_sweep_keeps_its_tiles_and_equals_a_fresh_one(runs, name, sweep):
    written = {path: path.stat().st_mtime_ns for path in (runs / name).glob("tile-*")}
    resumed = sweep(runs / name)
    assert json.loads((runs / name / "sweep.json").read_text())["version"] == 2
    assert resumed.filter(like="reference_rate_").size
    written |= {path: path.stat().st_mtime_ns for path in (runs / name).glob("added-*")}
    for table in sweep(runs / name), sweep(None):
        pd.testing.assert_frame_equal(resumed, table)
    assert written and written == {path: path.stat().st_mtime_ns for path in written}


def test_a_checkpoint_carries_on_as_an_unbroken_run(runs):
    first = train.read_checkpoint(runs / "fit").history
    resumed = task.fit(runs / "fit", 2)
    assert resumed.rows[:1] == first and train.read_checkpoint(runs / "fit").version == 2
    pd.testing.assert_frame_equal(resumed.history, task.fit(None, 2).history, rtol=1e-4)
    assert task.fit(runs / "fit", 2).rows == resumed.rows


def test_a_quantisation_aware_checkpoint_opens_in_its_own_format_only(runs):
    with pytest.raises(ValueError, match=r"\(arithmetic\)"):
        task.fit(runs / "aware", 1, arithmetic=snn.Aware("Q8.9", train.Arctan()))
    run = task.fit(runs / "aware", 1, arithmetic=snn.Aware("Q8.8", train.Arctan()))
    assert run.rows == train.read_checkpoint(runs / "aware").history


def test_an_edited_neuron_is_found_by_rerunning(runs):
    with pytest.raises(ValueError, match="of your own"):
        task.sweep(runs / "sweep", gain=0.3)
    assert json.loads((runs / "sweep/sweep.json").read_text())["version"] == 1
    with pytest.raises(ValueError, match="another val_loss"):
        task.fit(runs / "fit", 2, gain=0.3)
