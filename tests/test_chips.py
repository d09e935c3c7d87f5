"""Every word of the chips equals the vendor's."""

import chip_oracles as oracles
import jax
import numpy as np
import pytest

import jaxsnn as snn
from jaxsnn.chips import Xylo, loihi_network, xylo_network

BACKENDS = ["xla", "kernel"]


def reference(data_dir, name):
    if not (path := data_dir / "chips" / f"{name}.npz").exists():
        pytest.skip(f"{path} is missing")
    words = dict(np.load(path))
    expected = {key.removeprefix("expected_"): words.pop(key) for key in list(words) if key.startswith("expected_")}
    return words, words.pop("input"), expected


def assert_traces(net, raster, expected, **options):
    run = snn.simulate(net, raster, record=expected, **options)
    for path, trace in expected.items():
        np.testing.assert_array_equal(run.traces[path], trace, path)
    for name, counts in run.counts.items():
        np.testing.assert_array_equal(counts, expected[f"{name}.spikes"].sum(0))
    return run


def counts(seed, steps, channels, most):
    random = np.random.default_rng(seed)
    return (random.integers(1, most + 1, (steps, channels)) * (random.random((steps, channels)) < 0.4)).astype(np.uint8)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", ["plain", "multispike", "alias", "saturating"])
def test_xylo_gives_the_reference_runs(data_dir, case, backend):
    words, raster, expected = reference(data_dir, f"xylo_{case}")
    expected["i"], expected["i2"] = np.moveaxis(expected["i"], -1, 0)
    expected = {path: expected[name] for name, path in oracles.XYLO_PATHS.items()}
    if (case, backend) == ("alias", "kernel"):
        with pytest.raises(ValueError, match="backend='kernel' can't run this"):
            snn.simulate(xylo_network(**words), raster, backend=backend)
    else:
        assert_traces(xylo_network(**words), raster, expected, backend=backend)


@pytest.mark.parametrize(
    ("case", "backend"),
    [("plain", "kernel"), ("mantissa", "xla"), ("delays", "xla"), ("saturating", "xla"), ("saturating", "kernel")],
)
def test_loihi_gives_the_reference_runs(data_dir, case, backend):
    words, raster, expected = reference(data_dir, f"loihi_{case}")
    expected = {"hidden.i": expected["u"], "hidden.v": expected["v"], "hidden.spikes": expected["spikes"]}
    run = assert_traces(loihi_network(**words), raster, expected, backend=backend)
    assert (run.overflows > 0) == (case == "saturating")


def test_loihi_gives_the_recording_from_silicon(data_dir):
    words, raster, expected = reference(data_dir, "silicon_loihi1")
    net = loihi_network(w_in=words["w_hidden"], **{name: words[name] for name in ("w_out", "du", "dv", "vth")})
    traces = snn.simulate(net, raster, record=["hidden.spikes", "hidden.v", "out.spikes", "out.v"]).traces
    for name in "hidden", "out":
        np.testing.assert_array_equal(traces[f"{name}.spikes"], expected[f"{name}_spikes"])
    for probe, name, neuron in ("hidden_v23", "hidden", 23), ("hidden_v24", "hidden", 24), ("out_v", "out", 0):
        read = np.where(traces[f"{name}.spikes"], 128, traces[f"{name}.v"])[:, neuron]
        np.testing.assert_array_equal(read, words[f"probe_{probe}"])


@pytest.mark.parametrize(("backend", "seeds"), [("xla", 12), ("kernel", 12), ("emulated", 2)])
def test_xylo_equals_the_integer_oracle(backend, seeds):
    overflows = 0
    for seed in range(seeds):
        words, raster = oracles.random_xylo(seed), counts(seed, 40, 5, 24)
        overflows += assert_traces(
            xylo_network(**words), raster, oracles.xylo(words, raster), backend=backend
        ).overflows
    assert overflows


@pytest.mark.parametrize("seed", range(2))
def test_aliases_equal_the_integer_oracle(seed):
    words, raster = oracles.random_xylo(seed, aliases=True), counts(seed, 40, 5, 24)
    assert_traces(xylo_network(**words), raster, oracles.xylo(words, raster))


@pytest.mark.parametrize("seed", range(4))
def test_loihi_equals_the_integer_oracle(seed):
    words, raster = oracles.random_loihi(seed), counts(seed, 40, 5, 3)
    assert_traces(loihi_network(**words), raster, oracles.loihi(words, raster), backend=BACKENDS[seed // 2])


def test_xylo_and_its_export_equal_xylosim():
    pytest.importorskip("xylosim")
    for seed in range(14):
        net, raster = xylo_network(**oracles.random_xylo(seed, aliases=seed >= 12)), counts(seed, 40, 5, 24)
        assert_traces(net, raster, oracles.xylosim(Xylo().words(net), raster), backend="xla")


def test_the_order_of_sources_matters_and_the_plain_sum_is_taken_only_where_it_is_the_same():
    neurons = {
        "dash_mem": 0,
        "dash_syn": 8,
        "threshold": 32767,
        "dash_mem_out": 0,
        "dash_syn_out": 1,
        "threshold_out": 1,
    }
    net = xylo_network(w_in=[[127], [-127]], shift_in=7, w_out=[[1]], **neurons)
    # 3 × 16,256 saturates at 32,767 before as much is taken off: −16,001, which then loses −63.
    assert snn.simulate(net, [[3, 3]], record="hidden.i").traces["hidden.i"].item() == -15938
    saturates = {p.target: p.wiring.may_saturate for p in Xylo().adapt(net).projections.values()}
    assert saturates == {"hidden": True, "out": False}


def test_a_run_in_pieces_under_jit_and_as_events_is_the_same():
    net, raster = xylo_network(**oracles.random_xylo(1)), counts(1, 40, 5, 24)
    whole = snn.simulate(net, raster, record="hidden.spikes")
    spikes = whole.traces["hidden.spikes"]
    assert spikes.max() > 1
    first = snn.simulate(net, raster[:20])
    rest = jax.jit(lambda net, state: snn.simulate(net, raster[20:], state=state, record="hidden.spikes"))(
        net, first.state
    )
    np.testing.assert_array_equal(rest.traces["hidden.spikes"], spikes[20:])
    listed = snn.simulate(net, raster, record=snn.Record("hidden.spikes", form="events"))
    np.testing.assert_array_equal(listed.traces["hidden.spikes"].to_dense(), spikes)
    assert snn.fingerprint(listed) == snn.fingerprint(whole)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"threshold": 0}, "threshold is 0.0; expected a whole number from 1 to 32,767"),
        ({"dash_mem": 16}, "dash_mem is 16; expected a whole number from 0 to 15"),
        ({"w_out": np.full((9, 3), 128)}, "is 128.0; expected a whole number from -128 to 127"),
        ({"shift_in": 8}, "from 0 to 7"),
        ({"alias": [9] * 9}, "each from -1 to 8"),
    ],
)
def test_words_out_of_range_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        xylo_network(**oracles.random_xylo(0) | change)


def test_a_chips_network_refuses_other_arithmetics_and_real_inputs():
    net = xylo_network(**oracles.random_xylo(0))
    with pytest.raises(ValueError, match="has the words of xylo, and can't run in float32"):
        snn.simulate(net, counts(0, 4, 5, 1), "float32")
    with pytest.raises(ValueError, match="has real values, and xylo takes spikes"):
        snn.simulate(net, np.full((4, 5), 0.5))
    with pytest.raises(ValueError, match=r"2 currents in a neuron \(at most 1\)"):
        snn.simulate(net, counts(0, 4, 5, 1), "xylo-imu")
