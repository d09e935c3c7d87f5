import json

import numpy as np
import oracle
import pytest

import jaxsnn as snn
from jaxsnn.engine.feeds import check_inputs
from jaxsnn.quant.accumulators import accumulator_bits

ONES = np.ones((12, 1), bool)


def layer(weights, threshold=1.0, decay=0.5):
    neurons = snn.LIF(len(weights), decay=decay, threshold=threshold)
    return snn.Network({"n": neurons}, {"in": snn.Dense("input", "n", [weights])})


def test_the_search_finds_what_the_oracle_finds_though_agreement_is_not_monotonic():
    net = layer([1.4, 0.45], threshold=0.7, decay=0.0)
    search, expected = snn.find_bits(net, ONES), oracle.run(net, ONES)[0]["n.spikes"]
    for name, passed in zip(search.table["format"], search.table["passed"], strict=True):
        assert passed == np.array_equal(oracle.run(net, ONES, snn.Fixed(name))[0]["n.spikes"], expected)
    # With one fraction bit, 0.45 and 0.7 both become 0.5.
    assert search.table["passed"].tolist() == [True, False, True, True, True]
    assert (search.format, search.state_range) == (snn.Fixed("Q2.0"), (0, 1.4))
    assert "wider, yet failing  Q2.1" in str(search)
    assert json.loads(json.dumps(search.as_dict(), allow_nan=False))["format"] == "Q2.0"
    assert search.plot().axes[0].lines[0].get_ydata().tolist() == [100, 0, 100, 100, 100]


def test_integer_bits_hold_the_states_and_the_parameters():
    assert snn.find_bits(layer([-3.0, 1.1]), ONES, fraction_bits=[4]).table["format"][0] == "Q4.4"  # u → −6
    assert snn.find_bits(layer([0.1, 0.2], threshold=5), ONES, fraction_bits=[4]).table["format"][0] == "Q4.4"


def test_a_silenced_readout_keeps_no_decision():
    # Without fraction bits both weights are 0, and the tie falls to the neuron that happens to be right.
    search = snn.find_bits(layer([0.45, 0.1], threshold=0.6), ONES, "decisions", fraction_bits=[0, 4])
    assert search.table["decisions"].tolist() == [0, 1]


def test_a_level_without_a_format_says_why():
    tied = snn.find_bits(layer([0.45, 0.1], threshold=0.6), ONES, "decisions", fraction_bits=[0])
    assert "at best 0.00% of the samples keep them, in Q2.0, and 99.00% must; 1 lost to a tie" in str(tied)
    alike = snn.find_bits(layer([0.75, 0.75]), ONES, fraction_bits=[4])
    assert alike.format == snn.Fixed("Q2.4")
    assert "none of these: in float64 all neurons of n.spikes have the same mean" in str(alike)
    silent = snn.find_bits(layer([0.1, 0.2]), ONES, fraction_bits=[4])
    assert silent.silent and set(silent.as_dict()["reasons"].values()) == {"no neuron fires in float64"}


def test_the_accumulator_holds_the_worst_case():
    net, fmt = snn.Network({"n": snn.LIF(1)}, {"in": snn.Dense("input", "n", np.full((100, 1), -7.0))}), "Q4.4"

    def bits(inputs):
        return accumulator_bits(net, check_inputs(net, inputs, None), snn.Fixed(fmt))

    assert bits(np.ones((1, 100), bool)) == 15  # 100 × 112 + 256 = 11,456
    assert bits(np.full((1, 100), 3)) == bits(snn.Events([0] * 3, [5] * 3, (1, 100))) == 17  # 33,856
    assert bits(np.full((1, 100), 0.5)) == 22  # 11,200 × 128 = 1,433,600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "all"}, "keep is 'all'"),
        ({"share": 99}, "share is 99"),
        ({"correlation": 1}, "correlation is 1"),
        ({"rounding": "up"}, "rounding is 'up'"),
        ({"fraction_bits": [40]}, "fraction_bits is 40"),
        ({"fraction_bits": [31]}, "no format of 32 bits"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        snn.find_bits(layer([-3.0, 1.1]), ONES, **options)
