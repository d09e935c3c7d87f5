"""The engine inside a user's own jit, vmap, grad and scan."""

import re
import signal
import subprocess
import sys
import threading

import jax
import numpy as np
import oracle
import pytest

import jaxsnn as snn

RANDOM = np.random.default_rng(0)
SPIKES = RANDOM.random((4, 24, 3)) < 0.4
W_IN, W_LOOP = RANDOM.uniform(0, 0.8, (3, 5)), RANDOM.normal(0, 0.3, (5, 5))
PRE, POST = np.indices((5, 5)).reshape(2, -1)


def network(route="matrix", decay=0.9):
    dense = route in ("matrix", "events")
    loop = (
        snn.Dense("h", "h", W_LOOP, 2, route=route)
        if dense
        else snn.Sparse("h", "h", PRE, POST, W_LOOP.ravel(), 2, route=route)
    )
    return snn.Network(
        {"h": snn.LIF(5, decay=decay)},
        {"in": snn.Dense("input", "h", W_IN, route=route if dense else "matrix"), "loop": loop},
    )


@pytest.mark.parametrize("route", ["matrix", "auto"])
def test_a_stacked_grid_under_vmap_equals_python_integers(route):
    net, fmt = network(route), snn.Fixed("Q16.16")
    nets, axes = snn.stack_grid(net, {"h.decay": [0.3, 0.9], "loop.scale": [1, 0.1, -2]}, fmt)
    run = jax.jit(jax.vmap(lambda each: snn.simulate(each, SPIKES[0], record="h.v"), (axes,)))(nets)
    for row, (decay, scale) in enumerate((d, s) for d in [0.3, 0.9] for s in [1, 0.1, -2]):
        expected, _ = oracle.run(net.with_params({"h.decay": decay, "loop.scale": scale}), SPIKES[0], fmt)
        np.testing.assert_array_equal(run.traces["h.v"][row], expected["h.v"])


@pytest.mark.parametrize("arithmetic", ["float32", "Q8.8"])
def test_steps_in_a_scan_keep_their_dtypes_and_equal_simulate(arithmetic):
    net = network("auto")
    with jax.numpy_dtype_promotion("strict"):
        _, outputs = jax.lax.scan(lambda state, x: snn.step(net, state, x), snn.init(net, arithmetic), SPIKES[0])
    expected = snn.simulate(net, SPIKES[0], arithmetic, record="h.spikes").traces["h.spikes"]
    assert expected.any()
    np.testing.assert_array_equal(outputs["h"], expected)


def test_new_values_compile_nothing(caplog):
    traces = []
    counts = jax.jit(lambda net: traces.append(1) or snn.simulate(net, SPIKES).counts["h"])
    results = [counts(snn.quantize(network(decay=decay), "Q16.16")).sum() for decay in (1, 0.5, np.float32(0.7))]
    assert (len(traces), len(set(map(int, results)))) == (1, 3)

    snn.simulate(network(), SPIKES, "Q16.16")
    with jax.log_compiles():
        snn.simulate(network(decay=1).with_params({"in.weights": 3 * W_IN}), SPIKES, "Q16.16")
    assert "Compiling" not in caplog.text


def test_float64_is_never_silently_float32():
    run = jax.jit(lambda x: snn.simulate(network(), x, "float64", record="h.v").traces["h.v"])
    with pytest.raises(ValueError, match="enable_x64"):
        run(SPIKES[0])
    with jax.enable_x64(True):
        np.testing.assert_allclose(run(SPIKES[0]), oracle.run(network(), SPIKES[0])[0]["h.v"], rtol=1e-13)


def test_traced_floats_are_not_encoded():
    with pytest.raises(ValueError, match=r"snn\.quantize"):
        jax.jit(lambda net: snn.simulate(net, SPIKES, "Q16.16").counts)(network())


