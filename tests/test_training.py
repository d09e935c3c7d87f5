import json
import os
import signal
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import training_task as task
from flax import serialization
from scipy.special import softmax

import jaxsnn as snn
from jaxsnn import train
from jaxsnn.train import checkpoints


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def unbroken(folder):
    return task.fit(folder)


def start(*args, devices=1):
    """The task's script in a process of its own, with no proxy between it and loopback."""
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen([sys.executable, task.__file__, *map(str, args)], stdout=subprocess.PIPE, env=env)


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes)
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def assert_close(rows, expected):
    pd.testing.assert_frame_equal(pd.DataFrame(rows), pd.DataFrame(expected), rtol=1e-4, atol=1e-6)


def test_it_learns_and_frozen_leaves_stay_exact(unbroken):
    assert unbroken.history["val_accuracy"].iloc[-1] >= 90
    assert unbroken.rows[-1]["train_loss"] < unbroken.rows[0]["train_loss"] / 2
    assert len(train.audit_convergence(unbroken.history, window=2).runs) == 1
    for path, before in task.network().params().items():
        assert np.array_equal(unbroken.net.params()[path], before) == (path not in ("in.weights", "read.weights"))


def test_tiles_and_a_short_last_batch_give_the_updates_of_whole_batches():
    traces = []

    def loss(logits, labels):
        traces.append(len(labels))
        return train.cross_entropy(logits, labels)

    # Plain descent, since Adam would hide a wrong scale.
    trainer = task.trainer(optimizer=optax.sgd(0.3), objective=train.Objective("out.v", loss=loss))
    data = task.datasets()[0]
    run = train.fit(trainer, data, epochs=2, batch_size=8, seed=3, tile=3)
    assert len(traces) == 1 and traces[0] <= 3

    state, update, losses = trainer.init(), jax.jit(trainer.update), []
    for epoch in (1, 2):
        for batch in data.batches(8, (3, epoch)):
            real = slice(batch.samples)
            state, metrics = update(state, train.Batch(batch.inputs.to_dense()[real], batch.labels[real]))
            losses += [metrics["loss"]] * batch.samples
    np.testing.assert_allclose(run.history["train_loss"], np.reshape(losses, (2, 21)).mean(1), rtol=1e-5)
    for path, value in state.params.items():
        np.testing.assert_allclose(run.state.params[path], value, atol=1e-5)


@pytest.mark.parametrize(("readout", "arithmetic"), [("out", "float64"), ("hidden", "Q8.8")])
def test_metrics_equal_those_of_a_recorded_run(readout, arithmetic):
    net, (inputs, labels), lengths = task.network(), task.counts(10), np.arange(3, 13)
    sample, step, neuron = np.nonzero(inputs := inputs > 0)
    data = train.Dataset({"input": snn.Events(step, neuron, inputs.shape, sample)}, labels, lengths)
    metrics = train.evaluate(net, train.Objective(readout, arithmetic, dt_ms=2.0), data, batch_size=8)

    traces = snn.simulate(net, inputs, arithmetic, record=["out.v", "hidden.spikes"]).traces
    counts = np.array([x[:n].sum(0) for x, n in zip(traces["hidden.spikes"], lengths, strict=True)])
    means = np.array([x[:n].mean(0) for x, n in zip(traces["out.v"], lengths, strict=True)])
    logits, true = means if readout == "out" else counts, (np.arange(10), labels)
    rivals = [np.delete(row, label).max() for row, label in zip(logits, labels, strict=True)]
    expected = {
        "accuracy": 100 * (logits.argmax(1) == labels),
        "loss": -np.log(softmax(logits, 1)[true]),
        "confidence": softmax(logits, 1)[true],
        "margin": logits[true] - rivals,
        "hidden_rate_hz": 500 * counts.mean(1) / lengths,
    }
    assert metrics == pytest.approx({name: x.mean() for name, x in expected.items()}, rel=1e-5)


