"""Nothing that jaxsnn writes loses a user's file, or an earlier result."""

import csv
import errno
import importlib
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from matplotlib.figure import Figure
from test_cli import NET, SAVED, SPIKES, files, jaxsnn  # noqa: F401

import jaxsnn as snn
from jaxsnn._util.results import write_figure, write_table
from jaxsnn.io.hardware.folder import ExportFolder

# ruff: noqa: F811

SWEEP = f"sweep {SAVED} --grid out.decay=0.5,0.9"


def contents(folder="."):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write_users_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, output=SPIKES)
    elif path.suffix in (".png", ".jpg", ".pdf", ".svg"):
        Figure((1, 1)).savefig(path)
    else:
        path.write_text({".json": '{"settings": {"grid": 1}}', ".csv": "seed,epoch\n1,2\n"}.get(path.suffix, "0f\n"))


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"run {SAVED} --out u/a.npz", "a.npz"),
        (f"run {SAVED} --out u/notes.txt", "notes.txt"),
        *((f"compare {SAVED} --plot u/a.{kind}", f"a.{kind}") for kind in ("png", "jpg", "pdf", "svg")),
        *((f"{SWEEP} --out u", name) for name in ("sweep.csv", "summary.json")),
        *(("sweep --corpus --out u", name) for name in ("configurations.csv", "summary.json", "maps.png")),
        *((f"export {SAVED} --out u", name) for name in ("manifest.json", "words.npz", "in_weights.hex", "out_v.hex")),
    ],
)
def test_a_users_file_is_refused_before_the_work(jaxsnn, monkeypatch, line, name):
    monkeypatch.setattr("jaxsnn.drivers.host.drive", lambda *_, **__: pytest.fail("the work began"))
    write_users_file(Path("u", name))
    before = contents()
    with pytest.raises(SystemExit, match=f"u.{name} is not recognised.*left alone"):
        jaxsnn(line)
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "name"), [(SWEEP, "sweep.csv"), (f"export {SAVED}", "out_v.hex"), (f"export {SAVED}", "words.npz")]
)
def test_a_users_file_is_safe_among_earlier_output(jaxsnn, line, name):
    assert jaxsnn(f"{line} --out u") == jaxsnn(f"{line} --out u")
    write_users_file(Path("u", name))
    before = contents()
    with pytest.raises(SystemExit, match="left alone"):
        jaxsnn(f"{line} --out u")
    assert contents() == before


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.pdf", "a.SVG"])
def test_a_plot_replaces_an_earlier_plot_and_a_run_an_empty_file(jaxsnn, name):
    write_figure(Path(name), Figure((1, 1)))
    blank = Path(name).stat().st_size
    Path("run.npz").touch()
    jaxsnn(f"run {SAVED} --plot {name} --out run.npz")
    assert Path(name).stat().st_size > blank and np.load("run.npz")["output"].shape == (40, 3)


class Passed(Exception):
    pass


@pytest.mark.parametrize(
    ("name", "results"),
    [
        ("coba_ping", "coba_ping/ping"),
        ("connectome_scale", "connectome_scale/partial"),
        ("convergence_audit", "convergence_audit"),
        ("margin_study", "margin_study"),
        ("ping_fixed_point", "ping_fixed_point"),
        ("spoken_digits", "spoken_digits"),
        ("unseen_speakers", "unseen_speakers"),
    ],
)
def test_an_experiment_knows_its_published_results_from_a_users_files(monkeypatch, name, results):
    experiment = importlib.import_module(name)
    check = experiment.check_results_folder

    def check_and_stop(*args):
        check(*args)
        raise Passed

    monkeypatch.setattr(experiment, "check_results_folder", check_and_stop)
    out = Path(shutil.copytree(ROOT / "results" / results, "out"))
    with pytest.raises(Passed):
        experiment.main(out=out, quick=True)
    for path in [*out.glob("*.csv"), *out.glob("[a-z]*.png"), out / "summary.json"]:
        published = path.read_bytes()
        write_users_file(path)
        with pytest.raises(ValueError, match=f"{path.name} is not recognised"):
            experiment.main(out=out, quick=True)
        path.write_bytes(published)


