"""The experiment on chips, and its version of the vendor's mapping."""

import numpy as np
import pandas as pd
import pytest

import jaxsnn as snn
from chips import untrained
from support import vendor_mappings


def test_the_quick_experiment_names_its_data_and_has_every_row(script, data_dir, tmp_path):
    script("experiments/chips.py", "--stand-in", "--quick", "--data", data_dir, "--out", tmp_path)
    results = pd.read_csv(tmp_path / "results.csv")
    assert set(results["data"]) == {"stand-in, not SHD"}
    for _, rows in results.groupby("chip"):
        assert {"float", "vendor's mapping", "our mapping", "trained for the chip"} <= set(rows["network"])
    assert set(results["chip"]) == {"xylo-audio3", "loihi"}


@pytest.mark.parametrize("method", ["global_quantize", "channel_quantize"])
def test_the_vendors_mapping_is_rockpools(method):
    quantize = getattr(pytest.importorskip("rockpool.transform.quantize_methods"), method)
    net = untrained("xylo-audio3", 0, 12, 4)
    hidden, out = net.populations["hidden"], net.populations["out"]
    given = {f"weights_{name}": net.projections[name].weights / hidden.current_decay for name in ("in", "rec")}
    given |= {"weights_out": net.projections["readout"].weights, "threshold": np.ones(12), "threshold_out": np.ones(4)}
    decays = {"mem": hidden.decay, "syn": hidden.current_decay, "syn_2": hidden.decay}
    decays |= {"mem_out": out.decay, "syn_out": out.current_decay}
    expected = quantize(**given, **{f"dash_{name}": np.log2(-1 / np.log(x)) for name, x in decays.items()})
    words = snn.chips.Xylo("imu").words(vendor_mappings.rockpool(net, method == "channel_quantize"))
    for name in "weights_in", "weights_rec", "threshold", "dash_mem", "dash_syn":
        np.testing.assert_array_equal(words[name], expected[name], name)
