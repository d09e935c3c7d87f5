"""The GPU's kernels without a card. test_backends.py also runs them, emulated, on its random networks."""

import jax
import numpy as np
import pandas as pd
import pytest
from test_kernels import assert_close, inputs_for, network

import jaxsnn as snn
from jaxsnn.backends.kernels.gpu import crew, phases

KERNEL = "emulated" if jax.default_backend() == "cpu" else "kernel"
emulated_only = pytest.mark.skipif(KERNEL != "emulated", reason="it needs a CPU as the default device")


def graph(size, weights, scale=None):
    r = np.random.default_rng(0)
    pre, post = (size * r.random(6 * size) ** 3).astype(int), r.integers(size, size=6 * size)
    projections = {
        "loop": snn.Sparse("n", "n", pre, post, weights(r, 6 * size), r.integers(1, 3, 6 * size), scale=scale),
        "read": snn.Dense("n", "out", r.normal(0, 0.05, (size, 3))),
    }
    return snn.Network(
        {"n": snn.LIF(size, bias=r.uniform(0, 0.3, size), refractory=2), "out": snn.Leaky(3)}, projections
    )


def counts(r, edges):
    return r.integers(-4, 6, edges)


def reals(r, edges):
    return r.normal(0, 0.2, edges)


@pytest.mark.parametrize(
    ("size", "weights", "scale", "arithmetic", "tolerance"),
    [
        (5003, reals, None, "Q16.16", 0),
        (5003, counts, 0.05, "float32", 1e-5),
        (5003, reals, None, "float64", 1e-13),
        (3000, reals, None, "Q12.20", 0),  # one block, whose state does not fit its shared memory
    ],
)
def test_a_large_graph_equals_xla(size, weights, scale, arithmetic, tolerance):
    net = graph(size, weights, scale)
    plan = snn.explain(net, None, arithmetic, steps=20, backend=KERNEL)
    assert (plan.crews.blocks > 1) == (size > 4096) and plan.chunk == 20
    runs = [snn.simulate(net, None, arithmetic, steps=20, record=["n.v", "out.v"], backend=x) for x in (KERNEL, "xla")]
    assert runs[0].counts["n"].sum() > size
    for path in "n.v", "out.v":
        np.testing.assert_allclose(*(run.traces[path] for run in runs), 0, tolerance * 10)


def test_a_whole_grid_backpropagates():
    net = graph(5003, reals)

    def gradients(backend):
        def loss(params):
            return snn.simulate(
                net.with_params(params), None, "float64", steps=12, mean="out.v", backend=backend
            ).means["out.v"][0]

        return jax.jit(jax.grad(loss))(net.params())

    with jax.enable_x64(True):
        assert_close(gradients(KERNEL), gradients("xla"))


def test_a_sweep_of_more_configurations_than_crews_equals_xla():
    net, x, grid = network(1), inputs_for(0, (2,)), {"a.decay": np.linspace(0.5, 0.95, 70)}
    tables = [
        snn.sweep(net, x, grid, "Q12.9", margins=True, tile=70, progress=False, backend=b) for b in (KERNEL, "xla")
    ]
    assert tables[0]["first_divergence"].nunique() > 2
    pd.testing.assert_frame_equal(*tables, rtol=1e-6)


@emulated_only
def test_the_emulation_notices_a_missing_barrier_and_an_access_out_of_bounds(monkeypatch):
    def words(backend):
        jax.clear_caches()
        return snn.simulate(network(0), inputs_for(0, ()), "Q12.12", record="out.v", backend=backend).traces["out.v"]

    expected = words("xla")
    with monkeypatch.context() as patch:
        conflicts = phases._conflicts
        patch.setattr(phases, "_conflicts", lambda a, b: (False for _ in conflicts(a, b)))
        try:
            assert (words("emulated") != expected).any()
        except jax.errors.JaxRuntimeError as error:  # rubbish in a mask points outside the weights
            assert "outside a buffer" in str(error)
    with monkeypatch.context() as patch, pytest.raises(jax.errors.JaxRuntimeError, match="outside a buffer"):
        patch.setattr(crew.CrewCode, "each", lambda code, width: code.range(width + 1, code.threads, start=code.thread))
        words("emulated")
    np.testing.assert_array_equal(words("emulated"), expected)


@emulated_only
def test_on_a_gpu_kernels_are_launched_as_ptx_and_only_by_name(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    net, x = network(1), inputs_for(0, (2,))

    def lowered(backend):
        gradient = jax.grad(lambda p: snn.simulate(net.with_params(p), x, backend=backend).counts["a"].sum())
        return jax.jit(gradient).trace(net.params()).lower(lowering_platforms=("cuda",)).as_text()

    assert lowered("kernel").count(".visible .entry jaxsnn_kernel") == 2
    assert "jaxsnn_kernel" not in lowered("auto")
    assert "checked on a card" in str(snn.explain(net, x, backend="auto"))
    with pytest.raises(ValueError, match="each configuration has its own weights in projection 'in'"):
        snn.sweep(net, x, {"in.scale": [1, 2]}, backend="kernel", progress=False)
