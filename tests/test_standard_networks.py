import pandas as pd
import pytest

import jaxsnn as snn
from support import standard


# Brian2 2.10.1 on the same edges and first states, from benchmarks/standard.py. COBA is chaotic, and CUBA is not.
@pytest.mark.parametrize(
    ("name", "rate_hz", "cv", "within"), [("coba", 19.95, 1.492, 0.1), ("cuba", 5.5765, 0.5229, 0.03)]
)
def test_rates_and_intervals_agree_with_brian2(name, rate_hz, cv, within):
    record = snn.Record("cells.spikes", form="events")
    run = snn.simulate(standard.NETWORKS[name](), None, "float64", steps=11_000, record=record)
    assert standard.rate_and_cv(run.traces["cells.spikes"]) == pytest.approx({"rate_hz": rate_hz, "cv": cv}, within)


def test_the_experiment(script, tmp_path):
    script("experiments/standard_networks.py", "--quick", "--out", tmp_path)
    rates = pd.read_csv(tmp_path / "networks.csv").pivot(index="network", columns="format", values="rate_hz")
    assert rates.loc["brunel", "Q16.16"] == pytest.approx(rates.loc["brunel", "float64"], rel=0.05)
    assert rates.loc["brunel", "float64"] > 10
    lags = pd.read_csv(tmp_path / "lags.csv")
    assert lags["lag_ms"].abs().max() < 0.02 * lags["time_ms"].max()
