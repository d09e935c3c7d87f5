"""Do the standard networks keep their rates and irregularity in fixed point, and Izhikevich's neurons their timing?"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from matplotlib.figure import Figure

import jaxsnn as snn
from jaxsnn._util.console import progress_bar
from jaxsnn._util.results import check_results_folder, write_figure, write_summary, write_table
from support import script
from support.standard import DT, NETWORKS, rate_and_cv

RULES = ("floor", "nearest", "stochastic")
NEURON_TYPES = {"regular spiking": (0.02, 8.0), "fast spiking": (0.1, 2.0)}  # a and d
# As in Hopkins et al. (2020): the format of SpiNNaker, their constant current, and the spike whose lag they give.
LAG_FORMAT, CURRENT, LATE_SPIKE = "Q17.15", 4.775, 650
FINE_COEFFICIENTS = "Q1.31"  # so that the lag is that of rounding the products, and not the constants


def main(
    formats: Annotated[list[str] | None, typer.Option(help="Default: Q16.16 Q12.12 Q12.9.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the edges, the first state and the noise.")] = 0,
    out: script.Out = Path("out/standard_networks"),
    quick: script.Quick = False,
) -> None:
    """Run Vogels and Abbott's two networks, Brunel's and Izhikevich's neurons in float64 and in fixed point."""
    formats = formats or (["Q16.16"] if quick else ["Q16.16", "Q12.12", "Q12.9"])
    fixed = {(fmt, rule): snn.Fixed(fmt, rule) for fmt in formats for rule in RULES[: 1 if quick else None]}
    arithmetics: dict[tuple[str, str], Any] = {("float64", ""): "float64", **fixed}
    tables = {"networks.csv": "network format rounding rate_hz cv", "lags.csv": "neuron rounding lag_ms"}
    check_results_folder(out, "lags", tables, ["networks.png"])
    steps, rows = snn.steps_in(300 if quick else 1100, DT), []
    with progress_bar("Simulating", len(NETWORKS) * len(arithmetics)) as tick:
        for name, build in NETWORKS.items():
            net = build(1000, seed) if quick else build(seed=seed)
            for (fmt, rule), arithmetic in arithmetics.items():
                record = snn.Record("cells.spikes", form="events")
                run = snn.simulate(net, None, arithmetic, steps=steps, record=record, seed=seed)
                found = rate_and_cv(run.traces["cells.spikes"]) | {"overflows": int(run.overflows)}
                rows.append({"network": name, "format": fmt, "rounding": rule, **found})
                tick(1)
    networks, lags = pd.DataFrame(rows), pd.DataFrame(late_spike_lags(*((10, 4) if quick else (LATE_SPIKE, 100)), seed))

    write_table(out / "networks.csv", networks)
    write_table(out / "lags.csv", lags)
    write_figure(out / "networks.png", plot_networks(networks))
    settings = {"formats": formats, "steps": steps, "seed": seed, "quick": quick}
    write_summary(out, settings, {"networks": rows, "lags": lags.to_dict("records")})
    print(*(table.to_string(index=False, float_format="%.3f") for table in (networks, lags)), sep="\n\n")
    print(f"Tables and the figure are in {out}")


def late_spike_lags(number: int, trials: int, seed: int) -> Iterator[dict[str, Any]]:
    """How much later than in float64 each type of neuron fires its spike of that `number`."""
    for neuron, (a, d) in NEURON_TYPES.items():
        net = snn.Network({"n": snn.Izhikevich(trials, a=a, d=d, bias=CURRENT, dt=DT)})
        interval = 10_000 / snn.simulate(net, None, "float64", steps=10_000).counts["n"][0]
        steps = round(1.3 * interval * number)
        reference = spike_time(net, "float64", steps, number, seed)
        arithmetics: dict[str, Any] = {"float32": "float32"} | {
            rule: snn.Fixed(LAG_FORMAT, rule, coefficients=FINE_COEFFICIENTS) for rule in (*RULES, "zero")
        }
        arithmetics[f"stochastic, constants in {LAG_FORMAT}"] = snn.Fixed(LAG_FORMAT, "stochastic")
        for rule, arithmetic in arithmetics.items():
            lag = spike_time(net, arithmetic, steps, number, seed) - reference
            row = {"neuron": neuron, "rounding": rule, "spike": number, "time_ms": reference[0]}
            yield row | {"lag_ms": lag.mean(), "lag_sd_ms": lag.std(ddof=1)}


def spike_time(net: snn.Network, arithmetic: Any, steps: int, number: int, seed: int) -> np.ndarray:
    """In ms for each neuron, or NaN if it never fires so often."""
    record = snn.Record("n.spikes", form="events")
    spikes = snn.simulate(net, None, arithmetic, steps=steps, record=record, seed=seed).traces["n.spikes"]
    trains = (spikes.step[spikes.neuron == neuron] for neuron in range(net.sizes["n"]))
    return np.array([train[number - 1] * DT if len(train) >= number else np.nan for train in trains])


def plot_networks(table: pd.DataFrame) -> Figure:
    figure = Figure((10, 5.5), layout="constrained")
    axes = figure.subplots(2, len(NETWORKS), sharex=True)
    for column, (name, rows) in zip(axes.T, table.groupby("network", sort=False), strict=True):
        for axis, measure in zip(column, ("rate_hz", "cv"), strict=True):
            axis.axhline(rows[measure].iloc[0], color="0.4", ls=":", label="float64")
            for rule, own in rows.iloc[1:].groupby("rounding", sort=False):
                axis.plot(own["format"], own[measure], "o-", label=rule)
            axis.set_ylim(bottom=0, top=1.15 * axis.get_ylim()[1])
        column[0].set_title("Brunel" if name == "brunel" else f"Vogels-Abbott, {str(name).upper()}")
    axes[0, 0].set_ylabel("Mean rate (Hz)")
    axes[1, 0].set_ylabel("Mean CV of intervals")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


if __name__ == "__main__":
    script.run(main)
