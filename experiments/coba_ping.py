"""Train the COBA or the PING classifier on MNIST, as in the convergence study."""

from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
import typer

import jaxsnn as snn
from jaxsnn._util import hosts
from jaxsnn._util.files import check_replaceable
from jaxsnn._util.results import check_results_folder, write_figure, write_summary, write_table
from jaxsnn.models.coba_ping import DT_MS
from jaxsnn.plots.raster import plot_trial
from jaxsnn.spectra import population_spectrum
from jaxsnn.train import Dataset, Fit, checkpoints, fit_seeds, mnist_study
from jaxsnn.train.history_columns import WEIGHT_NORM
from jaxsnn.train.loop import seed_folder
from support import script
from support.spectrum_plots import plot_spectra

COLUMNS = "model seed epoch val_accuracy train_loss val_loss e_rate_hz i_rate_hz margin confidence skipped_updates"
SPECTRUM_TRIALS = 128


def main(
    model: Annotated[Literal["coba", "ping"], typer.Option(help="With the E-I loop (ping) or without.")] = "ping",
    seeds: Annotated[list[int] | None, typer.Option(help="Default: 42 43 44.")] = None,
    epochs: Annotated[int | None, typer.Option(help="Default: 50. Raise it to carry a finished run on.")] = None,
    rate_ceiling: Annotated[float | None, typer.Option(help="Penalise E rates above this, in Hz.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder. Default: out/coba_ping/MODEL.")] = None,
    data: script.Data = None,
    quick: script.Quick = False,
) -> None:
    """Train on MNIST, and write history.csv, the trained networks, a raster and a spectrum.

    The same command carries on where a stopped run left off.
    """
    protocol = mnist_study.QUICK if quick else mnist_study.STUDY
    seeds = seeds or ([42] if quick else [42, 43, 44])
    epochs = protocol.epochs if epochs is None else epochs
    out = out or Path("out/coba_ping") / (f"{model}_quick" if quick else model)
    settings: dict[str, Any] = {"model": model, "quick": quick, "rate_ceiling": rate_ceiling}
    check_results_folder(out, "rate_ceiling", {"history.csv": COLUMNS}, ["raster.png", "spectrum.png"])
    for seed in seeds:
        network_file = seed_folder(out, seed) / mnist_study.NETWORK_FILE
        check_replaceable(network_file, lambda path: path.with_name(checkpoints.FILE).exists())
    nets = {seed: protocol.network(model, seed) for seed in seeds}

    with checkpoints.claim(out):
        rows = hosts.from_first(lambda: earlier_rows(out, settings))
        training, validation = protocol.datasets(data)

        def write_run(run: Fit) -> None:
            rows[run.seed] = run.rows
            snn.save(run.net, seed_folder(out, run.seed) / mnist_study.NETWORK_FILE)
            write_table(out / "history.csv", history_table(model, rows))

        runs = fit_seeds(
            mnist_study.study_trainer(nets[seeds[0]], rate_ceiling),
            nets,
            training,
            validation,
            epochs=epochs,
            batch_size=protocol.batch_size,
            folder=out,
            settings=settings,
            on_epoch=write_run,
            progress=True,
        )
        if not hosts.is_first():
            return
        for run in runs.values():
            write_run(run)
        peaks = draw_rhythm(model, runs, validation, out)
        final = history_table(model, rows).groupby("seed").tail(1).set_index("seed").loc[list(runs)]
        final = final.assign(peak_hz=peaks, best_epoch=[run.best_epoch for run in runs.values()])
        settings |= protocol._asdict() | {"seeds": list(runs), "epochs": epochs}
        write_summary(out, settings, {"final": final.to_dict("index")})
    print(final[["epoch", "val_accuracy", "e_rate_hz", "i_rate_hz", "peak_hz"]].round(2).to_string())
    print(f"The history, networks and figures are in {out}")


def earlier_rows(out: Path, settings: dict[str, Any]) -> dict[int, list[dict[str, float]]]:
    """The histories of the seeds that `out` already holds. They stay in history.csv."""
    rows = {}
    for path in out.glob(f"seed-*/{checkpoints.FILE}"):
        saved = checkpoints.read_checkpoint(path.parent)
        checkpoints.refuse_other(out, [name for name in settings if saved.settings.get(name) != settings[name]])
        rows[saved.settings["seed"]] = saved.history
    if (out / "history.csv").exists() and not set(snn.train.read_history(out / "history.csv")["seed"]) <= set(rows):
        raise ValueError(f"{out} holds the history of a run whose checkpoints are gone; use another folder")
    return rows


def history_table(model: str, rows: dict[int, list[dict[str, float]]]) -> pd.DataFrame:
    table = pd.DataFrame([row for seed in sorted(rows) for row in rows[seed]]).assign(model=model)
    norms = [WEIGHT_NORM + name for name in ("in", "read")]
    return table.reindex(columns=[*COLUMNS.split(), *norms], fill_value=0.0)  # COBA's I rate is 0


def draw_rhythm(model: str, runs: dict[int, Fit], validation: Dataset, out: Path) -> list[float]:
    """Draw the first seed's raster and every seed's spectrum, and return the spectra's peaks."""
    inputs = validation.inputs[:SPECTRUM_TRIALS]
    spectra = {}
    figures: dict[str, Any] = {}
    for seed, run in runs.items():
        hidden = [name for name in ("e", "i") if name in run.net.populations]
        traces = snn.simulate(run.net, inputs, record=[snn.Record(f"{n}.spikes", form="events") for n in hidden]).traces
        spectra[f"seed {seed}"] = population_spectrum(traces["e.spikes"], DT_MS)
        if not figures:
            title = f"{model.upper()}, seed {seed}, epoch {run.epoch}: a validation image of a {validation.labels[0]}"
            figures["raster"] = plot_trial({n.upper(): traces[f"{n}.spikes"] for n in hidden}, DT_MS, title)
    figures["spectrum"] = plot_spectra(spectra, f"{model.upper()}: E activity over {inputs.shape[0]} presentations")
    for name, figure in figures.items():
        write_figure(out / f"{name}.png", figure)
    return [spectrum.peak() for spectrum in spectra.values()]


if __name__ == "__main__":
    script.run(main)
