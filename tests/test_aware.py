"""Quantisation-aware training runs the very integers that inference does."""

import jax
import numpy as np
import oracle
import pytest

import jaxsnn as snn

RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.poisson(0.6, (24, 3)).astype(np.uint8)
REALS = RANDOM.uniform(-1, 2, (24, 3)).astype(np.float32)


def as_trained(net):
    """The parameters as an optimiser holds them."""
    return {path: np.float32(value) for path, value in net.params().items()}


def aware_run(net, params, inputs, fmt, record):
    """The run of a training step: under jit, with every parameter differentiated."""

    def loss(params):
        run = snn.simulate(net.with_params(params), inputs, snn.Aware(fmt), record=record)
        return sum(trace.sum() for trace in run.traces.values()), run

    return jax.jit(jax.grad(loss, has_aux=True))(params)[::-1]


def assert_same_bits(run, expected, fmt):
    for path, trace in expected.traces.items():
        np.testing.assert_array_equal(run.traces[path], trace if trace.dtype == bool else np.float32(fmt.decode(trace)))
    for name, variables in expected.state.variables.items():
        for key in variables.keys() - {"countdown"}:
            np.testing.assert_array_equal(run.state.variables[name][key].exact, variables[key])
    assert run.overflows == expected.overflows


@pytest.mark.parametrize(
    ("seed", "fmt", "inputs"),
    [
        (0, snn.Fixed("Q16.16"), COUNTS),
        (1, snn.Fixed("Q2.5", "nearest", "wrap"), COUNTS),
        (2, snn.Fixed("Q3.4", "even", weights="Q1.3", coefficients="Q1.11"), REALS),
        (3, snn.Fixed("Q2.30", "zero", weights="Q2.6"), COUNTS),
    ],
)
def test_forward_pass_equals_pythons_integers(seed, fmt, inputs):
    net = oracle.random_network(seed)
    params = as_trained(net)
    traces, overflows = oracle.run(net.with_params(params), inputs, fmt)
    run, gradients = aware_run(net, params, inputs, fmt, list(traces))
    for path, words in traces.items():
        np.testing.assert_array_equal(run.traces[path], words if "spikes" in path else np.float32(fmt.decode(words)))
    for name in net.populations:
        np.testing.assert_array_equal(run.state.variables[name]["v"].exact, traces[f"{name}.v"][-1])
    assert run.overflows == overflows
    assert traces["c.spikes"].any() and (overflows > 0) == (fmt.state.integer_bits == 2)
    assert np.abs(gradients["input_c.weights"]).max() > 0


def test_derived_coefficients_and_scaled_weights_get_the_words_of_inference():
    """With 30 fraction bits, deriving either in float32 would change most words."""
    fmt = snn.Fixed("Q10.22", "nearest", weights="Q2.30", coefficients="Q2.30")
    r = np.random.default_rng(1)
    net = snn.Network(
        {
            "e": snn.Conductance(8, excitatory_tau=r.uniform(1, 4, 8), capacitance=r.uniform(0.5, 1, 8)),
            "a": snn.AdaptiveLIF(4, coupling=0.2),
            "out": snn.CubaLIF(2),
        },
        {
            "in": snn.Dense("input", "e", r.uniform(0, 1, (3, 8)), scale=0.3),
            "mid": snn.Dense("e", "a", r.uniform(0, 1, (8, 4)), scale=0.7),
            "read": snn.Dense("a", "out", r.uniform(0, 1, (4, 2))),
        },
    )
    params = as_trained(net)
    del params["mid.scale"], params["e.inhibitory_tau"]  # these stay float64
    record = ["e.g_e", "e.v", "a.w", "out.spikes"]
    run, gradients = aware_run(net, params, COUNTS, fmt, record)
    expected = snn.simulate(snn.quantize(net.with_params(params), fmt), COUNTS, record=record)
    assert_same_bits(run, expected, fmt)
    assert expected.counts["out"].all()

    def in_float(params):
        return sum(x.sum() for x in snn.simulate(net.with_params(params), COUNTS, record=record).traces.values())

    for path, gradient in jax.jit(jax.grad(in_float))(params).items():
        np.testing.assert_allclose(
            gradients[path], gradient, rtol=5e-3, atol=1e-3 * np.abs(gradient).max(), err_msg=path
        )
    for path in ("e.excitatory_tau", "in.scale", "a.adaptation_decay", "a.decay", "out.current_decay"):
        assert np.abs(gradients[path]).max() > 0


