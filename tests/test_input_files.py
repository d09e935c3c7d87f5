"""The command's input files: tonic's frames and events, labels, and files that declare a vast size."""

import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from test_cli import BATCH, SPIKES, files, jaxsnn, read, spikes_in, write_events  # noqa: F401
from test_saved_network import rewrite

import jaxsnn as snn
from jaxsnn.data.input_files import InputShape, read_input_file

# ruff: noqa: F811

FRAMES = np.random.default_rng(0).poisson(0.7, (9, 2, 3, 5)).astype(np.int16)  # [steps, polarities, y, x]
FLAT = FRAMES.reshape(9, 30)
RIGHT = np.array([spikes_in(inputs=sample).sum(0).argmax() for sample in BATCH])


def events_of(frames, fields="x:i8 y:i8 t:i8 p:i8", bin_us=1000):
    """Events on the first and on the last microsecond of their bins, in turn."""
    step, p, y, x = np.repeat(np.argwhere(frames), frames[frames > 0], axis=0).T
    values = {"t": step * bin_us + np.arange(len(x)) % 2 * (bin_us - 1), "x": x, "y": y, "p": p}
    dtype = [tuple(field.split(":")) for field in fields.split()]
    return np.array(list(zip(*(values[name] for name, _ in dtype), strict=True)), dtype)


def read_back(array, frame, **options):
    np.save("a.npy", array)
    return read("a.npy", frame, **options)


@pytest.mark.parametrize("step", [(1, 30), (2, 15), (2, 3, 5), (1, 6, 5), (1, 1, 30)])
def test_frames_are_steps_of_one_sample_or_of_a_batch(step):
    one, batch = FLAT.reshape(9, *step), np.stack([FLAT, FLAT[::-1], FLAT])
    for frame in (30,), step:
        np.testing.assert_array_equal(read_back(one, frame), FLAT, strict=True)
        frames = batch.reshape(3, 9, *step)
        np.testing.assert_array_equal(read_back(frames, frame), batch)
        np.testing.assert_array_equal(read_back(frames.swapaxes(0, 1), frame, time_first=True), batch)


def test_frames_in_another_order_are_refused():
    for array, frame in (FRAMES.transpose(0, 2, 3, 1), (30,)), (FRAMES.swapaxes(2, 3), (2, 3, 5)):
        with pytest.raises(ValueError, match="or frames of"):
            read_back(array, frame)


def test_a_label_for_each_makes_samples_of_one_step():
    np.savez("a.npz", x=FLAT[:, None], labels=np.arange(9))
    assert read("a.npz", (30,)).shape == (9, 1, 30)


@pytest.mark.parametrize("fields", ["x:i2 y:i2 p:? t:i8", "t:u8 x:u1 y:u1 p:u1", "p:f4 t:f4 y:f4 x:>i4"])
@pytest.mark.parametrize(("bin_ms", "bin_us"), [(1, 1000), (1000 * 1e-4, 100), (1.1, 1100), (1000 * 7e-5, 70)])
def test_events_are_counted_as_tonics_frames(fields, bin_ms, bin_us):
    for frame in (30,), (2, 3, 5):
        np.testing.assert_array_equal(read_back(events_of(FRAMES, fields, bin_us)[::-1], frame, bin_ms=bin_ms), FLAT)


def test_events_as_users_keep_them():
    events = events_of(FRAMES)
    np.savez("records.npz", recording=events, labels=2)
    np.savez("fields.npz", t=events["t"], x=events["x"], y=events["y"], p=2 * events["p"] - 1)
    for name in "records.npz", "fields.npz":
        np.testing.assert_array_equal(read(name, (30,), bin_ms=1), FLAT)
    np.testing.assert_array_equal(read("fields.npz", (30,), bin_ms=1, steps=4), FLAT[:4])
    np.testing.assert_array_equal(read_back(np.stack([events] * 2), (30,), bin_ms=1), [FLAT] * 2)
    for shape in (9, 1, 1, 30), (9, 2, 1, 15):
        line = events_of(FRAMES.reshape(shape), "t:i8 x:i8 p:i8")
        line["p"] |= shape[1] == 1  # as in tonic's SHD
        np.testing.assert_array_equal(read_back(line, (30,), bin_ms=1), FLAT)


def test_a_sensor_that_the_events_leave_open_must_be_named(jaxsnn):
    corner = np.zeros((4, 2, 4, 6), int)
    corner[:, :, :2, :2] = 1
    with pytest.raises(ValueError, match=r"several sensors.*--sensor"):
        read_back(events_of(corner), (48,), bin_ms=1)
    np.testing.assert_array_equal(read("a.npy", (48,), bin_ms=1, sensor="6,4,2"), corner.reshape(4, 48))
    np.save("a.npy", events_of(SPIKES.reshape(40, 2, 3, 1).astype(int)))
    found = jaxsnn("run net.snn --input a.npy --bin-ms 1 --sensor 1,3,2 --steps 40 --format float64 --json")
    assert found["output_counts"] == spikes_in().sum(0).tolist()


