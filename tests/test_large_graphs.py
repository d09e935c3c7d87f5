"""Event-driven delivery and the active set change no bit."""

import jax
import numpy as np
import pytest

import jaxsnn as snn
from jaxsnn.drivers import active_set, segments


@pytest.fixture(autouse=True)
def short_runs_use_the_active_set(monkeypatch):
    monkeypatch.setattr(active_set, "_LEAST_WORK", 0)
    monkeypatch.setattr(active_set, "_REBUILD_WORK", 0)


def graph(route, size=300, edges=6000, bias=None, **options):
    random = np.random.default_rng(0)
    pre, post = (size * random.random(edges) ** 3).astype(int), random.integers(size, size=edges)
    loop = snn.Sparse("n", "n", pre, post, random.normal(0, 0.2, edges), random.integers(2, 5, edges), route=route)
    bias = random.uniform(0, 0.2, size) if bias is None else bias
    return snn.Network({"n": snn.LIF(size, bias=bias, **options)}, {"loop": loop})


@pytest.mark.parametrize("arithmetic", ["float32", "float64", "Q16.16"])
def test_events_equal_segment_sum_even_when_every_neuron_fires(arithmetic):
    for bias in None, np.full(300, 50.0):
        runs = [
            snn.simulate(graph(route, bias=bias), None, arithmetic, steps=40, record="n.u")
            for route in ("events", "segment_sum")
        ]
        np.testing.assert_array_equal(runs[0].traces["n.u"], runs[1].traces["n.u"])
        assert runs[0].counts["n"].sum() == 300 * 40 if bias is not None else 0 < runs[0].counts["n"].sum() < 3000


def test_a_large_population_in_shares_equals_a_plain_scan(monkeypatch):
    net = snn.quantize(graph("auto", size=40_001, refractory=3), "Q16.16")
    run = snn.simulate(net, steps=24, record="n.v")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    expected = jax.jit(lambda each: snn.simulate(each, steps=24, record="n.v"))(net)
    assert run.counts["n"].sum() > 10_000
    np.testing.assert_array_equal(run.traces["n.v"], expected.traces["n.v"])


def wave(route, size=9000):
    """Activity that spreads from a few neurons along a chain, and out to a small readout."""
    random = np.random.default_rng(1)
    order = random.permutation(size)
    pre = np.repeat(np.arange(size - 40), 6)
    post = pre + random.integers(1, 40, len(pre))
    weights, delays = random.uniform(-0.3, 1.6, len(pre)), random.integers(2, 4, len(pre))
    projections = {
        "in": snn.Sparse("input", "n", [0, 1], order[:2], 1.5, route=route),
        "chain": snn.Sparse("n", "n", order[pre], order[post], weights, delays, route=route),
        "read": snn.Sparse("n", "out", order, np.arange(size) % 3, 0.01, route=route),
    }
    neurons = snn.LIF(size, decay=random.uniform(0.7, 0.9, size), refractory=4)
    return snn.Network({"n": neurons, "out": snn.Leaky(3)}, projections), order[[5, 900, -1]]


@pytest.mark.parametrize("arithmetic", ["float64", "Q16.16"])
def test_the_active_set_equals_stepping_all_until_and_after_it_is_outgrown(arithmetic, monkeypatch):
    stepped, start = [], segments.Runner.__init__

    def spy(self, setup, *rest):
        stepped.append(setup.programs[0].populations["n"].size)
        start(self, setup, *rest)

    def run(route):
        net, probes = wave(route)
        inputs = np.random.default_rng(2).random((2, 400, 2)) < 0.3
        record = [snn.Record("n.spikes", form="events"), snn.Record("n.v", probes), "out.v"]
        first = snn.simulate(net, inputs[:, :100], arithmetic, record=record, chunk=4)
        return first, snn.simulate(net, inputs[:, 100:], arithmetic, record=record, state=first.state, chunk=4)

    expected = run("segment_sum")
    monkeypatch.setattr(segments.Runner, "__init__", spy)
    got = run("auto")
    assert (stepped[0], stepped[-1]) == (active_set._SMALLEST_PART, 9000)
    jax.tree.map(np.testing.assert_array_equal, got, expected)


def test_sleeping_neurons_have_their_margins():
    inputs = np.arange(100)[:, None] < [3, 5]
    got, expected = (snn.compare(wave(route)[0], inputs, margins=True, chunk=4) for route in ("auto", "segment_sum"))
    np.testing.assert_array_equal(got.neuron_margins["n"], expected.neuron_margins["n"])
    assert 7000 < np.count_nonzero(got.neuron_margins["n"] == 1) < 9000