def test_an_epoch_presents_each_sample_once_with_fresh_seeds():
    seeds = []
    data = train.Dataset(lambda indices, seed: seeds.append(seed) or np.zeros((len(indices), 1, 1)), np.arange(21))
    epochs = [np.concatenate([b.labels[: b.samples] for b in data.batches(8, (0, epoch))]) for epoch in (1, 2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(21))
    assert (epochs[0] != epochs[1]).any() and len(set(seeds)) == 6


def test_constraints_apply_after_the_update():
    constraints = {"in.*": "nonnegative", "loop.*": "keep_sign", "read.*": "nonpositive", "*.decay": (0, 1)}
    net = task.network().with_params({"loop.weights": np.tile([-1.0, -0.1, 0.0, 0.1, 1.0], (5, 1))})
    trainer = task.trainer(net, optax.sgd(1.0), trainable=["*.weights", "*.decay"], constraints=constraints)
    state, apply = trainer.init(), jax.jit(trainer.apply)
    up, down = (apply(state, jax.tree.map(lambda x, g=g: np.full_like(x, g), state.params)).params for g in (-0.5, 0.9))
    np.testing.assert_allclose(up["loop.weights"][0], [-0.5, 0, 0, 0.6, 1.5], atol=1e-6)
    np.testing.assert_allclose(down["loop.weights"][0], [-1.9, -1, 0, 0, 0.1], atol=1e-6)
    np.testing.assert_allclose(up["in.weights"], np.maximum(state.params["in.weights"] + 0.5, 0))
    np.testing.assert_allclose(up["read.weights"], np.minimum(state.params["read.weights"] + 0.5, 0))
    assert (up["hidden.decay"] == 1).all() and down["out.decay"] == 0


def test_updates_that_are_not_finite_are_skipped_and_counted():
    def loss(logits, targets):
        return jnp.square(logits - jnp.log(targets)).sum(-1)

    targets = np.ones((8, 2))
    targets[5] = 0
    trainer = task.trainer(objective=train.Objective("out.v", loss=loss))
    run = train.fit(trainer, train.Dataset(task.counts(8)[0], targets), epochs=2, batch_size=3)
    assert run.history["skipped_updates"].tolist() == [1, 1]
    assert run.state.step == run.state.opt_state[0].count == 4
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(run.state))


def test_a_quantisation_aware_run_measures_integer_inference():
    fmt = snn.Fixed("Q4.4", weights="Q2.4")
    trainer = task.trainer(optimizer=optax.adam(0.5), objective=train.Objective("out.v", snn.Aware(fmt)))
    inputs, labels = task.counts(8)
    run = train.fit(trainer, data := train.Dataset(inputs, labels), data, epochs=4)
    logits = snn.simulate(snn.quantize(run.net, fmt), inputs, mean="out.v").means["out.v"]
    assert np.abs(run.net.params()["in.weights"]).max() > 1.9
    assert run.rows[-1]["val_loss"] == pytest.approx(-np.log(softmax(logits, 1)[range(8), labels]).mean(), abs=1e-6)


def test_seeds_in_one_batch_train_as_they_do_alone(unbroken, tmp_path):
    other = task.fit(tmp_path / "seed-1", 1, task.trainer(task.network(1)), seed=1)
    nets = {1: task.network(1), 0: task.network(0)}
    runs = train.fit_seeds(
        task.trainer(), nets, *task.datasets(), epochs=4, batch_size=8, folder=tmp_path, together=True
    )
    assert_close(runs[0].rows, unbroken.rows)
    assert runs[1].rows[:1] == other.rows and runs[1].epoch == 4
    assert runs[1].rows[-1]["val_loss"] < other.rows[0]["val_loss"]
    assert train.read_checkpoint(tmp_path / "seed-0").history == runs[0].rows


def test_a_killed_run_resumes_to_the_same_history(unbroken, tmp_path):
    with start("killed", tmp_path) as process:
        assert process.wait() == -signal.SIGKILL
    seen = []
    resumed = task.fit(tmp_path, on_epoch=lambda run: seen.append(run.epoch))
    assert seen == [3, 4] and resumed.rows == unbroken.rows
    assert serialization.to_bytes(resumed.state) == serialization.to_bytes(unbroken.state)


def test_the_lowest_validation_loss_is_kept(tmp_path):
    training, validation = task.datasets()
    contrary, nets = train.Dataset(validation.inputs, 1 - validation.labels), []
    options = {"epochs": 3, "batch_size": 8, "folder": tmp_path}
    train.fit(task.trainer(), training, contrary, on_epoch=lambda run: nets.append(run.net), **options)
    run = train.fit(task.trainer(), training, contrary, **options)
    assert run.best_epoch == run.history["val_loss"].idxmin() + 1 < 3
    for kept, net in ((run.best_net, nets[run.best_epoch - 1]), (run.net, nets[-1])):
        np.testing.assert_array_equal(kept.params()["in.weights"], net.params()["in.weights"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seed": 1}, r"\(seed\)"),
        ({"batch_size": 4}, "batch size"),
        ({"settings": {"note": 1}}, "note"),
        ({"epochs": 3}, "holds 4 epochs"),
        ({"learner": task.trainer(task.network(1))}, "network"),
        ({"learner": task.trainer(optimizer=optax.adam(0.04))}, "optimizer"),
        ({"learner": task.trainer(optimizer=optax.adam(optax.linear_schedule(0.05, 0, 10, 500)))}, "optimizer"),
        ({"learner": task.trainer(optimizer=optax.chain(task.OPTIMIZER, optax.identity()))}, "optimizer"),
        ({"learner": task.trainer(objective=train.Objective("out.v", snn.Float(surrogate=train.Arctan())))}, "arith"),
    ],
)
def test_another_runs_folder_is_refused_and_left_alone(unbroken, folder, options, cause):
    before = (folder / checkpoints.FILE).read_bytes()
    with pytest.raises(ValueError, match=cause):
        task.fit(folder, **options)
    assert (folder / checkpoints.FILE).read_bytes() == before


