"""Is the rhythmic network more fragile in fixed point? Trained COBA and PING at several word lengths."""

import functools
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import jaxsnn as snn
from jaxsnn._util.results import check_results_folder, write_figure, write_summary, write_table
from jaxsnn.arithmetic.names import resolve_fixed
from jaxsnn.models.coba_ping import DT_MS, LOGITS
from jaxsnn.quant.identity import value_digest
from jaxsnn.spectra import gamma_peak
from jaxsnn.train import Dataset, mnist_study
from support import script
from support.format_plots import plot_by_format

MODELS = ("coba", "ping")
# Twelve integer bits leave room for the readout, which COBA drives far past its threshold.
FORMATS = [f"Q12.{bits}" for bits in (20, 16, 14, 12, 10, 8)]
LEVELS = {"spikes_identical": "spikes", "rates_agree": "rates", "same_decision": "decisions"}
PANELS = {
    "accuracy_fixed": "Accuracy (%)",
    "same_decision": "Same decision as float64 (%)",
    "rates_agree": "Rate correlation above 0.99 (%)",
    "median_identical_ms": "Time until the spikes differ (median, ms)",
    "e_rate_hz_fixed": "E rate (Hz)",
    "peak_hz_fixed": "Peak of the E spectrum (Hz)",
}
CLEAR_POINTS = 1.0


def main(
    trained: Annotated[Path, typer.Option(help="Holds coba/seed-N and ping/seed-N.")] = Path("results/coba_ping"),
    seeds: Annotated[list[int] | None, typer.Option(help="Default: all that are trained.")] = None,
    formats: Annotated[list[str] | None, typer.Option(help=f"Default: {' '.join(FORMATS)}.")] = None,
    images: Annotated[int, typer.Option(min=1, help="Validation presentations to classify.")] = 700,
    trials: Annotated[int, typer.Option(min=1, help="How many of them give the spectrum.")] = 32,
    rounding: Annotated[str, typer.Option(help="floor, nearest, even or zero.")] = "floor",
    out: script.Out = Path("out/ping_fixed_point"),
    data: script.Data = None,
    quick: script.Quick = False,
) -> None:
    """Run the networks that coba_ping.py trained in float64 and in fixed point.

    The same command carries on where a stopped run left off.
    --quick runs small untrained networks on random pixels, so it needs no files.
    """
    tables = {"results.csv": "data model seed format median_identical_ms peak_hz_fixed"}
    check_results_folder(out, "more_fragile", tables, ["formats.png"])
    names = formats or (FORMATS[1:2] if quick else FORMATS)
    fixed = [snn.Fixed(resolve_fixed(name).state, rounding) for name in names]
    source = "stand-in: untrained networks, random pixels" if quick else "trained networks, MNIST validation images"
    subjects = stand_ins() if quick else load_all(trained, seeds, data)
    for net, _ in subjects.values():
        for fmt in fixed:
            snn.quantize(net, fmt)  # a format that is too narrow is refused before anything runs

    rows, finished = [], finished_rows(out / "results.csv")
    for (model, seed), (net, validation) in subjects.items():
        inputs, labels = validation.inputs[:images], validation.labels[:images]
        reference = functools.cache(functools.partial(peak, net, inputs[:trials], "float64"))
        for fmt in fixed:
            row: dict[str, Any] = {"data": source, "model": model, "seed": seed, "format": str(fmt)}
            key = f"run-{value_digest([row, net, inputs, labels, trials])[:16]}"
            if key not in finished:
                print(f"{model}, seed {seed}, {fmt}", flush=True)
                peaks = {"peak_hz_float64": reference(), "peak_hz_fixed": peak(net, inputs[:trials], fmt)}
                finished[key] = row | measure(net, inputs, labels, fmt) | peaks | {"run": key}
                write_table(out / "results.csv", pd.DataFrame(finished.values()))
            rows.append(finished[key])

    results = pd.DataFrame(rows)
    write_table(out / "results.csv", results)
    # COBA has no rhythm, so the peak of its spectrum is not drawn.
    drawn = results.assign(model=results["model"].str.upper())
    drawn.loc[drawn["model"] == "COBA", ["peak_hz_fixed", "peak_hz_float64"]] = np.nan
    figure = plot_by_format(drawn, "model", PANELS, f"COBA and PING in fixed point ({source})")
    write_figure(out / "formats.png", figure)
    columns = ["accuracy_float64", *PANELS, "spikes_identical", "overflows"]
    means = results.groupby(["model", "format"], sort=False)[columns].mean()
    verdicts = {level: more_fragile(means[column]) for column, level in LEVELS.items()}
    settings = {"networks": list(subjects), "images": len(labels), "trials": min(trials, len(labels)), "quick": quick}
    summary = {"data": source, "more_fragile": verdicts, "means": means.reset_index().to_dict("records")}
    write_summary(out, settings, summary)
    print(f"{source}\n{means.round(2).to_string()}")
    for level, verdict in verdicts.items():
        agreement = ", ".join(f"{model.upper()} {verdict[model]:.1f}%" for model in MODELS)
        print(f"More fragile in its {level}: {verdict['answer']} (mean agreement over the formats: {agreement})")
    print(f"The table and figure are in {out}")


