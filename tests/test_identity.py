"""A folder is refused after any edit to the computation, and after nothing else."""

import functools
import json
import os
import subprocess
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import training_task as task

import jaxsnn as snn
from jaxsnn import train
from jaxsnn._util import computations, locks
from jaxsnn._util.pytree import static
from jaxsnn.network.neuron import Countdown, Operand, option
from jaxsnn.quant import identity
from jaxsnn.train.identity import data_digest, describe_trainer

DATA = train.Dataset(*task.counts(4))
SPIKES = task.counts(1)[0][0]
GAIN = 1.0


def neuron(gain=1.0, start=0.0, ceiling=7.9, role="coefficient", fit=False, damping=2, default=0.9, most=0.95):
    class Mine(snn.Neuron):
        decay: Any = snn.parameter("coefficient", default=default)
        threshold = 1.0

        def operands(self):
            return {"decay": Operand(role, jnp.minimum(self.decay, most)), "rest": Operand("steps", 2)}

        def start(self, c):
            return {"v": start, "wait": Countdown()}

        def step(self, ops, c, state, inputs):
            drive = gain * GAIN * inputs.current
            u = c.decay * state.v + ops.damp(ops.fit(drive) if fit else drive, damping)
            u = ops.select(ops.fires(u, ceiling), 0.0, u)
            spikes = ops.fires(u, self.threshold, enabled=state.wait.free)
            return {"v": ops.select(spikes, 0.0, u), "spikes": spikes, "wait": state.wait.after(spikes, c.rest)}

    return Mine


def network(model, projection=snn.Dense, **options):
    weights = task.network().params()["in.weights"]
    return snn.Network({"h": model(task.HIDDEN)}, {"in": projection("input", "h", weights, **options)})


def sweep(net, folder=None, **options):
    return snn.sweep(net, SPIKES, {"h.decay": [0.5, 0.93]}, "Q4.4", folder=folder, progress=False, **options)


def described(model=snn.LIF, kind=train.Objective, optimizer=task.OPTIMIZER, route="matrix", **options):
    trainer = train.Trainer(network(model, route=route), kind("h", **options), optimizer, trainable=["in.*", "h.decay"])
    return json.loads(json.dumps(describe_trainer(trainer, DATA)))


def changes(a, b):
    return computations.differences(described(**a), described(**b))


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return folder, sweep(network(neuron()), folder)


@pytest.mark.parametrize(
    "edit",
    [
        {"gain": 1 + 1e-8},
        {"start": 0.1},
        {"ceiling": 7.8},
        {"role": "state"},
        {"fit": True},
        {"default": 0.8},
        {"most": 0.92},
    ],
    ids=str,
)
def test_a_sweep_refuses_an_edited_neuron(swept, edit):
    with pytest.raises(ValueError, match=r"other settings \(.*of 'h'\)"):
        sweep(network(neuron(**edit)), swept[0])


def test_a_sweep_resumes_after_what_changes_no_result(swept):
    class Renamed(neuron()):
        spare: Any = snn.parameter("state", default=0.5)
        mode: str = option(default="plain")

    written = {path: path.stat().st_mtime_ns for path in swept[0].glob("tile-*")}
    pd.testing.assert_frame_equal(sweep(network(Renamed, route="events"), swept[0], chunk=3, tile=1), swept[1])
    assert written == {path: path.stat().st_mtime_ns for path in written}


@pytest.mark.parametrize("name", ["GAIN", "threshold"])
def test_an_edit_to_a_live_class_is_refused_and_then_run(name, tmp_path, monkeypatch):
    model = neuron()
    before = sweep(network(model), tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules[__name__] if name == "GAIN" else model, name, 0.0 if name == "GAIN" else 7.9)
        after = sweep(network(model))
        with pytest.raises(ValueError, match="neuron of 'h'"):
            sweep(network(model), tmp_path)
    assert after["silent"].all() and not before["silent"].any()
    pd.testing.assert_frame_equal(sweep(network(model), tmp_path), before)


def test_a_folder_in_use_is_refused_and_then_free(tmp_path):
    with locks.claim(tmp_path), pytest.raises(ValueError, match="another run"):
        sweep(network(snn.LIF), tmp_path)
    assert not (tmp_path / "sweep.json").exists()
    assert len(sweep(network(snn.LIF), tmp_path)) == 2


def test_a_sweep_that_finished_no_tile_does_not_hold_its_folder(swept, tmp_path):
    with pytest.raises(ValueError, match="a constant"):
        sweep(network(neuron(ceiling=100)), tmp_path)
    pd.testing.assert_frame_equal(sweep(network(neuron()), tmp_path), swept[1])


def test_a_projection_of_ones_own_is_known_by_its_fields_and_its_effect():
    def settings(gain):
        class Scaled(snn.Dense):
            label: str = static(default="")

            def __init__(self, *args):
                super().__init__(*args)
                vars(self)["label"] = ""

            def wire(self, sources, targets, weights):
                return super().wire(sources, targets, weights * gain)

        return identity.describe_network(network(snn.LIF, Scaled))

    assert computations.differences(settings(1), settings(1)) == []
    assert computations.differences(settings(1), settings(2)) == ["projection 'in'"]


