import gzip
import zipfile
from fractions import Fraction

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsnn.data import load_shd, read_shd


def write_shd(path, times, units, labels=None):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, rows, dtype in (("times", times, np.float16), ("units", units, np.uint16)):
            ragged = file.create_dataset(f"spikes/{name}", len(rows), h5py.vlen_dtype(dtype))
            for sample, row in enumerate(rows):
                ragged[sample] = np.array(row, dtype)
        file["labels"] = np.arange(len(times), dtype=np.uint16) if labels is None else labels
    return path


def test_each_packing_reads_alike_and_the_stand_in_only_when_asked(tmp_path):
    plain = write_shd(tmp_path / "plain.h5", [[0.0, 1.25], []], [[3, 699], []])
    for folder in ("shd", "spoken_digits"):
        (tmp_path / folder).mkdir()
    (tmp_path / "spoken_digits/digits_test.h5.gz").write_bytes(gzip.compress(plain.read_bytes()))
    with pytest.raises(FileNotFoundError, match="shd_test"):
        load_shd("test", tmp_path)
    with zipfile.ZipFile(tmp_path / "shd/shd_test.h5.zip", "w") as archive:
        archive.write(plain, "shd_test.h5")
    real, stand_in = load_shd("test", tmp_path), load_shd("test", tmp_path, stand_in=True)
    assert "not SHD" in stand_in.description and "not SHD" not in real.description
    for samples in (read_shd(plain), real, stand_in):
        assert np.argwhere(samples.binned()).tolist() == [[0, 0, 3], [0, 89, 699]]
        assert (samples.labels.tolist(), samples.class_names) == ([0, 1], ("0", "1"))
        assert samples.times[0][1] * 1e6 == 1_250_000  # infinite in float16


EVENTS = st.lists(st.tuples(st.floats(0, 1.375, width=16), st.integers(0, 3)), max_size=20)


@settings(max_examples=30)
@given(st.lists(EVENTS, min_size=1, max_size=3), st.sampled_from([14, 25, 125]))
def test_binning_against_exact_fractions(tmp_path_factory, samples, bin_ms):
    times, units = ([[event[part] for event in events] for events in samples] for part in (0, 1))
    path = write_shd(tmp_path_factory.getbasetemp() / "random.h5", times, units)
    expected = np.zeros((len(samples), 100, 4), int)
    for sample, events in enumerate(samples):
        for time, unit in events:
            expected[sample, Fraction(time) * 1000 // bin_ms, unit] += 1
    assert np.array_equal(read_shd(path, channels=4).binned(bin_ms=bin_ms), expected)


def test_counts_widen_and_late_events_need_a_decision(tmp_path):
    path = write_shd(tmp_path / "a.h5", [[0.125, 0.25], [0.0] * 300], [[0, 0], [0] * 300])
    samples = read_shd(path, channels=1)
    with pytest.raises(ValueError, match=r"sample 0 has events after.*Use 3 bins"):
        samples.binned(2, 125)
    assert samples.binned(2, 125, late="last")[..., 0].tolist() == [[0, 2], [300, 0]]
    assert samples.binned(2, 125, late="drop")[..., 0].tolist() == [[0, 1], [300, 0]]
    for options, cause in (
        ({"bins": 10**12}, "limit"),
        ({"bin_ms": 0}, "positive"),
        ({"late": "keep"}, "drop"),
    ):
        with pytest.raises(ValueError, match=cause):
            samples.binned(**options)


@pytest.mark.parametrize(
    ("times", "units", "labels", "cause"),
    [
        ([[0.1]], [[700]], None, "unit 700, expected 0 to 699"),
        ([[-0.5]], [[1]], None, "at -0.5 s"),
        ([[np.nan]], [[1]], None, "at nan s"),
        ([[0.1, 0.2]], [[1]], None, "equal lists"),
        ([[0.1]], [[1]], [0, 1], "equally many"),
        ([[0.1]], [[1]], [-1], "labels -1"),
    ],
)
def test_bad_samples_are_refused(tmp_path, times, units, labels, cause):
    with pytest.raises(ValueError, match=cause):
        read_shd(write_shd(tmp_path / "a.h5", times, units, labels))


def test_other_and_truncated_files_are_refused(tmp_path):
    path = write_shd(tmp_path / "a.h5", [[0.1]], [[1]])
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="truncated"):
        read_shd(path)
    h5py.File(path, "w").close()
    with pytest.raises(ValueError, match="no spikes/times"):
        read_shd(path)


def test_the_real_stand_in_keeps_every_event(data_dir):
    samples = load_shd("test", data_dir, stand_in=True)
    counts = samples.binned()
    assert (counts.shape, counts.dtype, samples.class_names[7]) == ((750, 100, 700), np.uint8, "seven")
    assert counts.sum((1, 2)).tolist() == [len(units) for units in samples.units]
