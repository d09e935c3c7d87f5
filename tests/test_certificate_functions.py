"""The certificate's rules for functions: their bounds hold on random cases, and no certificate is false."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_certificate import certify_with_traces
from test_functions import WAVE

import jaxsnn as snn
from jaxsnn.arithmetic.intervals import NO_FAILURE, Bounded, Interval
from jaxsnn.arithmetic.stream import Key, Stream

COUNT = 20_000
FORMULAS = {
    "divide": lambda ops, x, y: x / y,
    "exp": lambda ops, x, y: ops.exp(x),
    "log": lambda ops, x, y: ops.log(x),
    "tanh": lambda ops, x, y: ops.tanh(x),
    "phi": lambda ops, x, y: ops.phi(x),
    "table": lambda ops, x, y: ops.lookup(WAVE, x),
    "extremes": lambda ops, x, y: ops.minimum(abs(x), ops.maximum(x, y)),
    "comparison": lambda ops, x, y: ops.select(x < y, x, 1.0),
}
FORMATS = [
    snn.Fixed("Q6.4", "zero", coefficients="Q6.9"),
    snn.Fixed("Q8.10", "stochastic"),
    snn.Fixed("Q5.27"),
]


def evaluate(arithmetic, formula, numbers):
    """Stored results and tallies, for arguments that have gathered errors of their own."""

    def run(a, b, y):
        index = jnp.arange(COUNT, dtype=jnp.int32)
        tallies = {key: np.full(COUNT, tally.start) for key, tally in arithmetic.tallies.items()}
        ops = snn.Ops(arithmetic, tallies, np.int32(0), Stream(Key(np.uint32(0), np.uint32(0)), "", 0, index))
        return ops.store(formula(ops, ops.load(a) * ops.load(b), ops.load(y, "coefficient"))), ops.tallies

    with arithmetic.precision():
        stored = map(arithmetic.encode, numbers, ("state", "state", "coefficient"))
        return jax.device_get(jax.jit(run)(*stored))


@pytest.mark.parametrize("name", FORMULAS)
def test_the_bounds_hold_in_this_format_and_in_those_that_are_promised(name):
    random = np.random.default_rng(0)
    numbers = random.choice([-1, 1, 1], (3, COUNT)) * 2 ** random.uniform(-6, 2, (3, COUNT))
    found = {fixed: evaluate(fixed, FORMULAS[name], numbers) for fixed in FORMATS}
    for fixed, (words, tallies) in found.items():
        bounds, checks = evaluate(Interval(fixed), FORMULAS[name], numbers)
        proved = checks["failure"] == NO_FAILURE
        assert proved.mean() > 0.1
        assert not tallies["overflows"][proved].any()
        assert (abs(words - bounds.value / fixed.state.resolution - bounds.error) <= bounds.radius)[proved].all()
        assert np.median(bounds.radius[proved]) < 20
    for fixed in FORMATS[1:]:  # a promise speaks of one format for all roles
        (words, tallies), scale = found[fixed], 1 / fixed.state.resolution
        promised = (checks["demand"] < scale) & (tallies["overflows"] == 0)
        assert promised.mean() > 0.3
        assert (abs(words - bounds.value * scale) <= bounds.worst)[promised].all()


class Tangled(snn.Neuron):
    """Each variable reaches the next step by several paths, whose errors partly cancel."""

    bias: float = snn.parameter("state", default=0.3)

    def start(self, c):
        return {"v": 0.1, "w": 0.2}

    def step(self, ops, c, state, inputs):
        v, w = state.v, state.w
        leak = ops.select(w > 0.25, 0.3 * v, v - 0.6 * v * (1 - w * w))
        u = v - leak + c.bias * ops.tanh(1 + v) - 0.2 * w * v + inputs.current
        spikes = ops.fires(u, 1.0)
        return {"u": u, "v": ops.select(spikes, u - v, u), "w": w + 0.3 * (v - w) - 0.1 * u, "spikes": spikes}


def test_where_errors_cancel_the_bounds_hold_for_the_worst_errors_and_are_tight():
    fixed, random, off = snn.Fixed("Q4.20"), np.random.default_rng(2), np.full(COUNT, 500, np.float32)
    words = fixed.encode(random.uniform(-1, 1, (2, COUNT)))

    def stepped(arithmetic, v, w):
        def step(v, w):
            ops = snn.Ops(arithmetic, {key: x.start for key, x in arithmetic.tallies.items()}, np.int32(0))
            c, inputs = SimpleNamespace(bias=ops.value(0.3)), SimpleNamespace(current=0.0)
            results = Tangled(1).step(ops, c, SimpleNamespace(v=ops.load(v), w=ops.load(w)), inputs)
            return [ops.store(results[name]) for name in "vw"], ops.tallies

        with arithmetic.precision():
            return jax.device_get(jax.jit(step)(v, w))

    bounds, checks = stepped(Interval(fixed), *(Bounded(x, 0 * off, off, off) for x in fixed.decode(words)))
    corners = [stepped(fixed, words[0] + a, words[1] + b)[0] for a in (-500, 500) for b in (-500, 500)]
    proved = checks["failure"] == NO_FAILURE
    for bound, found in zip(bounds, np.swapaxes(corners, 0, 1), strict=True):
        errors = found - bound.value * 2**20
        used = (abs(errors - bound.error).max(0) / bound.radius)[proved]
        assert used.max() <= 1 and np.median(used) > 0.8
        assert (abs(errors) <= bound.worst)[:, proved].all()


@pytest.mark.parametrize(
    ("cells", "weight", "fixed"),
    [
        (Tangled(2), 0.5, snn.Fixed("Q4.11", "zero")),
        (snn.Conductance(2, bias=[0.6, 1.0], dt=0.2), 0.05, snn.Fixed("Q9.16")),
        (snn.AdEx(2, bias=[0.7, 1.0], dt=0.25), 1.0, snn.Fixed("Q9.18", "nearest")),
    ],
    ids=["Tangled", "Conductance", "AdEx"],
)
def test_on_random_runs_the_bounds_hold_and_no_certificate_is_false(cells, weight, fixed):
    random, steps, fine, verdicts, promises = np.random.default_rng(1), 200, snn.Fixed("Q10.22"), [], 0
    for _ in range(40):
        net = snn.Network({"n": cells}, {"in": snn.Dense("input", "n", weight * random.random((3, 2)))})
        spikes = random.random((steps, 3)) < 0.05
        proof, bounds = certify_with_traces(net, spikes, fixed, steps)
        value, _, error, radius, worst = bounds["n.u"]
        floats, words, finer = (
            snn.simulate(net, spikes, each, record=["n.u", "n.spikes"]).traces for each in ("float64", fixed, fine)
        )
        proved = slice(None if proof["certified"] else int(proof["failure_step"]))
        np.testing.assert_array_equal(words["n.spikes"][proved], floats["n.spikes"][proved])
        assert (abs(words["n.u"] - value / fixed.state.resolution - error) <= radius)[proved].all()
        if proof["fraction_bits"] <= 22:
            np.testing.assert_array_equal(finer["n.spikes"], floats["n.spikes"])
            assert (abs(finer["n.u"] - value * 2**22) <= worst).all()
            promises += 1
        verdicts.append(bool(proof["certified"] and not proof["silent"]))
    assert 0 < sum(verdicts) < len(verdicts) and promises


def test_the_bound_on_a_leaky_conductance_neuron_does_not_grow_with_time():
    net = snn.Network({"n": snn.Conductance(2, bias=[0.5, 1.0])})
    proof = snn.certify(net, None, "Q10.22", steps=20_000)
    assert proof.certified and not proof.silent
