"""The certificate's rules for functions: their bounds hold on random cases, and no certificate is false."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_functions import WAVE

import jaxsnn as snn
from jaxsnn.arithmetic.intervals import NO_FAILURE, Interval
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


@pytest.mark.parametrize(
    ("cells", "weight", "name"),
    [
        (snn.Conductance(2, bias=[0.6, 1.0], dt=0.2), 0.05, "Q9.13"),
        (snn.CurrentLIF(2, bias=[14, 20], dt=0.5, noise=0.2), 3.0, "Q9.10"),
        (snn.Izhikevich(2, bias=[5, 10], dt=0.25), 10.0, "Q10.14"),
        (snn.AdEx(2, bias=[0.7, 1.0], dt=0.25), 1.0, "Q9.15"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_no_certificate_of_a_built_in_model_is_false(cells, weight, name):
    net = snn.Network({"n": cells}, {"in": snn.Dense("input", "n", [[weight, weight / 3]])})
    spikes = np.random.default_rng(1).random((200, 160, 1)) < 0.1
    proof = snn.certify(net, spikes, name).samples
    runs = [snn.simulate(net, spikes, each, record="n.spikes") for each in ("float64", name)]
    differs = (runs[0].traces["n.spikes"] != runs[1].traces["n.spikes"]).any(-1)
    proved = np.arange(160) < np.where(proof["certified"], 160, proof["failure_step"])[:, None]
    assert not (differs & proved).any()
    assert differs.any() and proved.mean() > 0.1
