"""Event-driven delivery and the active set change no bit."""

import jax
import numpy as np
import pytest

import jaxsnn as snn
from jaxsnn.backends.plan import SMALLEST_ACTIVE_SET
from jaxsnn.drivers import segments

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="both are for the CPU")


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
            snn.simulate(graph(route, bias=bias), None, arithmetic, steps=40, record="n.u", backend="kernel")
            for route in ("events", "segment_sum")
        ]
        np.testing.assert_array_equal(runs[0].traces["n.u"], runs[1].traces["n.u"])
        assert runs[0].counts["n"].sum() == 300 * 40 if bias is not None else 0 < runs[0].counts["n"].sum() < 3000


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

    def spy(self, plan, setup, carry):
        stepped.append(setup.programs[0].populations["n"].size)
        start(self, plan, setup, carry)

    def run(backend):
        net, probes = wave("auto")
        # The inputs begin late, since only a long run tries the active set.
        inputs = (np.random.default_rng(2).random((2, 3800, 2)) < 0.3) & (np.arange(3800) > 1800)[:, None]
        options = {"record": [snn.Record("n.spikes", form="events"), snn.Record("n.v", probes), "out.v"], "chunk": 4}
        first = snn.simulate(net, inputs[:, :1900], arithmetic, backend=backend, **options)
        second = snn.simulate(net, inputs[:, 1900:], state=first.state, backend=backend, **options)
        return [(each.counts, each.traces, each.state.variables) for each in (first, second)]

    expected = run("xla")
    monkeypatch.setattr(segments.Runner, "__init__", spy)
    got = run("auto")
    assert (stepped[0], stepped[-1]) == (SMALLEST_ACTIVE_SET, 9000)
    jax.tree.map(np.testing.assert_array_equal, got, expected)


def test_sleeping_neurons_have_their_margins():
    inputs = np.arange(4000)[:, None] < [3, 5]
    net = wave("auto")[0].with_params({"chain.scale": 0.45})
    assert snn.explain(net, inputs, backend="auto").sleeping == ("n",)
    got, expected = (snn.compare(net, inputs, margins=True, chunk=4, backend=each) for each in ("auto", "xla"))
    np.testing.assert_array_equal(got.neuron_margins["n"], expected.neuron_margins["n"])
    assert 7000 < np.count_nonzero(got.neuron_margins["n"] == 1) < 9000
