import jax
import numpy as np
import oracle
import pytest

import jaxsnn as snn

FORMATS = [
    (snn.Fixed("Q16.16"), 1.0),
    (snn.Fixed("Q16.16", "even", "wrap"), 32000.0),
    (snn.Fixed("Q8.8", "nearest"), 100.0),
    (snn.Fixed("Q1.31", "zero"), 1.0),
    (snn.Fixed("Q2.3", "zero", "wrap"), 2.0),
    (snn.Fixed("Q32.0", "nearest"), 2e9),
    (snn.Fixed("Q8.16", "even", weights="Q2.6", coefficients="Q1.11"), 1.0),
    (snn.Fixed("Q3.5", "zero", weights="Q2.30", coefficients="Q1.31"), 1.0),
]


def random_inputs(seed, scale, steps=30):
    r = np.random.default_rng(seed)
    return [r.random((steps, 3)) < 0.4, r.poisson(0.8, (steps, 3)), r.uniform(-0.9, 0.9, (steps, 3)) * scale][seed % 3]


@pytest.mark.parametrize("seed", range(24))
def test_fixed_point_equals_python_integers(seed):
    fmt, scale = FORMATS[seed % len(FORMATS)]
    net, inputs = oracle.random_network(seed, scale), random_inputs(seed, scale)
    expected, overflows = oracle.run(net, inputs, fmt)
    run = snn.simulate(net, inputs, fmt, record=expected, chunk=[None, 6, 7, 1, 12][seed % 5])
    for path, trace in expected.items():
        np.testing.assert_array_equal(run.traces[path], trace, err_msg=path)
    assert run.overflows == overflows
    np.testing.assert_array_equal(run.counts["b"], expected["b.spikes"].sum(0))


@pytest.mark.parametrize("seed", range(30, 38))
def test_a_quantized_network_gives_the_same_words_inside_jit(seed):
    fmt, scale = FORMATS[seed % len(FORMATS)]
    net, inputs = oracle.random_network(seed, scale), random_inputs(seed, scale)
    inputs = inputs.astype(np.float32) if inputs.dtype == float else inputs
    expected, overflows = oracle.run(net, inputs, fmt)
    run = jax.jit(lambda n, x: snn.simulate(n, x, record=expected, chunk=10))(snn.quantize(net, fmt), inputs)
    for path, trace in expected.items():
        np.testing.assert_array_equal(run.traces[path], trace, err_msg=path)
    assert run.overflows == overflows


@pytest.mark.parametrize("seed", range(40, 46))
def test_float64_equals_python_floats(seed):
    net, inputs = oracle.random_network(seed), random_inputs(seed, 1.0)
    expected, _ = oracle.run(net, inputs)
    run = snn.simulate(net, inputs, "float64", record=expected)
    for path, trace in expected.items():
        np.testing.assert_allclose(run.traces[path], trace, rtol=1e-12, atol=1e-13, err_msg=path)
    assert run.traces["b.v"].dtype == np.float64
    assert not jax.config.jax_enable_x64
