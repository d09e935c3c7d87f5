"""Fixed point gives the fingerprints recorded on a CPU, on whichever device runs this; floats replay."""

import jax
import numpy as np
import pytest

import jaxsnn as snn


def spread(count, low, high):
    """Irregular numbers that depend on no random generator's version."""
    return low + (high - low) * (np.arange(count) * 2654435761 % 2**32) / 2**32


def layers():
    weights = {name: spread(a * b, -0.2, 0.203).reshape(a, b) for name, a, b in [("in", 300, 600), ("loop", 600, 600)]}
    projections = {"in": snn.Dense("input", "n", weights["in"]), "loop": snn.Dense("n", "n", weights["loop"], 1)}
    return snn.Network({"n": snn.LIF(600, reset="subtract")}, projections), snn.Poisson(np.full((4, 300), 0.1))


def graph():
    pre, post = spread(400_000, 0, 1) ** 2 * 20_000, np.arange(400_000) * 7919 % 20_000
    loop = snn.Sparse("n", "n", pre.astype(int), post, np.rint(spread(400_000, -20, 30))[::-1], delay=3, scale=0.002)
    return snn.Network({"n": snn.LIF(20_000, bias=spread(20_000, 0, 0.13), refractory=4)}, {"loop": loop}), None


BACKENDS = pytest.mark.parametrize("backend", ["xla", "kernel"] if jax.default_backend() == "cpu" else ["xla"])


def fingerprint(build, arithmetic, backend):
    record = snn.Record("n.spikes", form="digest")
    return snn.fingerprint(snn.simulate(*build(), arithmetic, steps=120, record=record, backend=backend))


@BACKENDS
@pytest.mark.parametrize(
    ("build", "arithmetic", "recorded"),
    [
        (layers, snn.Fixed("Q16.16"), "43a6e73e7b71c069"),
        (layers, snn.Fixed("Q4.28", "even", "wrap"), "1ef762f6df5ff286"),
        (graph, snn.Fixed("Q16.16"), "1c1197a036e5a971"),
    ],
)
def test_fixed_point_has_the_recorded_fingerprint(build, arithmetic, recorded, backend):
    assert fingerprint(build, arithmetic, backend)[:16] == recorded


def rough_graph():
    """Its weights are not whole numbers, so the order of a sum shows in the last bits."""
    net, _ = graph()
    return net.with_params({"loop.weights": spread(400_000, -20, 30)}), None


@BACKENDS
@pytest.mark.parametrize("build", [layers, rough_graph])
def test_a_float_replay_has_the_same_bits_even_after_compiling_anew(build, backend):
    def voltages():
        run = snn.simulate(*build(), "float32", steps=120, backend=backend)
        assert run.counts["n"].any()
        return run.state.variables["n"]["v"].tobytes()

    first, again = voltages(), voltages()
    jax.clear_caches()
    assert first == again == voltages()
