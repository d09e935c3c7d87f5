"""The full cortical microcircuit beside NEST. Each side draws its own network, and records every spike in float64.

    python benchmarks/microcircuit.py [SCALE]

NEST needs about 15 GB at the full scale of 1. Its later time is its time loop alone; ours is a whole `simulate` call.
"""

import importlib.util
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import measure, report

sys.path.append(str(Path(__file__).resolve().parent.parent / "experiments"))

import jaxsnn as snn
from support import cortex

DURATION = 800.0  # ms after the settling time


def ours(scale: float) -> Callable[[], Any]:
    start = time.perf_counter()
    net = cortex.microcircuit(scale)
    built = time.perf_counter() - start
    return lambda: (built, None, cortex.rates(cortex.spikes_of(net, "float64", DURATION)[0]))


def nest(scale: float) -> Callable[[], Any]:
    import nest

    start, sizes = time.perf_counter(), cortex.sizes(scale)
    nest.verbosity = nest.VerbosityLevel.ERROR
    nest.set(resolution=cortex.DT, local_num_threads=os.cpu_count())
    cell = {"tau_m": cortex.MEMBRANE_TAU, "tau_syn_ex": cortex.SYNAPSE_TAU, "tau_syn_in": cortex.SYNAPSE_TAU}
    cell |= {"E_L": cortex.REST, "V_reset": cortex.REST, "V_th": cortex.THRESHOLD, "t_ref": cortex.REFRACTORY}
    cell |= {"C_m": 1000 * cortex.MEMBRANE_TAU / cortex.RESISTANCE}  # NEST counts in pF and pA
    cells = {name: nest.Create("iaf_psc_exp", size, cell) for name, size in sizes.items()}
    recorders = {name: nest.Create("spike_recorder") for name in sizes}
    for name, own in cells.items():
        own.V_m = nest.random.normal(*cortex.FIRST_V)
        drive = nest.Create("poisson_generator", 1, {"rate": cortex.BACKGROUND_INPUTS[name] * cortex.BACKGROUND_HZ})
        nest.Connect(drive, own, syn_spec={"weight": 1000 * cortex.WEIGHT, "delay": 1.5})
        nest.Connect(own, recorders[name])
        nest.CopyModel("static_synapse", name)  # a thread can hold only 134 million synapses of one model
    for p in cortex.pathways(scale):
        weight = nest.random.normal(1000 * p.weight, 1000 * abs(p.weight) * cortex.WEIGHT_SPREAD)
        delay = nest.math.redraw(nest.random.normal(p.delay, p.delay * cortex.DELAY_SPREAD), cortex.DT, math.inf)
        rule = {"rule": "fixed_total_number", "N": p.synapses}
        synapse = {"synapse_model": p.source, "weight": weight, "delay": delay}
        nest.Connect(cells[p.source], cells[p.target], rule, synapse)
    nest.Prepare()
    built = time.perf_counter() - start

    def run() -> Any:
        start = time.perf_counter()
        nest.Run(cortex.SETTLING + DURATION)
        seconds = time.perf_counter() - start
        counts = {name: np.sum(np.asarray(each.events["times"]) > cortex.SETTLING) for name, each in recorders.items()}
        return built, seconds, {name: counts[name] / sizes[name] / DURATION * 1000 for name in sizes}

    return run


def main(scale: float) -> None:
    timings = {"jaxsnn": measure(ours, scale, repeats=1)}
    if importlib.util.find_spec("nest") is None:
        print("NEST is not installed")
    else:
        timing = measure(nest, scale, repeats=0)
        timings["NEST"] = timing._replace(later=timing.result[1])
    synapses, steps = (
        sum(p.synapses for p in cortex.pathways(scale)),
        snn.steps_in(cortex.SETTLING + DURATION, cortex.DT),
    )
    report(f"The microcircuit: {synapses:,} synapses, {steps:,} steps", timings)
    print(f"{'':<8}{'built, s':>10}", *(f"{name:>6}" for name in cortex.SIZES), " Hz")
    for name, timing in timings.items():
        built, _, rates = timing.result
        print(f"{name:<8}{built:>10.1f}", *(f"{rate:>6.3f}" for rate in rates.values()))


if __name__ == "__main__":
    main(float(*sys.argv[1:] or [1]))
