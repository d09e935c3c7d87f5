"""The CPU kernels against the exact oracle, and against XLA, which the other tests hold to independent oracles."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pandas as pd
import pytest

import jaxsnn as snn
from jaxsnn.backends.kernels import code
from jaxsnn.backends.kernels.cpu import handler

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="kernels are for the CPU")
STEPS = 23
by_kernel = partial(snn.simulate, backend="kernel")


def network(seed, route="auto"):
    """Odd sizes, loops, delays, a real-valued source, and a neuron model and reset that vary with the seed."""
    r = np.random.default_rng(seed)
    sizes = {"input": 70, "a": int(r.choice([1, 37, 75])), "b": 37, "out": 3}
    options = {"reset": ("zero", "subtract", "subtract_late")[seed % 3], "reset_gradient": seed % 2 == 0}
    model = (snn.LIF, snn.AdaptiveLIF, snn.CubaLIF)[seed // 2 % 3]
    populations = {
        "a": model(sizes["a"], threshold=r.uniform(0.5, 1, sizes["a"]), refractory=2 if seed % 2 else None, **options),
        "b": snn.Conductance(37, capacitance=0.2, refractory=0.3, damping=2.0)
        if seed % 2
        else snn.Leaky(37, decay=0.3),
        "out": snn.Leaky(3, decay=r.uniform(0.5, 0.9, 3)),
    }

    def dense(source, target, delay, **more):
        weights = r.uniform(-0.1 if target != "b" else 0, 3, (sizes[source], sizes[target])) / sizes[source]
        return snn.Dense(source, target, weights, delay, route=route, **more)

    projections = {
        "in": dense("input", "a", seed % 2),
        "within": dense("a", "a", 1 + seed % 3, scale=-0.3),
        "ab": dense("a", "b", 0),
        "ba": dense("b", "a", 2, scale=0.05),
        "read": dense("b", "out", 0),
        "skip": dense("a", "out", 1),
    }
    return snn.Network(populations, projections)


def inputs_for(seed, batch):
    r = np.random.default_rng(seed)
    counts = r.poisson(0.3, (*batch, STEPS, 70))
    return (counts > 0, counts.astype(np.uint8), np.float32(counts * r.uniform(-0.5, 2, counts.shape)))[seed % 3]


def uses_a_kernel(function, *arguments):
    return "jaxsnn_" in function.lower(*arguments).as_text()


def assert_close(found, expected):
    for (path, a), b in zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=2e-5 * np.abs(b).max(), err_msg=str(path))


@pytest.mark.parametrize(
    ("seed", "batch", "chunk"), [(0, (), None), (1, (7,), 5), (2, (13,), 1), (3, (1,), 23), (4, (100,), 4)]
)
def test_values_and_every_gradient_equal_those_of_xla(seed, batch, chunk):
    x = inputs_for(seed, batch)
    lengths = np.random.default_rng(seed).integers(1, STEPS + 1, batch) if seed % 2 else None

    def gradients(backend, arithmetic):
        net = network(seed)

        def loss(params, x):
            record = [snn.Record("b.v", [5, 0]), "a.spikes"]
            run = snn.simulate(
                net.with_params(params),
                x,
                arithmetic,
                record=record,
                mean="out.v",
                lengths=lengths,
                chunk=chunk,
                backend=backend,
            )
            found = run.means, run.counts, run.traces, run.state.variables["a"]["v"]
            return sum(jnp.mean(jnp.sin(each / 9 + 1)) for each in jax.tree.leaves(found)), found

        return jax.jit(jax.grad(loss, (0, 1) if x.dtype.kind == "f" else 0, has_aux=True)), net.params(), x

    function, *arguments = gradients("kernel", "float32")
    assert uses_a_kernel(function, *arguments)
    with jax.enable_x64(True):
        reference, *same = gradients("xla", "float64")
        expected = jax.device_get(reference(*same))
    assert 0 < expected[1][2]["a.spikes"].mean() < 1
    assert_close(function(*arguments), expected)


def test_a_host_run_can_be_split_and_gives_the_bits_of_a_traced_run():
    net, x = network(1), inputs_for(1, (13,))
    first = by_kernel(net, x[:, :9], record="b.v", chunk=4)
    second = by_kernel(net, x[:, 9:], state=first.state, record="b.v")
    whole = jax.jit(lambda x: by_kernel(net, x, record="b.v"))(x)
    np.testing.assert_array_equal(np.concatenate([first.traces["b.v"], second.traces["b.v"]], 1), whole.traces["b.v"])
    np.testing.assert_array_equal(first.counts["b"] + second.counts["b"], whole.counts["b"])
    assert second.state.clock == STEPS


def test_gradients_pass_under_vmap_from_one_run_to_the_next_and_over_several_calls_of_a_kernel():
    net, x = network(0), np.tile(inputs_for(0, (3,)), (1, 190, 1))

    def gradient(backend):
        def loss(threshold, x):
            run = partial(
                snn.simulate, net.with_params({"a.threshold": threshold}), arithmetic="float64", backend=backend
            )
            return run(x[10:], state=run(x[:10]).state, mean="out.v").means["out.v"].sum()

        return jax.jit(jax.vmap(jax.value_and_grad(loss)))(np.array([0.6, 0.8, 1.0]), x)

    with jax.enable_x64(True):
        assert_close(gradient("kernel"), gradient("xla"))


def test_wider_registers_give_the_same_gradients(monkeypatch):
    net, x = network(2), inputs_for(2, (5,))

    def gradients():
        jax.clear_caches()
        return jax.jit(jax.grad(lambda p: by_kernel(net.with_params(p), x).counts["a"].sum()))(net.params())

    usual = gradients()
    other = "" if "+avx512f" in code.processor_features() else "+avx512f"
    monkeypatch.setattr(code, "processor_features", lambda: other)
    assert_close(gradients(), usual)


def test_with_a_surrogate_that_no_kernel_can_do_only_the_products_are_kernels():
    x, arithmetic = inputs_for(0, (300,)), snn.Float("float64", lambda y: jnp.exp(-y * y))
    net = network(0, route="events")
    plan = snn.explain(net, x, arithmetic, backend="auto", under="grad")
    assert "uses exp" in plan.reasons["one kernel"] and "in" in plan.events and "within" in plan.events

    def gradient(backend):
        return jax.grad(lambda p: snn.simulate(net.with_params(p), x, arithmetic, backend=backend).counts["a"].sum())

    with jax.enable_x64(True):
        assert_close(jax.jit(gradient("auto"))(net.params()), jax.jit(gradient("xla"))(net.params()))


KINDS = pytest.mark.parametrize("longer", [0, 9], ids=["one kernel", "kernels for parts"])


def test_a_comparison_of_conductance_neurons_equals_that_of_xla():
    net, x = network(1), inputs_for(1, (5,))

    def report(backend):
        found = snn.compare(
            net, x, "Q12.9", decision="out.v", lengths=[23, 1, 9, 22, 23], margins=True, backend=backend
        )
        return found.first_divergence, found.counts, found.reference_counts, found.decision, found.m_min

    found = report("kernel")
    assert max(found[0]) > 0
    assert_close(found, report("xla"))


def sweep_on_both(*arguments, **options):
    tables = [snn.sweep(*arguments, certify=True, progress=False, backend=x, **options) for x in ("kernel", "xla")]
    pd.testing.assert_frame_equal(*tables, rtol=1e-9)
    return tables[0]


@KINDS
def test_a_sweep_over_a_batch_equals_that_of_xla(longer):
    net, x = oracle.random_network(1, longer=longer), np.random.default_rng(0).random((2, 60, 3)) < 0.4
    grid = {"c.decay": [0.5, 0.7, 0.9], "b.bias": [[0.1, 0.2, 0.3], [0.3, 0.0, 0.2]]}
    grid |= {"c_a.scale": [0.5, 1]} if longer else {}
    table = sweep_on_both(net, x, grid, snn.Fixed("Q8.6", "zero"), decision="b", margins=True)
    assert table["first_divergence"].nunique() > 2


def test_a_matrix_of_mostly_zeros_runs_as_its_edges_with_the_same_results():
    r = np.random.default_rng(0)
    loop, read = (r.normal(0.1, 0.4, (200, 190 + extra)) * (r.random((200, 190 + extra)) < 0.04) for extra in (10, 0))
    projections = {"loop": snn.Dense("n", "n", loop, 1, scale=0.9), "read": snn.Dense("n", "out", read)}
    net = snn.Network({"n": snn.LIF(200, bias=r.uniform(0, 0.3, 200)), "out": snn.LIF(190)}, projections)
    assert snn.explain(net, steps=40, backend="kernel").as_edges == ("loop", "read")
    assert sweep_on_both(net, None, {"n.decay": [0.6, 0.8, 0.9]}, "Q8.12", steps=40)["spike_count"].max() > 100


@KINDS
def test_kernels_honour_lengths_and_leave_a_state_that_is_passed_in_as_it_was(longer):
    net, x = oracle.random_network(3, 7, longer), np.random.default_rng(0).random((3, 45, 3)) < 0.5
    state = jax.device_put(snn.simulate(net, x, "Q4.4").state)

    def run(backend):
        options = {"lengths": [45, 2, 20], "mean": "a.v", "record": snn.Record("c.v", [3]), "backend": backend}
        done = snn.simulate(net, x, state=state, **options)
        return done.counts, done.means, done.traces, done.overflows, done.state.variables

    by_kernels = run("kernel")
    assert by_kernels[3].max() > 0
    jax.tree.map(np.testing.assert_array_equal, by_kernels, run("xla"))


@KINDS
def test_a_run_that_is_large_enough_for_threads_and_strips_equals_that_of_xla(longer):
    r, size = np.random.default_rng(0), 5001
    pre, post = r.integers(size, size=(2, 4 * size))
    loop = snn.Sparse("n", "n", pre, post, r.normal(0, 0.2, 4 * size), longer + r.integers(2, 5, 4 * size))
    net = snn.Network({"n": snn.LIF(size, bias=r.uniform(0, 0.3, size), refractory=2)}, {"loop": loop})
    nets, axes = snn.stack_grid(net, {"n.decay": [0.7, 0.8, 0.9]}, "Q12.12")

    def counts(backend):
        def run(net):
            return snn.simulate(net, steps=66, state=snn.init(net, batch=5), backend=backend).counts["n"]

        return jax.jit(jax.vmap(run, (axes,)))(nets)

    np.testing.assert_array_equal(counts("kernel"), counts("xla"))


@pytest.mark.parametrize(
    ("arithmetic", "sources", "targets", "most"),
    [("float64", 333, 131, 1), ("float32", 64, 515, 1), ("Q16.16", 700, 50, 1), ("float32", 129, 257, 3)],
)
def test_a_large_matrix_by_events_equals_the_product_of_numpy(arithmetic, sources, targets, most):
    """The weights are whole sixteenths, so every sum is exact. Half of the samples have one spike or none."""
    r = np.random.default_rng(sources)
    weights = r.integers(-16, 16, (2, sources, targets)) / 16
    x = r.integers(0, most + 1, (6, 100, sources)) * (r.random((6, 100, sources)) < r.random((6, 100, 1)) ** 2)
    x = np.concatenate([x[:3].clip(0, 1), x[3:]]).astype(np.uint8)
    populations = {"relay": snn.LIF(sources, decay=0.0, max_spikes=most), "out": snn.Leaky(targets, decay=0.0)}
    relay = snn.Sparse("input", "relay", np.arange(sources), np.arange(sources), 1.0)
    nets = [snn.Network(populations, {"in": relay, "w": snn.Dense("relay", "out", each)}) for each in weights]
    nets = [snn.quantize(net, arithmetic) for net in nets] if arithmetic == "Q16.16" else nets
    expected = x[None] @ weights[:, None] * (2**16 if arithmetic == "Q16.16" else 1)

    def run(net, x, **options):
        return by_kernel(net, x, arithmetic, record="out.v", **options).traces["out.v"]

    assert "w" in snn.explain(nets[0], x, arithmetic, backend="kernel").events
    np.testing.assert_array_equal(run(nets[0], x), expected[0])
    np.testing.assert_array_equal(run(nets[0], x[5], chunk=2), expected[0, 5])
    with jax.enable_x64(arithmetic == "float64"):
        over_both = jax.vmap(jax.vmap(run, (None, 0)), (0, None))
        np.testing.assert_array_equal(over_both(jax.tree.map(lambda *x: np.stack(x), *nets), x), expected)


def test_a_network_of_many_populations_and_its_gradients_equal_those_of_xla(monkeypatch):
    monkeypatch.setattr(handler, "INLINED_ARRAYS", 0)
    r, sizes = np.random.default_rng(0), [9, 9, 9, 9, 20, 9]
    populations = {f"p{n}": snn.LIF(size, reset=("zero", "subtract")[n == 2]) for n, size in enumerate(sizes)}
    projections = {
        f"w{n}": snn.Dense(source, f"p{n}", r.normal(0.15, 0.3, (sizes[n - 1], sizes[n])), n % 2)
        for n, source in enumerate(["input", *list(populations)[:-1]])
    }
    net, x = snn.Network(populations, projections), r.random((7, STEPS, 9)) < 0.4

    def loss(params, backend):
        counts = snn.simulate(net.with_params(params), x, backend=backend).counts
        return counts["p5"].sum(), counts

    found, expected = (jax.grad(loss, has_aux=True)(net.params(), backend) for backend in ("kernel", "xla"))
    assert expected[1]["p5"].sum() > 0
    assert_close(found, expected)


def test_a_signed_zero_keeps_its_sign():
    class Own(snn.LIF):
        def step(self, ops, c, state, inputs):
            results = super().step(ops, c, state, inputs)
            return results | {"spikes": 1 / jnp.where(results["spikes"], -0.0, 0.0) > 0}

    net = snn.Network({"n": Own(2, bias=[0, 1])})
    assert snn.simulate(net, None, "Q8.8", steps=4, backend="kernel").counts["n"].tolist() == [4, 0]


def test_parallel_projections_each_get_their_gradient_without_a_surrogate():
    x, weights = inputs_for(0, (2,)), np.full((70, 3), 0.1)
    net = snn.Network({"n": snn.Leaky(3, decay=0)}, {k: snn.Dense("input", "n", weights) for k in "pq"})

    @jax.jit
    @jax.grad
    def gradients(params):
        return by_kernel(net.with_params(params), x, snn.Float("float32", None), mean="n.v").means["n.v"].sum()

    assert uses_a_kernel(gradients, net.params())
    for name in "pq":
        assert_close(gradients(net.params())[f"{name}.weights"], np.outer(x.mean(1).sum(0), np.ones(3)))


def test_a_float32_mean_does_not_drift_over_a_long_run():
    projections = {"none": snn.Dense("n", "n", np.zeros((5, 5)), 1)}
    net = snn.Network({"n": snn.Leaky(5, decay=0.5, bias=0.35)}, projections)

    def mean():
        return by_kernel(net, steps=2**20, mean="n.v").means["n.v"]

    np.testing.assert_allclose([mean(), jax.jit(mean)()], 0.7, rtol=1e-4)


def printed(spikes):
    jax.debug.callback(lambda spikes: None, spikes)
    return spikes


def shifted(spikes):
    return jax.lax.pad(spikes, False, [(0, 0, 0), (1, -1, 0)])


@pytest.mark.parametrize("change", [printed, shifted, lambda spikes: jnp.where(spikes, 2, 0)])
def test_a_neuron_that_no_kernel_can_do_is_left_to_xla(change):
    class Own(snn.LIF):
        def step(self, ops, c, state, inputs):
            results = super().step(ops, c, state, inputs)
            return results | {"spikes": change(results["spikes"])}

    populations = {"a": Own(4, bias=[0.3, 0.4, 0.6, 1.0]), "b": snn.Leaky(4)}
    net = snn.Network(populations, {"ab": snn.Dense("a", "b", np.eye(4))})

    def run(backend):
        options = {"state": snn.init(net, batch=2048), "steps": 16, "mean": "b.v", "backend": backend}
        return jax.jit(lambda: snn.simulate(net, None, snn.Float("float32", None), **options).means)()

    assert_close(run("auto"), run("xla"))


def test_a_kernel_in_a_trace_keeps_few_steps_of_its_inputs_and_recordings():
    net = snn.Network({"n": snn.LIF(2000)}, {"in": snn.Dense("input", "n", np.zeros((784, 2000)))})
    chance = snn.Poisson(np.full((64, 784), 0.01))
    run = jax.jit(lambda net: by_kernel(net, chance, steps=1000, record=snn.Record("n.v", [0])).traces)
    assert run.lower(net).compile().memory_analysis().temp_size_in_bytes < 2**27


def test_the_gradients_of_a_grid_keep_few_of_its_steps():
    net = snn.models.corpus_network("recurrent", 0).net

    def total(decay):
        return snn.simulate(net.with_params({"hidden.decay": decay}), steps=5000).counts["out"].sum()

    compiled = jax.jit(jax.vmap(jax.grad(total))).lower(np.linspace(0.5, 0.9, 100)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100 * 5000 * 60 * 4 / 2


def test_a_population_that_no_moving_parameter_reaches_has_no_tangent():
    net, silence = network(0), np.zeros((300, STEPS, 70), bool)

    def loss(weights):
        run = snn.simulate(net.with_params({"read.weights": weights}), silence, mean="out.v")
        return run.means["out.v"].sum() + jnp.linalg.norm(run.counts["a"])  # whose slope at silence is not a number

    weights = jnp.float32(net.params()["read.weights"])
    assert jax.jvp(loss, [weights], [weights])[1] == 0


def test_what_all_copies_share_is_run_and_recorded_once():
    net, x = network(0), inputs_for(0, (3,))

    def one(decay):
        run = snn.simulate(net.with_params({"out.decay": decay}), x, record="a.v", mean="out.v")
        return run.means, run.traces, run.state.clock

    lowered = jax.jit(jax.vmap(one, out_axes=(0, None, None))).lower(np.linspace(0.5, 0.9, 1000))
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 1000 * 3 * STEPS * net.sizes["a"] * 4 / 2


def test_a_loop_around_a_run_keeps_no_copy_of_the_weights_for_each_turn():
    net = snn.Network({"n": snn.LIF(500)}, {"in": snn.Dense("input", "n", np.zeros((500, 500)))})

    def total(params, x):
        def turn(state, x):
            run = by_kernel(net.with_params(params), x, state=state)
            return run.state, run.counts["n"].sum()

        return jax.lax.scan(turn, snn.init(net), x)[1].sum()

    compiled = jax.jit(jax.grad(total)).lower(net.params(), np.ones((100, 20, 500), bool)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100 * 500 * 500 * 4 / 4
