"""Mistaken units are errors, and an answer about a network that never fired says so."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxsnn as snn
from jaxsnn._util import checks

BUILT_IN = [
    model
    for model in (getattr(snn.models, name) for name in snn.models.__all__)
    if isinstance(model, type) and issubclass(model, snn.Neuron)
]


def conductance(weight, **options):
    return snn.Network({"a": snn.Conductance(1)}, {"p": snn.Dense("input", "a", [[weight]], **options)})


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("decay is 20.0.*time constant", lambda: snn.LIF(1, decay=20)),
        (r"current_decay\[1\] is 2.0", lambda: snn.CubaLeaky(2, current_decay=jnp.array([0.5, 2]))),
        ("adaptation_decay is -5", lambda: snn.AdaptiveLIF(2, adaptation_decay=-5)),
        ("a.decay: .*time constant", lambda: snn.Network({"a": snn.Leaky(1)}).with_params({"a.decay": 10})),
        ("time constant", lambda: snn.sweep(snn.Network({"a": snn.LIF(1)}), None, {"a.decay": [0.5, 10]}, steps=2)),
        ("is -0.067; expected a conductance", lambda: conductance(-0.067, port="inhibitory")),
        ("expected a conductance", lambda: conductance(1, scale=-0.1)),
        ("expected a conductance", lambda: conductance(1).with_params({"p.scale": -1})),
        ("drives a conductance", lambda: snn.simulate(conductance(1), [[0.5], [-0.5]])),
        (r"\[1, 0\] is -1; expected a spike count", lambda: snn.simulate(conductance(1), np.int8([[1], [-1]]))),
        (
            "'a' has dt=0.1 and 'b' has dt=1.0",
            lambda: snn.Network({"a": snn.Conductance(1), "c": snn.LIF(1), "b": snn.models.FlyNeuron(1, dt=1.0)}),
        ),
    ],
)
def test_a_slip_is_refused(message, mistake):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_what_training_gave_is_kept_saved_and_changed_again(tmp_path):
    net = snn.Network({"a": snn.Leaky(2, decay=[0.9, 0.9], bias=0.1)}, {"p": snn.Dense("input", "a", np.zeros((1, 2)))})
    trainer = snn.train.Trainer(net, "a.v", optax.adam(1.0), trainable="a.decay")
    data = snn.train.Dataset(np.ones((2, 3, 1), bool), [0, 0])
    trained = snn.train.fit(trainer, data, epochs=1).net
    assert trained.params()["a.decay"][0] > 1.8
    far = trained.with_params({"a.decay": jnp.array([1.9, 0.5])})
    snn.save(far, tmp_path / "far.snn")
    assert snn.load(tmp_path / "far.snn").with_params({"a.bias": 0}).params()["a.decay"][0] == np.float32(1.9)
    with checks.trusting():
        snn.save(conductance(-1.0), tmp_path / "negative.snn")
    assert snn.load(tmp_path / "negative.snn").params()["p.weights"] == -1


@pytest.mark.parametrize("model", BUILT_IN)
def test_a_parameter_that_a_subclass_adds_reaches_its_step(model):
    class Probed(model):
        offset: Any = snn.parameter("state", default=0.0)

        def step(self, ops, c, state, inputs):
            return {**super().step(ops, c, state, inputs), "probe": c.offset}

    run = snn.simulate(snn.Network({"p": Probed(2, offset=[-5, 2])}), None, "Q12.12", steps=1, record="p.probe")
    assert run.traces["p.probe"].tolist() == [[-5 * 4096, 2 * 4096]]


def test_a_parameter_that_a_derived_operand_would_hide_is_refused():
    class Hidden(snn.CurrentLIF):
        level: Any = snn.parameter("state", default=0.0)

    with pytest.raises(ValueError, match="CurrentLIF derives an operand 'level'"):
        snn.simulate(snn.Network({"p": Hidden(2)}), steps=1)


@pytest.mark.parametrize("arithmetic", ["Q8.24", snn.Aware("Q8.12")], ids=str)
def test_phi_of_a_negative_value_counts_as_an_overflow(arithmetic):
    class Phi(snn.Neuron):
        output = "v"

        def step(self, ops, c, state, inputs):
            return {"v": ops.phi(inputs.current)}

    net = snn.Network({"n": Phi(1)}, {"i": snn.Dense("input", "n", [[1.0]])})
    assert snn.simulate(net, [[-2.0], [-0.5], [0.0], [0.5]], arithmetic).overflows == 2


RELAY = snn.Network(
    {"hidden": snn.LIF(2, decay=0.83), "out": snn.LIF(2)},
    {"in": snn.Dense("input", "hidden", [[0.21, 0.37]]), "read": snn.Dense("hidden", "out", np.zeros((2, 2)))},
)


@pytest.mark.parametrize("keep", ["spikes", "rates", "decisions"])
def test_find_bits_recommends_nothing_from_silence(keep):
    found = snn.find_bits(RELAY, np.zeros((2, 30, 1), bool), keep)
    assert (found.format, found.silent, set(found.narrowest.values())) == (None, True, {None})
    assert "silent" in str(found)
    assert found.as_dict()["silent_populations"] == ["hidden", "out"]


def test_find_bits_keeps_no_decision_of_a_silent_output():
    found = snn.find_bits(RELAY, np.ones((30, 1), bool), "decisions")
    assert (found.format, found.silent, found.silent_populations) == (None, True, ("out",))


def test_silent_samples_do_not_help_a_format_to_pass():
    spikes = np.zeros((200, 30, 1), bool)
    spikes[0] = True
    found = snn.find_bits(RELAY, spikes, "rates", fraction_bits=[0, 12])
    assert found.table["rates"].tolist() == [0, 1]


def test_a_certificate_says_that_nothing_fired():
    spikes = np.arange(2)[:, None, None] * np.ones((30, 1), int)
    silent, mixed = snn.certify(RELAY, spikes[0]), snn.certify(RELAY, spikes)
    assert (silent.silent, silent.as_dict()["silent"], mixed.silent) == (True, True, False)
    assert "no neuron fired" in str(silent)
    assert "silent              1 of 2 samples" in str(mixed)
