import json

import jax
import numpy as np
import oracle
import pytest

import jaxsnn as snn
from jaxsnn.arithmetic.intervals import Interval
from jaxsnn.backends.job import check_request
from jaxsnn.drivers import host
from jaxsnn.engine import lanes
from jaxsnn.engine.encoding import encode
from jaxsnn.engine.feeds import check_inputs
from jaxsnn.quant.certificate import measure_certificate

STEPS = 24
CASES = [
    (snn.Fixed("Q5.8", weights="Q2.30", coefficients="Q1.31"), 1.0),
    (snn.Fixed("Q3.9", "even", "wrap"), 1.0),
    (snn.Fixed("Q8.14", "zero", weights="Q2.8", coefficients="Q1.9"), 1.0),
    (snn.Fixed("Q32.0", "nearest", coefficients="Q2.10"), 1e3),
    (snn.Fixed("Q1.31", "zero"), 0.2),
]


def random_inputs(random, kind, scale):
    shape = STEPS, 3
    options = [random.random(shape) < 0.4, random.integers(3, size=shape), random.uniform(-0.9, 0.9, shape) * scale]
    return [*options, random.integers(-1, 2, shape) * 1.0][kind % 4]


def jittered(net, random):
    """Other numbers in the same structure, which compiles once."""
    changed = {path: value * random.uniform(0.7, 1, np.shape(value)) for path, value in net.params().items()}
    return net.with_params(changed)


def first_difference(net, inputs, fmt, steps=None):
    """The first step at which the oracle's two runs differ, or None; the overflows; and the fixed-point traces."""
    (floats, _), (words, overflows) = (oracle.run(net, inputs, each, steps) for each in (None, fmt))
    differs = sum((floats[path] != words[path]).any(1) for path in floats if path.endswith(".spikes"))
    return next(iter(np.flatnonzero(differs)), None), overflows, words


def certify_with_traces(net, inputs, fmt, steps=STEPS):
    """What `certify` measures, and the bounds on every u, from one compiled program."""
    segments, watch = [], lanes.Watch({f"{name}.u": None for name in net.populations}, ())
    with jax.enable_x64(True):
        setup, start = lanes.prepare([encode(net, Interval(fmt))], check_inputs(net, inputs, None), watch)
        proof = measure_certificate(setup, host.drive(setup, start, steps, check_request(), segments.append), steps)
    traces = {path: np.concatenate([each.recorded[0][path] for each in segments])[:steps] for path in watch.traces}
    return proof, {path: np.split(trace, 5, -1) for path, trace in traces.items()}


@pytest.mark.parametrize("seed", range(len(CASES)))
def test_on_random_networks_the_bounds_hold_and_no_certificate_is_false(seed):
    (fmt, scale), random, checked = CASES[seed], np.random.default_rng(seed), 0
    for _ in range(6):
        net, inputs = jittered(oracle.random_network(seed, scale), random), random_inputs(random, seed, scale)
        proof, bounds = certify_with_traces(net, inputs, fmt)
        step, overflows, words = first_difference(net, inputs, fmt)
        if proof["certified"]:
            assert (step, overflows) == (None, 0)
        elif step is not None:
            assert proof["failure_step"] <= step
        proved = slice(None if proof["certified"] else int(proof["failure_step"]))
        for path, (value, _, error, radius, _) in bounds.items():
            assert (abs(words[path] - value / fmt.state.resolution - error) <= radius)[proved].all()
            checked += value[proved].size
        if (n := proof["fraction_bits"] + random.integers(2)) < 28 - np.log2(max(1, scale)):
            promised = snn.Fixed(f"Q{32 - n:.0f}.{n:.0f}", str(random.choice(list(oracle.ROUND))))
            step, overflows, words = first_difference(net, inputs, promised)
            assert (step, overflows) == (None, 0)
            for path, (value, *_, worst) in bounds.items():
                assert (abs(words[path] - value * 2**n) <= worst).all()
    assert checked > 300


@pytest.mark.parametrize(("rounding", "reset", "strict"), [("floor", "zero", False), ("zero", "subtract", True)])
def test_no_false_certificate_on_the_edge_of_the_threshold(rounding, reset, strict):
    fmt, random, verdicts = snn.Fixed("Q4.6", rounding), np.random.default_rng(0), []
    for _ in range(300):
        # Round numbers put interval ends exactly on words; the threshold goes on or beside a level that u takes.
        decay, bias = random.choice([0.5, 0.75, 0.9, 1.0]), random.integers(5, 40) / random.choice([64, 100, 128])
        level = sum(bias * decay**k for k in range(random.integers(1, 4)))
        threshold = level + random.choice([0, 1e-16, 1e-12, 2**-7, 2**-6, 2**-5]) * random.choice([-1, 1])
        net = snn.Network({"n": snn.LIF(1, decay=decay, bias=bias, threshold=threshold, reset=reset, strict=strict)})
        verdicts.append(
            (snn.certify(net, None, fmt, steps=6).certified, first_difference(net, None, fmt, 6)[:2] == (None, 0))
        )
    assert (True, False) not in verdicts
    assert min(verdicts.count((True, True)), verdicts.count((False, False))) > 40


def test_the_corpus_is_covered_and_fraction_bits_holds_in_real_runs():
    specimen = snn.models.corpus_network("recurrent", 0)
    table = snn.sweep(*specimen, specimen.grid(10), "Q16.16", certify=True, steps=100, progress=False)
    certified, identical = table["certified"], table["spikes_identical"]
    assert not (certified & ~identical).any()
    assert certified.sum() >= 0.75 * identical.sum() > 0
    assert (table["failure_step"] <= table["first_divergence"])[~identical].all()
    promised = table["fraction_bits"] <= 16
    assert promised.sum() > 5
    assert identical[promised].all()


