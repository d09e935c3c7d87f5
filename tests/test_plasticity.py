"""Plastic projections against an oracle in Python's integers, against the pair rule itself, and through every tool."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from test_backends import RUNS, Runner
from test_stream import BACKENDS, documented_bits

import jaxsnn as snn

STEPS, CHANNELS, SIZE = 48, 7, 5
RULE = {"potentiation": 0.11, "depression": 0.13, "pre_decay": 0.8, "post_decay": 0.7, "lowest": -0.1, "highest": 0.6}


def network(seed=0, kind=snn.STDP, **changes):
    """A plastic input with repeated pairs, and a plastic loop with a delay for each edge. No edges are sorted."""
    random = np.random.default_rng(seed)

    def edges(source, sources, delay):
        ends = random.integers(sources, size=24), random.integers(SIZE, size=24)
        return kind(source, "n", *ends, random.uniform(0, 0.5, 24), delay, **RULE | changes)

    projections = {"in": edges("input", CHANNELS, 0), "loop": edges("n", SIZE, random.choice([1, 3], 24))}
    net = snn.Network({"n": snn.LIF(SIZE, decay=0.75, bias=0.125)}, projections, {"input": CHANNELS})
    return net, random.random((2, STEPS, CHANNELS)) < 0.25


def oracle(net, x, fmt, seed, sample):
    """docs/plasticity.md in Python's integers. It gives the spikes, the weights' words and the overflows."""
    n, nw, nc = (each.fraction_bits for each in (fmt.state, fmt.weights, fmt.coefficients))
    half, overflows, draws = 2 ** (fmt.state.bits - 1), 0, {}

    def rounded(value, dropped, owner, index, number=0):
        if dropped <= 0:
            return value << -dropped
        if (owner, number) not in draws:
            draws[owner, number] = documented_bits(owner, "rounding", number, seed, sample, STEPS, 24).tolist()
        added = {
            "floor": 0,
            "nearest": 2 ** (dropped - 1),
            "stochastic": draws[owner, number][t][index] >> 32 - dropped,
        }
        return value + added[fmt.rounding] >> dropped

    def fit(word):
        nonlocal overflows
        overflows += not -half <= word < half
        return (word + half) % (2 * half) - half if fmt.overflow == "wrap" else min(max(word, -half), half - 1)

    def change(name, edge, event, rate, amount):
        changed = w[name][edge] + rounded(c[rate] * fit(amount), nc + n - nw, f"{name}.{event}", edge)
        w[name][edge] = min(max(changed, c["lowest"]), c["highest"])

    c = {key: round(value * 2 ** (nw if key in ("lowest", "highest") else nc)) for key, value in RULE.items()}
    w = {name: [round(each * 2**nw) for each in p.weights] for name, p in net.projections.items()}
    traces, v, spikes = {}, [0] * SIZE, []
    for t in range(STEPS):
        arrived, sums = {}, {name: [0] * SIZE for name in w}
        for name, p in net.projections.items():
            past = x if name == "in" else spikes
            arrived[name] = [t >= d and past[t - d][i] for d in p.delays for i in range(net.sizes[p.source])]
        edges = [
            (name, edge, p.delays.index(delay) * net.sizes[p.source] + int(i), int(j))
            for name, p in net.projections.items()
            for edge, (i, j, delay) in enumerate(zip(p.pre, p.post, np.broadcast_to(p.delay, 24), strict=True))
        ]
        for name, edge, i, j in edges:
            if arrived[name][i]:
                sums[name][j] += w[name][edge]
                change(name, edge, "on_pre", "depression", -traces.get((name, "post", j), 0))
        fired, first = [], 2 * (nw > n)
        for j in range(SIZE):
            heard = sum(rounded(sums[name][j], nw - n, "n", j, number) for number, name in enumerate(w))
            u = fit(rounded(round(0.75 * 2**nc) * v[j], nc, "n", j, first) + 2**n // 8 + heard)
            fired.append(u >= 2**n)
            v[j] = 0 if fired[j] else u
        spikes.append(fired)
        for name, edge, i, j in edges:
            if fired[j]:
                change(
                    name,
                    edge,
                    "on_post",
                    "potentiation",
                    traces.get((name, "pre", i), 0) + 2**n * int(arrived[name][i]),
                )
        for name in w:
            for side, now in ("pre", arrived[name]), ("post", fired):
                for i, spike in enumerate(now):
                    raised = fit(traces.get((name, side, i), 0) + 2**n * int(spike))
                    traces[name, side, i] = fit(rounded(c[f"{side}_decay"] * raised, nc, f"{name}.{side}", i))
    return spikes, w, overflows


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "fmt",
    [
        snn.Fixed("Q2.8", "stochastic", weights="Q1.10", coefficients="Q1.12"),
        snn.Fixed("Q2.14", "nearest", "wrap", weights="Q1.5"),
        snn.Fixed("Q8.24", weights="Q1.31"),
    ],
    ids=str,
)
def test_fixed_point_equals_python_integers_in_pieces_and_in_a_batch(backend, fmt):
    net, x = network(fmt.state.bits)
    options = {"record": "n.spikes", "backend": backend, "chunk": 8}
    first = snn.simulate(net, x[:, :24], state=snn.init(net, fmt, batch=2, seed=9), **options)
    second = snn.simulate(net, x[:, 24:], state=first.state, **options)
    for sample in 0, 1:
        spikes, words, overflows = oracle(net, x[sample], fmt, 9, sample)
        np.testing.assert_array_equal(np.vstack([run.traces["n.spikes"][sample] for run in (first, second)]), spikes)
        for name in words:
            np.testing.assert_array_equal(second.weights[name][sample] / fmt.weights.resolution, words[name])
        assert first.overflows[sample] + second.overflows[sample] == overflows
        assert 10 < np.sum(spikes) < STEPS * SIZE - 10 and (overflows > 0) == (fmt.state.integer_bits == 2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_float_weights_change_by_the_sum_over_all_pairs_of_spikes(backend):
    net, x = network(potentiation=0.011, depression=0.013, lowest=-9, highest=9)
    run = snn.simulate(net, x[0], "float64", record="n.spikes", backend=backend)
    fired = run.traces["n.spikes"]
    for name, p in net.projections.items():
        expected = p.weights.copy()
        for edge, delay in enumerate(np.broadcast_to(p.delay, 24)):
            arrivals = np.flatnonzero((x[0] if name == "in" else fired)[: STEPS - delay, p.pre[edge]]) + delay
            lead = np.flatnonzero(fired[:, p.post[edge]])[:, None] - arrivals
            expected[edge] += np.where(lead >= 0, 0.011 * 0.8**lead, -0.013 * 0.7**-lead).sum()
        np.testing.assert_allclose(run.weights[name], expected, atol=1e-12)
        assert abs(expected - p.weights).max() > 0.01


def test_transformations_tools_and_files_learn_the_same_words(tmp_path):
    (net, x), fmt, rates = network(), snn.Fixed("Q6.14", "stochastic", weights="Q1.9"), [0.02, 0.2]
    alone = [snn.simulate(net.with_params({"in.potentiation": rate}), x, fmt) for rate in rates]
    learnt = np.array([run.weights["in"] for run in alone])
    assert (learnt[0] != learnt[1]).any()

    nets, axes = snn.stack_grid(net, {"in.potentiation": rates}, fmt)
    mapped = jax.jit(jax.vmap(lambda net: snn.simulate(net, x, backend=BACKENDS[-1]).weights["in"], (axes,)))(nets)
    np.testing.assert_array_equal(mapped, learnt)

    def measure(run):
        return {"total": run.weights["in"].sum()}

    table = snn.sweep(net, x, {"in.potentiation": rates}, fmt, measure=measure, backend=BACKENDS[-1], tile=2)
    np.testing.assert_array_equal(table["total"], learnt.sum(-1).ravel())

    changed = net.with_params({"in.potentiation": rates[1]})
    for saved in changed, snn.quantize(changed, fmt):
        snn.save(saved, tmp_path / "net.snn")
        np.testing.assert_array_equal(snn.simulate(snn.load(tmp_path / "net.snn"), x, fmt).weights["in"], learnt[1])
    np.testing.assert_array_equal(snn.simulate(changed, x, snn.Aware(fmt)).weights["in"], learnt[1])
    put_back = snn.quantize(net.with_params({"in.weights": learnt[1, 0]}), fmt)
    np.testing.assert_array_equal(put_back.projections["in"].weights, alone[1].state.synapses["in"].weights[0])


def test_a_sample_stops_learning_at_its_length():
    net, x = network()
    cut = snn.simulate(net, x, "Q8.8", lengths=[20, STEPS]).weights["in"][0]
    np.testing.assert_array_equal(cut, snn.simulate(net, x[0, :20], "Q8.8").weights["in"])


def test_without_learning_the_spikes_and_gradients_are_those_of_sparse_edges():
    plastic, x = network(potentiation=0, depression=0)
    edges = {
        name: snn.Sparse(p.source, p.target, p.pre, p.post, p.weights, p.delay)
        for name, p in plastic.projections.items()
    }

    def with_gradient(net):
        def spikes(weights):
            return snn.simulate(net.with_params({"loop.weights": weights}), x).counts["n"].sum()

        return jax.value_and_grad(spikes)(jnp.asarray(net.projections["loop"].weights))

    found, expected = with_gradient(plastic), with_gradient(snn.Network(plastic.populations, edges))
    assert found[0] == expected[0] > 0
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-4, atol=1e-5)


@pytest.mark.skipif("kernel" not in BACKENDS, reason="the kernel is for the CPU")
def test_a_rule_that_kernels_lack_runs_on_xla_and_the_plan_says_so():
    class Odd(snn.STDP):
        def on_pre(self, ops, c, weight, pre, post):
            return c.depression, ops.select(jnp.sinh(pre.spikes.astype(float)) > 1, -post.trace, 0.0)

    net, x = network(kind=Odd)
    assert snn.explain(network()[0], x, "Q8.8", backend="kernel").events == ("in", "loop")
    assert "uses sinh" in str(snn.explain(net, x, "Q8.8", backend="kernel"))


def test_a_sweep_does_not_resume_under_another_rule(tmp_path):
    class Softer(snn.STDP):
        factor = 1.0

        def on_pre(self, ops, c, weight, pre, post):
            return c.depression, -post.trace * weight * self.factor

    def sweep(**changes):
        net, x = network(kind=Softer, **changes)
        net = snn.Network(net.populations, {"in": net.projections["in"]}, {"input": CHANNELS})
        return snn.sweep(net, x, {"n.bias": [0.1]}, "float64", folder=tmp_path, progress=False)

    sweep()
    with pytest.raises(ValueError, match="network"):
        sweep(depression=0.12)
    Softer.factor = 0.5
    with pytest.raises(ValueError, match="projection 'in'"):
        sweep()


def test_what_makes_no_sense_is_refused_by_name(tmp_path):
    net, x = network()
    for message, call in {
        "can't be certified: it has a plastic projection": lambda: snn.certify(net, x, "Q8.8"),
        "export can't hold the plastic projection 'in'": lambda: snn.export(net, x, tmp_path, "Q8.8"),
        "NIR can't hold the plastic projection 'in'": lambda: snn.to_nir(net, 1e-3),
        "learns from single spikes": lambda: snn.simulate(net, x * 2),
        "population 'n' sends none": lambda: snn.Network({"n": snn.Leaky(SIZE)}, net.projections, {"input": CHANNELS}),
        "needs highest=": lambda: snn.STDP("input", "n", [0], [0], 0.5),
        "pre_decay is 20.0; expected a factor per step": lambda: net.with_params({"in.pre_decay": 20}),
        "expected no less than lowest": lambda: network(highest=-1),
        "in.post.trace has shape None": lambda: snn.simulate(net, x[0], state=snn.init(snn.Network(net.populations))),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("how", "backend"), [("vmap of vmap", BACKENDS[-1]), ("scan", BACKENDS[-1]), ("export", "xla")]
)
def test_transformed_runs_equal_python_integers(how, backend):
    (net, x), fmt = network(len(how)), snn.Fixed("Q6.10", "nearest", weights="Q1.6")
    x = x[[0, 1, 0]]
    traces, _ = RUNS[how](Runner(fmt, record="n.spikes", backend=backend), snn.quantize(net, fmt), x)
    np.testing.assert_array_equal(traces["n.spikes"], [oracle(net, sample, fmt, 0, 0)[0] for sample in x])


@pytest.mark.parametrize("backend", BACKENDS)
def test_traced_edges_that_lead_nowhere_are_left_out(backend):
    net, x = network()

    @jax.jit
    def learnt(pre, post):
        edges = snn.STDP("input", "n", pre, post, 0.5, **RULE)
        lone = snn.Network(net.populations, {"in": edges}, {"input": CHANNELS})
        return snn.simulate(lone, x[0], backend=backend).weights["in"]

    found = learnt(np.array([0, -1, 99, 1, 2]), np.array([0, 0, 0, -1, 99]))
    assert found[0] != 0.5 and found[1:].tolist() == [0.5] * 4


def test_the_quick_experiment_stalls_under_nearest_and_not_under_stochastic_rounding(script, tmp_path):
    script("experiments/stdp.py", "--quick", "--out", tmp_path)
    changed = pd.read_csv(tmp_path / "results.csv", index_col="rounding")["changed"]
    assert changed["nearest"] == 0 < changed["stochastic"] and (tmp_path / "weights.png").stat().st_size


def test_the_cost_counts_an_operation_for_each_edge_that_a_spike_takes():
    rule = {"potentiation": 0.01, "depression": 0.01, "pre_decay": 0.9, "post_decay": 0.9, "highest": 1.0}
    net = snn.Network({"n": snn.LIF(2)}, {"in": snn.STDP("input", "n", [0, 0, 1], [0, 1, 1], 0.25, **rule)})
    found = snn.cost(net, np.array([[True, False], [True, True]]), "Q8.8")
    assert (found.effective_acs, found.dense_operations) == (5, 6)
    with pytest.raises(ValueError, match="from lowest to highest"):
        snn.STDP("input", "n", [0], [0], 5.0, **rule)