@pytest.mark.parametrize(
    ("field", "change", "cause"),
    [
        ("t", lambda t: t / 1e6, "expected µs"),
        ("t", lambda t: t - 5, "a time from 0"),
        ("t", lambda t: t + 1.7e15, "start from 0"),
        ("x", lambda x: x + 1, "need a sensor of"),
        ("y", lambda y: y - 1, "whole number"),
        ("p", lambda p: p + 1, "polarity"),
    ],
)
def test_events_that_do_not_fit_are_refused(field, change, cause):
    events = events_of(FRAMES, "x:i8 y:i8 t:f8 p:i8")
    events[field] = change(events[field])
    with pytest.raises(ValueError, match=cause):
        read_back(events, (2, 3, 5), bin_ms=1)


@pytest.mark.parametrize("labels", [RIGHT, RIGHT[:, None], RIGHT.astype(float), np.eye(3)[RIGHT]])
def test_labels_as_users_keep_them(jaxsnn, labels):
    np.savez("a.npz", x=BATCH.swapaxes(0, 1), labels=labels)
    assert jaxsnn("run net.snn --input a.npz --time-first --samples 1 --json")["accuracy"] == 100


def test_one_samples_label_and_labels_by_another_name(jaxsnn):
    np.savez("a.npz", x=SPIKES, labels=RIGHT[0])
    assert jaxsnn("compare net.snn --input a.npz --json")["accuracy_float64"] == 100
    np.savez("a.npz", x=BATCH, y=[RIGHT[0], (RIGHT[1] + 1) % 3])
    assert jaxsnn("run net.snn --input a.npz --labels y --json")["accuracy"] == 50
    with pytest.warns(UserWarning, match="--labels y"):
        assert read_input_file(Path("a.npz"), {"input": InputShape((6,))}).labels is None


@pytest.mark.parametrize(
    ("x", "labels", "line", "cause"),
    [
        (BATCH.swapaxes(0, 1), RIGHT, "run", "40 samples of 2 steps.*pass --time-first"),
        (BATCH, RIGHT, "certify --time-first", "leave out --time-first"),
        (BATCH, [0, 1, 2], "compare --samples 2", "one for each sample"),
        (BATCH, np.ones((2, 3)), "run", "one for each sample"),
        (SPIKES, RIGHT, "run", "1 sample of 40 steps"),
        (BATCH, [0, 3], "run", "label 3; expected a neuron of out.spikes, from 0 to 2"),
        (BATCH, [0, 0.5], "compare", "label 0.5"),
        (BATCH, ["cat", "dog"], "run", "label 'cat'"),
    ],
)
def test_labels_that_do_not_match_are_errors(jaxsnn, x, labels, line, cause):
    np.savez("a.npz", x=x, labels=labels)
    with pytest.raises(SystemExit, match=cause):
        jaxsnn(f"{line} net.snn --input a.npz")
    assert "accuracy" not in jaxsnn("run net.snn --input a.npz --labels none --json")


def header(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "|b1", "fortran_order": False, "shape": shape})
    return stream.getvalue()


def assert_refused_cheaply(open_file, cause):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=cause):
            open_file()
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_arrays_that_are_declared_but_absent_are_refused():
    Path("a.npy").write_bytes(header((10**9, 6)) + bytes(60))
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.write("a.npy")
    for name in "a.npy", "a.npz":
        assert_refused_cheaply(lambda name=name: read(name), f"{name} is damaged.*has only 60 bytes")


def test_a_zip_bomb_is_refused_but_sparse_spikes_are_not():
    np.savez_compressed("a.npz", np.zeros((12_000_000, 6), bool))
    assert_refused_cheaply(lambda: snn.load("a.npz"), "past the limit")
    assert read("a.npz", steps=5).shape == (5, 6)
    with zipfile.ZipFile("b.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header((10**9, 6)))
        archive.infolist()[0].file_size += 6 * 10**9
    assert_refused_cheaply(lambda: read("b.npz"), "past the limit")


@pytest.mark.parametrize("name", ["spikes/times", "labels", "extra/keys", "extra/speaker"])
def test_data_sets_that_were_never_written_are_refused(name):
    write_events("a.h5", [[0.1]], [[0]], [0])
    with h5py.File("a.h5", "r+") as file:
        file.pop(name, None)
        file.create_dataset(name, (10**9,), h5py.vlen_dtype("f4") if "times" in name else "u1", chunks=(100,))
    assert_refused_cheaply(lambda: read("a.h5", bin_ms=1), "past the limit")


@pytest.mark.parametrize(("time", "label", "cause"), [(1e5, 0, "start from 0"), (0.1, 2 * 10**9, "0 to 999999")])
def test_one_vast_time_or_label_is_refused(time, label, cause):
    write_events("a.h5", [[time]], [[0]], [label])
    assert_refused_cheaply(lambda: read("a.h5", bin_ms=1), cause)


def test_a_vast_network_is_refused_but_a_large_one_opens():
    path, edge = Path("a.snn"), {"in": snn.Sparse("input", "out", [0], [0], 1.0)}
    net = snn.Network({"out": snn.LIF(20_000_000)}, edge)
    snn.save(net, path)
    assert snn.load(path).sizes["out"] == 20_000_000
    manifest = json.loads(np.load(path)["manifest"].item())
    manifest["populations"]["out"]["arguments"]["size"] = 2 * 10**9
    twice = dict.fromkeys(["in", "again"], manifest["projections"]["in"])
    changes = [{"populations": manifest["populations"]}, {"inputs": {"input": 10**9}}, {"projections": twice}]
    for change in changes:
        snn.save(net, path)
        rewrite(path, **change)
        assert_refused_cheaply(lambda: snn.load(path), "past the limit|damaged")
