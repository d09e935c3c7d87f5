"""The conductance neuron and the COBA and PING networks, against the study's equations written out plainly."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import lax

import jaxsnn as snn
from jaxsnn import train
from jaxsnn.spectra import gamma_peak, population_spectrum
from jaxsnn.train import mnist_study

DT, BETA = 0.1, np.exp(-0.1 / 2)
E, I, BATCH, STEPS = 12, 4, 2, 300  # noqa: E741


def study_step(xp, spike, damp, w, state, x):
    """One step in the study's own form, with V∞ and a counter that is lowered first."""

    def cell(v, c, g_e, g_i, capacitance, leak, refractory):
        total = leak + g_e + g_i
        u = v + damp(((-65 * leak - 80 * g_i) / total - v) * (1 - xp.exp(-DT * total / capacitance)))
        c = xp.maximum(c - 1, 0)
        s = xp.where(c == 0, spike(u + 50), 0.0)
        return xp.where((s > 0) | (c > 0), -65.0, u), xp.where(s > 0, refractory, c), s

    g_e, g_i, g_ei, e, i, out = state
    g_e = np.exp(-DT / 2) * g_e + x @ w["in.weights"]
    g_i = np.exp(-DT / 6) * g_i + i[2] @ w.get("ie.weights", np.zeros((I, E)))
    g_ei = np.exp(-DT / 2) * g_ei + e[2] @ w.get("ei.weights", np.zeros((E, I)))
    e, i = cell(*e[:2], g_e, g_i, 1.0, 0.05, 12), cell(*i[:2], g_ei, 0.0, 0.5, 0.1, 6)
    u = BETA * out + (1 - BETA) / DT * e[2] @ w["read.weights"]
    seen = {"e.v": e[0], "e.spikes": e[2], "i.v": i[0], "i.spikes": i[2], "out.u": u}
    return (g_e, g_i, g_ei, e, i, u - spike(u - 1)), seen


def at_rest():
    e, i = np.zeros((BATCH, E)), np.zeros((BATCH, I))
    return e, e, i, (e - 65, e, e), (i - 65, i, i), np.zeros((BATCH, 10))


def small(model):
    inputs = np.random.default_rng(0).random((BATCH, STEPS, 784)) < 0.005
    return snn.models.coba_ping_network(model, 1, E, I), inputs


@pytest.mark.parametrize("model", ["coba", "ping"])
def test_forward_pass_equals_the_equations(model):
    net, inputs = small(model)
    state, seen = at_rest(), []
    for x in inputs.swapaxes(0, 1):
        state, now = study_step(np, lambda y: 1.0 * (y >= 0), lambda f: f, net.params(), state, x)
        seen.append(now)
    paths = [path for path in seen[0] if path.split(".")[0] in net.populations]
    run = snn.simulate(net, inputs, "float64", record=paths)
    assert all(counts.sum() > 4 for counts in run.counts.values())
    for path in paths:
        np.testing.assert_allclose(run.traces[path], np.stack([now[path] for now in seen], 1), atol=1e-9, err_msg=path)


@pytest.mark.parametrize(("model", "damping"), [("coba", 1), ("ping", 1000)])
def test_gradients_equal_plain_autodiff_of_the_equations(model, damping):
    net, inputs = small(model)
    labels = np.array([3, 7])

    def spike(y):
        smooth = y / (1 + jnp.abs(y))
        return (y >= 0) + (smooth - lax.stop_gradient(smooth))

    def damp(f):
        return lax.stop_gradient(f) + (f - lax.stop_gradient(f)) / damping

    def loss(params):
        weights = net.params() | params
        seen = lax.scan(lambda s, x: study_step(jnp, spike, damp, weights, s, x), at_rest(), inputs.swapaxes(0, 1))[1]
        return -jax.nn.log_softmax(seen["out.u"].mean(0))[np.arange(BATCH), labels].mean()

    trainer = mnist_study.study_trainer(net)
    ours = jax.jit(trainer.gradients)(trainer.init().params, train.Batch(inputs, labels))[0]
    with jax.enable_x64(True):
        expected = jax.device_get(jax.jit(jax.grad(loss))(trainer.init().params))
    assert sorted(ours) == ["in.weights", "read.weights"]
    for path, gradient in expected.items():
        assert np.linalg.norm(np.asarray(ours[path]) - gradient) < 1e-3 * np.linalg.norm(gradient)


def test_a_cell_with_100_hz_of_half_a_microsiemens_fires_at_169_hz():
    cells = 200
    net = snn.Network({"e": snn.Conductance(cells)}, {"in": snn.Sparse("input", "e", range(cells), range(cells), 0.5)})
    run = snn.simulate(net, snn.Events.poisson(np.full(cells, 100 * DT / 1000), 20_000))
    assert run.counts["e"].mean() / 2 == pytest.approx(169, rel=0.03)


def test_gamma_peak_finds_a_planted_rhythm_in_its_band():
    r, seconds = np.random.default_rng(0), np.arange(2000) * DT / 1000
    waves = sum(size * np.sin(2 * np.pi * (hz * seconds + r.random((8, 1)))) for hz, size in ((60, 3), (300, 6)))
    spikes = r.random((8, 2000, 40)) < (0.01 + 0.001 * waves)[..., None]
    sample, step, neuron = np.nonzero(spikes)
    events = snn.Events(step, neuron, spikes.shape, sample).padded(len(step) + 5)
    assert gamma_peak(spikes, DT) == gamma_peak(events, DT) == 60
    assert population_spectrum(events, DT).peak((5, 1000)) == 300
    assert np.isnan(gamma_peak(np.zeros((2000, 3), bool), DT))


def test_the_split_is_the_studys(data_dir):
    labels = snn.data.load_mnist("train", data_dir)[1]
    training, validation = mnist_study.STUDY.split(labels)
    assert validation[:3].tolist() == [54949, 56548, 53951]
    assert (len(training), len(validation), len({*training, *validation})) == (6300, 700, 7000)


def test_the_experiment_adds_seeds_and_refuses_another_model(script, tmp_path):
    r = np.random.default_rng(0)
    (tmp_path / "mnist").mkdir()
    for name, values in (("images-idx3", r.integers(0, 80, (200, 28, 28))), ("labels-idx1", np.arange(200) % 10)):
        header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
        (tmp_path / f"mnist/train-{name}-ubyte").write_bytes(header + values.astype(np.uint8).tobytes())
    out = tmp_path / "run"
    command = ("experiments/coba_ping.py", "--quick", "--data", tmp_path, "--out", out)

    script(*command, "--model", "coba", "--epochs", 1, "--seeds", 1)
    script(*command, "--model", "coba", "--epochs", 2, "--seeds", 2)
    refused = script(*command, "--model", "ping", "--seeds", 3, check=False)
    assert refused.returncode == 1 and "other settings (model)" in refused.stderr

    history = train.read_history(out / "history.csv")
    assert history[["model", "seed", "epoch"]].to_numpy().tolist() == [["coba", 1, 1], ["coba", 2, 1], ["coba", 2, 2]]
    assert (history["i_rate_hz"] == 0).all() and pd.notna(history).all(axis=None)
    assert (out / "raster.png").stat().st_size and (out / "spectrum.png").stat().st_size
    final = json.loads((out / "summary.json").read_text())["final"]["2"]

    net, validation = mnist_study.load_trained(out / "seed-2", tmp_path)
    assert net.params()["in.weights"].min() == 0
    rate = snn.simulate(net, validation.inputs).counts["e"].mean() / (mnist_study.QUICK.steps * DT / 1000)
    assert 0 < rate == pytest.approx(final["e_rate_hz"], rel=0.01)
