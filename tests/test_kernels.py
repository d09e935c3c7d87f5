"""The CPU kernels against the exact oracle, and against XLA, which the other tests hold to independent oracles."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pandas as pd
import pytest

import jaxsnn as snn
from jaxsnn.engine import back_ends
from jaxsnn.kernels import calls, code, entrywise

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="kernels are for the CPU")
STEPS = 23


@pytest.fixture(autouse=True)
def three_workers(monkeypatch):
    """Even the smallest kernel is shared out, unevenly, and among more workers than there may be threads."""
    monkeypatch.setattr(calls, "_LEAST_BYTES", 1)
    monkeypatch.setattr("jaxsnn._util.parallel.free_cores", lambda: 3)


def network(seed, route):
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
    ("seed", "batch", "chunk"), [(0, (), None), (1, (7,), 5), (2, (13,), 1), (3, (1,), 23), (4, (2,), 4)]
)
def test_values_and_every_gradient_equal_those_of_the_matrix_route(seed, batch, chunk, monkeypatch):
    if seed == 4:
        monkeypatch.setattr("jaxsnn.engine.chunks._LONGEST_SUM", 9)  # several calls of the kernel
    x = inputs_for(seed, batch)
    lengths = np.random.default_rng(seed).integers(1, STEPS + 1, batch) if seed % 2 else None

    def gradients(route, arithmetic):
        net = network(seed, route)

        def loss(params, x):
            record = [snn.Record("b.v", [5, 0]), "a.spikes"]
            run = snn.simulate(
                net.with_params(params), x, arithmetic, record=record, mean="out.v", lengths=lengths, chunk=chunk
            )
            found = run.means, run.counts, run.traces, run.state.variables["a"]["v"]
            return sum(jnp.mean(jnp.sin(each / 9 + 1)) for each in jax.tree.leaves(found)), found

        return jax.jit(jax.grad(loss, (0, 1) if x.dtype.kind == "f" else 0, has_aux=True)), net.params(), x

    function, *arguments = gradients("events", "float32")
    assert uses_a_kernel(function, *arguments)
    with jax.enable_x64(True):
        reference, *same = gradients("matrix", "float64")
        expected = jax.device_get(reference(*same))
    assert 0 < expected[1][2]["a.spikes"].mean() < 1
    assert_close(function(*arguments), expected)


def test_a_host_run_can_be_split_and_gives_the_bits_of_a_traced_run():
    net, x = network(1, "events"), inputs_for(1, (13,))
    first = snn.simulate(net, x[:, :9], record="b.v", chunk=4)
    second = snn.simulate(net, x[:, 9:], state=first.state, record="b.v")
    whole = jax.jit(lambda x: snn.simulate(net, x, record="b.v"))(x)
    np.testing.assert_array_equal(np.concatenate([first.traces["b.v"], second.traces["b.v"]], 1), whole.traces["b.v"])
    np.testing.assert_array_equal(first.counts["b"] + second.counts["b"], whole.counts["b"])
    assert second.state.clock == STEPS


def test_gradients_pass_under_vmap_and_from_one_run_to_the_next():
    x = inputs_for(0, (3,))

    def gradient(route):
        net = network(0, route)

        def loss(threshold, x):
            each = net.with_params({"a.threshold": threshold})
            return snn.simulate(each, x[10:], state=snn.simulate(each, x[:10]).state, mean="out.v").means["out.v"].sum()

        return jax.jit(jax.vmap(jax.value_and_grad(loss)))(np.float32([0.6, 0.8, 1.0]), x)

    assert_close(gradient("events"), gradient("matrix"))


def test_wider_registers_give_the_same_gradients(monkeypatch):
    net, x = network(2, "events"), inputs_for(2, (5,))

    def gradients():
        jax.clear_caches()
        return jax.jit(jax.grad(lambda p: snn.simulate(net.with_params(p), x).counts["a"].sum()))(net.params())

    usual = gradients()
    other = "" if "+avx512f" in code.processor_features() else "+avx512f"
    monkeypatch.setattr(code, "processor_features", lambda: other)
    assert_close(gradients(), usual)


def test_a_surrogate_that_no_kernel_can_do_is_left_to_xla():
    x, arithmetic = inputs_for(0, (2,)), snn.Float("float32", lambda y: jnp.exp(-y * y))

    def gradient(route):
        net = network(0, route)
        return jax.jit(jax.grad(lambda p: snn.simulate(net.with_params(p), x, arithmetic).counts["a"].sum()))

    params = network(0, "events").params()
    assert not uses_a_kernel(gradient("events"), params)
    assert_close(gradient("events")(params), gradient("matrix")(params))


def test_a_program_that_is_exported_for_cuda_holds_no_kernel():
    net, x = network(0, "events"), inputs_for(0, (2,))
    gradient = jax.jit(jax.grad(lambda p: snn.simulate(net.with_params(p), x).counts["a"].sum()))
    assert "jaxsnn_" not in jax.export.export(gradient, platforms=["cuda"])(net.params()).mlir_module()


@pytest.fixture
def kernels(monkeypatch):
    """Makes every host run count as long, and lists each one's back end."""
    found, choose = [], back_ends.without_derivative

    def without_derivative(*arguments):
        setup, kernel = choose(*arguments)
        found.append("one kernel" if kernel else setup.programs[0].back_end)
        return setup, kernel

    monkeypatch.setattr(back_ends, "LONG_RUN", 1)
    monkeypatch.setattr(back_ends, "without_derivative", without_derivative)
    return found


