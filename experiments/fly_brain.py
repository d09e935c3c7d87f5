"""Stimulate and silence neurons in the whole-brain model of the fruit fly (Shiu et al. 2024)."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import jaxsnn as snn
from jaxsnn._util.files import check_replaceable
from jaxsnn._util.results import check_results_folder, write_figure, write_summary, write_table
from jaxsnn.models.fly_brain import DT_MS
from support import graphs, script
from support.connectome_plots import plot_responders

SUGAR = ["sub_class=sugar/water", "side=left"]
Ids = Annotated[list[str] | None, typer.Option(help="Neuron ids.")]
Class = Annotated[list[str] | None, typer.Option(help="Neurons that meet all these, such as side=left.")]


def main(
    connections: graphs.Connections = None,
    neurons: graphs.Neurons = None,
    partial: graphs.Partial = False,
    classification: Annotated[
        Path | None, typer.Option(help="Where classes are looked up. Default: FlyWire's.")
    ] = None,
    stimulate: Ids = None,
    stimulate_class: Class = None,
    silence: Ids = None,
    silence_class: Class = None,
    rates: Annotated[list[float] | None, typer.Option(min=0, max=1000 / DT_MS, help="In Hz. Default: 200.")] = None,
    trials: Annotated[int | None, typer.Option(min=1, max=10_000, help="Per rate. Default: 30.")] = None,
    stimulus: Annotated[
        Path | None, typer.Option(help="Replay a table of steps or times and ids, in place of Poisson spikes.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Of 0.1 ms. Default: 10,000.")] = None,
    arithmetic: Annotated[
        str, typer.Option(help="float32, float64 or Qm.n. The others are also compared with float64.")
    ] = "float64",
    seed: Annotated[int, typer.Option(min=0)] = 0,
    out: script.Out = Path("out/fly_brain"),
    data: script.Data = None,
    quick: script.Quick = False,
) -> None:
    """Write rates.csv, spikes.csv and a raster. By default the left sugar-sensing neurons are stimulated.

    Silencing cuts a neuron's outgoing edges only.
    """
    if stimulus and (stimulate or stimulate_class or rates or trials):
        raise ValueError("--stimulus already says which neurons fire and when; drop --stimulate, --rates and --trials")
    check_results_folder(
        out, "stimulated", {"spikes.csv": "step id", "rates.csv": "id rate_hz rate_sd_hz"}, ["raster.png"]
    )
    # A user's stimulus has the columns of spikes.csv too.
    check_replaceable(out / "spikes.csv", lambda _: (out / "rates.csv").exists())
    steps, trials = steps or (500 if quick else 10_000), trials or (2 if quick else 30)
    graph = graphs.choose_graph(connections, neurons, partial, False, quick, data)
    print(graph.description)

    def chosen(ids: list[str] | None, where: list[str] | None) -> np.ndarray:
        indices = list(graph.index(ids or []))
        if where:
            members = (
                snn.data.select_neurons(classification, where)
                if classification
                else snn.data.select_flywire(where, data)
            )
            present = np.flatnonzero(np.isin(graph.ids.astype(str), members.astype(str)))
            if not len(present):
                raise ValueError(f"none of the {len(members):,} neurons with {' and '.join(where)} is in the graph")
            print(f"{' and '.join(where)}: {len(members):,} neurons, {len(present):,} of them in the graph")
            indices += list(present)
        return np.unique(np.array(indices, int))

    if stimulus:
        driven, stimuli = read_stimulus(stimulus, graph, steps)
    else:
        unnamed = not (stimulate or stimulate_class)
        generated = quick and not (connections or partial)
        driven = np.arange(20) if unnamed and generated else chosen(stimulate, SUGAR if unnamed else stimulate_class)
        shape = (trials, len(driven))
        stimuli = {
            hz: snn.Events.poisson(np.full(shape, hz * DT_MS / 1000), steps, seed) for hz in sorted(rates or [200.0])
        }
    silenced = chosen(silence, silence_class)
    net = snn.models.fly_brain_network(graph, graph.ids[driven], graph.ids[silenced])

    spike_tables, rate_tables, conditions = [], [], []
    for hz, events in stimuli.items():
        run = snn.simulate(net, events, arithmetic, record=snn.Record("brain.spikes", form="events"), progress=True)
        spikes, per_trial = run.traces["brain.spikes"], run.counts["brain"] / (steps * DT_MS / 1000)
        firing = np.flatnonzero(per_trial.any(0))
        spike_tables.append(
            pd.DataFrame(
                {"step": spikes.step, "id": graph.ids[spikes.neuron], "trial": spikes.sample, "stimulus_hz": hz}
            )
        )
        table = pd.DataFrame(
            {"id": graph.ids, "stimulus_hz": hz, "rate_hz": per_trial.mean(0), "rate_sd_hz": per_trial.std(0)}
        )
        rate_tables.append(table.sort_values("rate_hz", ascending=False, kind="stable"))
        conditions.append(
            {"stimulus_hz": hz, "spikes": len(spikes), "firing_neurons": len(firing), "overflows": run.overflows.sum()}
        )
        if arithmetic.lower() != "float64":
            conditions[-1] |= agreement(net, events, arithmetic)

    # Columns that never vary are left out.
    constant = ["trial"] * (events.shape[0] == 1) + ["stimulus_hz"] * (len(stimuli) == 1)
    write_table(out / "spikes.csv", pd.concat(spike_tables).drop(columns=constant))
    write_table(out / "rates.csv", pd.concat(rate_tables).drop(columns=["stimulus_hz"] * bool(stimulus)))
    # The raster shows the last condition, which is the highest rate.
    title = f"{stimulus.name if stimulus else f'{hz:g} Hz'}, {arithmetic}\n{graph.name}"
    write_figure(out / "raster.png", plot_responders(spikes, driven, DT_MS, title))
    settings = {"graph": graph.description, "arithmetic": arithmetic, "steps": steps, "trials": events.shape[0]}
    settings |= {"stimulated": graph.ids[driven].astype(str), "silenced": graph.ids[silenced].astype(str)}
    settings |= {"stimulus": stimulus and stimulus.name, "seed": seed, "quick": quick}
    write_summary(out, settings, {"conditions": conditions})
    print(pd.DataFrame(conditions).dropna(axis=1, how="all").to_string(index=False))
    print(f"Tables and the raster are in {out}")


def read_stimulus(path: Path, graph: snn.data.Connectome, steps: int) -> tuple[np.ndarray, dict[Any, snn.Events]]:
    """The neurons that the table names, and its events before `steps`. Trials are numbered from 0."""
    table = snn.data.read_spike_table(path, dt=DT_MS / 1000)
    if not len(table.steps):
        raise ValueError(f"{path} has no events")
    driven, channels = np.unique(graph.index(table.ids), return_inverse=True)
    early = table.steps < steps
    if not early.all():
        print(f"{np.count_nonzero(~early):,} stimulus events come after the {steps:,} steps that are run")
    shape = (int(table.trials.max()) + 1, steps, len(driven))
    return driven, {None: snn.Events(table.steps[early], channels[early], shape, table.trials[early])}


def agreement(net: snn.Network, events: snn.Events, arithmetic: str) -> dict[str, float]:
    """Means over the trials. Rates are correlated over all neurons, most of which are silent."""
    report = snn.compare(net, events, arithmetic, progress=True)
    diverged = report.first_divergence[report.first_divergence >= 0]
    return {
        "float64_spikes": report.reference_spike_count.sum(),
        "spikes_identical": report.spikes_identical.mean(),
        "median_first_divergence": np.median(diverged) if len(diverged) else -1,
        "rate_correlation": report.rate_correlation.mean(),
    }


if __name__ == "__main__":
    script.run(main)
