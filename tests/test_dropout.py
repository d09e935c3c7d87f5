"""Dropout loses the spikes that the stream says, in training and nowhere else."""

import hashlib

import jax
import numpy as np
import optax
import pytest
from jax.extend.random import threefry_2x32

import jaxsnn as snn
from jaxsnn import train

BACKENDS = ["xla", "kernel"] if jax.default_backend() == "cpu" else ["xla"]
RANDOM = np.random.default_rng(0)
DATA = train.Dataset(RANDOM.random((8, 12, 3)) < 0.5, np.arange(8) % 2)
NET = snn.Network(
    {"n": snn.LIF(6), "out": snn.Leaky(2)},
    {
        "in": snn.Dense("input", "n", RANDOM.uniform(0, 0.9, (3, 6))),
        "read": snn.Dense("n", "out", RANDOM.uniform(-0.9, 0.9, (6, 2))),
    },
)


def kept(seed, chance):
    """[steps, neurons] of "n" in the first sample, by JAX's own Threefry."""
    tag = np.frombuffer(hashlib.sha256(b"n\0dropout\0" + b"0").digest()[:8], "<u4")
    bits = threefry_2x32(tag ^ np.uint32([seed, 0]), np.indices((12, 6), np.uint32))[0]
    return np.asarray(bits) / 2**32 >= chance


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("arithmetic", ["float32", "Q8.16", snn.Aware("Q8.16")])
def test_lost_spikes_follow_the_stream_and_leave_the_neuron_alone(backend, arithmetic):
    def run(net):
        record = ["n.spikes", "n.v", "out.v"]
        return snn.simulate(net, DATA.inputs[0], arithmetic, record=record, seed=7, backend=backend, chunk=4).traces

    whole, lossy = run(NET), run(train.with_dropout(NET, {"n": 0.25}))
    np.testing.assert_array_equal(lossy["n.spikes"], whole["n.spikes"] * kept(7, 0.25))
    np.testing.assert_array_equal(lossy["n.v"], whole["n.v"])
    assert 0 < lossy["n.spikes"].sum() < whole["n.spikes"].sum()
    leak = np.tril(0.9 ** np.subtract.outer(np.arange(12), np.arange(12)))
    expected = leak @ lossy["n.spikes"] @ NET.projections["read"].weights / 0.75
    np.testing.assert_allclose(lossy["out.v"] / (2**16 if arithmetic == "Q8.16" else 1), expected, atol=1e-3)


def test_several_spikes_in_a_step_are_lost_together_and_pass_learnt_delays():
    late = snn.LearntDelays("n", "out", np.eye(6) / 2, np.ones(6), longest=2)
    bursts = snn.LIF(6, decay=0.0, bias=3.0, reset="subtract", max_spikes=4)
    net = snn.Network({"n": bursts, "out": snn.Leaky(6, decay=0.0)}, {"read": late})

    def heard(params):
        lossy = train.with_dropout(net.with_params(params), {"n": 0.5})
        return snn.simulate(lossy, None, snn.Aware("Q8.8"), steps=13, record="out.v", seed=7).traces["out.v"]

    for found in heard({}), jax.jit(heard)({"read.delay": late.delay}):
        np.testing.assert_array_equal(found[1:], 3 * kept(7, 0.5))


def test_gradients_follow_the_batch_seeds_on_every_back_end():
    batch, other = next(DATA.batches(8)), next(DATA.batches(8))
    other = train.Batch(other.inputs, other.labels, None, other.shares, other.seeds + 100)
    found = []
    for backend in BACKENDS:
        trainer = train.Trainer(NET, train.Objective("out", backend=backend), optax.sgd(1), dropout={"*": 0.5})
        gradients = jax.jit(lambda batch, trainer=trainer: trainer.gradients(trainer.init().params, batch)[0])
        found.append(gradients(batch)["in.weights"])
        assert not np.allclose(found[-1], gradients(other)["in.weights"], rtol=0.05)
    np.testing.assert_allclose(found[0], found[-1], atol=1e-5)


def test_validation_and_the_result_have_none_and_a_folder_knows_it(tmp_path):
    # The frozen readout's weights, once doubled, are beyond this format.
    objective = train.Objective("out", snn.Aware(snn.Fixed("Q8.8", weights="Q1.7")))

    def fit(chance):
        trainer = train.Trainer(NET, objective, optax.sgd(0.0), trainable="in.weights", dropout={"n": chance})
        return train.fit(trainer, DATA, DATA, epochs=2, folder=tmp_path)

    run, loss = fit(0.5), train.evaluate(NET, objective, DATA)["loss"]
    assert run.history["val_loss"].tolist() == pytest.approx([loss, loss])
    assert len({*run.history["train_loss"].round(4), round(loss, 4)}) == 3
    assert type(run.net.populations["n"]) is snn.LIF
    with pytest.raises(ValueError, match="dropout"):
        fit(0.25)


def test_mistakes_are_named():
    for dropout, message in (0.2, "by population"), ({"n": 1}, "below 1"), ({"out": 0.1}, "spiking populations"):
        with pytest.raises(ValueError, match=message):
            train.Trainer(NET, "out", optax.sgd(1), dropout=dropout)
    trainer = train.Trainer(NET, "out", optax.sgd(1), dropout={"n": 0.5})
    with pytest.raises(ValueError, match="new seeds"):
        trainer.update(trainer.init(), train.Batch(DATA.inputs, DATA.labels))
    with pytest.raises(ValueError, match="quantized"):
        train.with_dropout(snn.quantize(NET, "Q8.8"), {"n": 0.5})


def test_a_chips_neurons_are_refused_by_name():
    mapped = snn.chips.map_network(snn.Network({"n": snn.LIF(2)}, {"in": snn.Dense("input", "n", np.eye(2))}), "loihi")
    with pytest.raises(ValueError, match="'n' has a chip's neurons"):
        snn.train.with_dropout(mapped.net, {"n": 0.5})
