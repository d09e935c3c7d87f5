"""A projection of the user's own goes through every tool, and delays cost no more than they must."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pandas as pd
import pytest

import jaxsnn as snn

BACKENDS = ["xla", "kernel"] if jax.default_backend() == "cpu" else ["xla"]
SPIKES = np.random.default_rng(0).random((2, 30, 5)) < 0.4
KERNEL = np.array([0.6, -0.2, 0.35])


class Circular(snn.Projection):
    """A convolution around a ring of neurons."""

    size: int = snn.option(default=5)

    @property
    def shape(self):
        return self.size, self.size

    def product(self, signal, weights):
        return sum(jnp.roll(signal, shift, -1) * weights[shift] for shift in range(len(weights)))


def matrix(kernel):
    return sum(np.roll(np.eye(5), shift, 1) * weight for shift, weight in enumerate(kernel))


def networks():
    own = {"in": Circular("input", "n", KERNEL), "loop": Circular("n", "n", KERNEL, 3, scale=-0.5, size=5)}
    dense = {key: snn.Dense(p.source, "n", matrix(KERNEL), p.delay, scale=p.scale) for key, p in own.items()}
    return snn.Network({"n": snn.LIF(5)}, own), snn.Network({"n": snn.LIF(5)}, dense)


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_equals_the_oracle_on_the_host_and_under_jit(backend):
    (own, dense), fmt = networks(), snn.Fixed("Q2.30", "even", "wrap")

    def words(net):
        return snn.simulate(net, SPIKES[0], fmt, record="n.v", backend=backend).traces["n.v"]

    for found in words(own), jax.jit(words)(snn.quantize(own, fmt)):
        np.testing.assert_array_equal(found, oracle.run(dense, SPIKES[0], fmt)[0]["n.v"])


def test_it_is_swept_certified_trained_and_exported_as_its_matrix_is(tmp_path):
    own, dense = networks()
    tables = [
        snn.sweep(net, SPIKES, {"in.scale": [0.7, 1.3]}, "Q4.9", certify=True, progress=False, folder=tmp_path / name)
        for name, net in (("own", own), ("dense", dense))
    ]
    pd.testing.assert_frame_equal(*tables)
    of_own, of_dense = (
        jax.grad(lambda p, net=net: snn.simulate(net.with_params(p), SPIKES).counts["n"].sum())(net.params())
        for net in (own, dense)
    )
    shared = [np.vdot(of_dense["in.weights"], matrix(one)) for one in np.eye(3)]
    np.testing.assert_allclose(of_own["in.weights"], shared, rtol=1e-4)
    again = snn.from_nir(snn.to_nir(own, 1e-3))
    np.testing.assert_array_equal(*(snn.simulate(net, SPIKES, "float64").counts["n"] for net in (again, dense)))
    manifest = snn.export(own, SPIKES[0], tmp_path / "words", "Q4.9")
    assert manifest["arrays"][manifest["projections"]["in"]["pre"]]["shape"] == [15]
    with pytest.raises(ValueError, match=r"only Dense, Sparse.* can be saved"):
        snn.save(own, tmp_path / "own.snn")
    with pytest.raises(ValueError, match=r"'in' has the shape \(4, 4\); expected \(4, 5\)"):
        snn.Network({"n": snn.LIF(5)}, {"in": Circular("input", "n", KERNEL, size=4)})


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("delay", [1, 12, [1, 2, 3, 1, 2, 3], [12, 1, 30, 1, 12, 30]])
def test_an_edge_with_a_traced_index_out_of_range_is_left_out(backend, delay):
    pre, post = np.int32([0, 1, 2, 3, -1, 2 * 10**9]), np.int32([1, 2 * 10**9, -3, 0, 2, 2])

    def words(pre, post, kept=slice(None)):
        loop = snn.Sparse("n", "n", pre, post, 0.25, np.broadcast_to(delay, 6)[kept])
        net = snn.Network({"n": snn.LIF(4, decay=0.5, bias=0.75)}, {"loop": loop})
        return snn.simulate(net, steps=40, record="n.v", backend=backend).traces["n.v"]

    np.testing.assert_allclose(jax.jit(words)(pre, post), words(pre[[0, 3]], post[[0, 3]], [0, 3]), atol=1e-6)


def test_many_delays_take_no_copy_of_the_source_for_each():
    size, delays = 5000, np.arange(100, 400)
    loop = snn.Sparse("n", "n", delays, delays, 0.1, delays)
    net = snn.quantize(snn.Network({"n": snn.LIF(size)}, {"loop": loop}), "Q8.8")
    run = jax.jit(lambda: snn.simulate(net, steps=1000, backend="xla").counts)
    assert run.lower().compile().memory_analysis().temp_size_in_bytes < 100 * len(delays) * size / 4


def test_a_state_that_no_memory_holds_is_refused_before_it_is_made():
    net = snn.Network({"n": snn.LIF(10**8)}, {"loop": snn.Sparse("n", "n", [0], [0], 1.0, delay=10**5)})
    with pytest.raises(ValueError, match=r"the network's state.*needs 20,001.6 GB"):
        snn.simulate(net, steps=1)
