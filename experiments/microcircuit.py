"""Does the cortical microcircuit of Potjans and Diesmann keep its rates and its irregularity in fixed point?"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from matplotlib.figure import Figure

import jaxsnn as snn
from jaxsnn._util.console import progress_bar
from jaxsnn._util.results import check_results_folder, write_figure, write_summary, write_table
from support import cortex, script

REFERENCE, CONTROL = "float64", "float64, other noise"
RASTER_MS, RASTER_SHARE = 200.0, 0.05


def main(
    formats: Annotated[list[str] | None, typer.Option(help="Default: Q16.16 Q12.12.")] = None,
    duration: Annotated[float, typer.Option(min=10, help="The ms that are measured, after 200 to settle.")] = 800.0,
    scale: Annotated[float, typer.Option(min=0.001, max=1, help="The share of the neurons. 1 takes 7 GB.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="Of the synapses, the first voltages and the background.")] = 0,
    out: script.Out = Path("out/microcircuit"),
    quick: script.Quick = False,
) -> None:
    """Run 77,169 neurons and 299 million synapses in float64, with other noise, and in each format."""
    formats = formats or (["Q16.16"] if quick else ["Q16.16", "Q12.12"])
    scale, duration, names = (0.05, 100.0, ("L4E", "L4I")) if quick else (scale, duration, tuple(cortex.SIZES))
    runs: dict[str, tuple[Any, int]] = {REFERENCE: ("float64", seed), CONTROL: ("float64", seed + 1)}
    runs |= {str(fixed): (fixed, seed) for fixed in map(snn.Fixed, formats)}
    check_results_folder(out, "duration_ms", {"rates.csv": "run population rate_hz cv"}, ["microcircuit.png"])
    spikes, overflows = {}, {}
    with progress_bar("Building and simulating", 1 + len(runs)) as tick:
        net = cortex.microcircuit(scale, seed, names)
        tick(1)
        for name, (arithmetic, noise) in runs.items():
            spikes[name], overflows[name] = cortex.spikes_of(net, arithmetic, duration, noise)
            tick(1)
    table = pd.DataFrame([row for name in runs for row in statistics(name, spikes[name], spikes[REFERENCE])])

    write_table(out / "rates.csv", table)
    write_figure(out / "microcircuit.png", plot(table, spikes[REFERENCE]))
    settings = {"formats": formats, "duration_ms": duration, "scale": scale, "seed": seed, "quick": quick}
    sizes = {"neurons": sum(net.sizes.values()), "synapses": sum(len(p.pre) for p in net.projections.values())}
    write_summary(out, settings, sizes | {"overflows": overflows, "rates": table.to_dict("records")})
    rates = table.pivot_table("rate_hz", "run", "population", sort=False)
    print(f"Rates in Hz\n{rates.to_string(float_format='%.3f')}\nThe table and the figure are in {out}")


def statistics(run: str, spikes: Mapping[str, snn.Events], reference: Mapping[str, snn.Events]) -> Iterator[Any]:
    """For each population: its rate, its mean CV, and how its neurons' rates correlate with those of the reference."""
    for name, rate in cortex.rates(spikes).items():
        cv = pd.Series(snn.analysis.interval_cv(spikes[name], cortex.DT, start=cortex.SETTLING)).mean()
        own, other = (snn.analysis.rates(x[name], cortex.DT, start=cortex.SETTLING) for x in (spikes, reference))
        correlation = np.corrcoef(own, other)[0, 1] if own.std() and other.std() else np.nan
        yield {"run": run, "population": name, "rate_hz": rate, "cv": cv, "rate_correlation": correlation}


def plot(table: pd.DataFrame, spikes: Mapping[str, snn.Events]) -> Figure:
    figure = Figure((11, 5), layout="constrained")
    axes = figure.subplot_mosaic([["raster", "rate_hz"], ["raster", "cv"]])
    edges = np.cumsum([0, *(np.ceil(each.shape[-1] * RASTER_SHARE) for each in spikes.values())])
    for (name, each), first, stop in zip(spikes.items(), edges, edges[1:], strict=False):
        time = each.step * cortex.DT - cortex.SETTLING
        shown = (each.neuron < stop - first) & (time >= 0) & (time < RASTER_MS)
        axes["raster"].plot(time[shown], first + each.neuron[shown], ".", ms=2, c="C3" if name.endswith("I") else "0.2")
    axes["raster"].set_yticks((edges[:-1] + edges[1:]) / 2, list(spikes), fontsize=8)
    axes["raster"].set(xlabel="Time (ms)", ylim=(edges[-1], 0), title=f"{RASTER_SHARE:.0%} of the neurons, in float64")
    for measure, label in ("rate_hz", "Rate (Hz)"), ("cv", "CV of intervals"):
        values = table.pivot_table(measure, "population", "run", sort=False, dropna=False)
        values.plot.bar(ax=axes[measure], rot=0, width=0.8, xlabel="", ylabel=label, legend=False)
    axes["rate_hz"].legend(frameon=False, fontsize=8)
    return figure


if __name__ == "__main__":
    script.run(main)
