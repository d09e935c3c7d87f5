"""A small file that declares something vast is refused before any of it is built."""

import itertools
import tracemalloc

import h5py
import nir
import numpy as np
import pytest

import jaxsnn as snn


def assert_refused_cheaply(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            snn.from_nir(path, 1e-4, source="nir")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def link_to_itself(group):
    group["again"] = group


def link_to_another_file(group):
    group["elsewhere"] = h5py.ExternalLink("other.nir", "/node")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: g.create_dataset("x", (30000, 30000), "f8", chunks=(100, 100)), r"shape \(30000, 30000\)"),
        (lambda g: g.create_dataset("x", (5000, 5000), "f8"), "more than its .* bytes hold"),
        (lambda g: g.create_dataset("x", (1,), "S1000000000"), "more than its .* bytes hold"),
        (lambda g: g.create_dataset("x", (1,), "f8", maxshape=(None,), chunks=(10**8,)), "more than its .* bytes hold"),
        (lambda g: [g.create_dataset(f"x{k}", (10**5,), "f8") for k in range(500)], "more than its .* bytes hold"),
        (link_to_itself, "link in place of 'again'"),
        (link_to_another_file, "link in place of 'elsewhere'"),
    ],
)
def test_data_that_is_not_in_the_file(change, message, tmp_path):
    snn.to_nir(snn.Network({"a": snn.LIF(4)}), 1e-4, tmp_path / "a.nir")
    with h5py.File(tmp_path / "a.nir", "r+") as file:
        change(file["node/nodes/a"])
    assert_refused_cheaply(tmp_path / "a.nir", message)


@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        ([10**9], []),
        ([10**8], []),
        ([1] * 1000, []),
        ([10**6], [nir.Scale(np.ones(1))] * 50),
        ([10**6, 1], [nir.Affine(np.ones((90, 1)), np.ones(90))]),
        ([1, 300, 300], [nir.Conv2d((300, 300), np.ones((1, 1, 31, 31)), 1, 15, 1, 1, np.ones(1))] * 3),
        ([1, 3, 3], [nir.SumPool2d(1, 1, 10**4)]),
        ([4], [nir.Delay(np.full(4, 1e5))]),
    ],
)
def test_signals_layers_and_delays_that_are_too_large(shape, nodes, tmp_path):
    named = {str(k): node for k, node in enumerate([nir.Input(np.array(shape)), *nodes, nir.Output(np.array([1]))])}
    nir.write(tmp_path / "a.nir", nir.NIRGraph(named, list(itertools.pairwise(named)), type_check=False))
    assert_refused_cheaply(tmp_path / "a.nir", "the limit is")


def test_weights_that_compress_well_are_read(tmp_path):
    net = snn.Network({"a": snn.LIF(2000)}, {"in": snn.Dense("input", "a", np.zeros((2000, 2000)))})
    snn.to_nir(net, 1e-4, tmp_path / "a.nir")
    assert snn.from_nir(tmp_path / "a.nir").sizes == {"input": 2000, "a": 2000}
