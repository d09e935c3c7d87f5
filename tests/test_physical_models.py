"""The neuron models in ms and mV, against Brian2 and against formulas."""

import dataclasses
import functools

import brian2_neurons
import numpy as np
import pytest
from brian2_neurons import CASES, EVERY, RECORDED, arrivals

import jaxsnn as snn

PHYSICAL = [snn.CurrentLIF, snn.Conductance, snn.Izhikevich, snn.AdEx, snn.HodgkinHuxley]


@functools.cache
def ours(name, arithmetic):
    case = CASES[name]
    given = case["each"] | {f"initial_{key}": x for key, x in case["start"].items()}
    given |= {key: case[key] for key in ("dt", "refractory") if key in case}
    given |= {"resistance": 2, "reset": -60} if name == "CurrentLIF" else {}
    size, ports = len(case["start"]["v"]), case["inputs"]
    feeds = {port: snn.Dense(port, "n", np.full((1, size), weight), port=port) for port, (_, weight) in ports.items()}
    net = snn.Network({"n": getattr(snn, name)(size, **given)}, feeds, list(ports))
    return snn.simulate(net, {port: arrivals(port)[:, None] for port in ports}, arithmetic, record=["n.v", "n.spikes"])


def assert_equals_brian2(name, theirs):
    run = ours(name, "float64")
    np.testing.assert_array_equal(run.traces["n.spikes"], theirs[f"{name}.spikes"])
    np.testing.assert_allclose(run.traces["n.v"][::EVERY], theirs[f"{name}.v"], rtol=0, atol=1e-7)
    assert run.counts["n"].min() >= 2


@pytest.mark.parametrize("name", CASES)
def test_float64_has_the_spikes_and_voltages_recorded_from_brian2(name):
    assert_equals_brian2(name, np.load(RECORDED))


@pytest.mark.parametrize("name", CASES)
def test_float64_has_the_spikes_and_voltages_of_brian2(name):
    pytest.importorskip("brian2")
    assert_equals_brian2(name, brian2_neurons.run(name))


@pytest.mark.parametrize("name", CASES)
def test_q16_16_has_as_many_spikes_and_no_overflow(name):
    run, reference = ours(name, "Q16.16"), ours(name, "float64")
    assert run.overflows == 0
    assert run.counts["n"].tolist() == reference.counts["n"].tolist()
    first, expected = (each.traces["n.spikes"].argmax(0) for each in (run, reference))
    assert abs(first - expected).max() <= 1


@pytest.mark.parametrize(
    "model", [snn.LIF, snn.Leaky, snn.CubaLIF, snn.CubaLeaky, snn.AdaptiveLIF, snn.models.FlyNeuron, *PHYSICAL]
)
def test_every_variable_takes_an_initial_value_for_each_neuron(model):
    variables = sorted(set(snn.init(snn.Network({"n": model(2)})).variables["n"]) - {"countdown"})
    given = {name: [index / 8, 0.75] for index, name in enumerate(variables)}
    net = snn.Network({"n": model(2, **{f"initial_{name}": x for name, x in given.items()})})
    start = snn.init(net, "Q16.16").variables["n"]
    assert {name: (start[name] / 2**16).tolist() for name in variables} == given
    assert all(field.default is None for field in dataclasses.fields(model) if field.name.startswith("initial_"))


def test_the_other_variables_follow_the_first_voltage():
    cells = {"hh": snn.HodgkinHuxley(3, initial_v=[-65, -40, -55]), "izh": snn.Izhikevich(1, initial_v=-70, dt=0.025)}
    start = snn.init(snn.Network(cells), "float64").variables
    assert [start["hh"][gate][0] for gate in "mhn"] == pytest.approx([0.0529, 0.5961, 0.3177], abs=1e-4)
    assert start["hh"]["m"][1] == pytest.approx(1 / (1 + 4 * np.exp(-25 / 18)))  # α is 0 / 0 in its usual form
    assert start["hh"]["n"][2] == pytest.approx(0.1 / (0.1 + 0.125 * np.exp(-10 / 80)))
    assert start["izh"]["w"] == pytest.approx(-14)


def test_a_bias_moves_a_conductance_neuron_as_the_exact_solution_does():
    net = snn.Network({"n": snn.Conductance(1, bias=0.5)})
    v = snn.simulate(net, None, "float64", steps=100, record="n.v").traces["n.v"][:, 0]
    np.testing.assert_allclose(v, -65 - 10 * np.expm1(-np.arange(1, 101) * 0.1 / 20))


def last(cells, variable, steps, arithmetic="float32"):
    return np.asarray(
        snn.simulate(snn.Network({"n": cells}), None, arithmetic, steps=steps).state.variables["n"][variable]
    )


@pytest.mark.parametrize("dt", [0.1, 0.5])
def test_noise_gives_the_variance_of_an_ornstein_uhlenbeck_process_at_any_dt(dt):
    v = last(snn.CurrentLIF(4000, noise=0.5, membrane_tau=10, dt=dt), "v", snn.steps_in(50, dt))
    assert v.std() == pytest.approx(0.5 * np.sqrt(10 / 2), rel=0.06)


@pytest.mark.parametrize("model", PHYSICAL)
def test_every_model_hears_its_noise_and_its_poisson_drive(model):
    quiet = last(model(1), "v", 1)
    noise = last(model(2000, noise=2), "v", 1) - quiet
    assert noise.std() == pytest.approx(2 * np.sqrt(model(1).dt), rel=0.06)
    if model is snn.Conductance:
        events = last(model(2000, poisson_mean=3, poisson_weight=0.25, poisson_port="inhibitory"), "g_i", 1) * 4
    else:
        events = (last(model(2000, poisson_mean=3, poisson_weight=0.25, poisson_port="voltage"), "v", 1) - quiet) * 4
    np.testing.assert_allclose(events, np.rint(events), atol=1e-3)
    assert (events.mean(), events.var()) == pytest.approx((3, 3), rel=0.1)


def test_a_saved_model_draws_the_same(tmp_path):
    net = snn.Network({"n": snn.AdEx(3, noise=1, poisson_mean=[1, 2, 40], poisson_weight=0.02)})
    snn.save(snn.quantize(net, "Q16.16"), tmp_path / "net.snn")
    runs = [snn.simulate(each, None, "Q16.16", steps=9, record="n.v") for each in (net, snn.load(tmp_path / "net.snn"))]
    np.testing.assert_array_equal(*(run.traces["n.v"] for run in runs))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"poisson_mean": 1}, "needs both"),
        ({"poisson_mean": -1, "poisson_weight": 1}, "poisson_mean is -1"),
        ({"poisson_mean": 1, "poisson_weight": -1}, "poisson_weight is -1"),
        ({"poisson_port": "voltage"}, "poisson_port is 'voltage'"),
        ({"noise": -1}, "noise is -1"),
        ({"dt": 0}, "positive dt"),
    ],
)
def test_a_bad_drive_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        snn.Conductance(1, **given)
