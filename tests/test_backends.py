"""Random networks × back ends × transformations × arithmetics, against Python's integers and plain autodiff.

"auto" gets so many samples that it takes kernels, so its cases test the fallbacks. "emulated" is the GPU's kernels.
"""

import itertools
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import plain_jax
import pytest

import jaxsnn as snn

ON_CPU = jax.default_backend() == "cpu"
BACKENDS = ["xla", "kernel", "auto", "emulated"] if ON_CPU else ["xla", "kernel"]
STEPS, SAMPLES = 24, 3
ARITHMETICS = [  # with the size of the weights that tries each
    (snn.Fixed("Q16.16"), 1.0),
    (snn.Fixed("Q16.16", "even", "wrap"), 32000.0),
    (snn.Float("float64"), 1.0),
    (snn.Fixed("Q8.8", "nearest"), 100.0),
    (snn.Fixed("Q1.31", "zero"), 1.0),
    (snn.Fixed("Q2.3", "zero", "wrap"), 2.0),
    (snn.Fixed("Q32.0", "nearest"), 2e9),
    (snn.Float("float32"), 1.0),
    (snn.Fixed("Q8.16", "even", weights="Q2.6", coefficients="Q1.11"), 1.0),
    (snn.Fixed("Q3.5", "zero", weights="Q2.30", coefficients="Q1.31"), 1.0),
    (snn.Aware("Q4.10"), 1.0),
]


def random_inputs(seed, scale, backend):
    r, shape = np.random.default_rng(seed), (SAMPLES, STEPS, 3)
    samples = [r.random(shape) < 0.4, r.poisson(0.8, shape), np.float32(r.uniform(-0.9, 0.9, shape) * scale)][seed % 3]
    return np.tile(samples, (250 if backend == "auto" else 1, 1, 1))


def in_pieces(run, net, x):
    first = run(net, x[:, :7])
    second = run(net, x[:, 7:], state=first.state)
    traces = jax.tree.map(lambda *parts: np.concatenate(parts, 1), first.traces, second.traces)
    return traces, first.overflows + second.overflows


def step_by_step(run, net, x):
    def step(state, x):
        done = run(net, x[:, None], state=state)
        return done.state, (jax.tree.map(lambda trace: trace[:, 0], done.traces), done.overflows)

    start = snn.init(net, run.arithmetic, batch=len(x), input_dtype=x.dtype)
    traces, overflows = jax.lax.scan(step, start, x.swapaxes(0, 1))[1]
    return jax.tree.map(lambda trace: trace.swapaxes(0, 1), traces), overflows.sum(0)


def two_vmaps(run, net, x):
    found = jax.jit(jax.vmap(jax.vmap(run.results, (None, 0)), (None, 1), 1))(net, x.reshape(-1, SAMPLES, *x.shape[1:]))
    return jax.tree.map(lambda each: each.reshape(len(x), *each.shape[2:]), found)


def exported(function, *arguments):
    return jax.export.export(jax.jit(function))(*arguments).call(*arguments)


RUNS = {
    "host": lambda run, net, x: run.results(net, x),
    "pieces": in_pieces,
    "jit": lambda run, net, x: jax.jit(run.results)(net, x),
    "vmap": lambda run, net, x: jax.vmap(run.results, (None, 0))(net, x),
    "vmap of vmap": two_vmaps,
    "scan": step_by_step,
    "export": lambda run, net, x: exported(lambda x: run.results(net, x), x),
}


class Runner:
    def __init__(self, arithmetic, **options):
        self.arithmetic, self.options = arithmetic, options

    def __call__(self, net, x, state=None):
        return snn.simulate(net, x, self.arithmetic, state=state, **self.options)

    def results(self, net, x):
        run = self(net, x)
        return run.traces, run.overflows


def cases(*axes):
    return [(seed, *case) for seed, case in enumerate(itertools.product(*axes))]


