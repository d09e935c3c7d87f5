"""Convolutions and poolings against their definition written as loops, in every arithmetic and tool."""

import itertools
import json

import jax
import nir
import numpy as np
import optax
import oracle
import pandas as pd
import pytest

import jaxsnn as snn
from jaxsnn import train

BACKENDS = ["xla", "kernel"] if jax.default_backend() == "cpu" else ["xla"]


def taps(shape, size, stride, padding, dilation=1):
    """PyTorch's definition: the extent of the result, and each (place, tap, position) that is inside the maps."""
    extent = np.array(shape[1:])
    size, stride, padding, dilation = (np.broadcast_to(x, len(extent)) for x in (size, stride, padding, dilation))
    places = (extent + 2 * padding - dilation * (size - 1) - 1) // stride + 1
    pairs = itertools.product(np.ndindex(*places), np.ndindex(*size))
    found = [(place, tap, place * stride + tap * dilation - padding) for place, tap in pairs]
    return tuple(places), [(p, t, tuple(at)) for p, t, at in found if (at >= 0).all() and (at < extent).all()]


def pooled(paths, shape, pooling):
    """`paths` lists, by position in the maps, the (source, weight) pairs that are summed there."""
    if pooling is None:
        return paths, shape
    places, found = taps(shape, pooling.size, pooling.stride, pooling.padding)
    new = {at: [] for at in np.ndindex(shape[0], *places)}
    for channel, (place, _, at) in itertools.product(range(shape[0]), found):
        new[channel, *place] += paths[channel, *at]
    return new, (shape[0], *places)


def as_edges(p):
    """A `Sparse` with an edge for every path from a source to a target, so each stored weight is rounded alone."""
    shape, w = p.input_shape, p.weights
    paths = {at: [(k, 1.0)] for k, at in enumerate(np.ndindex(*shape))}
    paths, shape = pooled(paths, shape, p.before if isinstance(p, snn.Conv) else p.pooling)
    if isinstance(p, snn.Conv):
        places, found = taps(shape, w.shape[2:], p.stride, p.padding, p.dilation)
        new = {at: [] for at in np.ndindex(len(w), *places)}
        for (out, own), (place, tap, at) in itertools.product(np.ndindex(*w.shape[:2]), found):
            channel = out // (len(w) // p.groups) * w.shape[1] + own
            new[out, *place] += [(k, w[out, own, *tap]) for k, _ in paths[channel, *at]]
        sums = pooled(new, (len(w), *places), p.after)[0].values()
    elif w.ndim == 2:
        sums = [[(k, x) for x, own in zip(column, paths.values(), strict=True) for k, _ in own] for column in w.T]
    else:
        sums = [[(k, w[at[0] % len(w)]) for k, _ in own] for at, own in paths.items()]
    pre, post, weights = zip(*[(k, j, x) for j, own in enumerate(sums) for k, x in own], strict=True)
    return snn.Sparse(p.source, p.target, np.array(pre), np.array(post), np.array(weights), p.delay, scale=p.scale)


