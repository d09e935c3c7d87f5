"""STDP splits a neuron's weights in two. At which word length does that learning stall, under each rounding rule?"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import jaxsnn as snn
from jaxsnn._util.results import check_results_folder, write_figure, write_summary, write_table
from support import script
from support.weight_plots import plot_weights

INPUTS, INPUT_HZ, DT_MS, WINDOW_MS = 1000, 15.0, 0.5, 20.0
POTENTIATION, DEPRESSION = 0.01, 0.0105  # of the largest weight
BITS = [16, 12, 8, 6, 5, 4, 3]
RULES = ["floor", "nearest", "stochastic"]
PIECES = 10  # the rate is that of the last one
NEAR_A_BOUND = 0.1


def main(
    seconds: Annotated[float, typer.Option(min=0.1, help="How long the neuron learns.")] = 200,
    bits: Annotated[list[int] | None, typer.Option(min=1, max=30, help=f"Fraction bits. Default: {BITS}.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the first weights, the input and the rounding.")] = 0,
    out: script.Out = Path("out/stdp"),
    quick: script.Quick = False,
) -> None:
    """Let one neuron learn from 1,000 Poisson inputs, in float64 and with weights of few bits."""
    check_results_folder(out, "stalls_at", {"results.csv": "rounding bits changed near_a_bound"}, ["weights.png"])
    seconds, bits = (2, bits or [3]) if quick else (seconds, bits or BITS)
    net, inputs = network(seed), snn.Poisson(np.full(INPUTS, snn.spikes_per_step(INPUT_HZ, DT_MS)), seed)
    # Only the weights are short. The neuron, the traces and the rule's own numbers have 32 bits.
    runs: dict[tuple[str, Any], Any] = {("float64", None): "float64"} | {
        (rule, n): snn.Fixed("Q14.18", rule, weights=f"Q2.{n}", coefficients="Q2.30") for rule in RULES for n in bits
    }
    rows, learnt = [], {}
    for (rule, n), arithmetic in runs.items():
        learnt[rule, n], row = learn(net, inputs, arithmetic, seconds, seed)
        distance = np.abs(learnt[rule, n] - learnt["float64", None]).mean()
        rows.append({"rounding": rule, "bits": n, **row, "distance_from_float64": distance})

    results = pd.DataFrame(rows).astype({"bits": "Int64"})
    write_table(out / "results.csv", results)
    write_figure(
        out / "weights.png", plot_weights(learnt, f"Weights after {seconds:g} s of STDP, from a uniform start")
    )
    stalled = results[results["changed"] == 0]
    stalls_at = {rule: max(map(int, stalled["bits"][stalled["rounding"] == rule]), default=None) for rule in RULES}
    write_summary(out, {"seconds": seconds, "bits": bits, "seed": seed, "quick": quick}, {"stalls_at": stalls_at})
    print(results.round(3).to_string(index=False))
    print(f"The most fraction bits at which no weight changes: {stalls_at}\nThe table and figure are in {out}")


def network(seed: int) -> snn.Network:
    """The model of Song, Miller and Abbott (2000), as Brian's examples adapt it. Weights go from 0 to 1."""
    neuron = snn.Conductance(
        1, capacitance=1000, leak=100, rest=-74, reset=-60, threshold=-54, excitatory_tau=5, refractory=0, dt=DT_MS
    )
    decay = snn.decay_per_step(WINDOW_MS, DT_MS)
    # Input arrives at the start of a step and the neuron fires within it, so on average half a step later.
    rule = {"potentiation": POTENTIATION * decay**0.5, "depression": DEPRESSION / decay**0.5}
    pre, post, weights = np.arange(INPUTS), np.zeros(INPUTS), np.random.default_rng(seed).random(INPUTS)
    synapses = snn.STDP("input", "neuron", pre, post, weights, pre_decay=decay, post_decay=decay, highest=1, **rule)
    return snn.Network({"neuron": neuron}, {"in": synapses})


def learn(
    net: snn.Network, inputs: snn.Poisson, arithmetic: Any, seconds: float, seed: int
) -> tuple[np.ndarray, dict[str, Any]]:
    """The weights at the end, and their measures."""
    state, steps = snn.init(net, arithmetic, seed=seed), round(1000 * seconds / PIECES / DT_MS)
    first, overflows = state.weights["in"], 0
    for _ in range(PIECES):
        run = snn.simulate(net, inputs, steps=steps, state=state)
        state, overflows = run.state, overflows + int(run.overflows)
    weights = run.weights["in"]
    weak, strong = np.mean(weights < NEAR_A_BOUND), np.mean(weights > 1 - NEAR_A_BOUND)
    return weights, {
        "changed": np.mean(weights != first),
        "weak": weak,
        "strong": strong,
        "near_a_bound": weak + strong,
        "mean_weight": weights.mean(),
        "rate_hz": run.counts["neuron"][0] * 1000 / (steps * DT_MS),
        "overflows": overflows,
    }


if __name__ == "__main__":
    script.run(main)
