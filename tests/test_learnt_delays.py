"""Learnt delays are whole steps in every run, and have the gradient that the manual gives them."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracle
import pytest

import jaxsnn as snn
from jaxsnn import train

BACKENDS = ["xla", "kernel"] if jax.default_backend() == "cpu" else ["xla"]
SPIKES = np.random.default_rng(0).random((2, 20, 3)) < 0.4
FORMAT = snn.Fixed("Q6.6", weights="Q1.7")  # weights finer than states, so each sum is rounded
KINDS = {"source": (False, "auto"), "synapse": (True, "auto"), "synapse by events": (True, "events")}


def network(kind):
    """Delays from an input, within a loop, and from real values."""
    random, (each, route) = np.random.default_rng(1), KINDS[kind]

    def project(source, target, shape, shortest, **options):
        weights, delay = random.uniform(-0.5, 0.9, shape), random.uniform(shortest, 3, shape if each else shape[0])
        return snn.LearntDelays(source, target, weights, delay, shortest=shortest, longest=3, route=route, **options)

    projections = {
        "in": project("input", "n", (3, 4), 0),
        "loop": project("n", "n", (4, 4), 1, scale=-0.5),
        "mid": snn.Dense("n", "m", random.uniform(0, 1, (4, 2))),
        "read": project("m", "out", (2, 2), 0, width=0.7),
    }
    return snn.Network({"n": snn.LIF(4), "m": snn.Leaky(2, decay=0.5), "out": snn.Leaky(2, decay=0.5)}, projections)


def written_out(net):
    """The same network with plain edges, rounded by Python."""

    def edges(p):
        rows = [(i, j, w, round(p.delay[(i, j)[: p.delay.ndim]])) for (i, j), w in np.ndenumerate(p.weights)]
        return snn.Sparse(p.source, p.target, *map(np.array, zip(*rows, strict=True)), scale=p.scale)

    return snn.Network(net.populations, {k: p if k == "mid" else edges(p) for k, p in net.projections.items()})


@pytest.mark.parametrize(
    ("kind", "backend"), [(k, b) for k in KINDS for b in BACKENDS if "events" not in k or b != "xla"]
)
def test_it_equals_the_oracle_on_the_host_and_under_jit(kind, backend):
    net = network(kind)
    expected = oracle.run(written_out(net), SPIKES[0], FORMAT)[0]["out.v"]

    def words(net, arithmetic=FORMAT):
        return snn.simulate(net, SPIKES[0], arithmetic, record="out.v", backend=backend, chunk=10).traces["out.v"]

    assert len(np.unique(expected)) > 10
    np.testing.assert_array_equal(words(net), expected)
    np.testing.assert_array_equal(jax.jit(words)(snn.quantize(net, FORMAT)), expected)
    aware = jax.jit(lambda params: words(net.with_params(params), snn.Aware(FORMAT)))(net.params())
    np.testing.assert_array_equal(aware * 64, expected)


def plain_loss(params, net):
    """The network in plain JAX, with every synapse spread over its delays."""

    def through(name, past):
        p, weights = net.projections[name], params[f"{name}.weights"] * params.get(f"{name}.scale", 1)
        delay, steps = params[f"{name}.delay"].reshape(len(weights), -1, 1), jnp.arange(p.shortest, 4.0)[None, None]
        bell = jnp.exp(-((steps - delay) ** 2) / (2 * p.width**2))
        bell /= bell.sum(-1, keepdims=True)
        shares = (jnp.round(delay) == steps) + (bell - jax.lax.stop_gradient(bell))
        return jnp.einsum("kbs,stk->bt", past, weights[..., None] * shares)

    def step(carry, x):
        inputs, spikes, values, v, out = carry
        inputs = jnp.concatenate([x[None], inputs[:-1]])
        u = 0.9 * v + through("in", inputs) + through("loop", spikes)
        smooth = (u - 1) / (1 + 5 * abs(u - 1))  # whose derivative is the fast sigmoid
        fired = (u >= 1) + (smooth - jax.lax.stop_gradient(smooth))
        values = jnp.concatenate([(0.5 * values[0] + fired @ params["mid.weights"])[None], values[:-1]])
        out = 0.5 * out + through("read", values)
        return (inputs, jnp.concatenate([fired[None], spikes[:-1]]), values, jnp.where(u >= 1, 0, u), out), out

    start = tuple(map(jnp.zeros, [(4, 2, 3), (3, 2, 4), (4, 2, 2), (2, 4), (2, 2)]))
    return jnp.square(jax.lax.scan(step, start, SPIKES.swapaxes(0, 1).astype(np.float32))[1]).sum()


@pytest.mark.parametrize(
    ("kind", "backend", "arithmetic"),
    [
        ("synapse", "xla", "float32"),
        ("source", BACKENDS[-1], "float32"),
        ("synapse by events", BACKENDS[-1], "float32"),
        ("source", BACKENDS[-1], snn.Aware("Q10.20")),
        ("synapse", "xla", snn.Aware("Q10.20")),
    ],
)
def test_its_gradients_are_those_of_plain_autodiff(kind, backend, arithmetic):
    net = network(kind)
    params = {path: x for path, x in net.params().items() if path.split(".")[0] in net.projections}

    def loss(params):
        run = snn.simulate(net.with_params(params), SPIKES, arithmetic, record="out.v", backend=backend)
        return jnp.square(run.traces["out.v"]).sum()

    found, expected = jax.jit(jax.grad(loss))(params), jax.jit(jax.grad(lambda x: plain_loss(x, net)))(params)
    for path, gradient in expected.items():
        assert np.abs(gradient).max() > 0
        np.testing.assert_allclose(found[path], gradient, atol=1e-3 * np.abs(gradient).max(), err_msg=path)


def test_training_finds_the_delays_and_keeps_them_in_range():
    net = snn.Network(
        {"out": snn.Leaky(1, decay=0.5)},
        {"in": snn.LearntDelays("input", "out", np.ones((3, 1)), [3, 3, 3], longest=6)},
    )

    def trace(net):
        return snn.simulate(net, SPIKES, record="out.v").traces["out.v"]

    wanted = trace(net.with_params({"in.delay": [1, 3, 6]}))
    trainer = train.Trainer(net, "out", optax.adam(0.2), trainable="*.delay")
    gradient = jax.grad(lambda params: jnp.square(trace(net.with_params(params)) - wanted).sum())
    state = jax.lax.fori_loop(0, 60, lambda _, state: trainer.apply(state, gradient(state.params)), trainer.init())
    assert net.with_params(state.params).projections["in"].to_sparse().delay.tolist() == [1, 3, 6]
    assert state.params["in.delay"].max() <= 6


@pytest.mark.parametrize("kind", ["source", "synapse"])
def test_the_tools_take_it(kind, tmp_path):
    net, plain = network(kind), written_out(network(kind))

    def words(net):
        return snn.simulate(net, SPIKES, FORMAT, record="out.v").traces["out.v"]

    for each in net, snn.quantize(net, FORMAT):
        snn.save(each, tmp_path / "net.snn")
        np.testing.assert_array_equal(words(snn.load(tmp_path / "net.snn")), words(plain))
    sparse = {name: p if name == "mid" else p.to_sparse() for name, p in net.projections.items()}
    np.testing.assert_array_equal(words(snn.Network(net.populations, sparse)), words(plain))
    for name, each in {"learnt": net, "plain": plain}.items():
        snn.export(each, SPIKES[0], tmp_path / name, FORMAT)
    files = sorted(path.name for path in (tmp_path / "plain").glob("*.hex"))
    assert "in_delays.hex" in files
    assert all((tmp_path / "learnt" / x).read_text() == (tmp_path / "plain" / x).read_text() for x in files)
    if kind == "source":
        assert snn.certify(net, SPIKES, "Q12.20").certified
        tables = [
            snn.sweep(each, SPIKES, {"loop.scale": [-1, 0.5], "in.weights": [0.3, 0.6]}, FORMAT)
            for each in (net, plain)
        ]
        assert tables[0].equals(tables[1])


def test_mistakes_are_named():
    def make(delay=(1, 2), **options):
        return snn.LearntDelays("input", "n", np.ones((2, 3)), delay, **{"longest": 4} | options)

    for message, mistake in {
        "0 to 4 steps": lambda: make([1, 5]),
        "for each source or for each weight": lambda: make([1, 2, 3]),
        "longest": lambda: make(shortest=4),
        "width": lambda: make(width=0),
        "1 to 3 steps": lambda: network("source").with_params({"loop.delay": 0}),
        "can't vary the delay": lambda: snn.sweep(network("source"), SPIKES, {"in.delay": [1, 2]}, FORMAT),
        "quantized": lambda: snn.quantize(network("source"), FORMAT).projections["in"].to_sparse(),
    }.items():
        with pytest.raises(ValueError, match=message):
            mistake()


@pytest.mark.parametrize("backend", ["xla", "kernel"])
def test_with_many_targets_it_runs_compares_and_certifies_as_its_edges_do(backend):
    r = np.random.default_rng(0)
    late = snn.LearntDelays("input", "n", r.normal(0.1, 0.3, (5, 60)), r.uniform(2, 11, 5), shortest=2, longest=11)
    x, found = r.random((3, 40, 5)) < 0.3, []
    for projection in late, late.to_sparse():
        net = snn.Network({"n": snn.LIF(60)}, {"in": projection}, {"input": 5})
        found.append(
            [
                snn.simulate(net, x, "Q8.8", record="n.v", backend=backend).traces["n.v"].tolist(),
                snn.compare(net, x, "loihi", backend=backend).as_dict(),
                np.asarray(snn.certify(net, 0.7 * x, "Q12.16", backend=backend).certified).tolist(),
            ]
        )
    assert found[0] == found[1]