@pytest.mark.parametrize("route", ["matrix", "events", "auto"])
def test_the_hot_paths_lower_for_cuda_without_64_bit_integers_or_tf32(route, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    net = network(route)
    fixed = jax.jit(lambda each: snn.simulate(each, SPIKES).counts)
    gradient = jax.jit(jax.grad(lambda p: snn.simulate(net.with_params(p), SPIKES).counts["h"].sum()))
    for function, argument in (fixed, snn.quantize(net, "Q16.16")), (gradient, net.params()):
        text = jax.export.export(function, platforms=["cuda"])(argument).mlir_module()
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert products
        assert all("HIGHEST" in line for line in products)
        assert "jaxsnn_kernel" not in text
        assert "xf64" not in text
        # Only the upper half of a product, which is one instruction on a GPU, is written with 64-bit values.
        wide = re.findall(r"= \"?\w+\.(\w+).*tensor<(?:\d+x)+u?i64>$", text, re.M)
        assert set(wide) <= {
            "convert",
            "multiply",
            "constant",
            "broadcast_in_dim",
            "shift_right_arithmetic",
            "shift_right_logical",
        }
        assert wide.count("multiply") == sum(name.startswith("shift") for name in wide)
        assert not re.search(r"\b[fiu]64\[", str(jax.make_jaxpr(function)(argument)))


def test_importing_changes_no_setting():
    program = "import jax; before = dict(jax.config.values); from jaxsnn import simulate, sweep, Fixed\n"
    program += "assert all(jax.config.values[key] == value for key, value in before.items())"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("route", ["auto", "events"])
def test_gradients_pass_frozen_synapse_counts(route):
    def gradient(weights, scale):
        synapses = snn.Sparse("a", "b", [0, 1], [0, 1], weights, scale=scale)
        synapses = synapses if route == "auto" else snn.Dense("a", "b", np.diag(weights), scale=scale, route=route)
        net = snn.Network({"a": snn.LIF(2), "b": snn.Leaky(2)}, {"s": synapses})
        return jax.grad(
            lambda bias: snn.simulate(net.with_params({"a.bias": bias}), steps=10, mean="b.v").means["b.v"].sum()
        )(0.4)

    assert gradient([2, 3], 0.25) == pytest.approx(gradient([0.5, 0.75], None)) != 0


def test_delayed_counts_stay_counts_in_a_scan():
    net = snn.Network({"n": snn.Leaky(1, decay=0)}, {"in": snn.Dense("input", "n", [[0.25]], delay=1)})
    state = snn.init(net, "Q4.4", input_dtype=np.int32)
    _, outputs = jax.lax.scan(lambda state, x: snn.step(net, state, x), state, np.int32([[20], [0]]))
    assert outputs["n"].ravel().tolist() == [0, 80]


def test_encoded_inputs_pass_through_jit_under_strict_promotion():
    fmt, values = snn.Fixed("Q4.28"), RANDOM.random((2, 24, 3)) / 2
    net = network(decay=np.linspace(0.1, 0.5, 5))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        run = jax.jit(lambda x, n: snn.simulate(net, x, fmt, record="h.v", mean=["h.u", "h.spikes"], lengths=n))(
            snn.Real(fmt.encode(values)), np.array([24, 5])
        )
    expected, _ = oracle.run(net, values[0], fmt)
    np.testing.assert_array_equal(run.traces["h.v"][0], expected["h.v"])
    np.testing.assert_allclose(run.means["h.u"][0], fmt.decode(expected["h.u"]).mean(0), rtol=1e-5)


@pytest.mark.parametrize("route", ["matrix", "events", "auto"])
def test_a_vmap_over_no_samples_gives_no_rows(route):
    assert jax.vmap(lambda x: snn.simulate(network(route), x).counts["h"])(SPIKES[:0]).shape == (0, 5)


def test_ctrl_c_abandons_the_tiles_that_are_running(request):
    # A shell starts background jobs with Ctrl-C ignored, and the test would then never end.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    net = snn.Network({"n": snn.LIF(2000, bias=0.3)})
    before = set(threading.enumerate())
    threading.Timer(2, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        snn.compare(net, steps=2 * 10**9)  # hours of work
    for thread in set(threading.enumerate()) - before:
        thread.join(120)
        assert not thread.is_alive()
