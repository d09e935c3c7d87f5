"""Traces that can be worked out on paper."""

import numpy as np
import pytest

import jaxsnn as snn
from jaxsnn._util.pytree import evolve
from jaxsnn.network.units import steps_in

ARITHMETICS = ["float32", "float64", "Q16.16"]


def alone(neuron, arithmetic, steps, variable="spikes"):
    path = f"n.{variable}"
    return snn.simulate(snn.Network({"n": neuron}), None, arithmetic, steps=steps, record=path).traces[path]


def test_the_documented_trace():
    u = alone(snn.LIF(1, decay=0.9, bias=0.3), "Q16.16", 5, "u")
    assert u.dtype == np.int32
    assert u.ravel().tolist() == [19661, 37355, 53280, 67612, 19661]


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
def test_a_membrane_exactly_at_threshold_fires_unless_strict(arithmetic):
    assert alone(snn.LIF(1, decay=1, bias=0.5), arithmetic, 6).ravel().tolist() == [0, 1, 0, 1, 0, 1]
    assert alone(snn.LIF(1, decay=1, bias=0.5, strict=True), arithmetic, 6).ravel().tolist() == [0, 0, 1, 0, 0, 1]


def test_a_subtractive_reset_keeps_the_excess():
    v = alone(snn.LIF(1, decay=0.5, bias=0.75, reset="subtract"), "float32", 4, "v")
    assert v.ravel().tolist() == [0.75, 0.125, 0.8125, 0.15625]


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
def test_a_saturated_neuron_has_exactly_one_interval(arithmetic):
    spikes = alone(snn.LIF(4, bias=5, refractory=[0, 1, 2, 10]), arithmetic, 100)
    assert [set(np.diff(np.flatnonzero(train))) for train in spikes.T] == [{1}, {1}, {2}, {10}]


def test_input_is_dropped_while_refractory():
    net = snn.Network({"n": snn.LIF(1, decay=1, refractory=3)}, {"in": snn.Dense("input", "n", [[1.0]])})
    run = snn.simulate(net, [[1], [0.75], [0.75], [0.5], [0.25]], record="n.v")
    assert run.traces["n.v"].ravel().tolist() == [0, 0, 0, 0.5, 0.75]


def test_the_clock_counts_past_float32():
    net = snn.Network({"n": snn.LIF(1)})
    state = evolve(snn.init(net), clock=np.int32(2**24))
    assert snn.simulate(net, steps=3, state=state).state.clock == 2**24 + 3


def test_durations_become_whole_steps():
    assert [steps_in(*pair) for pair in [(1.8, 0.1), (25, 0.1), (0.3, 0.1), (2.2, 0.025), (0, 1)]] == [
        18,
        250,
        3,
        88,
        0,
    ]
    with pytest.raises(ValueError, match="whole number of steps"):
        steps_in(1.0, 0.3)


@pytest.mark.parametrize(("arithmetic", "overflows"), [("float64", 0), ("Q8.8", 0), ("Q3.8", 1)])
def test_a_start_may_compute(arithmetic, overflows):
    class Charged(snn.Leaky):
        def start(self, c):
            return {"v": c.decay * 3.0 + 3.0}

    run = snn.simulate(snn.Network({"n": Charged(1, decay=0.5)}), None, arithmetic, steps=1, mean="n.v")
    assert run.means["n.v"] == pytest.approx(2.0 if overflows else 2.25, abs=0.01)
    assert run.state.tallies["n"].get("overflows", np.zeros(1)).sum() == overflows
