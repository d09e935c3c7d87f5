"""Rescaling, and the search for the least memory that keeps the accuracy."""

import json

import numpy as np
import oracle
import pytest
from test_costs import small_network
from test_layer_formats import mixed_case

import jaxsnn as snn
from jaxsnn.arithmetic.imitation import Imitation
from jaxsnn.cli.app import main
from jaxsnn.quant.labelled import paired_loss


@pytest.mark.parametrize("seed", range(6))
def test_rescaling_leaves_the_spikes_alone(seed):
    net, r = oracle.random_network(seed), np.random.default_rng(seed)
    inputs = r.random((30, 3)) < 0.5
    factors = {name: r.uniform(0.1, 30, p.size if p.output == "spikes" else 1) for name, p in net.populations.items()}
    before, after = oracle.run(net, inputs)[0], oracle.run(snn.rescale(net, factors), inputs)[0]
    for path, trace in before.items():
        np.testing.assert_allclose(after[path], trace * (1 if "spikes" in path else factors[path[0]]), atol=1e-9)


def test_neurons_that_share_weights_share_a_factor():
    net = small_network().with_params({"in.weights": [0.5, 0.25]})
    scaled = snn.rescale(net, {"maps": [2, 16]}).params()
    assert (scaled["in.weights"].tolist(), scaled["maps.threshold"].tolist()) == ([1, 4], [2, 2, 32, 32])
    with pytest.raises(ValueError, match="takes one factor or 2"):
        snn.rescale(net, {"maps": [1, 2, 3, 4]})
    with pytest.raises(ValueError, match="need the same factor"):
        snn.rescale(net, {"out": [1, 2]})
    with pytest.raises(ValueError, match="is a Izhikevich"):
        snn.rescale(snn.Network({"n": snn.Izhikevich(1)}), {"n": 2})


@pytest.mark.parametrize("seed", range(4))
def test_the_imitation_follows_the_integers_from_one_format_to_the_next(seed):
    net, fmt, inputs = mixed_case(3 * seed + 1)
    inputs = inputs > 0.5
    for states in ("Q2.4", "Q3.6", "Q2.2"), ("Q3.5", "Q2.3", "Q4.7"):
        layers = {f"{name}.state": own for name, own in zip("abc", states, strict=True)}
        fixed = snn.Fixed("Q2.7", fmt.rounding, fmt.overflow, weights="Q2.5", layers=layers)
        traces = snn.simulate(net, inputs, Imitation.of(fixed), record="b.u").traces
        np.testing.assert_array_equal(traces["b.u"], fixed.at("b").decode(oracle.run(net, inputs, fixed)[0]["b.u"]))


def test_the_interval_covers_the_true_loss():
    r, labels = np.random.default_rng(0), np.zeros(400, int)
    # A sample stays right, is spoilt, is mended or stays wrong. The true loss is 1 point.
    outcomes = r.choice(4, (1000, 400), p=[0.9, 0.02, 0.01, 0.07])
    losses = [paired_loss(np.eye(2)[x // 2], np.eye(2)[x % 2], labels) for x in outcomes]
    assert 0.93 < np.mean([loss.interval[0] < 1 < loss.interval[1] for loss in losses]) < 0.98
    few = paired_loss(np.eye(2)[labels[:50]], np.eye(2)[labels[:50]], labels[:50])
    assert few.verdict(1)[0] == "undecided"
    assert 150 < few.verdict(1)[1] < 1000
    assert paired_loss(np.eye(2)[labels], np.eye(2)[np.arange(400) % 2], labels).verdict(1) == ("lost", None)


def classifier(samples=1200):
    """Hidden neurons that match templates, on scales that differ a thousandfold, and samples sorted by label."""
    r = np.random.default_rng(0)
    templates, labels = r.random((4, 32)) < 0.5, np.arange(samples) * 4 // samples
    inputs = r.random((samples, 12, 32)) < np.where(templates[labels], 0.35, 0.2)[:, None]
    weights = np.repeat(templates.T - templates.mean(1), 3, 1) * 0.3 + r.normal(0, 0.03, (32, 12))
    projections = {
        "in": snn.Dense("input", "hidden", weights),
        "read": snn.Dense("hidden", "out", np.repeat(np.eye(4), 3, 0) + r.normal(0, 0.05, (12, 4)), scale=40),
    }
    net = snn.Network({"hidden": snn.LIF(12), "out": snn.Leaky(4)}, projections)
    return snn.rescale(net, {"hidden": 0.04 * r.uniform(0.5, 1, 12)}), inputs, labels


def test_the_command_saves_a_small_network_that_has_the_reported_accuracy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    net, inputs, labels = classifier()
    snn.save(net, "net.snn")
    np.savez("x.npz", spikes=inputs, labels=labels)
    options = ["--keep", "accuracy", "--within", "3", "--out", "small.snn", "--plot", "small.png", "--json"]
    main(["bits", "net.snn", "--input", "x.npz", *options])
    report = json.loads(capsys.readouterr().out)
    assert report["weight_bits"] <= 5 * report["weights"]
    assert report["accuracy_float64"] > 80
    assert report["loss"] <= 3

    found = snn.find_bits(net, inputs, "accuracy", labels=labels, within=3)
    assert sorted([*found.search_samples, *found.held_out]) == list(range(1200))
    assert np.bincount(labels[found.held_out]).tolist() == [150] * 4
    np.savez("unseen.npz", spikes=inputs[found.held_out], labels=labels[found.held_out])
    main(["run", "small.snn", "--input", "unseen.npz", "--json"])
    assert json.loads(capsys.readouterr().out)["accuracy"] == pytest.approx(report["accuracy"])

    # The held-out samples have no say in the choice.
    inputs[found.held_out] = False
    assert snn.find_bits(net, inputs, "accuracy", labels=labels, within=3).format == found.format


def test_fine_tuning_wins_back_accuracy_and_few_samples_decide_nothing():
    net, inputs, labels = classifier(240)
    net = net.with_params({"read.weights": net.params()["read.weights"] * [1, 1, 1, 0.4]})
    sample, step, neuron = np.nonzero(inputs)
    events = snn.Events(step, neuron, inputs.shape, sample)
    plain, tuned = (snn.find_bits(net, events, "accuracy", labels=labels, fine_tune=epochs) for epochs in (0, 25))
    assert "too few samples to tell" in str(plain)
    assert tuned.format == plain.format
    assert tuned.accuracy > plain.accuracy + 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "accuracy"}, "needs labels="),
        ({"keep": "accuracy", "labels": [0] * 4, "within": -1}, "within is -1"),
        ({"keep": "accuracy", "labels": [0] * 3}, "one label a sample"),
        ({"keep": "spikes", "within": 1}, "not the spikes"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        snn.find_bits(*classifier(4)[:2], **options)


def test_fine_tuning_refuses_a_shared_input_before_the_search():
    projections = {name: snn.Dense(name, "out", np.eye(2)) for name in ("own", "shared")}
    net = snn.Network({"out": snn.Leaky(2)}, projections, ["own", "shared"])
    inputs = {"own": np.ones((2, 3, 2), bool), "shared": np.ones((3, 2), bool)}
    with pytest.raises(ValueError, match="'shared' is shared by all samples"):
        snn.find_bits(net, inputs, "accuracy", labels=[0, 1], fine_tune=1)