def with_delays_for(back_end, net):
    """One kernel takes a single short delay per projection."""

    def changed(p):
        delay = p.delays[0] if back_end == "one kernel" else p.delay + 9 * (p.source != "input")
        if isinstance(p, snn.Dense):
            return snn.Dense(p.source, p.target, p.weights, delay, route=p.route)
        return snn.Sparse(p.source, p.target, p.pre, p.post, p.weights, delay)

    return snn.Network(net.populations, {name: changed(p) for name, p in net.projections.items()}, {"input": 3})


BACK_ENDS = pytest.mark.parametrize("back_end", ["one kernel", "kernels"])


@BACK_ENDS
@pytest.mark.parametrize(
    ("seed", "fmt", "scale"),
    [
        (0, snn.Fixed("Q16.16"), 1),
        (1, snn.Fixed("Q8.8", "nearest"), 1),
        (2, snn.Fixed("Q3.29", "even", "wrap"), 3),
        (3, snn.Fixed("Q4.4", "zero"), 7),
        (4, snn.Fixed("Q20.12", "even"), 300_000),
        (5, snn.Fixed("Q2.30", "zero", "wrap"), 1.9),
    ],
)
def test_fixed_point_equals_the_exact_oracle(seed, fmt, scale, back_end, kernels, monkeypatch):
    monkeypatch.setattr(entrywise, "_TILE", 2 + seed % 2)
    net, r = with_delays_for(back_end, oracle.random_network(seed, scale)), np.random.default_rng(seed)
    x = (r.random((40, 3)) < 0.4, r.poisson(0.7, (40, 3)), r.uniform(-1, 1, (40, 3)))[seed % 3]
    expected, overflows = oracle.run(net, x, fmt)
    run = snn.simulate(net, x, fmt, record=list(expected), chunk=7 if back_end == "one kernel" else 8)
    assert kernels == [back_end]
    for path, words in expected.items():
        np.testing.assert_array_equal(run.traces[path], words, err_msg=path)
    assert run.overflows == overflows


def test_a_comparison_of_conductance_neurons_equals_that_of_xla(kernels, monkeypatch):
    net, x = network(1, "matrix"), inputs_for(1, (5,))

    def report():
        found = snn.compare(net, x, "Q12.9", decision="out.v", lengths=[23, 1, 9, 22, 23], margins=True)
        return found.first_divergence, found.counts, found.reference_counts, found.decision, found.m_min

    by_kernel = report()
    assert set(kernels) == {"one kernel"} and max(by_kernel[0]) > 0
    monkeypatch.setattr(back_ends, "LONG_RUN", np.inf)
    assert_close(by_kernel, report())


@BACK_ENDS
def test_a_sweep_over_a_batch_equals_that_of_xla(back_end, kernels, monkeypatch):
    net, x = with_delays_for(back_end, oracle.random_network(1)), np.random.default_rng(0).random((2, 60, 3)) < 0.4
    grid = {"c.decay": [0.5, 0.7, 0.9], "b.bias": [[0.1, 0.2, 0.3], [0.3, 0.0, 0.2]]}

    def table():
        return snn.sweep(net, x, grid, "Q8.6", decision="b", margins=True, certify=True, progress=False)

    by_kernel = table()
    assert set(kernels) == {back_end} and by_kernel["first_divergence"].nunique() > 2
    monkeypatch.setattr(back_ends, "LONG_RUN", np.inf)
    pd.testing.assert_frame_equal(by_kernel, table(), rtol=1e-9)


