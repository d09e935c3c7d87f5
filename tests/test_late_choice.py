"""Within a user's transformations, a long run takes kernels unless it is differentiated or exported."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

import jaxsnn as snn
from jaxsnn.engine import back_ends

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="kernels are for the CPU")
STEPS = 40
SPIKES = np.random.default_rng(0).random((3, STEPS, 3)) < 0.4


@pytest.fixture(autouse=True)
def every_run_is_long(monkeypatch):
    monkeypatch.setattr(back_ends, "LONG_RUN", 1)
    monkeypatch.setattr("jaxsnn.kernels.calls._LEAST_BYTES", 1)
    jax.clear_caches()
    yield
    jax.clear_caches()


def network(delay):
    r = np.random.default_rng(1)
    projections = {
        "in": snn.Dense("input", "a", r.uniform(0, 0.6, (3, 5))),
        "loop": snn.Sparse("a", "a", r.integers(5, size=9), r.integers(5, size=9), r.normal(0, 0.3, 9), delay),
        "read": snn.Dense("a", "b", r.uniform(0, 0.5, (5, 2))),
    }
    return snn.Network({"a": snn.LIF(5, refractory=2), "b": snn.LIF(2)}, projections)


def has_kernel(lowered):
    return "jaxsnn_" in lowered.as_text()


@pytest.mark.parametrize("delay", [2, 10])
def test_a_jitted_batch_equals_the_exact_oracle(delay):
    net, fmt = network(delay), snn.Fixed("Q8.8")
    lowered = jax.jit(lambda net, x: snn.simulate(net, x, record="b.v").traces).lower(snn.quantize(net, fmt), SPIKES)
    assert has_kernel(lowered)
    found = lowered.compile()(snn.quantize(net, fmt), SPIKES)["b.v"]
    np.testing.assert_array_equal(found, [oracle.run(net, x, fmt)[0]["b.v"] for x in SPIKES])


def test_a_grid_and_samples_under_two_vmaps_equal_the_exact_oracle_and_share_one_clock():
    net, fmt = network(1), snn.Fixed("Q8.8")
    decays, weights = [0.5, 0.95], [net.params()["read.weights"] * factor for factor in (1, 3)]
    nets, axes = snn.stack_grid(net, {"a.decay": decays, "read.weights": weights}, fmt)

    def one(net, x):
        run = snn.simulate(net, x, record="b.v")
        return run.traces["b.v"], run.state.clock

    mapped = jax.vmap(jax.vmap(one, (axes, None), (0, None)), (None, 1), (0, None))
    lowered = jax.jit(mapped).lower(nets, SPIKES.swapaxes(0, 1))
    assert has_kernel(lowered)
    found, clock = lowered.compile()(nets, SPIKES.swapaxes(0, 1))
    each = [net.with_params({"a.decay": decay, "read.weights": w}) for decay in decays for w in weights]
    np.testing.assert_array_equal(found, [[oracle.run(n, x, fmt)[0]["b.v"] for n in each] for x in SPIKES])
    assert clock == STEPS


def test_derivatives_in_both_modes_are_those_of_a_run_that_never_has_the_choice(monkeypatch):
    net = network(1)

    def total(threshold):
        return snn.simulate(net.with_params({"a.threshold": threshold}), SPIKES).counts["b"].sum()

    def derivatives():
        thresholds, mapped = np.float32([0.7, 1.0]), jax.vmap(total)
        return jax.jit(lambda x: (mapped(x), jax.jacfwd(mapped)(x).diagonal(), jax.vmap(jax.grad(total))(x)))(
            thresholds
        )

    found = derivatives()
    monkeypatch.setattr("jaxsnn.drivers.traced._SHORTEST_RUN", np.inf)
    jax.clear_caches()
    assert np.all(found)
    np.testing.assert_allclose(found, derivatives(), rtol=1e-5)


def test_a_program_that_is_exported_for_the_cpu_runs_without_kernels():
    net = snn.quantize(network(1), "Q8.8")
    counts = jax.jit(lambda x: snn.simulate(net, x).counts["b"])
    assert has_kernel(counts.lower(SPIKES))
    exported = jax.export.export(counts)(SPIKES)
    assert "jaxsnn_" not in exported.mlir_module()
    np.testing.assert_array_equal(exported.call(SPIKES), counts(SPIKES))


def test_the_gradients_of_a_grid_keep_few_of_its_steps():
    net = snn.models.corpus_network("recurrent", 0).net

    def total(decay):
        return snn.simulate(net.with_params({"hidden.decay": decay}), steps=5000).counts["out"].sum()

    compiled = jax.jit(jax.vmap(jax.grad(total))).lower(np.linspace(0.5, 0.9, 100)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100 * 5000 * 60 * 4 / 2


def test_a_population_that_no_moving_parameter_reaches_has_no_tangent():
    net = network(1)

    def loss(weights):
        counts = snn.simulate(net.with_params({"read.weights": weights}), SPIKES & False).counts
        return counts["b"].sum() + jnp.linalg.norm(counts["a"])  # whose slope at silence is not a number

    np.testing.assert_array_equal(jax.jacfwd(loss)(np.float32(net.params()["read.weights"])), 0)


def test_a_population_that_all_copies_share_is_run_and_recorded_once():
    net = network(1)

    def one(threshold):
        run = snn.simulate(net.with_params({"b.threshold": threshold}), SPIKES, record="a.v")
        return run.counts["b"], run.traces

    lowered = jax.jit(jax.vmap(one, out_axes=(0, None))).lower(np.linspace(0.5, 2, 1000))
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 1000 * 3 * STEPS * 5 * 4 / 2