def test_gradient_passes_rounding_and_stops_at_saturation():
    net = snn.Network({"n": snn.Leaky(2, decay=0.5)}, {"in": snn.Dense("input", "n", [[0.3, 1.5]])})
    run, gradients = aware_run(net, as_trained(net), np.ones((2, 1), bool), snn.Fixed("Q2.2"), ["n.v"])
    # 0.3 rounds to 0.25, and half of that to 0; 0.75 + 1.5 saturates at 1.75.
    np.testing.assert_array_equal(run.traces["n.v"], [[0.25, 1.5], [0.25, 1.75]])
    np.testing.assert_array_equal(gradients["in.weights"], [[1 + 1.5, 1]])
    assert gradients["n.decay"] == 0.25


def test_runs_on_the_host_and_in_pieces():
    net, fmt = oracle.random_network(0), snn.Fixed("Q8.8")
    first = snn.simulate(net, COUNTS[:12], snn.Aware(fmt))
    second = snn.simulate(net, COUNTS[12:], state=first.state)
    traces, _ = oracle.run(net, COUNTS, fmt)
    np.testing.assert_array_equal(second.state.variables["b"]["v"].exact, traces["b.v"][-1])


@pytest.mark.parametrize("fmt", [snn.Fixed("Q4.4", weights="Q1.3", coefficients="Q1.7"), snn.Fixed("Q2.30")], ids=str)
@pytest.mark.parametrize("scale", [None, 0.3, -7.0, 0.0])
def test_a_clipped_network_quantizes(fmt, scale):
    weights = np.array([[-1e4, 0.01, 1e4]])
    net = snn.Network(
        {"n": snn.LIF(3, decay=[0.5, 1.0, 1.4], threshold=100.0)}, {"in": snn.Dense("input", "n", weights, scale=scale)}
    )
    with pytest.raises(ValueError, match="range"):
        snn.quantize(net, fmt)
    in_training = jax.jit(lambda params: snn.clip(net.with_params(params), snn.Aware(fmt)).params())(as_trained(net))
    for clipped in (snn.clip(net, fmt), net.with_params(in_training)):
        stored = snn.quantize(clipped, fmt).params()
        expected = np.clip(weights * (1 if scale is None else scale), *fmt.weights.range)
        np.testing.assert_allclose(
            fmt.decode(stored["in.weights"], "weight"), expected, atol=fmt.weights.resolution / 2 + 1e-6
        )
        assert clipped.params()["n.decay"][0] == 0.5
        assert fmt.decode(stored["n.threshold"]) == pytest.approx(fmt.state.range[1], rel=1e-6)


def test_parameters_out_of_range_saturate_in_the_forward_pass():
    fmt = snn.Fixed("Q8.8", weights="Q1.3")
    net = snn.Network(
        {"n": snn.Leaky(2, decay=0.0)},
        {"a": snn.Dense("input", "n", [[5.0, -5.0]]), "b": snn.Dense("input", "n", [[5.0, -5.0]], scale=0.5)},
    )
    run, _ = aware_run(net, as_trained(net), np.ones((1, 1), bool), fmt, ["n.v"])
    np.testing.assert_array_equal(run.traces["n.v"], [[1.75, -2.0]])


def test_needs_a_fixed_point_format():
    with pytest.raises(ValueError, match="fixed-point format"):
        snn.Aware("float32")


def test_second_derivatives_in_a_fine_format_are_those_of_floats():
    r = np.random.default_rng(0)
    net = snn.Network({"n": snn.LIF(4)}, {"in": snn.Dense("input", "n", r.uniform(0, 0.6, (3, 4)))})
    x = r.random((12, 3)) < 0.4

    def curvature(arithmetic):
        def spikes(weights):
            return snn.simulate(net.with_params({"in.weights": weights}), x, arithmetic, chunk=4).counts["n"].sum()

        return jax.jit(jax.grad(lambda w: jax.grad(spikes)(w).sum()))(net.params()["in.weights"])

    np.testing.assert_allclose(curvature(snn.Aware("Q8.20")), curvature("float32"), rtol=1e-2)