def test_a_matrix_of_mostly_zeros_runs_as_its_edges_with_the_same_results(kernels, monkeypatch):
    r = np.random.default_rng(0)
    loop, read = (r.normal(0.1, 0.4, (200, 190 + extra)) * (r.random((200, 190 + extra)) < 0.04) for extra in (10, 0))
    projections = {"loop": snn.Dense("n", "n", loop, 1, scale=0.9), "read": snn.Dense("n", "out", read)}
    net = snn.Network({"n": snn.LIF(200, bias=r.uniform(0, 0.3, 200)), "out": snn.LIF(190)}, projections)

    def table():
        return snn.sweep(net, None, {"n.decay": [0.6, 0.8, 0.9]}, "Q8.12", steps=40, certify=True, progress=False)

    by_edges = table()
    assert set(kernels) == {"one kernel"} and by_edges["spike_count"].max() > 100
    monkeypatch.setattr(back_ends, "LONG_RUN", np.inf)
    pd.testing.assert_frame_equal(by_edges, table(), rtol=1e-9)


def test_kernels_for_parts_honour_lengths_and_leave_a_state_that_is_passed_in_as_it_was(kernels, monkeypatch):
    net, x = with_delays_for("kernels", oracle.random_network(3, 7)), np.random.default_rng(0).random((3, 45, 3)) < 0.5
    state = jax.device_put(snn.simulate(net, x, "Q4.4").state)

    def run():
        return snn.simulate(net, x, state=state, lengths=[45, 2, 20], mean="a.v", record=snn.Record("c.v", [3]))

    by_kernels = run()
    assert set(kernels) == {"kernels"} and by_kernels.overflows.max() > 0
    monkeypatch.setattr(back_ends, "LONG_RUN", np.inf)
    jax.tree.map(np.testing.assert_array_equal, by_kernels, run())


def test_parallel_projections_each_get_their_gradient_without_a_surrogate():
    x, weights = inputs_for(0, (2,)), np.full((70, 3), 0.1)
    net = snn.Network({"n": snn.Leaky(3, decay=0)}, {k: snn.Dense("input", "n", weights, route="events") for k in "pq"})

    @jax.jit
    @jax.grad
    def gradients(params):
        return snn.simulate(net.with_params(params), x, snn.Float("float32", None), mean="n.v").means["n.v"].sum()

    assert uses_a_kernel(gradients, net.params())
    for name in "pq":
        assert_close(gradients(net.params())[f"{name}.weights"], np.outer(x.mean(1).sum(0), np.ones(3)))


def test_a_float32_mean_does_not_drift_over_a_long_run():
    projections = {"none": snn.Dense("n", "n", np.zeros((5, 5)), 1, route="events")}
    net = snn.Network({"n": snn.Leaky(5, decay=0.5, bias=0.35)}, projections)

    def mean():
        return snn.simulate(net, steps=2**20, mean="n.v").means["n.v"]

    np.testing.assert_allclose([mean(), jax.jit(mean)()], 0.7, rtol=1e-4)


def printed(spikes):
    jax.debug.callback(lambda spikes: None, spikes)
    return spikes


def shifted(spikes):
    return jax.lax.pad(spikes, False, [(1, -1, 0)])


@pytest.mark.parametrize("change", [printed, shifted, lambda spikes: jnp.where(spikes, 2, 0)])
def test_a_neuron_that_no_kernel_can_do_is_left_to_xla(change):
    class Own(snn.LIF):
        def step(self, ops, c, state, inputs):
            results = super().step(ops, c, state, inputs)
            return results | {"spikes": change(results["spikes"])}

    def run(route):
        populations = {"a": Own(4, bias=[0.3, 0.4, 0.6, 1.0]), "b": snn.Leaky(4)}
        net = snn.Network(populations, {"ab": snn.Dense("a", "b", np.eye(4), 1, route=route)})
        return jax.jit(lambda: snn.simulate(net, None, snn.Float("float32", None), steps=4, record="b.v").traces)

    assert not uses_a_kernel(run("events"))
    assert_close(run("events")(), run("matrix")())


def test_a_kernel_in_a_trace_keeps_few_steps_of_its_inputs_and_recordings():
    net = snn.Network({"n": snn.LIF(2000)}, {"in": snn.Dense("input", "n", np.zeros((784, 2000)), route="events")})
    chance = snn.Poisson(np.full((64, 784), 0.01))
    run = jax.jit(lambda net: snn.simulate(net, chance, steps=1000, record=snn.Record("n.v", [0])).traces)
    assert run.lower(net).compile().memory_analysis().temp_size_in_bytes < 2**27
