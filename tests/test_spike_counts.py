"""Neurons that fire several spikes in a step, through the engine and its tools."""

import dataclasses

import jax
import numpy as np
import oracle
import pytest

import jaxsnn as snn

BACKENDS = ["xla", "kernel", "emulated"] if jax.default_backend() == "cpu" else ["xla", "kernel"]
SPIKES = np.random.default_rng(0).poisson(0.9, (2, 20, 3))
RULE = dict.fromkeys(("highest", "potentiation", "depression", "pre_decay", "post_decay"), 0.5)


def network(seed, most):
    """The oracle's random network, with thresholds so low that they are passed many times over."""
    net = oracle.random_network(seed)
    populations = {
        name: dataclasses.replace(p, threshold=p.threshold / 4, max_spikes=most) if isinstance(p, snn.LIF) else p
        for name, p in net.populations.items()
    }
    return snn.Network(populations, net.projections, {"input": 3})


def one_neuron(**options):
    neuron = snn.LIF(1, **{"decay": 1.0, "reset": "subtract", "max_spikes": 4} | options)
    return snn.Network({"n": neuron}, {"in": snn.Dense("input", "n", [[1.0]])})


@pytest.mark.parametrize("arithmetic", ["float32", "Q8.8"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [2, 1, 0, 4, 2]), ({"strict": True}, [2, 0, 0, 4, 2]), ({"reset": "zero"}, [2, 0, 0, 4, 0])],
)
def test_a_trace_worked_out_on_paper(arithmetic, options, expected):
    run = snn.simulate(one_neuron(**options), np.array([[2.5], [0.5], [-1], [7], [0]]), arithmetic, record="n.spikes")
    assert run.traces["n.spikes"].ravel().tolist() == expected
    assert run.counts["n"] == sum(expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("seed", "most", "fmt"),
    [(0, 5, snn.Fixed("Q4.8")), (1, 300, snn.Fixed("Q8.24", "even", "wrap")), (2, 6, None)],
)
def test_a_run_in_pieces_equals_the_oracle(seed, most, fmt, backend):
    net, arithmetic = network(seed, most), fmt or "float64"
    expected = oracle.run(net, SPIKES[0], fmt)[0]
    options = {"record": ["c.spikes", "b.spikes", "b.v"], "backend": backend}
    first = snn.simulate(net, SPIKES[0, :10], arithmetic, **options)
    second = snn.simulate(net, SPIKES[0, 10:], arithmetic, state=first.state, **options)
    assert expected["c.spikes"].max() > 2
    for path in first.traces:
        found = np.concatenate([first.traces[path], second.traces[path]])
        np.testing.assert_allclose(found, expected[path], rtol=0, atol=1e-6)
    np.testing.assert_array_equal(first.counts["c"] + second.counts["c"], expected["c.spikes"].sum(0))


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_aware_training_carries_the_counts(backend):
    net, fmt = network(0, 5), snn.Fixed("Q6.8")

    def total(weights):
        run = snn.simulate(net.with_params({"input_c.weights": weights}), SPIKES[0], snn.Aware(fmt), backend=backend)
        return run.counts["b"].sum() + run.counts["c"].sum()

    found, gradient = jax.jit(jax.value_and_grad(total))(net.params()["input_c.weights"])
    expected = oracle.run(net, SPIKES[0], fmt)[0]
    assert found == expected["b.spikes"].sum() + expected["c.spikes"].sum()
    assert np.isfinite(gradient).all() and np.any(gradient)


def test_gradients_are_taken_at_the_nearest_multiple():
    def outcome(x):
        traces = snn.simulate(one_neuron(reset_gradient=True), x.reshape(1, 1), record=["n.spikes", "n.v"]).traces
        return traces["n.spikes"][0, 0], traces["n.v"][0, 0]

    of_spikes, of_v = jax.jit(jax.vmap(jax.jacrev(outcome)))(np.float32([0.2, 2.2, 2.9, 6.0]))
    surrogate = 1 / (1 + 5 * np.array([0.8, 0.2, 0.1, 2.0])) ** 2
    np.testing.assert_allclose(of_spikes, surrogate, rtol=1e-4)
    np.testing.assert_allclose(of_v, 1 - surrogate, rtol=1e-4)


def test_every_form_of_recording_has_the_counts():
    net, forms = network(0, 5), ("dense", "events", "digest")
    runs = [snn.simulate(net, SPIKES, "Q8.8", record=snn.Record("c.spikes", form=form)) for form in forms]
    np.testing.assert_array_equal(runs[1].traces["c.spikes"].to_dense(), runs[0].traces["c.spikes"])
    assert len(set(map(snn.fingerprint, runs))) == 1
    single = dataclasses.replace(runs[0], traces={"c.spikes": runs[0].traces["c.spikes"] > 0})
    assert snn.fingerprint(single) != snn.fingerprint(runs[0])


def test_a_count_that_rounding_changes_is_seen_and_never_certified():
    # In Q4.4, 2.99 rounds up to 3, and a threshold of 1.03 down to 1.
    x = np.array([2.99, 2.5, 3.05, 0.5, 7.0]).reshape(-1, 1, 1)
    for threshold, same in (1.0, [0, 1, 1, 1, 1]), (1.03, [0, 1, 0, 1, 1]):
        net = one_neuron(threshold=threshold)
        report = snn.compare(net, x, "Q4.4")
        assert report.spikes_identical.tolist() == same
        assert [snn.certify(net, sample, "Q4.4").certified for sample in x] == same
        assert report.divergence(0).threshold == pytest.approx(3 * threshold)


def test_files_hold_the_counts(tmp_path):
    net, x = one_neuron(), np.array([[2.5], [0.5]])
    snn.save(net, tmp_path / "a.snn")
    manifest = snn.export(snn.load(tmp_path / "a.snn"), x, tmp_path / "words", "Q8.8")
    assert np.load(tmp_path / "words/words.npz")["n_spikes"].ravel().tolist() == [2, 1]
    assert "spikes = sum(u >= k * c.threshold for k in range(1, 5))" in manifest["populations"]["n"]["step"]
    assert snn.from_nir(snn.to_nir(net, 1e-3, ignore_reset=True)).populations["n"].max_spikes == 4
    with pytest.raises(ValueError, match="NIR has no max_spikes"):
        snn.to_nir(one_neuron(reset="zero"), 1e-3)


def test_mistakes_are_named():
    for options, message in ({"max_spikes": 0}, "max_spikes"), ({"threshold": 0.0}, "positive number"):
        with pytest.raises(ValueError, match=message):
            one_neuron(**options)
    with pytest.raises(ValueError, match="learns from single spikes"):
        snn.Network(one_neuron().populations, {"in": snn.STDP("input", "n", [0], [0], 0.5, **RULE)})
