import json

import numpy as np
import oracle
import pandas as pd
import pytest

import jaxsnn as snn
from jaxsnn.models import corpus


@pytest.mark.parametrize("architecture", corpus.ARCHITECTURES)
def test_the_corpus_has_sixty_neurons_and_no_self_connections(architecture):
    net = corpus.corpus_network(architecture, 0).net
    assert sum(net.sizes.values()) == 60
    assert all(p.delay == 1 for p in net.projections.values())
    assert not any(np.diag(p.weights).any() for p in net.projections.values() if p.source == p.target)
    if architecture == "excitatory_inhibitory":
        loop, readout = (p.weights for p in net.projections.values())
        assert loop[:40].min() == 0 == loop[40:].max()
        assert not readout[40:].any()
        assert np.count_nonzero(net.params()["hidden.bias"]) == 40


def test_the_quick_experiment_writes_rows_that_the_oracle_confirms(script, tmp_path):
    done = script("experiments/rate_sweep.py", "--quick", "--drive", "poisson", "--out", tmp_path)
    table, summary = pd.read_csv(tmp_path / "configurations.csv"), json.loads((tmp_path / "summary.json").read_text())
    assert list(table)[:4] == ["architecture", "seed", "decay", "threshold"]
    assert summary["all"]["rows"] == len(table) == 75
    assert f"{100 * table['spikes_identical'].mean():.2f}%" in done.stdout
    assert all((tmp_path / name).stat().st_size for name in ("agreement.png", "maps.png"))

    row = table.iloc[13]
    net, inputs = corpus.corpus_network(row["architecture"], row["seed"], "poisson")
    net = net.with_params({f"{p}.{field}": row[field] for p in net.populations for field in ("decay", "threshold")})
    traces, _ = oracle.run(net, np.asarray(inputs.draw(200)), snn.Fixed("Q16.16"))
    assert row["spike_count"] == sum(traces[f"{name}.spikes"].sum() for name in net.populations) > 0
