"""A sweep and a batch comparison for test_scaling.py to run on several devices and hosts."""

import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxsnn as snn
from jaxsnn._util import startup
from jaxsnn._util.results import write_table


def results(folder=None):
    weights = np.random.default_rng(0).normal(0.2, 0.4, (4, 4))
    net = snn.Network({"n": snn.LIF(4)}, {"in": snn.Dense("input", "n", weights)})
    inputs = snn.Poisson(np.full((8, 4), 0.4))
    grid = {"n.decay": np.linspace(0.5, 0.9, 11)}
    table = snn.sweep(net, inputs[:1], grid, "Q4.4", steps=50, tile=2, folder=folder, progress=False)
    return table, pd.DataFrame(snn.compare(net, inputs, "Q4.4", steps=50).counts["n"]).rename(columns=str)


if __name__ == "__main__":
    startup.start()
    out = Path(sys.argv[1])
    for name, table in zip(["sweep", "counts"], results(out / "tiles"), strict=True):
        write_table(out / f"{name}.csv", table)
    print(jax.process_count(), jax.device_count())
