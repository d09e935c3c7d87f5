"""The fixed-point exponential, and the conductance neuron that uses it."""

from fractions import Fraction

import jax
import numpy as np
import oracle
import pytest

import jaxsnn as snn
from jaxsnn.arithmetic import exponential
from jaxsnn.arithmetic.functions import Phi


def true_phi(a):
    a = np.where(a == 0, 1e-300, a)
    return -np.expm1(-a) / a


def as_documented(word, n):
    """The recipe of docs/numerics.md, in Python's integers."""
    k = max(word.bit_length() - 1 - n, 0)
    t = (word << (32 - n - max(k, 1))) % 2**32 - 2**31
    y = 0
    for coefficient in exponential.POLYNOMIALS[min(k, 4)].tolist()[::-1]:
        y = (y * t >> 32) + coefficient
    return y >> max(k - 4, 0)


def test_error_for_every_fraction_length_over_the_whole_range():
    edges = (2 ** np.arange(32)[:, None] + np.arange(-2, 3)).ravel()
    spread = 2 ** np.random.default_rng(0).uniform(0, 31, 50_000)
    words = np.concatenate([edges, spread]).clip(0, 2**31 - 1).astype(np.int32)
    phi = jax.jit(exponential.phi)
    for n in range(32):
        found = np.asarray(phi(words, n))
        assert np.abs(found / 2**30 - true_phi(words / 2**n)).max() < exponential.ERROR
        assert 0 <= found.min() <= found.max() <= 2**30
        assert found[:400].tolist() == [as_documented(word, n) for word in words[:400].tolist()]
    assert (phi(-words, 16) == phi(0 * words, 16)).all()


@pytest.mark.parametrize("fmt", [snn.Fixed("Q12.20"), snn.Fixed("Q9.9", "nearest", coefficients="Q1.15")], ids=str)
def test_conductance_neuron_equals_pythons_integers(fmt):
    weights = {"excitatory": 0.2, "inhibitory": 0.1}
    projections = {port: snn.Dense(port, "n", [[w]], port=port) for port, w in weights.items()}
    net = snn.Network({"n": snn.Conductance(1)}, projections, inputs=list(weights))
    inputs = dict(zip(weights, np.random.default_rng(0).random((2, 600, 1)) < 0.05, strict=True))
    ar, n = oracle.Integers(fmt), fmt.state.fraction_bits
    gain, leak = ar.encode(0.1, "coefficient"), ar.encode(0.05)
    decay = {"excitatory": np.exp(-0.1 / 2), "inhibitory": np.exp(-0.1 / 6)}
    g, v, free_at, expected = dict.fromkeys(weights, 0), -65, 0, []
    for t in range(600):
        for port, w in weights.items():
            g[port] = ar.round(ar.encode(decay[port], "coefficient") * g[port])
            g[port] += ar.encode(w, "weight") * int(inputs[port][t, 0])
        current = sum(ar.round(x * (e - v)) for x, e in [(leak, -65), (g["excitatory"], 0), (g["inhibitory"], -80)])
        a = ar.round(gain * (leak + sum(g.values())))
        phi = ar.round(Fraction(as_documented(ar.word(a), n), 2**30))
        v = v + ar.round(ar.round(gain * current) * phi) if t >= free_at else -65
        if v >= -50:
            v, free_at = -65, t + 12
        expected.append(ar.word(v))
    run = snn.simulate(net, inputs, fmt, record="n.v")
    assert run.traces["n.v"][:, 0].tolist() == expected
    assert run.counts["n"] > 3 and run.overflows == 0


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-6), ("float64", 2e-15)])
def test_phi_and_its_slope_in_floats(dtype, error):
    a = np.r_[0, np.geomspace(1e-8, 1e8, 4000), np.linspace(-1, 40, 4101)].astype(dtype)
    with jax.enable_x64(True):
        both = jax.jit(lambda a: jax.jvp(lambda a: Phi().floats(a), (a,), (0 * a + 1,)))
        (phi, slope), a = jax.device_get(both(a)), np.float64(a)
    np.testing.assert_allclose(phi, true_phi(a), rtol=error)
    expected = np.where(abs(a) < 1e-4, a / 3 - 1 / 2, (np.exp(-a) - true_phi(a)) / np.where(a == 0, 1, a))
    np.testing.assert_allclose(slope, expected, rtol=1e-5)
