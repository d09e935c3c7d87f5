import json
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import jaxsnn as snn
from support import cortex


def test_the_sizes_and_the_weight_are_the_published_ones():
    assert sum(cortex.SIZES.values()) == 77_169
    assert sum(p.synapses for p in cortex.pathways(1.0)) == pytest.approx(298.9e6, rel=1e-3)
    psp = solve_ivp(lambda t, v: (40 * cortex.WEIGHT * math.exp(-t / 0.5) - v) / 10, (0, 5), [0], max_step=0.01)
    assert psp.y.max() == pytest.approx(0.15, rel=1e-4)


def test_a_synapse_with_its_own_weight_and_delay_takes_17_bytes_and_a_run_copies_none():
    def delay(random, pre, post):
        return random.integers(1, 40, len(pre))

    edges = 400_000
    tracemalloc.start()
    loop = snn.Sparse.random("n", "n", 100, 100, lambda r, pre, post: r.normal(0, 1e-3, edges), delay, total=edges)
    assert tracemalloc.get_traced_memory()[0] < 18 * edges
    tracemalloc.stop()
    wiring, weights = loop.wire(100, 100, loop.weights)
    assert weights is loop.weights and wiring.pre is loop.pre and wiring.post is loop.post and wiring.lag is loop.lag
    assert not any(x.ctypes.data % 64 for x in (loop.pre, loop.post, loop.lag, loop.weights))  # or XLA would copy it
    assert np.array_equal(np.repeat(np.arange(3900), np.diff(wiring.offsets)), (loop.delay - 1) * 100 + loop.pre)


def test_the_experiment(script, tmp_path):
    script("experiments/microcircuit.py", "--quick", "--out", tmp_path)
    rates = pd.read_csv(tmp_path / "rates.csv").pivot(index="population", columns="run", values="rate_hz")
    assert sorted(rates.index) == ["L4E", "L4I"] and (rates > 1).all(axis=None)
    assert rates["Q16.16"].mean() == pytest.approx(rates["float64"].mean(), rel=0.2)
    assert not any(json.loads((tmp_path / "summary.json").read_text())["overflows"].values())
