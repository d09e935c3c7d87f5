"""Random draws are a function of the seed, sample, step and neuron, and of nothing else."""

import hashlib

import jax
import jax.extend
import numpy as np
import pytest

import jaxsnn as snn

BACKENDS = ["xla", "kernel"] if jax.default_backend() == "cpu" else ["xla"]


class Noisy(snn.LIF):
    def step(self, ops, c, state, inputs):
        first, second, third = (ops.random.uniform() for _ in range(3))
        inputs.current = inputs.current + 0.25 * first
        return super().step(ops, c, state, inputs) | {"first": first, "second": second, "third": third}


def documented_bits(name, purpose, number, seed, sample, steps, neurons):
    """docs/numerics.md, with JAX's own Threefry."""
    tag = np.frombuffer(hashlib.sha256(f"{name}\0{purpose}\0{number // 2}".encode()).digest()[:8], "<u4")
    counters = np.indices((steps, neurons), np.uint32)
    return np.asarray(jax.extend.random.threefry_2x32(tag ^ np.uint32([seed, sample]), counters)[number % 2], np.int64)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("arithmetic", "delay"), [("float32", 1), (snn.Fixed("Q4.24", "stochastic"), 12)], ids=str)
def test_noise_is_as_documented_in_any_arithmetic_batch_and_chunk(backend, arithmetic, delay):
    net = snn.Network({"n": Noisy(2100)}, {"loop": snn.Sparse("n", "n", [0], [1], 0.1, delay)})
    paths, state = ["n.first", "n.second", "n.third"], snn.init(net, arithmetic, batch=2, seed=7)
    first = snn.simulate(net, steps=5, state=state, record=paths, backend=backend, chunk=2)
    second = snn.simulate(net, steps=5, state=first.state, record=paths, backend=backend, chunk=2)
    for number, path in enumerate(paths):
        found = np.concatenate([first.traces[path], second.traces[path]], 1) * (2**24 if delay == 1 else 1)
        np.testing.assert_array_equal(
            found, [documented_bits("n", "noise", number, 7, k, 10, 2100) >> 8 for k in (0, 1)]
        )


@pytest.mark.parametrize("backend", BACKENDS)
def test_stochastic_rounding_equals_python_integers_and_has_no_bias(backend):
    net, fmt = snn.Network({"n": snn.Leaky(500, decay=0.99, bias=0.01)}), snn.Fixed("Q8.8", "stochastic")
    words = snn.simulate(net, None, fmt, steps=600, record="n.v", seed=3, backend=backend).traces["n.v"]
    v, expected = 0, []
    for bits in documented_bits("n", "rounding", 0, 3, 0, 600, 500):
        expected.append(v := (253 * v + (bits >> 24) >> 8) + 3)
    np.testing.assert_array_equal(words, expected)
    assert words[-1].mean() == pytest.approx(256, abs=0.5)  # floor would stall at 171


def test_both_runs_of_a_comparison_hear_the_same_noise_in_every_tile():
    net = snn.Network({"n": Noisy(8)}, {"in": snn.Dense("input", "n", np.zeros((1, 8)))})
    x, fmt = np.zeros((5, 60, 1), bool), snn.Fixed("Q4.28", "stochastic")
    report = snn.compare(net, x, fmt, seed=1)
    assert report.spikes_identical.all() and snn.certify(net, x, fmt, seed=1).certified
    np.testing.assert_array_equal(report.counts["n"], snn.simulate(net, x, fmt, seed=1).counts["n"])
    assert len({counts.tobytes() for counts in report.counts["n"]}) == 5


def test_a_seed_for_each_sample_equals_a_vmap_over_seeds_and_runs_of_their_own():
    net, seeds = snn.Network({"n": Noisy(4)}), np.uint32([5, 2**32 - 1])

    def noise(seed):
        return snn.simulate(net, steps=3, seed=seed, record="n.first").traces["n.first"]

    np.testing.assert_array_equal([noise(seeds), jax.vmap(noise)(seeds)], [[noise(int(seed)) for seed in seeds]] * 2)
    with pytest.raises(ValueError, match="seed is -1"):
        noise(-1)


def test_noisy_neurons_are_stepped_even_where_no_activity_has_reached():
    class Rare(snn.Neuron):
        def step(self, ops, c, state, inputs):
            return {"v": 0.0, "spikes": ops.fires(ops.random.uniform(), 0.9999)}

    counts = snn.simulate(snn.Network({"n": Rare(9000)}), steps=4000).counts["n"]
    assert counts.sum() == pytest.approx(3600, rel=0.06)
