"""Formats per layer, unsigned formats, and binary points outside the word."""

import json

import jax
import numpy as np
import oracle
import pytest

import jaxsnn as snn
from jaxsnn.arithmetic.formats import Format
from jaxsnn.cli.app import main

RULES = [("floor", "saturate"), ("nearest", "wrap"), ("even", "saturate"), ("zero", "wrap")]


def mixed_case(seed):
    """A network, formats of every kind that just hold it, and an input. Its numbers are tiny, usual or large."""
    r, power = np.random.default_rng(seed), (-6, 0, 9)[seed % 3]
    net = oracle.random_network(seed, 2.0**power)

    def drawn(integer_bits, signed=True):
        bits = int(r.choice([5, 7, 12, 20]))
        return f"{'' if signed else 'U'}Q{integer_bits}.{bits - integer_bits}"

    layers = {"input.state": drawn(1, signed=False)} | {f"{name}.weights": drawn(power + 2) for name in net.projections}
    for name, p in net.populations.items():
        unsigned = name == "b" or not r.integers(3)
        net = net.with_params({f"{name}.bias": abs(p.bias)} if unsigned else {})
        layers[f"{name}.state"] = drawn(power + int(r.integers(1, 3)) + (not unsigned), not unsigned)
        layers[f"{name}.coefficients"] = drawn(0, signed=False)
    inputs = r.random((12, 3)) if seed % 2 else r.random((12, 3)) < 0.5
    return net, snn.Fixed("Q8.8", *RULES[seed % 4], layers=layers), inputs


@pytest.mark.parametrize(("seed", "backend"), [(seed, ("xla", "kernel")[seed // 2 % 2]) for seed in range(8)])
def test_the_words_are_those_of_pythons_integers(seed, backend):
    net, fmt, inputs = mixed_case(seed)
    expected, overflows = oracle.run(net, inputs, fmt)
    run = snn.simulate(net, inputs, fmt, record=list(expected), mean="a.v", backend=backend)
    for path, words in expected.items():
        np.testing.assert_array_equal(run.traces[path], words, path)
    assert run.overflows == overflows
    np.testing.assert_allclose(run.means["a.v"], fmt.at("a").decode(expected["a.v"]).mean(0))


@pytest.mark.parametrize(
    ("name", "ends", "step"),
    [("UQ0.8", (0, 255 / 256), 2**-8), ("Q-2.6", (-1 / 8, 7 / 64), 2**-6), ("Q6.-2", (-32, 28), 4)],
)
def test_ranges(name, ends, step):
    fmt = Format.parse(name.lower())
    assert (str(fmt), fmt.range, fmt.resolution) == (name, ends, step)
    words, outside = fmt.encode_traced(jax.numpy.array([ends[0] - step, *ends, ends[1] + step]))
    assert words.tolist() == [fmt.low, fmt.low, fmt.high, fmt.high]
    assert outside.tolist() == [True, False, False, True]


@pytest.mark.parametrize("name", ["Q0.0", "Q-4.4", "UQ16.16", "Q-10.32"])
def test_words_that_int32_cannot_hold_are_refused(name):
    with pytest.raises(ValueError, match="is not a fixed-point format"):
        snn.Fixed(name)


@pytest.mark.parametrize("path", ["hiden.state", "n.weights", "n", "n.v"])
def test_a_format_for_nothing_is_refused(path):
    with pytest.raises(ValueError, match=f"'{path}'"):
        snn.simulate(snn.Network({"n": snn.LIF(1)}), None, snn.Fixed("Q8.8", layers={path: "Q4.4"}), steps=1)


def cast_network(seed=0):
    r = np.random.default_rng(seed)
    populations = {"a": snn.Leaky(3, decay=0.6), "b": snn.LIF(4, decay=0.7), "out": snn.Leaky(2, decay=0.5)}
    projections = {
        "in": snn.Dense("input", "a", r.uniform(0, 0.2, (3, 3))),
        "mid": snn.Dense("a", "b", r.uniform(0, 0.9, (3, 4))),
        "read": snn.Dense("b", "out", r.uniform(-0.9, 0.9, (4, 2))),
    }
    layers = {"a.state": "UQ1.10", "b.state": "Q4.12", "out.state": "Q4.7", "in.weights": "UQ-2.8"}
    fmt = snn.Fixed("Q8.16", "nearest", layers=layers | {"b.coefficients": "UQ0.9"})
    return snn.Network(populations, projections), fmt, r.random((200, 10, 3)) < 0.5


def test_aware_runs_the_same_words_and_has_gradients():
    net, fmt, inputs = cast_network()

    def total(params):
        run = snn.simulate(net.with_params(params), inputs[:8], snn.Aware(fmt), record="out.v")
        return run.traces["out.v"].sum(), run.traces["out.v"]

    gradients, trace = jax.jit(jax.grad(total, has_aux=True))({"in.weights": net.params()["in.weights"]})
    words = snn.simulate(net, inputs[:8], fmt, record="out.v").traces["out.v"]
    np.testing.assert_array_equal(trace, words / 2**7)
    assert np.all(gradients["in.weights"] != 0)


def test_the_certificate_holds_across_casts():
    net, fmt, inputs = cast_network()
    proof, report = snn.certify(net, inputs, fmt).samples, snn.compare(net, inputs, fmt)
    assert 20 < proof["certified"].sum() <= report.spikes_identical.sum() < 200
    assert (report.spikes_identical & (report.overflows == 0))[proof["certified"]].all()
    assert report.same_decision[proof["decision_certified"]].all()


def test_the_certificate_sees_an_unsigned_state_go_below_zero():
    net = snn.Network({"n": snn.LIF(1)}, {"in": snn.Dense("input", "n", [[-0.25]])})
    failure = snn.certify(net, np.arange(4)[:, None] == 2, snn.Fixed("UQ2.8", weights="Q1.3")).failure
    assert (failure.step, failure.reason) == (2, "overflow")


def test_clip_uses_each_layers_range():
    net, fmt, _ = cast_network()
    clipped = snn.clip(net.with_params({"in.weights": 3.0, "a.bias": -1.0, "b.bias": -1.0}), fmt).params()
    assert (clipped["in.weights"].max(), clipped["a.bias"], clipped["b.bias"]) == (63 / 256, 0, -1)


def test_files_and_the_command_keep_the_formats(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    net, fmt, inputs = cast_network()
    versions = []
    for each in "Q8.8", snn.Fixed("Q8.8", coefficients="UQ0.8"), fmt:
        snn.save(snn.quantize(net, each), "words.snn")
        versions.append(json.loads(np.load("words.snn")["manifest"].item())["version"])
    assert versions == [1, 2, 2]
    assert snn.load("words.snn").encoding == fmt
    words = oracle.run(net, inputs[0], fmt)[0]["out.v"]

    np.save("x.npy", inputs[0])
    snn.save(net, "plain.snn")
    options = ["--format", "Q8.16", "--rounding", "nearest", *(f"--layer={path}={own}" for path, own in fmt.layers)]
    for model in ["words.snn"], ["plain.snn", *options]:
        main(["run", *model, "--input", "x.npy", "--out", "run.npz"])
        np.testing.assert_array_equal(np.load("run.npz")["output"], words / 2**7)

    manifest = snn.export(net, inputs[0], "export", fmt)
    np.testing.assert_array_equal(np.load("export/words.npz")["out_v"], words)
    layout = manifest["arrays"]["in_weights"]
    assert (layout["bits"], layout["fraction_bits"], layout["signed"]) == (6, 8, False)
    assert (manifest["version"], manifest["populations"]["a"]["state"]) == (2, "UQ1.10")
