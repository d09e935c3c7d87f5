import itertools
from types import SimpleNamespace

import jax
import nir
import numpy as np
import pytest
from scipy.signal import correlate

import jaxsnn as snn
from jaxsnn.io.nir.reading import import_nir

DT = 1e-4
SPIKES = np.random.default_rng(0).random((60, 4)) < 0.4


def full(value, size=3):
    return np.full(size, value, float)


def chain(*nodes, shape=(4,)):
    """Input → n0 → n1 → ... → Output, unchecked, as exporters leave their graphs."""
    named = {"input": nir.Input(np.array(shape))} | {f"n{k}": node for k, node in enumerate(nodes)}
    named["output"] = nir.Output(np.array([1]))
    return nir.NIRGraph(named, list(itertools.pairwise(named)), type_check=False)


def lif(size=3, tau=5 * DT, threshold=1.0, **fields):
    return nir.LIF(full(tau, size), full(tau / DT, size), full(0, size), full(threshold, size), **fields)


def output_of(graph, inputs, reset=None, source="nir"):
    net, _, (name,), _ = import_nir(graph, DT, reset, source=source)
    path = f"{name}.{net.populations[name].output}"
    return snn.simulate(net, inputs, "float64", record=path).traces[path]


def matrix_of(graph):
    """The [inputs, outputs] matrix and the bias of a graph that has no neurons."""
    net = snn.from_nir(graph, DT)
    (projection,) = net.projections.values()
    matrix, (pre, post, weights, _) = np.zeros((net.sizes["input"], net.sizes["output"])), projection.synapses()
    matrix[pre, post] = weights * (1 if projection.scale is None else projection.scale)
    return matrix, net.populations["output"].bias


def test_norse_lif_gives_its_published_trace(data_dir):
    table = np.loadtxt(data_dir / "nir/lif_norse.csv", delimiter=",")
    net = snn.from_nir(data_dir / "nir/lif_norse.nir", DT, source="norse")
    run = snn.simulate(net, table[:, :1], record=["1.v", "1.spikes"])
    assert np.flatnonzero(run.traces["1.spikes"]).tolist() == [460, 510, 710, 760]
    np.testing.assert_allclose(run.traces["1.v"][:, 0], table[:, 1], atol=1e-6)


