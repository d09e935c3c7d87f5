"""Current-based and adaptive neurons, against traces worked out on paper and in Python's fractions."""

import jax
import numpy as np
import optax
import oracle
import pytest

import jaxsnn as snn
from jaxsnn import train
from jaxsnn.models.spoken_digits import ADAPTIVE_BOUNDS

RECORD = ["adaptive.u", "adaptive.w", "adaptive.spikes", "cuba.u", "cuba.i", "cuba.spikes"]


def pair(adaptive, cuba, weight=1.0):
    projections = {f"to_{name}": snn.Dense("input", name, [[weight]]) for name in ("adaptive", "cuba")}
    return snn.Network({"adaptive": adaptive, "cuba": cuba}, projections)


ON_PAPER = pair(
    snn.AdaptiveLIF(1, decay=0.5, adaptation_decay=0.5, coupling=0.25, jump=0.5),
    snn.CubaLIF(1, decay=0.5, current_decay=0.5),
    weight=0.75,
)
PULSES = np.array([[2], [1], [1], [0]], np.uint8)


@pytest.mark.parametrize("arithmetic", ["float32", "float64", snn.Fixed("Q8.8"), snn.Aware("Q8.8")], ids=str)
def test_traces_worked_out_on_paper(arithmetic):
    expected = {
        # u = v/2 + 0.75 x − w;  w = w/2 + v/4 + spike/2
        "adaptive.u": [1.5, 0.25, 0.5625, -0.015625],
        "adaptive.w": [0.5, 0.3125, 0.296875, 0.14453125],
        "adaptive.spikes": [1, 0, 0, 0],
        # i = i/2 + 0.75 x;  u = v/2 + i
        "cuba.i": [1.5, 1.5, 1.5, 0.75],
        "cuba.u": [1.5, 1.5, 1.5, 0.75],
        "cuba.spikes": [1, 1, 1, 0],
    }
    for path, trace in snn.simulate(ON_PAPER, PULSES, arithmetic, record=RECORD).traces.items():
        assert (arithmetic.decode(trace) if trace.dtype == np.int32 else trace)[:, 0].tolist() == expected[path]


@pytest.mark.parametrize(
    "fmt", [None, snn.Fixed("Q16.16"), snn.Fixed("Q2.6", "even", weights="Q2.2", coefficients="Q1.9")], ids=str
)
def test_long_traces_with_rounding_overflow_and_a_refractory_period(fmt):
    shared = {"decay": 0.83, "threshold": 0.9, "reset": "subtract", "refractory": 3}
    net = pair(
        snn.AdaptiveLIF(1, adaptation_decay=0.93, coupling=0.11, jump=0.37, bias=0.05, **shared),
        snn.CubaLIF(1, current_decay=0.71, **shared),
        weight=0.7,
    )
    counts = np.random.default_rng(0).poisson(0.7, (200, 1))
    ar = oracle.Reals() if fmt is None else oracle.Integers(fmt)

    def times(coefficient, x):
        return ar.round(ar.encode(coefficient, "coefficient") * x)

    expected = {path: [] for path in RECORD}
    w, i, v, free_at = 0, 0, {"adaptive": 0, "cuba": 0}, {"adaptive": 0, "cuba": 0}
    for t, drive in enumerate(ar.encode(0.7, "weight") * int(x) for x in counts[:, 0]):
        i = ar.fit(times(0.71, i) + drive)
        for name, current in {"cuba": i, "adaptive": drive + ar.encode(0.05) - w}.items():
            u = ar.fit(times(0.83, v[name]) + current) if t >= free_at[name] else v[name]
            spike = t >= free_at[name] and u >= ar.encode(0.9)
            v[name], free_at[name] = (u - ar.encode(0.9), t + 3) if spike else (u, free_at[name])
            expected[f"{name}.u"].append(ar.word(u))
            expected[f"{name}.spikes"].append(spike)
        w = ar.fit(times(0.93, w) + times(0.11, v["adaptive"]) + spike * ar.encode(0.37))
        expected["adaptive.w"].append(ar.word(w))
        expected["cuba.i"].append(ar.word(i))
    run = snn.simulate(net, counts, fmt or "float64", record=RECORD)
    for path in RECORD:
        np.testing.assert_allclose(run.traces[path][:, 0], expected[path], rtol=0, atol=1e-12, err_msg=path)
    assert run.overflows == ar.overflows
    assert min(run.counts["adaptive"], run.counts["cuba"]) > 10


def test_the_certificate_covers_both_neurons():
    net = pair(snn.AdaptiveLIF(1, coupling=0.1), snn.CubaLIF(1), weight=0.3)
    assert snn.certify(net, PULSES, "Q16.16").certified


def test_gradients_of_the_time_constants():
    def last(params):
        traces = snn.simulate(ON_PAPER.with_params(params), PULSES[:2], record=["adaptive.w", "cuba.i"]).traces
        return traces["adaptive.w"][-1, 0] + traces["cuba.i"][-1, 0]

    start = {"adaptive.adaptation_decay": 0.5, "adaptive.coupling": 0.25, "cuba.current_decay": 0.5}
    # The second step's w and i are linear in these, with the first w, the second v and the first i as slopes.
    assert jax.jit(jax.grad(last))(start) == dict(zip(start, [0.5, 0.25, 1.5], strict=True))


def test_the_adaptive_neuron_is_stable_within_its_bounds():
    decay, slow, coupling = (
        x.ravel() for x in np.meshgrid(*[ADAPTIVE_BOUNDS[name] for name in ("decay", "adaptation_decay", "coupling")])
    )
    neurons = snn.AdaptiveLIF(8, decay=decay, adaptation_decay=slow, coupling=coupling, threshold=1e3)
    net = snn.Network({"n": neurons}, {"in": snn.Dense("input", "n", np.ones((1, 8)))})
    v = snn.simulate(net, np.arange(2000)[:, None] == 0, record="n.v").traces["n.v"]
    assert np.abs(v).max() < 2 and np.abs(v[-1]).max() < 1e-6


def test_aware_training_keeps_time_constants_and_weights_in_range():
    fmt = snn.Fixed("Q8.8", weights="Q1.3", coefficients="Q1.7")
    net = pair(snn.AdaptiveLIF(1, threshold=100.0), snn.CubaLIF(1), weight=0.5)
    objective = train.Objective("adaptive.u", snn.Aware(fmt), loss=lambda means, _: -means[:, 0])
    trainer = train.Trainer(
        net,
        objective,
        optax.sgd(10.0),
        trainable=["*.weights", "adaptive.decay", "*.coupling"],
        constraints={"*.coupling": (0, 1)},
    )
    state, _ = jax.jit(trainer.update)(trainer.init(), train.Batch(PULSES[None], np.zeros(1)))
    words = snn.quantize(net.with_params(state.params), fmt).params()
    assert (words["to_adaptive.weights"], words["adaptive.decay"], words["adaptive.coupling"]) == (7, 127, 0)