def one_layer(weights=((0.3, 0.21),), **options):
    return snn.Network({"n": snn.LIF(2, **{"decay": 0.5} | options)}, {"in": snn.Dense("input", "n", weights)})


ONES = np.ones((STEPS, 1), bool)


def test_failures_name_their_place_and_reason():
    # u = 0.5, 0.75, 0.875: the last is a quarter of a word of Q4.4 from the threshold.
    near = snn.certify(one_layer([[0.1, 0.5]], threshold=0.875 + 2**-6), ONES, "Q4.4")
    assert (near.failure.step, near.failure.population, near.failure.neuron) == (2, "n", 1)
    assert near.failure.reason == "threshold"
    assert not near
    assert "step 2, neuron 1 of 'n'" in str(near)
    # u = −5, −7.5, −8.75, and the range ends at −8.
    low = snn.certify(one_layer([[-5, 0.1]]), ONES, "Q4.4")
    assert low.as_dict()["failure"] == {"sample": None, "step": 2, "population": "n", "neuron": 0, "reason": "overflow"}
    assert snn.certify(one_layer([[1.0, 0.1]]), ONES, "Q4.4").fraction_bits is None
    assert snn.certify(one_layer([[0.125, 0.25]]), ONES, "Q4.4").certified


def test_a_neuron_without_leak_gathers_no_error_while_it_waits():
    inputs = np.zeros((4000, 1), bool)
    inputs[::1000] = True
    proof = snn.certify(one_layer([[0.3, 0.45]], decay=1.0), inputs, "Q8.8")
    assert proof.certified
    assert proof.fraction_bits <= 8


def test_a_batch_is_certified_by_sample_up_to_its_length():
    inputs = np.stack([ONES, ~ONES, ONES, ONES])
    net = one_layer([[0.1, 0.5]], threshold=0.875 + 2**-6)
    proof = snn.certify(net, inputs, "Q4.4", lengths=[2, STEPS, STEPS, 3])
    assert proof.samples["certified"].tolist() == [True, True, False, False]
    assert (proof.certified, proof.failure.sample) == (False, 2)
    assert json.loads(json.dumps(proof.as_dict(), allow_nan=False))["samples"]["failure_step"] == [-1, -1, 2, 2]
    assert "2 of 4 samples" in str(proof)


def test_a_readout_that_does_not_spike_has_its_own_gap_check():
    fmt, random, verdicts = snn.Fixed("Q6.6"), np.random.default_rng(1), []
    for _ in range(60):
        weights = 0.4 + random.normal(size=(3, 3)) * random.choice([0, 0.003, 0.1])
        net = snn.Network({"out": snn.Leaky(3, decay=0.7)}, {"in": snn.Dense("input", "out", weights, scale=0.9)})
        inputs = random.random((STEPS, 3)) < 0.5
        proof = snn.certify(net, inputs, fmt)
        assert proof.certified

        def winner(fmt, net=net, inputs=inputs):
            return oracle.run(net, inputs, fmt)[0]["out.v"].sum(0).argmax()

        verdicts.append((proof.decision_certified, winner(fmt) == winner(None)))
        if proof.decision_fraction_bits is not None:
            assert winner(snn.Fixed(f"Q6.{proof.decision_fraction_bits}")) == winner(None)
    assert (True, False) not in verdicts
    assert {(True, True), (False, False)} <= set(verdicts)


class Quadratic(snn.Neuron):
    """A user's model, with a product of states, constants and a moving threshold."""

    gain: float = snn.parameter("coefficient", default=0.4)

    def start(self, c):
        return {"v": 0.0, "bar": 0.0}

    def step(self, ops, c, state, inputs):
        u = 0.6 * state.v + c.gain * state.v * state.v + inputs.current
        spikes = ops.fires(u, state.bar + 1)
        bar = 0.8 * state.bar + ops.select(spikes, c.gain, 0.0)
        return {"v": ops.select(spikes, -0.1, u), "bar": bar, "spikes": spikes}


def test_a_users_neuron_is_covered_in_a_sweep_of_weights():
    random = np.random.default_rng(2)
    projection = snn.Dense("input", "n", random.uniform(-0.2, 0.7, (3, 4)), 2, scale=1.0)
    net, inputs = snn.Network({"n": Quadratic(4)}, {"in": projection}), random.random((6, STEPS, 3))
    grid = {"n.gain": np.linspace(0.1, 0.5, 5), "in.scale": np.linspace(0.5, 1.5, 6)}
    fmt = snn.Fixed("Q5.9", coefficients="Q2.12")
    table = snn.sweep(net, inputs, grid, fmt, decision="n.v", certify=True, progress=False)
    assert table["spikes_identical"][table["certified"]].all()
    assert table["same_decision"][table["decision_certified"]].all()
    assert table["decision_certified"].sum() > 10
    assert not table["spikes_identical"].all()


def test_what_cannot_be_certified_is_refused():
    with pytest.raises(ValueError, match="expected a fixed-point format"):
        snn.certify(one_layer(), ONES, "float32")
    with pytest.raises(ValueError, match=r"in.weights\[0, 0\] is 9.0"):
        snn.certify(one_layer([[9.0, 0]]), ONES, "Q4.4")
    with pytest.raises(ValueError, match="host function"):
        jax.jit(lambda x: snn.certify(one_layer(), x))(ONES)
