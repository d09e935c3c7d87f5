"""Formats that share one compiled program give the words of each format's own."""

import numpy as np
import oracle
import pytest
from test_backends import BACKENDS, random_inputs

import jaxsnn as snn
from jaxsnn.drivers import segments

FORMATS = ["Q3.0", "Q2.3", "Q4.12", "Q16.16", "Q1.31"]


def last_words(run):
    return {f"{name}{i}": run.traces[f"{name}.v"][-1, i] for name in "bc" for i in range(3)}


def programs_during(monkeypatch, call):
    """What `call` returns, and the arithmetics that its programs were compiled for."""
    seen, run_chunks = set(), segments._run_chunks

    def noting(setup, *arguments):
        seen.add(str(setup.programs[-1].arithmetic.storage))
        return run_chunks(setup, *arguments)

    monkeypatch.setattr(segments, "_run_chunks", noting)
    return call(), seen


@pytest.mark.parametrize(
    ("seed", "rounding", "overflow"),
    [(0, "floor", "saturate"), (2, "even", "wrap"), (5, "nearest", "saturate"), (8, "zero", "wrap")],
)
def test_a_sweep_of_formats_equals_the_oracle(monkeypatch, seed, rounding, overflow):
    net, x = oracle.random_network(seed), random_inputs(seed, 1.0, "xla")[0]
    formats = [snn.Fixed(name, rounding, overflow) for name in FORMATS]
    options = {"measure": last_words, "record": ["b.v", "c.v"], "backend": BACKENDS[seed % len(BACKENDS)]}
    table, programs = programs_during(monkeypatch, lambda: snn.sweep(net, x, None, formats, reference=False, **options))
    assert programs == {"Q32.0"}
    for fixed, (_, row) in zip(formats, table.iterrows(), strict=True):
        traces, overflows = oracle.run(net, x, fixed)
        words = [row[f"{name}{i}"] / fixed.state.resolution for name in "bc" for i in range(3)]
        assert words == [word for name in "bc" for word in traces[f"{name}.v"][-1][:3]], fixed
        assert row["overflows"] == overflows


class Quadratic(snn.Neuron):
    def step(self, ops, c, state, inputs):
        u = ops.maximum(0.37 * state.v * state.v + 0.8125 + inputs.current, -1.3)
        spikes = ops.fires(u, 2.7)
        return {"v": ops.select(spikes, -0.6, u), "spikes": spikes}


class Rising(snn.Neuron):
    def step(self, ops, c, state, inputs):
        return {"v": state.v + 0.1 * ops.exp(-state.v), "spikes": ops.fires(state.v, 1.0)}


@pytest.mark.parametrize(("model", "shared"), [(Quadratic, True), (Rising, False)])
def test_constants_functions_and_stochastic_rounding(monkeypatch, model, shared):
    net = snn.Network({"b": model(3), "c": model(3)}, {"in": snn.Dense("input", "b", np.eye(3) * 0.7)}, {"input": 3})
    x, formats = random_inputs(2, 1.0, "xla")[0], [snn.Fixed(name, "stochastic") for name in ("Q4.1", "Q5.9", "Q4.28")]
    options = {"measure": last_words, "record": ["b.v", "c.v"], "reference": False}
    table, programs = programs_during(monkeypatch, lambda: snn.sweep(net, x, None, formats, **options))
    assert len(programs) == (1 if shared else 3)
    for fixed, (_, row) in zip(formats, table.iterrows(), strict=True):
        run = snn.simulate(net, x, fixed, record=["b.v", "c.v"])
        assert {key: row[key] / fixed.state.resolution for key in last_words(run)} == last_words(run)


def test_a_constant_must_fit_each_format():
    with pytest.raises(ValueError, match=r"a constant.*Q2\.6"):
        snn.sweep(snn.Network({"b": Quadratic(3)}), None, None, ["Q4.4", "Q2.6", "Q8.8"], steps=4)
