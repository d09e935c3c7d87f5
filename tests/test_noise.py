"""Normal and Poisson draws against SciPy's distributions, and through every arithmetic, back end and tool."""

import jax
import numpy as np
import pytest
from scipy import stats
from test_stream import BACKENDS, documented_bits

import jaxsnn as snn
from jaxsnn.arithmetic.noise import normal_quantile, poisson_quantile, poisson_table
from jaxsnn.engine.feeds import check_inputs
from jaxsnn.quant.accumulators import accumulator_bits

MEANS = np.array([0.0, 0.02, 2.0, 30.0, 700.0])


class Driven(snn.LIF):
    mean: float = snn.parameter("state", default=2.0)

    def operands(self):
        return self.operands_without("mean") | snn.poisson_mean("drive", self.mean)

    def step(self, ops, c, state, inputs):
        z, count = ops.random.normal(), ops.random.poisson(c.drive)
        inputs.current = inputs.current + 0.125 * z + 0.0625 * count
        return super().step(ops, c, state, inputs) | {"z": z, "count": count}


def test_normal_numbers_are_the_quantiles_of_their_bits_out_to_the_last_one():
    tail = np.unique(np.r_[np.geomspace(1, 2**31, 200_000), np.linspace(1, 2**31, 200_000)].astype(np.uint32)) - 1
    quantile = jax.jit(lambda bits: normal_quantile(bits, 20))
    np.testing.assert_allclose(quantile(tail) * 2.0**-20, stats.norm.ppf((tail + 0.5) / 2**32), rtol=0, atol=2e-6)
    np.testing.assert_array_equal(quantile(~tail), -quantile(tail))


def test_poisson_counts_have_the_right_probabilities_in_the_body_and_in_both_tails():
    means = np.r_[0, np.geomspace(1e-6, 1e6, 49), np.arange(6, 60)].astype(np.float32).astype(float)[:, None]
    tails = np.geomspace(1e-9, 0.5, 40)
    counts = np.c_[stats.poisson.ppf(tails, means), stats.poisson.isf(tails, means)]
    table, quantile = poisson_table(means, "mean"), jax.jit(poisson_quantile)
    below = np.zeros(counts.shape, np.int64)  # by bisection, how many of the 2³² draws give at most that count
    for step in 2 ** np.arange(31, -1, -1):
        below += step * (np.asarray(quantile(np.uint32(below + step - 1), table)) <= counts)
    expected = stats.poisson.cdf(counts, means)
    error = abs(below / 2**32 - expected)
    tail = np.minimum(expected, 1 - expected)
    assert error[counts < 32].max() < 5e-10 and error.max() < 1e-5
    assert (error <= np.select([tail > 1e-4, tail > 1e-6], [0.01, 0.05], 0.15) * tail + 5e-10).all()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("arithmetic", "unit"), [("float32", 1), (snn.Fixed("Q12.20", "stochastic"), 2**-20)], ids=str)
def test_a_step_draws_the_quantiles_of_the_documented_bits(backend, arithmetic, unit):
    net = snn.Network({"n": Driven(5, mean=MEANS)})
    run = snn.simulate(net, None, arithmetic, steps=100, record=["n.z", "n.count"], seed=4, backend=backend)
    first, second = (documented_bits("n", "noise", number, 4, 0, 100, 5) for number in (0, 1))
    np.testing.assert_array_equal(run.traces["n.z"] * unit, normal_quantile(np.uint32(first), 20) * 2.0**-20)
    np.testing.assert_array_equal(run.traces["n.count"] * unit, stats.poisson.ppf((second + 0.5) / 2**32, MEANS))


