"""What is chosen and why, and what happens when kernels can't be had."""

import gc
import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsnn as snn
from jaxsnn.cli.app import main

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="kernels are for the CPU")


def network(delay=1, model=snn.LIF, inputs=300):
    projections = {
        "in": snn.Dense("input", "n", np.full((inputs, 200), 0.01)),
        "loop": snn.Sparse("n", "n", np.arange(200), np.arange(200)[::-1], 0.1, delay),
    }
    return snn.Network({"n": model(200)}, projections)


class WinnerTakesAll(snn.LIF):
    def step(self, ops, c, state, inputs):
        results = super().step(ops, c, state, inputs)
        return results | {"spikes": results["spikes"] & (jnp.cumsum(results["spikes"], -1) <= 1)}


SHORT, LONG = np.ones((4, 300), bool), np.ones((64, 400, 300), bool)


def has_kernel(function, *arguments):
    return "jaxsnn_kernel" in jax.jit(function).lower(*arguments).as_text()


@pytest.mark.parametrize(
    ("net", "x", "options", "one_kernel", "populations", "events", "reason"),
    [
        (network(), SHORT, {}, False, (), (), "would not repay compiling"),
        (network(), SHORT, {"backend": "kernel"}, False, ("n",), ("in", "loop"), "a matrix of over"),
        (network(), LONG, {"backend": "xla"}, False, (), (), "was asked for"),
        (network(inputs=100), LONG[..., :100], {}, True, ("n",), ("in", "loop"), "stays in a core's cache"),
        (network(20, inputs=100), LONG[..., :100], {}, False, ("n",), ("loop",), "a delay of over 8 steps"),
        (network(model=WinnerTakesAll), LONG, {}, False, (), ("in", "loop"), "cumsum, which kernels lack"),
        (network(), LONG, {"under": "grad"}, True, ("n",), ("in", "loop"), "kernel, by events"),
    ],
)
def test_explain_tells_what_runs_and_why(net, x, options, one_kernel, populations, events, reason):
    plan = snn.explain(net, x, **{"backend": "auto", **options})
    assert (plan.one_kernel, plan.populations, plan.events, plan.refusal) == (one_kernel, populations, events, None)
    assert reason in str(plan)


def test_training_takes_kernels_without_a_route_and_the_xla_back_end_never_does():
    def gradient(net, backend):
        objective = snn.train.Objective("n", backend=backend)
        return jax.grad(lambda p: objective(net.with_params(p), snn.train.Batch(LONG, np.zeros(64, int)))[0])

    asks = snn.Network({"n": snn.LIF(2)}, {"in": snn.Dense("input", "n", np.ones((300, 2)), route="events")})
    assert has_kernel(gradient(network(), "auto"), network().params())
    assert not has_kernel(gradient(asks, "xla"), asks.params())


@pytest.mark.parametrize(
    "call",
    [
        snn.simulate,
        snn.compare,
        snn.certify,
        snn.find_bits,
        lambda net, x, **options: snn.sweep(net, x, {"n.decay": [0.5]}, progress=False, **options),
        lambda net, x, **options: snn.evaluate(net, x[None], [0], **options),
        lambda net, x, **options: snn.step(net, snn.init(net), x[0], **options),
        lambda net, x, **options: jax.jit(lambda x: snn.simulate(net, x, snn.Float("float32", None), **options))(x),
    ],
)
def test_a_back_end_that_is_named_says_why_it_cannot_be_used(call, monkeypatch):
    with pytest.raises(ValueError, match=r"backend='kernel' can't run this.*'n'.*cumsum"):
        call(network(model=WinnerTakesAll), SHORT, backend="kernel")
    monkeypatch.setenv("JAXSNN_BACKEND", "gpu")
    with pytest.raises(ValueError, match=r"\$JAXSNN_BACKEND is 'gpu'; expected one of 'auto', 'xla', 'kernel'"):
        call(network(), SHORT)


def test_the_environment_gives_the_default_and_the_command_overrides_it(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("jaxsnn._util.startup.start", lambda: None)
    monkeypatch.setenv("JAXSNN_BACKEND", "kernel")
    snn.save(network(), tmp_path / "net.snn")
    for words, expected in (["--backend", "xla"], "xla"), ([], "kernel"):
        main(["explain", str(tmp_path / "net.snn"), "--steps", "3", "--json", *words])
        assert json.loads(capsys.readouterr().out)["backend"] == expected


RUN_WITHOUT_KERNELS = """
import pathlib, sys, warnings
import jax, numpy as np
import jaxsnn as snn
net = snn.Network({"n": snn.LIF(1000, bias=0.3)})
snn.simulate(net, steps=2, backend="auto")
assert "llvmlite" not in sys.modules
header = pathlib.Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
copy = pathlib.Path(sys.argv[1], "xla/ffi/api/c_api.h")
copy.parent.mkdir(parents=True)
copy.write_text(header.replace(*sys.argv[2:4]))
jax.ffi.include_dir = lambda: sys.argv[1]
sys.modules.update(dict.fromkeys(sys.argv[4:]))
with warnings.catch_warnings(record=True) as raised:
    warnings.simplefilter("always")
    for run in snn.simulate, jax.jit(snn.simulate, static_argnames=("steps", "backend")):
        assert (run(net, steps=8000, backend="auto").counts["n"] == 2000).all()
print(len(raised), raised[0].message)
snn.simulate(net, steps=8, backend="kernel")
"""


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (["API_MAJOR 0", "API_MAJOR 1"], "has version 1."),
        (["  XLA_FFI_Args args;", "  int extra;\n  XLA_FFI_Args args;"], "XLA_FFI_CallFrame has the fields"),
        (["", "", "llvmlite"], "llvmlite"),
    ],
)
def test_if_kernels_do_not_load_auto_runs_on_xla_and_says_so_once(change, cause, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", RUN_WITHOUT_KERNELS, tmp_path, *change], capture_output=True, text=True
    )
    assert done.stdout.startswith("1 kernels did not load") and cause in done.stdout, done.stderr
    assert "ValueError: backend='kernel' can't run this, since kernels did not load" in done.stderr


def test_kernels_are_freed_with_jaxs_caches_but_not_while_a_program_holds_them():
    from jaxsnn.backends.kernels.cpu.loading import free_unused

    def loaded():
        jax.clear_caches()
        gc.collect()
        return free_unused()

    def counts(size):
        return snn.simulate(snn.Network({"n": snn.LIF(size, bias=0.3)}), steps=8, backend="kernel").counts["n"]

    before, lowered = loaded(), jax.jit(lambda: counts(11)).lower()
    assert counts(12).sum() == 24 and free_unused() == before + 2
    assert loaded() == before + 1
    program = lowered.compile()
    del lowered
    assert loaded() == before + 1 and program().sum() == 22
    del program
    assert loaded() == before