def networks(seed):
    """A random network of feature maps, the same as edges, and an input."""
    random, rank = np.random.default_rng(seed), 1 + seed % 2

    def each(low, high):
        return tuple(random.integers(low, high + 1, rank).tolist())

    def pooling(average):
        return snn.Pooling((2,) * rank, each(1, 2), each(0, 1), average)

    groups, shape = 1 + seed // 2 % 2, (2, *each(8, 9))
    first = snn.Conv(
        *("input", "a", random.normal(0.25, 0.4, (2, 2 // groups, *each(1, 3))), shape),
        **{"stride": each(1, 2), "padding": each(1, 2), "dilation": each(1, 2), "groups": groups},
        **{"before": pooling(True), "after": pooling(False) if seed % 3 == 0 else None, "route": "events"},
    )
    maps = first.output_shape
    loop = snn.Conv("a", "a", random.normal(0, 0.2, (2, 2, *[3] * rank)), maps, 2, padding=1)
    pool = snn.Pool("a", "b", pooling(False), maps, weights=[0.3, 0.45])
    values = snn.Pool("b", "out", last := pooling(True), pool.output_shape).shape[1]
    read = snn.Pool("b", "out", last, pool.output_shape, 1, weights=random.normal(0, 0.5, (values, 3)))
    bias = np.repeat([0.0, 0.06], first.shape[1] // 2)
    populations = {"a": snn.LIF(len(bias), decay=0.75, bias=bias), "b": snn.LIF(pool.shape[1]), "out": snn.Leaky(3)}
    projections = {"in": first, "loop": loop, "pool": pool, "read": read}
    edges = {name: as_edges(p) for name, p in projections.items()}
    spikes = random.random((2, 12, first.shape[0])) < 0.3
    return snn.Network(populations, projections), snn.Network(populations, edges, {"input": first.shape[0]}), spikes


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("seed", "fmt"), [(0, snn.Fixed("Q2.30", "even", "wrap")), (1, snn.Fixed("Q5.5", weights="Q2.7")), (3, "Q8.16")]
)
def test_words_equal_the_oracles(seed, fmt, backend):
    (net, edges, spikes), fmt = networks(seed), snn.Fixed(fmt) if isinstance(fmt, str) else fmt
    x = spikes[0] * np.random.default_rng(0).uniform(-0.5, 1.9, spikes[0].shape) if seed == 0 else spikes[0]
    expected = oracle.run(edges, x, fmt)[0]
    found = snn.simulate(net, x, fmt, record=["a.v", "b.v", "out.v"], backend=backend)
    assert found.counts["b"].any()
    for path, words in found.traces.items():
        np.testing.assert_array_equal(words, expected[path])


def test_aware_training_has_the_words_of_fixed_point():
    net, _, spikes = networks(2)
    aware = jax.jit(lambda p: snn.simulate(net.with_params(p), spikes, snn.Aware("Q6.10"), record="out.v").traces)
    weights = {path: x.astype(np.float32) for path, x in net.params().items() if path.endswith("weights")}
    words = snn.simulate(net.with_params(weights), spikes, "Q6.10", record="out.v").traces["out.v"]
    np.testing.assert_array_equal(aware(weights)["out.v"] * 2**10, words)


@pytest.mark.parametrize("seed", range(6))
def test_products_and_listed_synapses_follow_the_definition(seed):
    net, edges, _ = networks(seed)
    for name, p in net.projections.items():
        matrices = np.zeros((2, *p.shape))
        for matrix, (pre, post, weights, _) in zip(
            matrices, (edges.projections[name].synapses(), p.synapses()), strict=True
        ):
            np.add.at(matrix, (pre, post), weights)
        np.testing.assert_allclose(*matrices, atol=1e-12)
        found = jax.jit(p.product)(np.eye(p.shape[0]), p.weights)
        np.testing.assert_allclose(found, matrices[0], atol=1e-5)


def test_a_kernels_gradient_is_the_sum_over_its_copies():
    net, edges, spikes = networks(1)

    def gradient(net):
        def loss(weights):
            return snn.simulate(net.with_params({"in.weights": weights}), spikes, record="out.v").traces["out.v"].sum()

        return jax.jit(jax.grad(loss))(net.params()["in.weights"])

    copies, kernel = np.asarray(gradient(edges)), net.params()["in.weights"]
    summed = [copies[edges.params()["in.weights"] == weight].sum() for weight in kernel.flat]
    np.testing.assert_allclose(gradient(net).ravel(), summed, rtol=2e-3, atol=1e-3)


@pytest.mark.skipif("kernel" not in BACKENDS, reason="the kernel for convolutions is a CPU's")
@pytest.mark.parametrize(("outputs", "extent"), [(3, (7,)), (21, (9, 8)), (130, (5, 6))])
def test_delivery_by_events_has_the_values_and_gradients_of_the_reference(outputs, extent):
    random, pooling = np.random.default_rng(outputs), snn.Pooling(2, 1, 1)
    kernel = random.normal(size=(outputs, 3, *[2] * len(extent)))
    conv = snn.Conv(
        "input", "n", kernel, (3, *extent), stride=2, padding=1, before=pooling, after=pooling, route="events"
    )
    net = snn.Network({"n": snn.Leaky(conv.shape[1])}, {"in": conv})
    x = np.float32(random.normal(size=(3, 4, conv.shape[0])).clip(0.5) - 0.5)
    assert snn.explain(net, x, backend="kernel").events == ("in",)

    def loss(backend, kernel, x):
        return (
            snn.simulate(net.with_params({"in.weights": kernel}), x, mean="n.v", backend=backend).means["n.v"] ** 2
        ).mean()

    found = [jax.jit(jax.value_and_grad(loss, (1, 2)), static_argnums=0)(each, kernel, x) for each in BACKENDS]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4 * abs(b).max()), *found)


def test_sweeps_and_certificates_are_those_of_the_edges():
    net, edges, spikes = networks(4)
    tables = [
        snn.sweep(each, spikes, {"in.scale": [0.3, 0.6]}, "Q8.9", certify=True, progress=False, backend=backend)
        for each, backend in ((net, BACKENDS[-1]), (edges, "xla"))
    ]
    pd.testing.assert_frame_equal(*tables, rtol=1e-3)


@pytest.mark.parametrize("seed", [0, 1, 2, 3])
def test_files_keep_the_weights_shared(seed, tmp_path):
    net, _, spikes = networks(seed)
    net = net.with_params({"a.bias": 0.0}) if net.projections["in"].after else net
    for each in net, snn.quantize(net, "Q8.8"):
        snn.save(each, tmp_path / "a.snn")
        jax.tree.map(np.testing.assert_array_equal, snn.load(tmp_path / "a.snn"), each)
    snn.to_nir(net, 1e-3, tmp_path / "a.nir")
    again = snn.from_nir(tmp_path / "a.nir")
    assert sum(p.weights.size for p in again.projections.values()) == sum(
        p.weights.size for p in net.projections.values()
    )
    np.testing.assert_allclose(
        *(oracle.run(with_edges(each), spikes[0])[0]["out.v"] for each in (again, net)), atol=1e-9
    )


def test_nirs_own_reader_accepts_the_shapes(tmp_path):
    conv = snn.Conv("input", "a", np.ones((2, 1, 3, 3)), (1, 10, 10), after=snn.Pooling(2, average=True))
    pool = snn.Pool("a", "b", snn.Pooling(2), conv.output_shape, weights=0.5)
    populations = {"a": snn.LIF(32, bias=0.1), "b": snn.LIF(8), "out": snn.Leaky(3)}
    net = snn.Network(populations, {"in": conv, "pool": pool, "read": snn.Dense("b", "out", np.ones((8, 3)))})
    snn.to_nir(net, 1e-4, tmp_path / "a.nir")
    kinds = {type(node).__name__ for node in nir.read(tmp_path / "a.nir").nodes.values()}
    assert kinds >= {"Conv2d", "AvgPool2d", "SumPool2d", "Flatten"}


def with_edges(net):
    edges = {name: as_edges(p) for name, p in net.projections.items()}
    return snn.Network(net.populations, edges, {"input": net.sizes["input"]})


def test_export_writes_the_kernel_and_its_geometry(tmp_path):
    conv = snn.Conv("input", "n", np.full((1, 1, 2), 0.5), (1, 8), padding="same", before=snn.Pooling(2, average=True))
    snn.export(snn.Network({"n": snn.LIF(4)}, {"in": conv}), np.ones((3, 8), bool), tmp_path, "Q4.4")
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    described = manifest["projections"]["in"]
    assert (manifest["version"], described["kind"], described["kernel"]["padding"]) == (2, "Conv", [[0, 1]])
    with np.load(tmp_path / "words.npz") as words:
        assert words[described["weights"]].tolist() == [[[4, 4]]]
        assert words["n_v"][0].tolist() == [0, 0, 0, 8]


def test_fine_tuning_keeps_a_kernel_and_its_biases_tied():
    random, ones = np.random.default_rng(0), np.ones((2, 4, 4))
    conv = nir.Conv2d((6, 6), random.uniform(0, 0.4, (2, 1, 3, 3)), 1, 0, 1, 1, np.array([0.1, -0.1]))
    graph = nir.NIRGraph.from_list(conv, nir.LIF(1e-3 * ones, 10 * ones, 0 * ones, ones))
    net = snn.from_nir(graph, 1e-4, source="nir")
    data = train.Dataset(random.random((16, 10, 36)) < 0.3, random.integers(32, size=16))
    trainer = train.Trainer(net, "lif", optax.adam(0.01), trainable=["*.weights", "*.bias"])
    tuned = train.fit(trainer, data, epochs=1, batch_size=8, progress=False).net
    (written,) = [node for node in snn.to_nir(tuned, 1e-4).nodes.values() if isinstance(node, nir.Conv2d)]
    assert written.weight.shape == (2, 1, 3, 3)
    assert len(np.unique(tuned.params()["lif.bias"])) == 2
    assert (abs(tuned.params()["lif.bias"] - net.params()["lif.bias"]) > 1e-4).all()

    # What is tied follows from each seed's network, and not from the one that the trainer was made with.
    untied = net.with_params({"lif.bias": random.normal(size=32)})
    trainer = train.Trainer(untied, "lif", trainer.optimizer, trainable=trainer.trainable)
    (run,) = train.fit_seeds(trainer, {0: net}, data, epochs=1, batch_size=8).values()
    np.testing.assert_array_equal(run.net.params()["lif.bias"], tuned.params()["lif.bias"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shape": 36}, "expected .channels, length"),
        ({"input_shape": (3, 6, 6)}, r"weights have shape \(2, 1, 3, 3\)"),
        ({"stride": 0}, "stride"),
        ({"dilation": 3}, "more than the padded signal"),
        ({"stride": 2, "padding": "same"}, "padding"),
        ({"before": 2}, "expected an snn.Pooling"),
        ({"padding": 1}, r"into \(2, 6, 6\)"),
    ],
)
def test_mistakes_are_named(options, message):
    options = {"input_shape": (1, 6, 6)} | options
    with pytest.raises(ValueError, match=message):
        snn.Network({"n": snn.LIF(32)}, {"in": snn.Conv("input", "n", np.ones((2, 1, 3, 3)), **options)})
