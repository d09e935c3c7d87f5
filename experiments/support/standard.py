"""The field's standard networks, with the constants of Brette et al. (2007) and of Brunel (2000)."""

from typing import Any

import numpy as np

import jaxsnn as snn

DT = 0.1  # ms
SETTLING = 100.0  # ms that rates and intervals leave out


def coba(size: int = 4000, seed: int = 0) -> snn.Network:
    """Vogels and Abbott's network with conductances. It has no input, and keeps going from its first state."""
    random, excitatory = np.random.default_rng(seed), size * 4 // 5
    first = {
        "v": random.normal(-65, 5, size),
        "g_e": random.normal(0.04, 0.015, size),
        "g_i": random.normal(0.2, 0.12, size),
    }
    cell: dict[str, Any] = {f"initial_{name}": x if name == "v" else x.clip(0) for name, x in first.items()}
    cell |= {"capacitance": 0.2, "leak": 0.01, "rest": -60, "reset": -60, "excitatory_tau": 5, "inhibitory_tau": 10}
    wiring: dict[str, Any] = {"post": size, "delay": 1, "probability": 80 / size, "seed": seed}
    projections = {
        "e": snn.Sparse.random("cells", "cells", range(excitatory), weights=0.006, **wiring),
        "i": snn.Sparse.random("cells", "cells", range(excitatory, size), weights=0.067, port="inhibitory", **wiring),
    }
    return snn.Network({"cells": snn.Conductance(size, refractory=5, dt=DT, **cell)}, projections)


def cuba(size: int = 4000, seed: int = 0) -> snn.Network:
    """The same with currents. The cells rest above their threshold."""
    first, excitatory = np.random.default_rng(seed).uniform(-60, -50, size), size * 4 // 5
    cells = snn.CurrentLIF(size, rest=-49, threshold=-50, reset=-60, initial_v=first, refractory=5, dt=DT)
    wiring: dict[str, Any] = {"post": size, "delay": 1, "probability": 80 / size, "seed": seed}
    projections = {
        "e": snn.Sparse.random("cells", "cells", range(excitatory), weights=1.62, **wiring),
        "i": snn.Sparse.random("cells", "cells", range(excitatory, size), weights=-9, port="inhibitory", **wiring),
    }
    return snn.Network({"cells": cells}, projections)


def brunel(size: int = 12_500, seed: int = 0) -> snn.Network:
    """Brunel's asynchronous irregular state: g = 5, and a Poisson drive of twice the threshold rate."""
    excitatory, jump = size * 4 // 5, 0.1
    drive: dict[str, Any] = {"poisson_mean": snn.spikes_per_step(20_000, DT), "poisson_weight": jump}
    cells = snn.CurrentLIF(size, rest=0, threshold=20, reset=10, refractory=2, poisson_port="voltage", dt=DT, **drive)
    wiring: dict[str, Any] = {"delay": snn.steps_in(1.5, DT), "scale": jump, "port": "voltage", "seed": seed}
    projections = {
        name: snn.Sparse.random("cells", "cells", senders, size, weight, in_degree=len(senders) // 10, **wiring)
        for name, senders, weight in [("e", range(excitatory), 1), ("i", range(excitatory, size), -5)]
    }
    return snn.Network({"cells": cells}, projections)


NETWORKS = {"coba": coba, "cuba": cuba, "brunel": brunel}


def rate_and_cv(spikes: snn.Events) -> dict[str, float]:
    """The mean rate, and the mean CV of the intervals of the cells that fired three times or more."""
    cv = snn.analysis.interval_cv(spikes, DT, start=SETTLING)
    rate = snn.analysis.rates(spikes, DT, start=SETTLING).mean()
    return {"rate_hz": float(rate), "cv": float(np.nanmean(cv)) if np.isfinite(cv).any() else np.nan}