@pytest.mark.parametrize(("seed", "longer", "how", "backend"), cases([0, 9], RUNS, BACKENDS))
def test_a_run_equals_the_oracle(seed, longer, how, backend):
    arithmetic, scale = ARITHMETICS[seed % len(ARITHMETICS)]
    fixed = None if isinstance(arithmetic, snn.Float) else getattr(arithmetic, "fixed", arithmetic)
    net, x = oracle.random_network(seed, scale, longer), random_inputs(seed + seed // 3, scale, backend)
    expected = [oracle.run(net, sample, fixed) for sample in x[:SAMPLES]]
    run = Runner(arithmetic, record=list(expected[0][0]), backend=backend, chunk=[None, 6, 7, 1, 12][seed % 5])
    encoded = snn.quantize(net, fixed) if arithmetic is fixed else net
    if how == "export" and backend in ("kernel", "emulated"):
        with jax.enable_x64(True), pytest.raises(ValueError, match="can't be exported"):
            RUNS[how](run, encoded, x)
        return
    with jax.enable_x64(str(arithmetic) == "float64" and how not in ("host", "pieces")):
        traces, overflows = jax.device_get(RUNS[how](run, encoded, x))
    tolerance = {"float32": 2e-5, "float64": 1e-12}.get(str(arithmetic), 0)
    for path, found in traces.items():
        unit = fixed.state.resolution if isinstance(arithmetic, snn.Aware) and "spikes" not in path else 1
        wanted = np.tile([each[path] for each, _ in expected], (len(x) // SAMPLES, 1, 1))
        np.testing.assert_allclose(np.float64(found) / unit, wanted, tolerance, tolerance, err_msg=path)
    assert overflows.tolist() == [count for _, count in expected] * (len(x) // SAMPLES)


def batched(loss):
    return lambda params, x: jax.vmap(loss, (None, 0))(params, x).mean()


def directional(loss):
    return lambda params, x: jax.jvp(lambda p: loss(p, x), [params], [jax.tree.map(jnp.cos, params)])[1]


def per_sample(loss):
    return lambda params, x: jax.vmap(jax.grad(loss), (None, 0))(params, x.reshape(SAMPLES, -1, *x.shape[1:]))


def per_network(loss):
    def total(params, x):
        return jax.vmap(loss, (0, None))(jax.tree.map(lambda p: jnp.stack([p, 0.9 * p]), params), x).sum()

    return jax.grad(total)


DERIVATIVES = {
    "grad": jax.grad,
    "grad of vmap": lambda loss: jax.grad(batched(loss)),
    "grad of vmap over networks": per_network,
    "vmap of grad": per_sample,
    "checkpoint": lambda loss: jax.grad(jax.checkpoint(loss)),
    "forward mode": directional,
    "forward over reverse": lambda loss: directional(jax.grad(loss)),
    "reverse over reverse": lambda loss: jax.grad(lambda p, x: jax.grad(loss)(p, x)["c.decay"].sum()),
    "export": lambda loss: lambda params, x: exported(jax.grad(loss), params, x),
}
KERNELS_LACK = {
    "forward mode": "no forward-mode",
    "forward over reverse": "no second derivatives",
    "reverse over reverse": "no second derivatives",
    "export": "can't be exported",
}


def losses(net, arithmetic, **options):
    def score(u, spikes):
        return jnp.mean(jnp.sin(u) ** 2) + jnp.mean(spikes * np.arange(5))

    def ours(params, x):
        run = snn.simulate(net.with_params(params), x, arithmetic, mean="b.u", record="c.spikes", **options)
        return score(run.means["b.u"], run.traces["c.spikes"])

    def plain(params, x):
        found = jax.vmap(lambda x: plain_jax.run(net, net.params() | params, x))(x.reshape(-1, *x.shape[-2:]))
        return score(found["b.u"].mean(1), found["c.spikes"])

    return ours, plain


def assert_close(found, expected, tolerance):
    assert any(np.any(x) for x in jax.tree.leaves(expected))
    for (path, a), b in zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance * max(1e-3, np.abs(b).max()), err_msg=str(path))


@pytest.mark.parametrize(("seed", "backend", "how"), cases(BACKENDS, DERIVATIVES))
def test_a_derivative_equals_plain_autodiff(seed, backend, how):
    dtype, tolerance = ("float64", 1e-9) if seed % 2 else ("float32", 1e-3)
    net = oracle.random_network(seed, longer=9 * (seed % 4 == 1))
    x = np.tile(random_inputs(seed, 1, backend), (SAMPLES if (how, backend) == ("vmap of grad", "auto") else 1, 1, 1))
    ours, plain = losses(net, dtype, backend=backend, chunk=[None, 5][seed % 2])
    refused = backend in ("kernel", "emulated") and how in KERNELS_LACK
    with (
        jax.enable_x64(dtype == "float64"),
        pytest.raises(ValueError, match=KERNELS_LACK[how]) if refused else nullcontext(),
    ):
        params = jax.tree.map(jnp.asarray, net.params())
        found = jax.jit(DERIVATIVES[how](ours))(params, x)
        assert_close(found, jax.jit(DERIVATIVES[how](plain))(params, x), tolerance)


@pytest.mark.skipif(not ON_CPU, reason="kernels are for the CPU")
@pytest.mark.parametrize(("seed", "longer"), [(1, 0), (2, 9), (7, 0)])
def test_aware_gradients_are_the_same_on_every_back_end(seed, longer):
    net, x = oracle.random_network(seed, longer=longer), random_inputs(seed, 1, "auto")
    found = [jax.jit(jax.grad(losses(net, snn.Aware("Q4.10"), backend=each)[0]))(net.params(), x) for each in BACKENDS]
    assert_close(found[1:], found[:1] * (len(found) - 1), 1e-3)


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_a_gradient_does_not_depend_on_what_was_differentiated_before(backend):
    r = np.random.default_rng(0)
    weights = {
        pair: r.uniform(-0.2, 0.8, shape) for pair, shape in {("input", "c"): (3, 5), ("c", "b"): (5, 2)}.items()
    }
    net = snn.Network(
        {"c": snn.LIF(5), "b": snn.LIF(2)},
        {f"{s}_{t}": snn.Dense(s, t, w, route="events") for (s, t), w in weights.items()},
    )
    ours, plain = losses(net, "float32", backend=backend)
    params, x = jax.tree.map(jnp.asarray, net.params()), random_inputs(0, 1, backend)
    expected = jax.jit(jax.grad(plain))(params, x)
    calls = [
        jax.grad,
        lambda loss: jax.jit(jax.grad(loss)),
        lambda loss: jax.grad(batched(loss)),
        lambda loss: jax.grad(jax.checkpoint(batched(loss))),
        lambda loss: lambda p, x: jax.tree.map(lambda g: g.mean(0), jax.vmap(jax.grad(loss), (None, 0))(p, x)),
    ]
    # Each set of parameters comes back after others have been differentiated.
    for paths in [["c.decay"], ["c.threshold"], ["c.decay", "c_b.weights"]] * 3:
        call = calls[r.integers(len(calls))](lambda some, x: ours(params | some, x))
        assert_close(call({path: params[path] for path in paths}, x), {path: expected[path] for path in paths}, 1e-3)
