"""Does a network trained on spoken digits lose accuracy in fixed point?"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import optax
import pandas as pd
import typer

import jaxsnn as snn
from jaxsnn import train
from jaxsnn._util.results import check_results_folder, write_figure, write_summary, write_table
from jaxsnn.arithmetic.names import resolve_fixed
from jaxsnn.arithmetic.surrogates import Surrogate
from jaxsnn.models.spoken_digits import ADAPTIVE_BOUNDS, spoken_digits_network
from support import digits, script
from support.format_plots import plot_by_format, plot_margins

FOUR_BIT_WEIGHTS = snn.Fixed("Q12.12", weights="Q1.3")
FORMATS = [f"Q16.{bits}" for bits in (16, 12, 8, 6, 4)]
SURROGATES: dict[str, Surrogate] = {
    "fast_sigmoid": train.FastSigmoid(),
    "arctan": train.Arctan(),
    "triangle": train.Triangle(),
}
USUAL = "fast_sigmoid"
BINS = 100
VALIDATION_SHARE = 0.1
STDP_RATE, STDP_BOUND = 1e-4, 0.25
QUANTILES = (0.0001, 0.001, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
TABLES = {
    "results.csv": "data run network training surrogate accuracy_fixed",
    "margins.csv": "data run network training surrogate quantile",
    "history.csv": "data run network training surrogate train_loss",
}
PANELS = {
    "accuracy_fixed": "Test accuracy (%)",
    "same_decision": "Same decision as float64 (%)",
    "rates_agree": "Rate correlation above 0.99 (%)",
    "spikes_identical": "Identical spikes (%)",
}


class Run(NamedTuple):
    network: str
    training: str
    seed: int
    surrogate: str

    @property
    def label(self) -> str:
        kind = {"float": self.network, "none": "untrained", "aware": "aware of 4-bit weights", "stdp": "STDP"}
        return kind[self.training] + ("" if self.surrogate in (USUAL, "none") else f", {self.surrogate}")


def main(
    seeds: digits.Seeds = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Of the plain network. Default: 50.")] = None,
    controls: Annotated[bool, typer.Option(help="Without them, only the plain network is trained.")] = True,
    formats: Annotated[list[str] | None, typer.Option(help=f"Default: {' '.join(FORMATS)}.")] = None,
    stand_in: digits.StandIn = False,
    out: script.Out = Path("out/spoken_digits"),
    data: script.Data = None,
    quick: script.Quick = False,
) -> None:
    """Train 700-256-128-classes and its controls, then run the test set in float64 and in fixed point.

    The same command carries on where a stopped run left off.
    """
    check_results_folder(out, "controls", TABLES, ["formats.png", "margins.png"])
    seeds = digits.chosen_seeds(seeds, quick)
    epochs = epochs or (1 if quick else 50)
    fixed = [resolve_fixed(name) for name in formats or (FORMATS[::4] if quick else FORMATS)]
    fixed += [FOUR_BIT_WEIGHTS] if controls else []
    study = make_study(data, stand_in, quick, epochs, out)
    counts, labels, samples = load("test", data, stand_in, quick)
    source = digits.source_name(stand_in)

    rows, margins, histories = [], [], []
    for run, net, fit in study.runs(seeds, controls):
        names = {"data": source, "run": run.label, **run._asdict()}
        chosen: dict[str, float] = {"epoch": 0}
        if fit is not None:
            chosen = {"epoch": fit.best_epoch, "val_accuracy": fit.rows[fit.best_epoch - 1]["val_accuracy"]}
            histories += [names | row for row in fit.rows]
        for fmt in fixed:
            # A weight that the format can't hold is clipped, and float64 runs the clipped network too.
            found = snn.evaluate(snn.clip(net, fmt), counts, labels, fmt, margins=fmt is fixed[0], progress=True)
            rows.append(names | {"format": str(fmt)} | found.row() | chosen)
            if found.report.neuron_margins:
                margins += [
                    names | {"population": population, "quantile": q, "margin": np.quantile(values, q)}
                    for population, values in found.report.neuron_margins.items()
                    for q in QUANTILES
                ]
        for name, table in {"results": rows, "margins": margins, "history": histories}.items():
            write_table(out / f"{name}.csv", pd.DataFrame(table))

    results, title = pd.DataFrame(rows), f"Spoken digits ({source}), {len(labels):,} test samples"
    figures = {
        "formats": plot_by_format(results, "run", PANELS, title),
        "margins": plot_margins(pd.DataFrame(margins), "run", title),
    }
    for name, figure in figures.items():
        write_figure(out / f"{name}.png", figure)
    means = results.groupby(["run", "format"], sort=False)[["accuracy_float64", *PANELS, "overflows"]].mean()
    settings = {"seeds": seeds, "epochs": epochs, "controls": controls, "stand_in": stand_in, "quick": quick}
    write_summary(out, settings, {"data": samples.origin, "means": means.reset_index().to_dict("records")})
    print(f"{title}: means over seeds\n{means.round(2).to_string()}\nTables and figures are in {out}")


@dataclass(frozen=True)
class Study:
    """The data, and how each kind of run is trained on it."""

    training: train.Dataset
    validation: train.Dataset
    classes: int
    epochs: int
    quick: bool
    folder: Path

    def untrained(self, network: str, seed: int) -> snn.Network:
        hidden = (32,) if self.quick else (256, 128) if network == "plain" else (128, 128)
        return spoken_digits_network(network, seed, self.classes, hidden)

    def runs(self, seeds: list[int], controls: bool) -> Iterator[tuple[Run, snn.Network, train.Fit | None]]:
        for seed in seeds:
            start = self.untrained("plain", seed)
            plain = self.descend(Run("plain", "float", seed, USUAL), start)
            yield plain
            if not controls:
                continue
            yield Run("plain", "none", seed, "none"), start, None
            yield self.descend(Run("plain", "aware", seed, USUAL), plain[1], share=0.2)
            yield self.descend(Run("plain", "stdp", seed, "none"), self.stdp(start, seed), trainable="to_out.weights")
            bounds = {f"hidden*.{name}": ends for name, ends in ADAPTIVE_BOUNDS.items()}
            yield self.descend(
                Run("adaptive", "float", seed, USUAL),
                self.untrained("adaptive", seed),
                share=0.4,
                rate=3e-3,
                trainable=["*.weights", *bounds],
                constraints=bounds,
            )
            for surrogate in sorted(SURROGATES.keys() - {USUAL}):
                yield self.descend(Run("plain", "float", seed, surrogate), start)

    def descend(
        self, run: Run, net: snn.Network, share: float = 1.0, rate: float = 1e-3, **options: Any
    ) -> tuple[Run, snn.Network, train.Fit]:
        """Adam for a share of the epochs. The epoch with the lowest validation loss is kept."""
        surrogate = SURROGATES.get(run.surrogate, SURROGATES[USUAL])  # a readout alone needs none
        aware = run.training == "aware"
        arithmetic = snn.Aware(FOUR_BIT_WEIGHTS, surrogate) if aware else snn.Float("float32", surrogate)
        trainer = train.Trainer(net, train.Objective("out", arithmetic), optax.adam(rate), **options)
        fit = self.fit("-".join(map(str, run)), trainer, self.validation, run.seed, share)
        return run, fit.best_net, fit

    def stdp(self, net: snn.Network, seed: int) -> snn.Network:
        bounds = {"to_hidden*.weights": (-STDP_BOUND, STDP_BOUND)}
        trainer = train.Trainer(net, train.STDP("out"), optax.sgd(STDP_RATE), trainable=[*bounds], constraints=bounds)
        return self.fit(f"plain-stdp-{seed}-hidden", trainer, None, seed, share=0.1).net

    def fit(
        self, name: str, trainer: train.Trainer, validation: train.Dataset | None, seed: int, share: float
    ) -> train.Fit:
        print(f"Training {name}", flush=True)
        epochs, folder = max(1, round(self.epochs * share)), self.folder / name
        return train.fit(trainer, self.training, validation, epochs=epochs, seed=seed, folder=folder, progress=True)


def load(split: str, data: Path | None, stand_in: bool, quick: bool) -> tuple[np.ndarray, np.ndarray, Any]:
    samples = snn.data.load_shd(split, data, stand_in)
    chosen = digits.chosen_samples(samples.labels, quick)
    return samples.binned(BINS)[chosen], samples.labels[chosen], samples


def make_study(data: Path | None, stand_in: bool, quick: bool, epochs: int, out: Path) -> Study:
    counts, labels, samples = load("train", data, stand_in, quick)
    parts = digits.hold_out(labels, VALIDATION_SHARE)
    training, validation = (train.Dataset(counts[part], labels[part]) for part in parts)
    return Study(training, validation, len(samples.class_names), epochs, quick, out / "runs")


if __name__ == "__main__":
    script.run(main)