def finished_rows(path: Path) -> dict[str, dict[str, Any]]:
    """What an earlier run wrote, by the digest of each row's network, images and format."""
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    return {row["run"]: row for row in rows if "run" in row}


def measure(net: snn.Network, inputs: snn.Events, labels: np.ndarray, fmt: snn.Fixed) -> dict[str, Any]:
    found = snn.evaluate(net, inputs, labels, fmt, decision=LOGITS, progress=True)
    report, steps = found.report, inputs.shape[-2]
    return found.row() | {
        "median_identical_ms": np.median(np.where(report.spikes_identical, steps, report.first_divergence) * DT_MS),
        "e_rate_hz_float64": report.reference_counts["e"].mean() * 1000 / (steps * DT_MS),
        "e_rate_hz_fixed": report.counts["e"].mean() * 1000 / (steps * DT_MS),
    }


def load_all(
    trained: Path, seeds: list[int] | None, data: Path | None
) -> dict[tuple[str, int], tuple[snn.Network, Dataset]]:
    folders: dict[tuple[str, int], Path] = {}
    for model in MODELS:
        saved = (trained / model).glob(f"seed-*/{mnist_study.NETWORK_FILE}")
        present = {int(path.parent.name.removeprefix("seed-")): path.parent for path in saved}
        if not present or not set(seeds or ()) <= present.keys():
            raise FileNotFoundError(
                f"{trained / model} has trained networks for the seeds {sorted(present)}; expected "
                f"{seeds or 'one or more'}. Run experiments/coba_ping.py --model {model} --out {trained / model}"
            )
        folders |= {(model, seed): present[seed] for seed in seeds or sorted(present)}
    return {key: mnist_study.load_trained(folder, data) for key, folder in folders.items()}


def stand_ins() -> dict[tuple[str, int], tuple[snn.Network, Dataset]]:
    protocol, random = mnist_study.QUICK, np.random.default_rng(0)
    pixels = Dataset(protocol.encode(random.integers(256, size=(8, 784)), 0), random.integers(10, size=8))
    return {(model, 0): (protocol.network(model, 0), pixels) for model in MODELS}


def peak(net: snn.Network, inputs: snn.Events, arithmetic: str | snn.Fixed) -> float:
    run = snn.simulate(net, inputs, arithmetic, record=snn.Record("e.spikes", form="events"))
    return gamma_peak(run.traces["e.spikes"], DT_MS)


def more_fragile(agreement: pd.Series) -> dict[str, Any]:
    """The model that agrees less with float64, on average over the formats, if by `CLEAR_POINTS` or more."""
    means = agreement.groupby("model").mean()
    return {"answer": means.idxmin().upper() if means.max() - means.min() >= CLEAR_POINTS else "neither", **means}


if __name__ == "__main__":
    script.run(main)