def test_a_mean_can_be_swept_traced_saved_and_certified(tmp_path):
    net, means = snn.Network({"n": Driven(5)}), np.array([0.3, 3.3])

    def counts(mean, arithmetic="float32"):
        return snn.simulate(net.with_params({"n.mean": mean}), None, arithmetic, steps=50).counts["n"]

    expected = [counts(mean) for mean in means]
    np.testing.assert_array_equal(jax.vmap(counts)(means), expected)
    nets, axes = snn.stack_grid(net, {"n.mean": means}, "Q8.24")
    np.testing.assert_array_equal(jax.vmap(lambda n: snn.simulate(n, steps=50).counts["n"], (axes,))(nets), expected)
    assert snn.sweep(net, None, {"n.mean": means}, "Q8.24", steps=50)["spikes_identical"].all()
    assert snn.certify(net, None, "Q8.24", steps=50).certified
    snn.save(snn.quantize(net.with_params({"n.mean": 3.3}), "Q8.24"), tmp_path / "net.snn")
    np.testing.assert_array_equal(snn.simulate(snn.load(tmp_path / "net.snn"), steps=50).counts["n"], expected[1])


def test_count_inputs_run_as_the_array_that_they_draw(tmp_path):
    means = MEANS * np.array([[1], [0.5], [1]])
    x, net = (
        snn.PoissonCounts(means, 3),
        snn.Network({"n": snn.LIF(5)}, {"in": snn.Dense("input", "n", np.eye(5) / 64)}),
    )
    drawn = np.asarray(x.draw(2000))
    assert (abs(drawn.mean(1) - means) <= 4 * np.sqrt(means / 2000)).all()
    np.testing.assert_array_equal(x[1:].draw(5, 7), drawn[1:, 7:12])
    np.testing.assert_array_equal(jax.jit(lambda means: snn.PoissonCounts(means, 3).draw(5))(means), drawn[:, :5])
    expected = snn.simulate(net, drawn[:, :60], "Q8.8").counts["n"]
    for backend in BACKENDS:
        run = snn.simulate(net, x, "Q8.8", steps=60, chunk=16, backend=backend)
        np.testing.assert_array_equal(run.counts["n"], expected)
    report = snn.compare(net, x, "Q8.8", steps=60)
    np.testing.assert_array_equal(report.counts["n"], expected)
    assert x.highest == pytest.approx(stats.poisson.isf(2.0**-33, 700), abs=1)
    assert (
        accumulator_bits(net, check_inputs(net, x, 60), snn.Fixed("Q4.8"))
        == (2 * 2**11 + 4 * x.highest).bit_length() + 1
    )
    key = snn.export(net, x, tmp_path, "Q8.8", steps=60)["inputs"]["input"]
    np.testing.assert_array_equal(np.load(tmp_path / "words.npz")[key], drawn[:, :60])


def test_a_sweep_varies_the_seed_and_the_mean_of_count_inputs():
    net = snn.Network({"n": snn.LIF(2)}, {"in": snn.Dense("input", "n", np.eye(2) / 16)})
    grid, x = {"input.mean": [3.0, 9.0], "seed": [1, 2]}, snn.PoissonCounts([1.0, 1.0])
    table = snn.sweep(net, x, grid, "float64", steps=200, measure=lambda run: {"total": run.counts["n"].sum()})
    alone = [snn.PoissonCounts([mean, mean], seed).draw(200) for mean in (3.0, 9.0) for seed in (1, 2)]
    assert list(table["total"]) == list(snn.simulate(net, np.array(alone), "float64").counts["n"].sum(-1))
    with pytest.raises(ValueError, match="expected one of 'mean'"):
        snn.sweep(net, x, {"input.probability": [0.5]}, steps=200)


def test_bad_means_are_refused():
    class Mistaken(snn.LIF):
        def step(self, ops, c, state, inputs):
            return super().step(ops, c, state, inputs) | {"count": ops.random.poisson(c.bias)}

    with pytest.raises(ValueError, match="poisson_mean made"):
        snn.simulate(snn.Network({"n": Mistaken(1)}), steps=1)
    with pytest.raises(ValueError, match=r"mean\[1\] is -1.0; expected a mean per step"):
        snn.PoissonCounts([1, -1])
