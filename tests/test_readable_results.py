"""What results say of themselves: short reprs, and the numbers that a format rounded away."""

import json

import jax
import numpy as np
import pytest

import jaxsnn as snn


def test_the_report_names_what_rounded_away():
    # Q8.4 has steps of 1/16, and a tie goes to the even word. So 1/32 is lost, and so is a decay from 31/32 up.
    weights = np.array([[0, 1 / 16, -1 / 16, 0.07], [0, 1, 0.01, -0.07]])
    net = snn.Network(
        {"n": snn.LIF(4, decay=[31 / 32, 0.96, 1.0, 0.999], bias=0.01, threshold=0.99)},
        {"in": snn.Dense("input", "n", weights, scale=0.5), "loop": snn.Sparse("n", "n", [0], [1], 0.5, 1)},
    )
    report = snn.compare(net, np.ones((5, 2), bool), "Q8.4")
    document = json.loads(json.dumps(report.as_dict()))
    assert document["rounded_to_zero"] == {"in.weights": {"count": 3, "of": 6}, "n.bias": {"count": 4, "of": 4}}
    assert document["rounded_to_one"] == {"n.decay": {"count": 2, "of": 3}}
    assert "rounded to 0        in.weights (3 of 6), n.bias (4 of 4)" in str(report)
    assert "rounded to 1        n.decay (2 of 3)" in str(report)
    words = snn.quantize(net, "Q8.4")
    assert np.count_nonzero(words.projections["in"].weights) == 3
    assert words.populations["n"].decay.tolist() == [16, 15, 16, 16]


@pytest.mark.parametrize(
    ("arithmetic", "lost"),
    [
        ("Q12.4", ["n.inhibitory_decay"]),  # exp(−0.1 / 6) is 0.983, and exp(−0.1 / 2) is 0.951
        (snn.Aware(snn.Fixed("Q12.4")), ["n.inhibitory_decay"]),
        (snn.Fixed("Q12.4", coefficients="Q2.14"), []),
        ("float32", []),
    ],
)
def test_derived_decays_are_named_by_their_own_format(arithmetic, lost):
    report = snn.compare(snn.Network({"n": snn.Conductance(2)}), None, arithmetic, steps=2)
    assert list(report.rounded_to_one) == lost
    assert ("rounded" in str(report)) == bool(lost)


def test_reprs_give_shapes_in_place_of_values():
    random = np.random.default_rng(0)
    loop = snn.Sparse.random("n", "n", 11, 11, 0.1, lambda _, pre, post: 1 + np.arange(len(pre)), probability=0.5)
    net = snn.Network(
        {"n": snn.LIF(11, bias=random.random(11))},
        {"in": snn.Dense("input", "n", random.random((7, 11))), "loop": loop},
    )
    x = random.random((30, 20, 7)) < 0.2
    run = snn.simulate(net, x, "Q8.8", record=["n.v", snn.Record("n.spikes", form="events")])
    expected = [
        (net, "weights=float64[7, 11]"),
        (snn.quantize(net, "Q8.8"), "encoding=Q8.8"),
        (net.populations["n"], "decay=0.9, bias=float64[11]"),
        (run, "'n.v': int32[30, 20, 11]"),
        (run.state, "clock=20"),
        (run.traces["n.spikes"], "shape=(30, 20, 11)"),
        (snn.compare(net, x, "Q8.8"), "counts={'n': int32[30, 11]}"),
        (snn.certify(net, x, "Q8.8"), "'failure_step': int64[30]"),
        (snn.evaluate(net, x, np.zeros(30, int), "Q8.8"), "samples=30"),
        (snn.find_bits(net, x, fraction_bits=[8]), "table=DataFrame[1, 10]"),
    ]
    for item, part in expected:
        assert repr(item).startswith(f"{type(item).__name__}(")
        assert part in " ".join(repr(item).split())
        assert len(repr(item)) < 1200
    inside = []
    jax.make_jaxpr(lambda net: inside.append(repr(net)))(net)
    assert "weights=float32[7, 11]" in inside[0]
