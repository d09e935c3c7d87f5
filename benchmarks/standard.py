"""The standard networks beside Brian2's C++ standalone mode and NEST, on the same edges and first states.

    python benchmarks/standard.py [coba] [cuba] [brunel] [balanced] [balanced-40]

Each side simulates 1.1 s in float64, draws its own Poisson drive and records every spike. The networks are chaotic,
so rates and CVs are compared, and not spikes. A peer's "later" is its time loop alone; ours is a whole `simulate` call.
"""

import importlib.util
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import Timing, measure, report

sys.path.append(str(Path(__file__).resolve().parent.parent / "experiments"))

import jaxsnn as snn
from support import standard
from support.standard import DT, rate_and_cv

STEPS = 11_000


def balanced(delay: Any) -> snn.Network:
    """10,000 neurons like Brunel's, with 800 inputs each and a constant drive."""
    first = np.random.default_rng(0).uniform(0, 20, 10_000)
    cells = snn.CurrentLIF(10_000, rest=0, threshold=20, reset=10, refractory=2, bias=30, initial_v=first, dt=DT)
    wiring = {"delay": delay, "scale": 0.1, "port": "voltage"}
    projections = {
        name: snn.Sparse.random("cells", "cells", senders, 10_000, weight, in_degree=len(senders) * 2 // 25, **wiring)
        for name, senders, weight in [("e", range(8000), 1), ("i", range(8000, 10_000), -5)]
    }
    return snn.Network({"cells": cells}, projections)


NETWORKS = standard.NETWORKS | {
    "balanced": lambda: balanced(15),
    "balanced-40": lambda: balanced(lambda random, pre, post: random.integers(1, 41, len(pre))),
}


def ours(name: str) -> Callable[[], Any]:
    net, record = NETWORKS[name](), snn.Record("cells.spikes", form="events")
    return lambda: snn.simulate(net, None, "float64", steps=STEPS, record=record).traces["cells.spikes"]


def brian(name: str, threads: int) -> Callable[[], Any]:
    import brian2 as b

    net = NETWORKS[name]()
    own, loops = net.populations["cells"], []
    b.set_device("cpp_standalone", build_on_run=False)
    b.prefs.devices.cpp_standalone.openmp_threads = 0 if threads == 1 else threads
    b.defaultclock.dt = dt = DT * b.ms
    synapses = "\ndge/dt = -ge / (5 * ms) : 1\ndgi/dt = -gi / (10 * ms) : 1"
    equations, method = {
        "coba": (
            "(0.01 * (-60 - v) - ge * v + gi * (-80 - v)) / (0.2 * ms) : 1 (unless refractory)" + synapses,
            "euler",
        ),
        "cuba": ("(ge + gi - 49 - v) / (20 * ms) : 1 (unless refractory)" + synapses, "exact"),
    }.get(name, (f"({own.bias or 0} - v) / (20 * ms) : 1 (unless refractory)", "exact"))
    firing = {"threshold": f"v >= {own.threshold}", "reset": f"v = {own.reset}", "refractory": own.refractory * b.ms}
    cells = b.NeuronGroup(own.size, f"dv/dt = {equations}", method=method, **firing)
    parts = [cells, monitor := b.SpikeMonitor(cells)]
    for variable, first in {"v": "initial_v", "ge": "initial_g_e", "gi": "initial_g_i"}.items():
        if getattr(own, first, None) is not None:
            setattr(cells, variable, getattr(own, first))
    for p, variable in zip(net.projections.values(), ("ge", "gi") if name in ("coba", "cuba") else "vv", strict=True):
        # Brian2 delivers after the step's update, which is one step of delay by itself.
        delay, shared = (p.delay - 1) * dt, len(p.delays) == 1
        parts.append(b.Synapses(cells, cells, on_pre=f"{variable} += {weight_of(p)}", delay=delay if shared else None))
        parts[-1].connect(i=p.pre, j=p.post)
        if not shared:
            parts[-1].delay = delay
    if name == "brunel":
        parts.append(b.PoissonInput(cells, "v", 1000, 20 * b.Hz, 0.1))
    b.Network(*parts).run(STEPS * dt, namespace={})
    folder = tempfile.TemporaryDirectory()
    b.device.build(folder.name, run=False)

    def run() -> Any:
        b.device.run(folder.name, with_output=False)
        loops.append(b.device._last_run_time)
        return snn.Events(np.rint(np.asarray(monitor.t / dt)), np.asarray(monitor.i), (STEPS, own.size)), loops

    return run


def nest(name: str, threads: int) -> Callable[[], Any]:
    import nest

    net = NETWORKS[name]()
    own = net.populations["cells"]
    nest.verbosity = nest.VerbosityLevel.ERROR
    nest.set(resolution=DT, local_num_threads=threads)
    model, unit, more = {  # NEST counts in pF, nS and pA, and a current of 1 pA holds 1 mV here
        "coba": ("iaf_cond_exp", 1000, {"C_m": 200.0, "g_L": 10.0, "E_ex": 0.0, "E_in": -80.0}),
        "cuba": ("iaf_psc_exp", 1, {"C_m": 20.0, "tau_m": 20.0}),
    }.get(name, ("iaf_psc_delta", 1, {"C_m": 20.0, "tau_m": 20.0, "I_e": float(own.bias or 0)}))
    levels = {"E_L": own.rest, "V_th": own.threshold, "V_reset": own.reset, "t_ref": own.refractory}
    more |= {"tau_syn_ex": 5.0, "tau_syn_in": 10.0} if name in ("coba", "cuba") else {}
    cells = nest.Create(model, own.size, {key: float(value) for key, value in levels.items()} | more)
    cells.V_m = 0.0 if own.initial_v is None else own.initial_v
    if name == "coba":
        cells.set(g_ex=1000 * own.initial_g_e, g_in=1000 * own.initial_g_i)
    for key, p in net.projections.items():
        weight = unit * abs(weight_of(p)) * (1 if key == "e" else -1)
        each = {"weight": np.full(len(p.pre), weight), "delay": np.full(len(p.pre), p.delay * DT)}
        nest.Connect(p.pre.astype(np.int64) + 1, p.post.astype(np.int64) + 1, "one_to_one", each)
    if name == "brunel":
        nest.Connect(
            nest.Create("poisson_generator", 1, {"rate": 20_000.0}), cells, syn_spec={"weight": 0.1, "delay": 1.5}
        )
    nest.Connect(cells, recorder := nest.Create("spike_recorder"))

    def run() -> Any:
        nest.Prepare()
        start = time.perf_counter()
        nest.Run(STEPS * DT)
        seconds, events = time.perf_counter() - start, recorder.events
        steps, neurons = np.rint(np.asarray(events["times"]) / DT) - 1, np.asarray(events["senders"]) - 1
        return snn.Events(steps, neurons, (STEPS, own.size)), [seconds]

    return run


def weight_of(projection: Any) -> float:
    return float(projection.weights[0] * (1 if projection.scale is None else projection.scale))


def race(name: str) -> None:
    timings = {"jaxsnn": measure(ours, name)}
    for module, label, peer, repeats in ("brian2", "Brian2 C++", brian, 1), ("nest", "NEST", nest, 0):
        if importlib.util.find_spec(module) is None:
            print(f"{label} is not installed")
            continue
        for threads in 1, 2:
            first, _, peak_gb, (spikes, loops) = measure(peer, name, threads, repeats=repeats)
            timings[f"{label}, {threads} thread(s)"] = Timing(first, min(loops), peak_gb, spikes)
    report(name, timings)
    for label, timing in timings.items():
        print("{:<40}{rate_hz:.2f} Hz, CV {cv:.3f}".format(label, **rate_and_cv(timing.result)))


if __name__ == "__main__":
    for each in sys.argv[1:] or NETWORKS:
        race(each)
