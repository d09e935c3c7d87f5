"""The XLA back end as it is formulated for a GPU, run here on whichever device there is."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
import test_backends
import test_plasticity
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsnn as snn
from jaxsnn._util import memory, slurm
from jaxsnn.backends import scatter, xla
from jaxsnn.backends.bundles import Bundles
from jaxsnn.backends.selection import tile_limit
from jaxsnn.network.wiring import Edges


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(xla, "UNROLLED_STEPS", 1)  # still unrolls the shortest loops, and compiles several times faster


@pytest.mark.parametrize(
    ("seed", "longer", "how"),
    [(0, 0, "host"), (6, 0, "scan"), (7, 9, "export"), (10, 9, "vmap")],
)
def test_a_run_equals_the_oracle(seed, longer, how):
    test_backends.test_a_run_equals_the_oracle(seed, longer, how, "xla")


def test_plastic_edges_learn_and_differentiate_as_on_a_cpu():
    test_plasticity.test_float_weights_change_by_the_sum_over_all_pairs_of_spikes("xla")
    test_plasticity.test_without_learning_the_spikes_and_gradients_are_those_of_sparse_edges()
    test_plasticity.test_traced_edges_that_lead_nowhere_are_left_out("xla")


def graph(random, sources=6, targets=5, count=70, delay=1):
    """Enough edges for bundles of several, with a hub and a source that has none."""
    pre = np.minimum(random.integers(1, 2 * sources, size=count), sources - 1)
    return pre, random.integers(targets, size=count), random.uniform(-0.2, 0.3, count), delay


def recurrent(seed):
    random = np.random.default_rng(seed)
    projections = {
        "input_c": snn.Sparse("input", "c", *graph(random, 3, 5, 30, 0)),
        "c_c": snn.Sparse("c", "c", *graph(random, 5, 5, 70, random.integers(1, 3, 70))),
        "c_b": snn.Dense("c", "b", random.uniform(-0.5, 1, (5, 2)), route="events"),
    }
    return snn.Network({"c": snn.LIF(5, bias=0.2), "b": snn.LIF(2)}, projections)


@pytest.mark.parametrize("how", ["vmap of grad", "forward over reverse", "reverse over reverse"])
def test_a_derivative_equals_plain_autodiff(how):
    net, x = recurrent(0), test_backends.random_inputs(0, 1, "xla")[:, :3]
    ours, plain = map(test_backends.DERIVATIVES[how], test_backends.losses(net, "float64"))
    with jax.enable_x64(True):
        params = jax.tree.map(jnp.asarray, net.params())
        test_backends.assert_close(jax.jit(ours)(params, x), jax.jit(plain)(params, x), 1e-9)


def test_an_unrolled_sweep_over_sparse_weights_equals_the_oracle(monkeypatch):
    monkeypatch.setattr(xla, "UNROLLED_STEPS", 2)
    net, x, fmt = recurrent(1), test_backends.random_inputs(0, 1, "xla")[0, :7], snn.Fixed("Q16.16")
    scales = [1, -3, 5e4]
    nets, axes = snn.stack_grid(net, {"c_c.scale": scales}, fmt)
    found = jax.vmap(lambda each: snn.simulate(each, x, record="c.u").traces["c.u"], (axes,))(nets)
    expected = [oracle.run(net.with_params({"c_c.scale": scale}), x, fmt)[0]["c.u"] for scale in scales]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("count", "firing"), [(1, 1), (9, 0.5), (70, 0.3), (70, 1), (500, 0.3)])
def test_bundles_deliver_every_spike_and_leave_out_edges_that_lead_nowhere(count, firing):
    random = np.random.default_rng(count)
    pre, post = np.sort(random.integers(-1, 8, count, np.int32)), random.integers(-1, 7, count, np.int32)
    weights, spikes = random.integers(-99, 99, count, np.int32), random.random((3, 2, 6)) < firing
    expected = np.zeros((3, 2, 5), int)
    for source, target, weight in zip(pre, post, weights, strict=True):
        if 0 <= source < 6 and 0 <= target < 5:
            expected[..., target] += spikes[..., source] * weight
    product = jax.jit(lambda edges, x, w: Bundles.from_edges(edges, 4 * count).product(x, w))
    np.testing.assert_array_equal(product(Edges.of(pre, post, 6, 5, count, "auto"), spikes, weights), expected)


add = jax.jit(scatter.scatter_add, static_argnums=(2, 3))


@pytest.mark.parametrize(("dtype", "most_repeats"), [("float32", 40), ("float32", 2**23), ("float64", 2**15 - 1)])
@settings(max_examples=30)
@given(seed=st.integers(0, 2**32), centre=st.integers(-75, 95), spread=st.integers(0, 25))
def test_a_float_sum_is_accurate_and_the_same_in_any_order(dtype, most_repeats, seed, centre, spread):
    random = np.random.default_rng(seed)
    terms = (random.normal(size=40) * 2.0 ** (centre + random.integers(-spread, spread + 1, 40))).astype(dtype)
    index, order = random.integers(-1, 9, 40), random.permutation(40)
    with jax.enable_x64(dtype == "float64"):
        found, shuffled = (np.asarray(add(terms[each], (index[each],), (8,), most_repeats)) for each in (..., order))
    assert found.tobytes() == shuffled.tobytes()
    for target, total in enumerate(found):
        own = terms[index == target].tolist()
        assert abs(total - math.fsum(own)) <= (len(own) > 1) * 2 * np.finfo(dtype).eps * sum(map(abs, own))


def test_a_term_that_is_not_finite_spoils_only_its_own_sum():
    found = add(np.float32([np.nan, 1, np.inf, 1, 3e38, 2]), (np.int32([0, 0, 1, 1, 2, 3]),), (5,), 2)
    np.testing.assert_array_equal(found, np.float32([np.nan, np.nan, 3e38, 2, 0]))


@pytest.mark.parametrize("repeats", [False, True])
def test_events_are_read_in_full_however_they_crowd(repeats):
    counts = np.zeros((2, 12, 3), int)
    counts[:, 3:8], counts[1, 11, 2] = 1 + 40 * repeats, 1
    sample, step, neuron = (np.repeat(x, counts[counts > 0]) for x in np.nonzero(counts))
    net = snn.Network({"n": snn.Leaky(3, decay=0)}, {"in": snn.Dense("input", "n", np.eye(3))})
    run = snn.simulate(net, snn.Events(step, neuron, counts.shape, sample), "Q32.0", record="n.v", chunk=2)
    np.testing.assert_array_equal(run.traces["n.v"], counts)


def equations(jaxpr):
    """All that would run. A linear solve holds the maps that it is differentiated by as well."""
    for equation in jaxpr.eqns:
        yield equation
        solve = equation.primitive.name == "custom_linear_solve"
        inner = [equation.params["jaxprs"].solve] if solve else jax.tree.leaves(equation.params)
        for each in (getattr(each, "jaxpr", each) for each in inner):
            yield from equations(each) if hasattr(each, "eqns") else ()


def test_no_gradient_waits_for_the_host_multiplies_int32_or_scatters_floats_onto_a_signal():
    net, events = recurrent(0), snn.Events.poisson(np.full(3, 0.3), 4)

    def loss(params):
        return snn.simulate(net.with_params(params), events, snn.Aware("Q16.16")).counts["b"].sum()

    found = list(equations(jax.make_jaxpr(jax.grad(loss))(net.params()).jaxpr))
    assert not {"while", "cond", "pure_callback"} & {each.primitive.name for each in found}
    results = [(each.primitive.name, each.outvars[0].aval) for each in found if each.outvars]
    assert {x.dtype.name for name, x in results if name == "dot_general"} == {"float32"}
    assert any(name == "scatter-add" and x.dtype == np.int32 for name, x in results)
    # A weight gets one term that is not zero, and a row of the delay buffer one term.
    floats = {x.size for name, x in results if name == "scatter-add" and x.dtype.kind == "f"}
    assert floats <= {30, 70}


def test_chunks_tiles_and_refusals_follow_the_memory_of_the_device(monkeypatch):
    net, stats = snn.Network({"n": snn.LIF(10_000)}), {"bytes_limit": 2**25, "bytes_in_use": 0}
    monkeypatch.setattr(memory, "_device_stats", lambda: stats)
    small = snn.explain(net, steps=1024).chunk, tile_limit(net)
    with pytest.raises(ValueError, match=re.escape("0.2 GB of the device's memory, and 0.0 GB is free")):
        snn.init(net, batch=1000)
    with pytest.raises(ValueError, match=r"recording 'n\.v' needs .* of the device's memory"):
        jax.jit(lambda: snn.simulate(net, steps=1024, record="n.v"))()
    assert snn.simulate(net, steps=1024, record="n.v").traces["n.v"].shape == (1024, 10_000)  # the host keeps it
    stats["bytes_limit"] = 2**35
    assert small[0] < snn.explain(net, steps=1024).chunk
    assert small[1] < tile_limit(net)


@pytest.mark.parametrize(
    ("visible", "on_node", "tasks", "shares"),
    [
        ("0,1,2,3", "4", "1(x2)", [[0, 1, 2, 3]]),
        ("4,5,6,7", "4", "2(x3),1", [[0, 1], [2, 3]]),
        ("0,1,2,3", "4", "4", [[0], [1], [2], [3]]),
        ("0,1", "2", "3", [[0], [1], [0]]),
        ("0,1", "4", "2", [[0, 1], [0, 1]]),  # each task sees only its own
        ("", "", "2", [None, None]),
    ],
)
def test_the_tasks_of_a_node_share_out_its_gpus(visible, on_node, tasks, shares, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", on_node)
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", tasks)
    for task, share in enumerate(shares):
        monkeypatch.setenv("SLURM_LOCALID", str(task))
        assert slurm.own_gpus() == share


def test_the_gpu_table_checks_a_result_and_loses_only_the_row_that_fails(script):
    done = script("benchmarks/gpu.py", "nonsense", "xla", "--rehearse", "--jobs", "connectome", check=False)
    failed, passed = done.stdout.splitlines()[-2:]
    assert done.returncode == 1
    assert re.search(r"nonsense \| FAILED .*JAXSNN_BACKEND", failed)
    assert "| yes | yes |" in passed