def test_a_live_runs_folder_is_refused(tmp_path):
    with checkpoints.claim(tmp_path), pytest.raises(ValueError, match="another run is training"):
        task.fit(tmp_path)


def test_damaged_and_newer_checkpoints_are_refused(unbroken, folder, tmp_path):
    good = (folder / checkpoints.FILE).read_bytes()
    newer = serialization.msgpack_serialize(serialization.msgpack_restore(good) | {"version": 99})
    flipped = good[:900] + bytes([good[900] ^ 1]) + good[901:]
    for content in (b"", b"text", good[:-9], flipped, newer):
        (tmp_path / checkpoints.FILE).write_bytes(content)
        with pytest.raises(ValueError, match="newer" if content is newer else "damaged"):
            checkpoints.find_checkpoint(tmp_path)


def test_three_devices_start_a_run_and_two_hosts_carry_it_on(unbroken, tmp_path):
    assert finish(start("devices", tmp_path / "0", devices=3))[0]["devices"] == 3
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    first, second = finish(*(start("hosts", tmp_path / str(index), port, index) for index in range(2)))
    assert first == second and first["devices"] == 2
    assert_close(first["rows"], unbroken.rows)
    assert train.read_checkpoint(tmp_path / "0").history == first["rows"]
    assert not (tmp_path / "1").exists()  # only the first host writes


def fit_on(inputs=None, labels=None, lengths=None):
    inputs = task.counts(4)[0] if inputs is None else inputs
    train.fit(task.trainer(), train.Dataset(inputs, labels or [0, 1, 0, 1], lengths), epochs=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: task.trainer(trainable="hiden.*"), "'hiden.*', which matches none of .*hidden.decay"),
        (lambda: task.trainer(constraints={"loop.weights": "nonnegative"}), "constraints has 'loop.weights'"),
        (lambda: task.trainer(constraints={"in.*": "positive"}), "expected one of 'nonnegative'"),
        (lambda: task.trainer(constraints={"in.*": (1, 0)}), r"or \(low, high\)"),
        (lambda: task.trainer(objective=train.Objective("out", "Q8.8")), "no gradient"),
        (lambda: task.trainer(optimizer=optax.adam), "optax optimiser"),
        (lambda: task.fit(learner=task.trainer(objective="output.v")), "the readout"),
        (lambda: task.fit(epochs=0), "epochs is 0"),
        (lambda: train.fit(task.trainer(), task.counts(4), epochs=1), "expected train.Dataset"),
        (lambda: fit_on(labels=[0, 1, 2, 1]), r"labels\[2\] is 2"),
        (lambda: fit_on(labels=[0.0, 1.0, 0.0, 1.0]), "an integer class per sample"),
        (lambda: fit_on(labels=[0, 1]), r"expected \[2 samples"),
        (lambda: fit_on(lengths=[1, 2, 13, 4]), r"lengths\[2\] is 13"),
        (lambda: fit_on(np.full((4, 12, 6), np.nan)), "finite"),
        (lambda: fit_on(lambda indices, seed: np.zeros((12, 6))), "the encoder gave shape"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_optimiser_that_accumulates_and_holds_a_random_key_resumes(tmp_path):
    net = snn.Network({"out": snn.Leaky(2)}, {"in": snn.Dense("input", "out", np.ones((task.CHANNELS, 2)))})
    learner = train.Trainer(net, "out", optax.MultiSteps(optax.noisy_sgd(0.1, key=0), 2))
    data = train.Dataset(*task.counts(6))
    whole = train.fit(learner, data, epochs=2, batch_size=2)
    for epochs in 1, 2:
        resumed = train.fit(learner, data, epochs=epochs, batch_size=2, folder=tmp_path)
    assert resumed.rows == whole.rows
    other = train.Trainer(net, "out", optax.MultiSteps(optax.noisy_sgd(0.01, key=0), 2))
    with pytest.raises(ValueError, match="optimizer"):
        train.fit(other, data, epochs=3, batch_size=2, folder=tmp_path)
