"""Gradients against plain autodiff of a plain scan that shares no code with the engine."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import training_task as task
from jax import lax

import jaxsnn as snn
from jaxsnn import train

# Each surrogate beside its antiderivative, which plain autodiff differentiates.
SURROGATES = {
    "fast sigmoid": (train.FastSigmoid(3.0), lambda y: y / (1 + 3 * jnp.abs(y))),
    "arctan": (train.Arctan(2.0), lambda y: jnp.arctan(np.pi * y) / np.pi),
    "triangle": (train.Triangle(1.0), lambda y: (z := jnp.clip(y, -1, 1)) - z * jnp.abs(z) / 2),
    "own": (jax.nn.sigmoid, jax.nn.softplus),
}
LENGTHS = np.array([12, 7, 1, 10])


def plain_loss(p, inputs, labels, smooth, reset_gradient):
    def step(carry, x):
        v, spikes, out = carry
        u = p["hidden.decay"] * v + p["hidden.bias"] + x @ p["in.weights"] + spikes @ p["loop.weights"]
        y = u - p["hidden.threshold"]
        spikes = (y >= 0) + (smooth(y) - lax.stop_gradient(smooth(y)))
        out = p["out.decay"] * out + p["out.bias"] + spikes @ p["read.weights"]
        return (u * (1 - (spikes if reset_gradient else lax.stop_gradient(spikes))), spikes, out), (spikes, out)

    start = jnp.zeros((4, task.HIDDEN)), jnp.zeros((4, task.HIDDEN)), jnp.zeros((4, 2))
    weights = ((np.arange(task.STEPS)[:, None] < LENGTHS) / LENGTHS)[..., None]
    rates, logits = ((x * weights).sum(0) for x in lax.scan(step, start, inputs.swapaxes(0, 1) * 1.0)[1])
    penalty = 0.01 * jnp.maximum(0, 500 * rates.mean(-1) - 60) ** 2
    return jnp.mean(penalty - jax.nn.log_softmax(logits)[np.arange(4), labels])


@pytest.mark.parametrize("name", ["arctan", "triangle"])
def test_surrogates_are_the_derivatives_that_they_name(name):
    surrogate, smooth = SURROGATES[name]
    y = np.linspace(-2, 2, 20)
    np.testing.assert_allclose(jax.jit(surrogate)(y), jax.jit(jax.vmap(jax.grad(smooth)))(y), atol=1e-6)


@pytest.mark.parametrize(("name", "reset_gradient", "chunk"), [("fast sigmoid", False, 5), ("own", True, 3)])
def test_checkpointed_gradients_of_every_leaf_equal_plain_autodiff(name, reset_gradient, chunk):
    surrogate, smooth = SURROGATES[name]
    net = task.network()
    hidden = snn.LIF(task.HIDDEN, decay=np.linspace(0.6, 0.9, task.HIDDEN), reset_gradient=reset_gradient)
    net = snn.Network(net.populations | {"hidden": hidden}, net.projections)
    penalty = train.RatePenalty("hidden", ceiling=60, strength=0.01)
    objective = train.Objective("out.v", snn.Float("float64", surrogate), penalty=penalty, dt_ms=2.0, chunk=chunk)
    trainer = task.trainer(net, objective=objective, trainable="*")
    inputs, labels = task.counts(4)
    with jax.enable_x64(True):
        params = trainer.init().params
        gradients, metrics = jax.jit(trainer.gradients)(params, train.Batch(inputs, labels, LENGTHS))
        plain = jax.jit(jax.value_and_grad(lambda p: plain_loss(p, inputs, labels, smooth, reset_gradient)))
        (loss, expected), metrics = jax.device_get((plain(params), metrics))
    assert metrics["penalty"] > 0
    assert metrics["loss"] + metrics["penalty"] == pytest.approx(loss, rel=1e-6)
    for path in net.params():
        assert np.abs(expected[path]).max() > 0
        np.testing.assert_allclose(gradients[path], expected[path], rtol=1e-5, atol=1e-9, err_msg=path)


def test_backpropagation_keeps_far_less_than_a_value_per_step():
    net = snn.Network({"out": snn.LIF(500)}, {"in": snn.Dense("input", "out", np.ones((1, 500)))})
    trainer = train.Trainer(net, "out.u", optax.sgd(1))
    batch = train.Batch(np.zeros((4, 10_000, 1), bool), np.zeros(4, int))
    memory = jax.jit(trainer.gradients).lower(trainer.init().params, batch).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 0.2 * (4 * 10_000 * 500 * 4)


def test_an_update_lowers_for_cuda():
    trainer = task.trainer()
    update = jax.jit(lambda batch: trainer.update(trainer.init(), batch)[0].params)
    inputs, labels = task.counts(4)
    exported = jax.export.export(jax.jit(lambda *x: update(train.Batch(*x))), platforms=["cuda"])(inputs, labels)
    assert exported.platforms == ("cuda",)


def test_a_network_drops_into_a_flax_model():
    net = task.network()

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            layer = train.SpikingLayer(net, "hidden.spikes", trainable=("in.weights", "hidden.decay"), name="snn")
            return layer(nn.Dense(task.CHANNELS, name="before")(x), LENGTHS)

    inputs = task.counts(4)[0] * np.float32(2)
    variables = jax.jit(Model().init)(jax.random.key(0), inputs)
    params = variables["params"]
    assert sorted(params["snn"]) == ["hidden.decay", "in.weights"]

    spikes = snn.simulate(net, inputs @ params["before"]["kernel"], record="hidden.spikes").traces["hidden.spikes"]
    expected = spikes & (np.arange(task.STEPS) < LENGTHS[:, None])[..., None]
    output, sown = Model().apply(variables, inputs, mutable="intermediates")
    assert output.dtype == np.float32 and expected.any() and (expected != spikes).any()
    np.testing.assert_array_equal(output, expected)
    np.testing.assert_array_equal(sown["intermediates"]["snn"]["counts"][0]["hidden"], expected.sum(1))

    gradients = jax.jit(jax.grad(lambda p: Model().apply({"params": p}, inputs).sum()))(params)
    assert all(np.abs(x).max() > 0 for x in jax.tree.leaves(gradients))
