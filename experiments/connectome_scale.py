"""Does Q16.16 keep the spikes and the rates as a connectome grows to 139,255 neurons?"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import jaxsnn as snn
from jaxsnn._util import parallel
from jaxsnn._util.console import progress_bar
from jaxsnn._util.results import check_results_folder, write_figure, write_summary, write_table
from support import graphs, script
from support.connectome_plots import plot_scale

# The study's rate correlations (doi:10.5281/zenodo.21750042). It ran its largest size for 2,700 steps only.
PUBLISHED = {1000: 0.999739, 10_000: 0.999492, 50_000: 0.999556, 139_255: 0.999378}
SHOWN = ["neurons", "edges", "steps", "rate_correlation", "spikes_identical", "replay_identical", "overflows"]


def main(
    connections: graphs.Connections = None,
    neurons: graphs.Neurons = None,
    partial: graphs.Partial = False,
    synthetic: graphs.Synthetic = False,
    arithmetic: Annotated[str, typer.Option(help="What to compare with float64.")] = "Q16.16",
    seed: Annotated[int, typer.Option(min=0, help="Picks the driven neurons and their biases.")] = 0,
    out: script.Out = Path("out/connectome_scale"),
    data: script.Data = None,
    quick: script.Quick = False,
) -> None:
    """Compare the arithmetics on the most connected 1,000, 10,000 and 50,000 neurons, and on all."""
    fmt = snn.Fixed(arithmetic)
    tables = {"scales.csv": " ".join(SHOWN), "neuron_margins.csv": "id margin R"}
    check_results_folder(out, "scales", tables, ["scale.png"])
    graph = graphs.choose_graph(connections, neurons, partial, synthetic, quick, data)
    print(graph.description)
    largest = min(len(graph.ids), 2000) if quick else len(graph.ids)
    sizes = [size for size in (1000, 10_000, 50_000) if size < largest] + [largest]
    durations = (100, 200) if quick else (2700, 5000)

    rows = []
    with progress_bar("Simulating", sum(sizes)) as tick:
        for size in sizes:
            part = graph.largest(size)
            net = snn.models.connectome_network(part, seed)
            replays = replay(net, fmt, durations[-1])
            for steps in durations:
                report = snn.compare(net, None, fmt, steps=steps, margins=True)
                rows.append(
                    {"neurons": size, "edges": len(part.pre), "steps": steps, **measures(report, steps), **replays}
                )
            tick(size)

    table = pd.DataFrame(rows)
    write_table(out / "scales.csv", table.assign(graph=graph.name))
    margins = {"id": part.ids.astype(str), "margin": report.neuron_margins["brain"], "R": report.neuron_R["brain"]}
    write_table(out / "neuron_margins.csv", pd.DataFrame(margins))
    write_figure(out / "scale.png", plot_scale(table, PUBLISHED, f"{fmt} against float64\n{graph.name}"))
    settings = {"graph": graph.description, "arithmetic": fmt, "seed": seed, "quick": quick}
    write_summary(out, settings, {"scales": rows, "published": PUBLISHED})
    print(table[SHOWN].to_string(index=False))
    print(f"Tables and the figure are in {out}")


def measures(report: snn.Report, steps: int) -> dict[str, Any]:
    counts, expected, ratio = report.counts["brain"], report.reference_counts["brain"], report.neuron_R["brain"]
    names = ("rate_correlation", "spikes_identical", "first_divergence", "counts_identical", "overflows")
    return {name: getattr(report, name) for name in names} | {
        "firing_percent": 100 * expected.mean() / steps,
        "unequal_counts_percent": 100 * np.mean(counts != expected),
        "median_R": np.median(ratio),
        "R_above_1_percent": 100 * np.mean(ratio > 1),
        "firing_R_above_1_percent": 100 * np.mean(ratio[expected > 0] > 1) if expected.any() else np.nan,
    }


def replay(net: snn.Network, fmt: snn.Fixed, steps: int) -> dict[str, Any]:
    """Run each arithmetic twice, and compare the fingerprints of the whole runs."""

    def run(arithmetic: Any) -> str:
        record = snn.Record("brain.spikes", form="digest")
        return snn.fingerprint(snn.simulate(net, None, arithmetic, steps=steps, record=record))

    first, second, third, fourth = parallel.map_tiles(run, ["float64", "float64", fmt, fmt])
    identical = first == second and third == fourth
    return {"replay_identical": identical, "fingerprint_float64": first, "fingerprint_fixed": third}


if __name__ == "__main__":
    script.run(main)