def test_an_export_that_fails_or_is_killed_at_any_rename_loses_nothing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    snn.export(NET, SPIKES, "chip", "Q8.8")
    Path("chip/bench.v").write_text("mine")
    before, replace = contents("chip"), os.replace
    for failing in itertools.count():
        calls = itertools.count()

        def fail_once(source, target, failing=failing, calls=calls):
            if next(calls) == failing:
                shutil.copytree("chip", f"killed{failing}")  # what a kill at this moment would leave
                raise OSError(errno.ENOSPC, "full", str(source))
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", fail_once)
            try:
                manifest = snn.export(NET, SPIKES * 0.5, "chip", "Q4.4")
                break
            except OSError as error:
                assert "No space left" in str(error) and ".jaxsnn" not in str(error)
        assert contents("chip") == before
        killed = Path(f"killed{failing}")
        assert before.items() <= contents(killed).items() or not (killed / "manifest.json").exists()
        with ExportFolder(killed).claimed():
            pass
        assert contents(killed) == before
    assert failing > 3 * len(manifest["arrays"])
    hex_files = [layout["file"] for layout in manifest["arrays"].values()]
    assert {path.name for path in Path("chip").iterdir()} == {*hex_files, "bench.v", "manifest.json", "words.npz"}


def test_two_exports_do_not_share_a_folder():
    with ExportFolder(Path("chip")).claimed(), pytest.raises(ValueError, match="another run"):
        snn.export(NET, SPIKES, "chip", "Q8.8")


WRITERS = {
    "save": lambda path: snn.save(NET, path),
    "table": lambda path: write_table(path, pd.DataFrame({"x": range(100)})),
    "figure": lambda path: write_figure(path, Figure((1, 1))),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_errors_of_the_disk_name_the_file(write):
    resource = pytest.importorskip("resource")
    Path("folder.png").mkdir()
    for path, cause in (Path("folder.png"), "Is a folder"), (Path("net.snn/a/b.png"), "net.snn is a file"):
        with pytest.raises(OSError, match=cause) as raised:
            write(path)
        assert raised.value.filename == str(path)
    write(path := Path("x" * 250 + ".png"))
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as raised:
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
        try:
            write(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(path))
    assert contents() == before


def test_no_text_reaches_a_table_as_a_formula():
    names = ["=1+1", "+a", "-b", "@c", " =d", "e;=f", "plain-g"]
    safe = ["'=1+1", "'+a", "'-b", "'@c", "' =d", "e;'=f", "plain-g"]
    columns = {"=a": names, "b": pd.Categorical(names), 3: list(map(Path, names)), "mixed": [*names[:-1], -2]}
    write_table(Path("a.csv"), pd.DataFrame(columns | {"float": -1.5, "int": -3, "flag": True}, index=names))
    header, *rows = csv.reader(Path("a.csv").read_text().splitlines())
    assert header == ["'=a", "b", "3", "mixed", "float", "int", "flag"]
    assert rows == [[x, x, x, y, "-1.5", "-3", "True"] for x, y in zip(safe, [*safe[:-1], "-2"], strict=True)]


def test_a_populations_name_is_no_formula_in_a_sweep(jaxsnn):
    snn.save(snn.Network({"=1+1": snn.LIF(3)}, {"in": snn.Dense("input", "=1+1", np.ones((6, 3)))}), "a.snn")
    jaxsnn("sweep a.snn --input spikes.npy --grid =1+1.bias=-0.5,0.5 --out s")
    assert Path("s/sweep.csv").read_text().startswith("'=1+1.bias,")
    assert pd.read_csv("s/sweep.csv").iloc[:, 0].tolist() == [-0.5, 0.5]
