"""Evaluation over a data set, and what the spoken-digit networks rest on: STDP and wide event-driven layers."""

import jax
import numpy as np
import pytest

import jaxsnn as snn
from jaxsnn import train

# In Q3.2, the weight 0.9 becomes 1 and reaches the threshold, and the weight 3 overflows on two spikes.
NET = snn.Network(
    {"hidden": snn.LIF(2, decay=0.0), "out": snn.Leaky(2, decay=0.0, bias=[0.0, 0.25])},
    {"in": snn.Dense("input", "hidden", [[0.9, 0], [0, 3]]), "read": snn.Dense("hidden", "out", np.eye(2))},
)
INPUTS = np.array([[[1, 0]], [[2, 0]], [[0, 2]], [[0, 0]]], np.uint8)


def test_accuracy_agreement_and_overflows():
    found = snn.evaluate(NET, INPUTS, [0, 0, 1, 0], "Q3.2")
    assert found.report.reference_decision.tolist() == [1, 0, 1, 1]
    assert (found.samples, found.accuracy_float64, found.accuracy_fixed, found.silent) == (4, 50, 75, 50)
    assert found.same_decision == found.rates_agree == found.spikes_identical == 75
    assert found.overflows_in == {"hidden": 1, "input": 0, "out": 0}
    assert found.row()["overflows_hidden"] == found.row()["overflows"] == 1


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        (INPUTS, [0, 1], "one label a sample"),
        (INPUTS[0], 0, "one label a sample"),
        (INPUTS, [0, 1, 2, 0], r"labels\[2\] is 2"),
        (INPUTS, [0, 0.5, 1, 0], "whole number"),
    ],
)
def test_labels_that_do_not_match_are_refused(inputs, labels, message):
    with pytest.raises(ValueError, match=message):
        snn.evaluate(NET, inputs, labels)


def test_stdp_sums_over_every_pair_of_spikes():
    random = np.random.default_rng(0)
    counts, weights = random.poisson(0.4, (2, 12, 3)).astype(np.uint8), random.uniform(0, 1, (3, 2))
    net = snn.Network({"n": snn.LIF(2)}, {"in": snn.Dense("input", "n", weights, delay=1)})
    spikes = snn.simulate(net, counts, record="n.spikes").traces["n.spikes"]
    change = np.zeros((3, 2))
    for sample, fired, target in np.argwhere(spikes):
        for sent, source in np.argwhere(counts[sample]):
            lead = fired - (sent + 1)
            change[source, target] += counts[sample, sent, source] * (
                np.exp(-lead / 3) if lead >= 0 else -np.exp(lead / 3)
            )

    def loss(weights):
        return train.STDP("n", tau=3.0)(net.with_params({"in.weights": weights}), train.Batch(counts, np.zeros(2)))[0]

    assert spikes.any()
    np.testing.assert_allclose(-jax.jit(jax.grad(loss))(weights), (change - change.mean(0)) / 2, atol=1e-5)


@pytest.mark.parametrize("steps", [2, 9])
def test_event_route_of_a_layer_wider_than_its_pieces(steps):
    """Inputs with more rows than channels go through a padded matrix, forward and back."""
    random = np.random.default_rng(0)
    counts, weights = random.poisson(0.7, (steps, 5)).astype(np.uint8), random.integers(-9, 9, (5, 128)) * 1.0

    def squares(weights):
        net = snn.Network({"n": snn.Leaky(128, decay=0.0)}, {"in": snn.Dense("input", "n", weights, route="events")})
        return (snn.simulate(net, counts, record="n.v").traces["n.v"] ** 2).sum()

    total, gradient = jax.jit(jax.value_and_grad(squares))(weights)
    assert total == ((counts @ weights) ** 2).sum()
    np.testing.assert_array_equal(gradient, 2 * counts.T @ (counts @ weights))


def test_a_second_evaluation_compiles_nothing(caplog):
    def evaluate(weight):
        projections = {
            "in": snn.Conv("input", "maps", np.full((1, 1, 2, 2), weight), (1, 3, 3)),
            "read": snn.Sparse("maps", "out", [0, 1, 3], [0, 1, 1], [weight, 0.0, 0.5]),
        }
        net = snn.Network({"maps": snn.LIF(4), "out": snn.Leaky(2)}, projections)
        return snn.evaluate(net, np.ones((2, 5, 9), bool), [0, 1], "Q8.8")

    evaluate(0.5)
    with jax.log_compiles():
        assert evaluate(0.25).cost.effective_acs == 5 * (16 + 2)
    assert "Compiling" not in caplog.text
