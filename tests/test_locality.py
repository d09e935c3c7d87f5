"""A population is cut into pieces only if each neuron's step is its own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_physical_models import PHYSICAL

import jaxsnn as snn
from jaxsnn.models.fly_brain import FlyNeuron


def changing_its_spikes(change):
    class Own(snn.LIF):
        def step(self, ops, c, state, inputs):
            results = super().step(ops, c, state, inputs)
            return results | {"spikes": change(self, ops, results["spikes"])}

    return Own


WinnerTakesAll = changing_its_spikes(lambda self, ops, x: x & (jnp.cumsum(x, -1) <= 1))
EveryOther = changing_its_spikes(lambda self, ops, x: x & (np.arange(self.size) % 2 == 1))
First2500 = changing_its_spikes(lambda self, ops, x: x & (np.arange(x.shape[-1]) < 2500))
SilencesTheNext = changing_its_spikes(lambda self, ops, x: x & ~jnp.roll(x, 1, -1))
FiresAtStep50 = changing_its_spikes(lambda self, ops, x: x | (ops.clock == 50))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="kernels are for the CPU")
@pytest.mark.parametrize(
    "model", [snn.LIF, snn.Leaky, snn.CubaLIF, snn.CubaLeaky, snn.AdaptiveLIF, FlyNeuron, *PHYSICAL]
)
def test_the_built_in_models_may_be_cut(model):
    assert snn.explain(
        snn.Network({"n": model(5)}, {"n_n": snn.Sparse("n", "n", [0], [1], 0.1, 20)}), steps=40, backend="kernel"
    ).populations == ("n",)


@pytest.mark.parametrize(("samples", "steps"), [(1, 2000)])
@pytest.mark.parametrize(
    ("model", "firing"), [(WinnerTakesAll, slice(1)), (EveryOther, slice(1, None, 2)), (First2500, slice(2500))]
)
def test_a_large_population_that_looks_across_itself_stays_whole(model, firing, samples, steps):
    projections = {
        "in": snn.Dense("input", "n", np.full((1, 3000), 2.0)),
        "loop": snn.Sparse("n", "n", [0, 1], [1, 0], 0.1, delay=10),
    }
    with jax.numpy_dtype_promotion("strict"):
        run = snn.simulate(snn.Network({"n": model(3000)}, projections), np.ones((samples, steps, 1), bool))
    expected = np.zeros((samples, 3000))
    expected[:, firing] = steps
    np.testing.assert_array_equal(run.counts["n"], expected)


@pytest.mark.parametrize(
    ("model", "driven", "others"),
    [(SilencesTheNext, [4000, 4000], 0), (EveryOther, [0, 4000], 0), (FiresAtStep50, 4000, 1)],
)
def test_such_neurons_are_stepped_even_at_rest(model, driven, others):
    net = snn.Network({"n": model(9000)}, {"in": snn.Sparse("input", "n", [0, 0], [5000, 7001], 2.0)})
    expected = np.full(9000, others)
    expected[[5000, 7001]] = driven
    np.testing.assert_array_equal(snn.simulate(net, np.ones((4000, 1), bool)).counts["n"], expected)
