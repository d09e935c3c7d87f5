"""Whole connectomes beside Brian2's C++ standalone mode, with equal spikes.

    python benchmarks/connectome.py [sugar] [300] [10000] [scale] [synthetic] [memory]

It needs $JAXSNN_DATA. "first" runs from loading the graph to the first result, compiling included.
Brian2's "later" is only the time loop of its compiled program; ours is a whole `simulate` call.
"""

import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import Timing, measure, report

import jaxsnn as snn

FLY_STEPS, SCALE_STEPS = 10_000, 5000
REPEATS = 3


def load(case: str) -> tuple[Any, Any, Any]:
    """The graph, the ids of the stimulated neurons, and their events as (step, channel)."""
    graph = snn.data.synthetic_connectome() if case == "synthetic" else snn.data.load_flywire(partial=True)
    if case in ("scale", "synthetic"):
        return graph, None, None
    if case == "sugar":
        table = snn.data.read_spike_table(Path(os.environ["JAXSNN_DATA"]) / "fly_reference/sugar_stimulus.csv.gz")
        ids, channels = np.unique(table.ids, return_inverse=True)
        return graph, ids, (table.steps, channels)
    random = np.random.default_rng(0)
    ids = random.choice(graph.ids, int(case), replace=False)
    cells = np.sort(random.choice(FLY_STEPS * len(ids), FLY_STEPS * len(ids) // 100, replace=False))  # 100 Hz
    return graph, ids, np.divmod(cells, len(ids))


def ours(case: str) -> Callable[[], Any]:
    graph, ids, events = load(case)
    if ids is None:
        net = snn.models.connectome_network(graph)
        return lambda: snn.simulate(net, None, "float64", steps=SCALE_STEPS).counts["brain"]
    net, stimulus = snn.models.fly_brain_network(graph, ids), snn.Events(*events, (FLY_STEPS, len(ids)))
    return lambda: snn.simulate(net, stimulus, "float64").counts["brain"]


def brian(case: str, threads: int, bias: np.ndarray | None) -> Callable[[], Any]:
    import brian2 as b

    graph, ids, events = load(case)
    b.set_device("cpp_standalone", build_on_run=False)
    b.prefs.devices.cpp_standalone.openmp_threads = 0 if threads == 1 else threads
    b.defaultclock.dt = dt = 0.1 * b.ms
    if ids is None:
        cells = b.NeuronGroup(
            len(graph.ids), "v : 1\ninput : 1\nbias : 1 (constant)", threshold="v >= 1", reset="v = 0"
        )
        cells.bias = bias
        parts = [cells.run_regularly("v = 0.9 * v + bias + 0.002 * input\ninput = 0")]
        synapses, weights = b.Synapses(cells, cells, "w : 1", on_pre="input += w"), graph.weights
    else:
        equations = """du/dt = (g - u) / (20 * ms) : 1 (unless refractory)
                       dg/dt = -g / (5 * ms) : 1 (unless refractory)
                       pause : second (constant)"""
        cells = b.NeuronGroup(
            len(graph.ids), equations, method="exact", threshold="u > 7", reset="u = 0\ng = 0", refractory="pause"
        )
        cells.pause = np.where(np.isin(graph.ids, ids), 0, 22) * dt
        source = b.SpikeGeneratorGroup(len(ids), events[1], events[0] * dt)
        parts = [source, b.Synapses(source, cells, on_pre="u += 68.75")]
        parts[1].connect(i=np.arange(len(ids)), j=graph.index(ids))
        synapses, weights = b.Synapses(cells, cells, "w : 1", on_pre="g += w", delay=18 * dt), 0.275 * graph.weights
    synapses.connect(i=graph.pre, j=graph.post)
    synapses.w = weights
    monitor = b.SpikeMonitor(cells, record=False)
    b.Network(cells, synapses, monitor, *parts).run((SCALE_STEPS if ids is None else FLY_STEPS) * dt, namespace={})
    folder = tempfile.TemporaryDirectory()
    b.device.build(folder.name, run=False)
    loops = []

    def run() -> tuple[np.ndarray, list[float]]:
        b.device.run(folder.name, with_output=False)
        loops.append(b.device._last_run_time)
        return np.array(monitor.count), loops

    return run


def synthetic(edges: int, steps: int) -> Callable[[], Any]:
    net = snn.models.connectome_network(snn.data.synthetic_connectome(edges // 3_732_460 * 139_255, edges))
    return lambda: (
        snn.simulate(net, None, "float64", steps=steps, record=snn.Record("brain.spikes", form="digest")).steps
    )


def race(case: str) -> None:
    timings = {"jaxsnn": measure(ours, case, repeats=REPEATS)}
    if importlib.util.find_spec("brian2") is None:
        print("Brian2 is not installed")
    else:
        graph, ids, _ = load(case)
        bias = snn.models.connectome_network(graph).params()["brain.bias"] if ids is None else None
        for threads in 1, 2:
            first, _, _, (counts, loops) = measure(brian, case, threads, bias, repeats=REPEATS)
            timings[f"Brian2 C++, {threads} thread(s)"] = Timing(first, min(loops), float("nan"), counts)
            print(f"{threads} thread(s): {np.count_nonzero(counts != timings['jaxsnn'].result)} spike counts differ")
    report(f"{case}: {timings['jaxsnn'].result.sum():,} spikes", timings)


def main() -> None:
    for case in sys.argv[1:] or ["sugar", "300", "10000", "scale", "synthetic", "memory"]:
        if case != "memory":
            race(case)
            continue
        sizes = [(3_732_460, 1000), (3_732_460, 10_000), (37_324_600, 1000)]
        timings = {f"{e:,} edges, {steps:,} steps": measure(synthetic, e, steps, repeats=1) for e, steps in sizes}
        report("Synthetic graphs, with a streamed fingerprint", timings)


if __name__ == "__main__":
    main()