def test_a_leak_above_threshold_fires_unprompted(data_dir):
    run = snn.simulate(snn.from_nir(data_dir / "nir/two_lif_neurons.nir", DT, source="nir"), np.zeros((1000, 1)))
    period = np.ceil(np.log(1 - 1 / 1.2) / np.log(0.99))
    assert (run.counts["lif1"], run.counts["lif2"]) == (1000 // period, 0)


def test_braille_networks_flat_and_nested(data_dir):
    flat = snn.from_nir(data_dir / "nir/braille_noDelay_bias_zero.nir", DT, "zero", source="nir")
    with pytest.warns(UserWarning, match="'lif1.lif', which does not exist; using 'lif1.lif1'"):
        nested = snn.from_nir(data_dir / "nir/braille_noDelay_bias_zero_subgraph.nir", DT, "zero", source="nir")
    assert sorted(flat.sizes.values()) == [7, 12, 38]
    assert flat.projections["lif1.lif_to_lif1.lif"].delay == 1
    for a, b in zip(jax.tree.leaves(flat), jax.tree.leaves(nested), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-15)
    other = snn.from_nir(data_dir / "nir/braille_noDelay_noBias_subtract.nir", DT, reset="subtract", source="nir")
    assert [(p.size, p.reset, p.strict) for p in other.populations.values()] == [
        (40, "subtract", True),
        (7, "subtract", True),
    ]


def test_every_neuron_follows_its_equation():
    r = np.random.default_rng(1)
    tau, tau_syn, gain, leak, w_in, threshold, reset = r.uniform(0.3, 1, (7, 6, 3)) * np.reshape(
        [9 * DT, 6 * DT, 3, 0.4, 2, 1, -0.3], (7, 1, 1)
    )
    neurons = [
        nir.I(gain[0] / DT),
        nir.IF(gain[1] / DT, threshold[1], reset[1]),
        nir.LI(tau[2], gain[2], leak[2]),
        nir.LIF(tau[3], gain[3], leak[3], threshold[3], reset[3]),
        nir.CubaLI(tau_syn[4], tau[4], gain[4], leak[4], w_in[4]),
        nir.CubaLIF(tau_syn[5], tau[5], gain[5], leak[5], threshold[5], reset[5], w_in[5]),
    ]
    weight, bias = r.uniform(-0.2, 0.6, (3, 4)), r.uniform(0, 0.1, 3)
    nodes = {"fc": nir.Affine(weight, bias)} | {str(k): node for k, node in enumerate(neurons)}
    graph = nir.NIRGraph(nodes, [("fc", str(k)) for k in range(6)])
    traces = snn.simulate(
        snn.from_nir(graph, DT, source="nir"), SPIKES, "float64", record=[f"{k}.v" for k in range(6)]
    ).traces
    for k, node in enumerate(neurons):
        v = current = np.zeros(3)
        resets = 0
        for t, x in enumerate(SPIKES @ weight.T + bias):
            current = current + DT / tau_syn[k] * (w_in[k] * x - current) if k >= 4 else x
            v = v + DT * (node.r * x if k < 2 else (leak[k] - v + node.r * current) / tau[k])
            if k % 2:
                resets += np.sum(v > threshold[k])
                v = np.where(v > threshold[k], reset[k], v)
            np.testing.assert_allclose(traces[f"{k}.v"][t], v, atol=1e-12)
        assert resets > 3 or k % 2 == 0


@pytest.mark.parametrize("arithmetic", ["float64", "Q8.8"])
def test_the_threshold_is_strict(arithmetic):
    graph = chain(nir.IF(full(2**10, 1), full(1, 1)), shape=(1,))
    run = snn.simulate(
        snn.from_nir(graph, 2**-12, source="nir"), np.ones((10, 1), bool), arithmetic, record="n0.spikes"
    )
    assert np.flatnonzero(run.traces["n0.spikes"]).tolist() == [4, 9]


@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "groups", "kernel"),
    [(1, 0, 1, 1, (3, 3)), ((2, 1), (1, 2), (1, 2), 2, (2, 3)), (1, "same", 1, 1, (2, 3)), (2, 1, 2, 4, (3,))],
)
def test_convolutions_match_scipy(stride, padding, dilation, groups, kernel):
    r, rank = np.random.default_rng(2), len(kernel)
    x, weight, bias = r.normal(size=(4, 7, 6)[: rank + 1]), r.normal(size=(8, 4 // groups, *kernel)), r.normal(size=8)
    node = (nir.Conv1d, nir.Conv2d)[rank - 1](None, weight, stride, padding, dilation, groups, bias)
    matrix, offset = matrix_of(chain(node, nir.Flatten(None, 0), shape=(1, *x.shape)))

    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    sides = [(0, 1), (1, 1)] if padding == "same" else [(p, p) for p in np.broadcast_to(padding, rank)]
    spread = np.zeros((*weight.shape[:2], *(dilation * (np.array(kernel) - 1) + 1)))
    spread[:, :, *(slice(None, None, d) for d in dilation)] = weight
    by_group = np.split(np.pad(x, [(0, 0), *sides]), groups)
    expected = [
        correlate(by_group[k * groups // 8], spread[k], "valid")[0, *(slice(None, None, s) for s in stride)] + bias[k]
        for k in range(8)
    ]
    np.testing.assert_allclose(x.ravel() @ matrix + offset, np.ravel(expected), atol=1e-12)


def test_pooling_scale_and_linear_fold_together():
    r = np.random.default_rng(3)
    x, scale, weight = r.normal(size=(2, 4, 8)), r.normal(size=(2, 1, 1)), r.normal(size=(3, 2))
    nodes = nir.SumPool2d((1, 2), (1, 2), 0), nir.Scale(scale), nir.AvgPool2d(2, 2, (0, 0)), nir.Linear(weight)
    matrix, _ = matrix_of(chain(*nodes, shape=x.shape))
    expected = (x.reshape(2, 2, 2, 2, 4).sum((2, 4)) * scale / 4) @ weight.T
    np.testing.assert_allclose(x.ravel() @ matrix, expected.ravel())


def test_delays_hold_back_signal_and_bias():
    weight, bias, delays = np.arange(12.0).reshape(3, 4), full(0.5), [0, 3, 7]
    found = output_of(chain(nir.Affine(weight, bias), nir.Delay(np.float32(delays) * np.float32(DT))), SPIKES)
    for k, delay in enumerate(delays):
        np.testing.assert_array_equal(found[:, k], np.pad(SPIKES @ weight[k] + 0.5, (delay, 0))[:60])


def test_only_the_link_that_closes_a_loop_is_delayed():
    nodes = {
        "in": nir.Input(np.array([3])),
        "z": lif(),
        "a": lif(),
        "back": nir.Linear(np.eye(3)),
        "out": nir.Output(np.array([3])),
    }
    edges = [("a", "back"), ("back", "z"), ("in", "z"), ("z", "a"), ("a", "out")]
    net, _, outputs, _ = import_nir(nir.NIRGraph(nodes, edges), DT, "zero", source="nir")
    assert {name: p.delay for name, p in net.projections.items()} == {"in_to_z": 0, "z_to_a": 0, "a_to_z": 1}
    assert outputs == ["a"]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (chain(SimpleNamespace(to_dict=lambda: {"type": "Izhikevich"})), "'n0' is a Izhikevich"),
        (chain(nir.Linear(np.ones((3, 5)))), r"'n0' \(Linear\): weight has shape \(3, 5\).*\(4,\)"),
        (chain(lif(3)), r"'n0' \(LIF\): .*shape \(3,\)"),
        (chain(lif(4, tau=DT / 2)), r"'n0' \(LIF\): tau\[0\] is 5e-05; expected at least dt"),
        (chain(nir.Delay(full(1.5 * DT, 4))), r"'n0' \(Delay\).*a whole number of steps"),
        (chain(nir.Scale(full(np.nan, 4))), r"'n0' \(Scale\).*finite"),
        (chain(nir.SumPool2d(99, 1, 0), shape=(9, 9999, 999)), r"'n0' \(SumPool2d\).*limit"),
        (
            nir.NIRGraph(
                {"input": nir.Input([4]), "n0": nir.Scale(full(1, 4))},
                [("input", "n0"), ("n0", "n0")],
                type_check=False,
            ),
            "no neuron",
        ),
        (__file__, "not a NIR file"),
    ],
)
def test_what_cannot_run_is_refused_by_name(graph, message):
    with pytest.raises(ValueError, match=message):
        snn.from_nir(graph, DT, source="nir")


def test_a_reset_value_needs_the_reset_that_uses_it():
    with pytest.raises(ValueError, match="reset_value"):
        snn.LIF(1, reset="subtract", reset_value=0.5)


def test_a_threshold_node_fires_whenever_its_input_is_above_it():
    weight, bias = np.array([[1, 1, 0, 0], [0, 1, 1, 1.0]]), np.array([0, 0.5])
    found = output_of(chain(nir.Affine(weight, bias), nir.Threshold(np.array([1.0, 2.0]))), SPIKES)
    np.testing.assert_array_equal(found, SPIKES @ weight.T + bias > [1, 2])


@pytest.mark.filterwarnings("error")
def test_our_own_files_keep_their_reset_and_threshold(tmp_path):
    snn.to_nir(snn.Network({"x": snn.LIF(1, reset="subtract")}), DT, tmp_path / "x.nir", ignore_reset=True)
    back = snn.from_nir(tmp_path / "x.nir", DT).populations["x"]
    assert (back.reset, back.strict, back.threshold) == ("subtract", False, 1)


def test_dt_is_required():
    with pytest.raises(ValueError, match="dt is None"):
        snn.from_nir(chain(lif(4)), None, source="nir")


def test_the_late_subtraction_of_snntorch():
    """With parameters as exporters leave them: scalars in float32, and an infinite τ and R for a decay of 1."""
    weight = np.random.default_rng(4).uniform(-0.1, 0.5, (3, 4))
    for beta, tau in (0.75, 4 * DT), (1.0, np.inf):
        scalars = map(np.array, np.float32([tau, tau / DT, 0, 1]))
        found = output_of(chain(nir.Linear(weight), nir.LIF(*scalars)), SPIKES, "snntorch-subtract", source=None)
        v = np.zeros(3)
        for t, x in enumerate(SPIKES):
            v = beta * v + weight @ x - (v > 1)
            assert (found[t] == (v > 1)).all()
        assert found.sum() > 10


@pytest.mark.parametrize("mechanism", ["subtract", "zero"])
def test_snntorch_networks_give_snntorch_spikes(mechanism):
    torch, st, _ = (pytest.importorskip(name) for name in ("torch", "snntorch", "nirtorch"))
    from snntorch.export_nir import export_to_nir

    torch.manual_seed(0)
    common = {"reset_mechanism": mechanism, "init_hidden": True}

    def each(value, *shape):
        return torch.full(shape, value)

    model = torch.nn.Sequential(
        torch.nn.Conv2d(2, 3, 3, padding=1),
        torch.nn.AvgPool2d(2),
        st.Leaky(each(0.9, 3, 3, 3), each(0.4, 3, 3, 3), **common),
        torch.nn.Flatten(),
        torch.nn.Linear(27, 10),
        st.RLeaky(0.8, threshold=0.3, linear_features=10, **common),
        torch.nn.Linear(10, 5),
        st.Synaptic(each(0.7, 5), each(0.8, 5), each(0.5, 5), output=True, **common),
    )
    frames = (torch.rand(80, 1, 2, 6, 6) < 0.4).float()
    with torch.no_grad():
        expected = torch.cat([model(frame)[0] for frame in frames]).numpy()
    graph = export_to_nir(model, frames[0], ignore_dims=[0])
    assert expected.sum() > 20
    np.testing.assert_array_equal(
        output_of(graph, frames.reshape(80, -1).numpy(), f"snntorch-{mechanism}", None), expected
    )


def test_exported_numbers(tmp_path):
    net = snn.Network(
        {
            "a": snn.LIF(2, decay=0.75, bias=0.1),
            "b": snn.LIF(1, decay=1.0, strict=True),
            "c": snn.CubaLeaky(1, decay=0.5, bias=0.2),
        },
        {
            "in": snn.Dense("input", "a", [[1, 2]], scale=0.5),
            "loop": snn.Dense("a", "a", np.eye(2), 1),
            "ab": snn.Sparse("a", "b", [0, 0], [0, 0], [1.0, 2.0], delay=3),
            "bc": snn.Dense("b", "c", [[1]]),
        },
    )
    snn.to_nir(net, 1e-3, tmp_path / "net.nir")
    graph = nir.read(tmp_path / "net.nir")
    n = graph.nodes
    assert [type(n[name]) for name in ("a", "b", "c", "in", "loop")] == [
        nir.LIF,
        nir.IF,
        nir.CubaLI,
        nir.Affine,
        nir.Linear,
    ]
    found = [n["a"].tau, n["a"].r, n["in"].weight, n["in"].bias, n["b"].r, n["ab"].weight, n["ab_delay"].delay]
    found += [n["c"].tau_mem, n["c"].tau_syn, n["c"].w_in, n["c"].r, n["c"].v_leak]
    expected = [4e-3, 1, [[2], [4]], 0.4, 1000, [[3, 0]], 3e-3, 2e-3, 5e-3, 5, 2, 0.4]
    for value, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(value, wanted)
    assert 1 - 1e-15 < n["a"].v_threshold[0] < 1 == n["b"].v_threshold[0]
    assert {("a", "loop"), ("loop", "a"), ("c", "output")} < set(graph.edges)


def test_round_numbers_come_back_exactly():
    """A weight that just reaches the threshold must still do so, whatever the decay that it was scaled by."""
    decay = np.arange(100) / 100
    weights = np.stack([np.ones(100), np.full(100, 0.3), np.random.default_rng(6).random(100, np.float32)])
    net = snn.Network({"a": snn.LIF(100, decay=decay)}, {"in": snn.Dense("input", "a", weights)})
    with pytest.warns(UserWarning, match="snnTorch 1.0 misreads"):
        back = snn.from_nir(snn.to_nir(net, DT))
    np.testing.assert_array_equal(back.projections["input_to_a"].weights, weights)
    np.testing.assert_allclose(back.populations["a"].decay, decay, atol=1e-15)


def test_an_exported_network_comes_back(tmp_path):
    r = np.random.default_rng(5)
    net = snn.Network(
        {"b": snn.CubaLIF(5, current_bias=0.02, reset_value=-0.2), "a": snn.LIF(3), "idle": snn.LIF(3, bias=0.3)},
        {
            "in": snn.Dense("input", "b", r.uniform(0, 0.1, (4, 5)), 2),
            "on": snn.Sparse("b", "a", r.integers(5, size=9), r.integers(3, size=9), 0.3, r.integers(3, size=9)),
            "back": snn.Dense("a", "b", r.uniform(-0.2, 0, (3, 5)), 1),
            "side": snn.Dense("idle", "a", np.eye(3) / 3),
        },
    )
    snn.to_nir(net, DT, tmp_path / "net.nir", outputs="a")
    expected = snn.simulate(net, SPIKES, "float64", record="a.spikes").traces["a.spikes"]
    assert expected.sum() > 10
    np.testing.assert_array_equal(output_of(tmp_path / "net.nir", SPIKES), expected)
    snn.to_nir(snn.models.corpus_network("recurrent", 0).net, DT, tmp_path / "no_input.nir")
    assert list(nir.read(tmp_path / "no_input.nir").inputs) == ["input"]


@pytest.mark.parametrize(
    ("name", "model", "message"),
    [
        ("x", snn.Conductance(1), "'x'.*no Conductance"),
        ("x", snn.LIF(1, refractory=3), "'x'.*refractory"),
        ("x", snn.LIF(1, reset="subtract"), "'x'.*'subtract' reset"),
        ("x", snn.LIF(2, decay=[1, 0.5]), r"'x'.*decay\[0\] is 1"),
        ("x", snn.LIF(1, reset="none"), "'x'.*'none' reset"),
        ("x", snn.Leaky(1, initial_v=0.5), "'x'.*initial_v"),
        ("x", snn.CubaLIF(1, initial_i=0.5), "'x'.*initial_i"),
        ("x/y", snn.LIF(1), "'x/y' can't name"),
    ],
)
def test_what_nir_cannot_hold_is_refused_by_name(name, model, message):
    with pytest.raises(ValueError, match=message):
        snn.to_nir(snn.Network({name: model}), DT)


def test_only_the_learnt_delays_that_are_in_use_get_nodes():
    late = snn.LearntDelays("input", "n", [[0.5], [0.25]], [2.2, 6.9], longest=1000)
    graph = snn.to_nir(snn.Network({"n": snn.LIF(1)}, {"in": late}), DT)
    assert sum(isinstance(node, nir.Linear) for node in graph.nodes.values()) == 2
    (again,) = snn.from_nir(graph).projections.values()
    assert (again.delay.tolist(), again.weights.tolist()) == ([2, 7], [0.5, 0.25])