def scaled_loss(logits, labels, scale):
    return scale * train.cross_entropy(logits, labels)


def clipped_gradient(limit):
    same = jax.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -limit, limit),))
    return lambda logits, labels: train.cross_entropy(same(logits), labels)


def subclass(limit):
    class Mine(train.Objective):
        def __call__(self, net, batch):
            loss, metrics = super().__call__(net, batch)
            return jnp.minimum(loss, 1e6 * limit), metrics

    return Mine


EDITS = {
    "partial": lambda x: {"loss": functools.partial(scaled_loss, scale=x)},
    "backward pass": lambda x: {"loss": clipped_gradient(x)},
    "penalty": lambda x: {"penalty": lambda rates: jnp.maximum(rates["h"].mean(-1) - 1e4 * x, 0)},
    "surrogate": lambda x: {"arithmetic": snn.Float(surrogate=lambda y: jnp.exp(-x * y * y))},
    "aware surrogate": lambda x: {"arithmetic": snn.Aware("Q8.8", lambda y: jnp.exp(-x * y * y))},
    "subclass": lambda x: {"kind": subclass(x)},
    "neuron's gradient": lambda x: {"model": neuron(damping=2 * x)},
    "neuron's operands": lambda x: {"model": neuron(most=x)},
    "optimizer": lambda x: {"optimizer": optax.adam(0.05 * x)},
}


@pytest.mark.parametrize("edit", EDITS)
def test_training_tells_a_constant_apart(edit):
    first, again, edited = (described(**EDITS[edit](x)) for x in (1.0, 1.0, 1.00001))
    assert not computations.differences(first, again)
    assert computations.differences(first, edited)


def test_built_in_parts_are_known_by_their_names_and_fields():
    assert changes({}, {"arithmetic": snn.Float(surrogate=train.Arctan())}) == ["arithmetic"]
    assert changes({}, {"arithmetic": snn.Float(surrogate=train.FastSigmoid(4))}) == ["arithmetic"]
    assert changes({}, {"model": snn.CubaLIF}) == ["network"]
    assert not changes({}, {"model": functools.partial(snn.LIF, threshold=1), "route": "events", "chunk": 3})


def test_training_ignores_names_and_speed():
    def renamed(z, y):
        @jax.jit
        def helper(z):
            return 2 * z

        return train.cross_entropy(helper(z), y)

    assert not changes({"loss": renamed}, {"loss": lambda a, b: train.cross_entropy(jax.jit(lambda a: 2 * a)(a), b)})
    assert not changes({"kind": subclass(1)}, {"kind": subclass(1), "chunk": 5, "route": "events"})


def test_after_an_upgrade_the_probes_decide():
    def saved(scale):
        settings = described(loss=functools.partial(scaled_loss, scale=scale))
        settings["loss"] |= {"program": "traced in another way", "versions": {"jax": "0.1"}}
        return settings

    now = described(loss=functools.partial(scaled_loss, scale=1.0))
    assert computations.differences(saved(1.0), now) == []
    assert computations.differences(saved(1.01), now) == ["loss"]


def test_an_encoder_is_known_by_every_sample_and_its_use_of_the_seed():
    def digest(encode):
        return data_digest(train.Dataset(lambda i, seed: encode(i, seed)[:, None, None], np.zeros(100, int)))

    assert digest(lambda i, seed: i) == digest(lambda j, _: j + 0)
    assert digest(lambda i, seed: i) not in (digest(lambda i, seed: i % 99), digest(lambda i, seed: i + seed))


def test_fit_and_fit_seeds_refuse_an_edit_and_resume_without_one(tmp_path):
    def trainer(gain=1.0, scale=1.0):
        objective = train.Objective("h", loss=lambda logits, labels: scaled_loss(logits, labels, scale))
        return train.Trainer(network(neuron(gain)), objective, task.OPTIMIZER)

    first = train.fit(trainer(), DATA, epochs=1, folder=tmp_path / "seed-0")
    with pytest.raises(ValueError, match=r"\(loss\)"):
        train.fit(trainer(scale=2.0), DATA, epochs=2, folder=tmp_path / "seed-0")
    with pytest.raises(ValueError, match="neuron of 'h'"):
        train.fit_seeds(trainer(), {0: network(neuron(2.0))}, DATA, epochs=2, folder=tmp_path)
    assert train.fit_seeds(trainer(), {0: network(neuron())}, DATA, epochs=1, folder=tmp_path)[0].rows == first.rows


def everything():
    return described(neuron(), subclass(1)) | {"loss": described(loss=clipped_gradient(1))["loss"]}


def test_a_new_process_on_other_devices_agrees():
    snn.simulate(network(neuron()), SPIKES)  # what was traced earlier must not count
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    printed = subprocess.run([sys.executable, __file__], env=env, stdout=subprocess.PIPE, check=True).stdout
    assert computations.differences(json.loads(printed), everything()) == []


if __name__ == "__main__":
    print(json.dumps(everything()))
