"""Which configurations survive fixed point, and can one float64 run tell?"""

import itertools
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import jaxsnn as snn
from jaxsnn._util import checks
from jaxsnn._util.results import check_results_folder, write_figure, write_summary, write_table
from jaxsnn.cli.corpus import sweep_corpus
from jaxsnn.models import corpus
from support import script
from support.margin_plots import plot_aucs, plot_coverage
from support.scoring import NetworkBootstrap, held_out_scores

CORRELATION = 0.99
TABLES = {
    "aucs.csv": "format drive predictor target failures auc",
    "findings.csv": "format drive case count of share",
    "sweeps/configurations.csv": "format drive architecture spikes_identical held_out",
}
PREDICTORS = [
    ("R", "R", "spikes"),
    ("R", "R", "rates"),
    ("1 − CV of margins", "one_minus_cv", "rates"),
    ("count conservation (both runs)", "count_conservation", "rates"),
    ("deviation of the counts", "count_deviation", "rates"),
    ("regression, held out", "held_out", "rates"),
]


def main(
    out: script.Out = Path("out/margin_study"),
    formats: Annotated[list[str] | None, typer.Option(help="Default: Q16.16 Q8.8.")] = None,
    drives: Annotated[list[str] | None, typer.Option(help="Default: constant poisson.")] = None,
    quick: script.Quick = False,
) -> None:
    """Score the margin predictors and the certificate on the corpus. The same command resumes."""
    check_results_folder(out, "drives", TABLES, ["aucs.png", "coverage.png"])
    formats = formats or (["Q8.8"] if quick else ["Q16.16", "Q8.8"])
    formats = list(dict.fromkeys(str(snn.Fixed(name)) for name in formats))
    drives = list(dict.fromkeys(drives or corpus.DRIVES[: 1 if quick else None]))
    for drive in drives:
        checks.one_of("drive", drive, corpus.DRIVES)
    architectures, seeds = (corpus.ARCHITECTURES[1:], range(2)) if quick else (corpus.ARCHITECTURES, corpus.SEEDS)
    points, steps = (8, 20) if quick else (35, corpus.STEPS)

    size: dict[str, Any] = {"architectures": architectures, "seeds": seeds, "points": points, "steps": steps}
    tables = [
        sweep_corpus(drive, fmt, out / "sweeps", margins=True, certify=True, **size).assign(format=fmt, drive=drive)
        for fmt, drive in itertools.product(formats, drives)
    ]
    table = pd.concat(tables, ignore_index=True)
    table["spikes"], table["rates"] = table["spikes_identical"], table["rate_correlation"] > CORRELATION
    table["held_out"] = held_out_scores(table, features(table), table["rates"])

    aucs, findings = (
        pd.DataFrame(
            {"format": fmt, "drive": drive, **row}
            for (fmt, drive), rows in table.groupby(["format", "drive"], sort=False)
            for row in analyse(rows, NetworkBootstrap(rows))
        )
        for analyse in (score_predictors, count_cases)
    )
    for name, result in {"aucs": aucs, "findings": findings, "sweeps/configurations": table}.items():
        write_table(out / f"{name}.csv", result)
    for name, figure in {"aucs": plot_aucs(aucs), "coverage": plot_coverage(table)}.items():
        write_figure(out / f"{name}.png", figure)
    false = int((table["certified"] & ~table["spikes"]).sum())
    widths = table.groupby(["drive", "architecture"])["fraction_bits"].median().unstack(0).to_dict()
    settings = {"formats": formats, "drives": drives, "architectures": architectures, "seeds": list(seeds)}
    write_summary(
        out,
        settings | {"points": points, "steps": steps, "correlation": CORRELATION, "quick": quick},
        {"comparisons": len(table), "false_certificates": false, "median_fraction_bits": widths},
    )
    for result in aucs, findings:
        print(result.to_string(index=False, float_format="{:.3f}".format), end="\n\n")
    print(f"{false} false certificates in {len(table):,} comparisons. Tables and figures are in {out}")


def features(table: pd.DataFrame) -> pd.DataFrame:
    """What the float64 run and the settings tell, with nothing from the fixed-point run."""
    scales = table[["R", "E_accum"]].assign(leak=1 - table["decay"]).clip(lower=1e-12)
    counts = table[["count_deviation", "reference_spike_count"]]
    return pd.concat([np.log(scales), np.log1p(counts), table[["one_minus_cv", "fragile_share", "threshold"]]], axis=1)


def score_predictors(rows: pd.DataFrame, bootstrap: NetworkBootstrap) -> list[dict[str, Any]]:
    return [
        {"predictor": label, "target": target, "failures": (~rows[target]).sum()}
        | dict(zip(("auc", "low", "high"), bootstrap.auc(rows[column], rows[target]), strict=True))
        for label, column, target in PREDICTORS
    ]


def count_cases(rows: pd.DataFrame, bootstrap: NetworkBootstrap) -> list[dict[str, Any]]:
    identical, certified, robust = rows["spikes"], rows["certified"], rows["R"] > 1
    everything = identical | ~identical
    fraction_bits = snn.Fixed(rows["format"].iloc[0]).state.fraction_bits
    promised = (rows["fraction_bits"] <= fraction_bits) & (rows["overflows"] == 0)
    cases = {
        "spikes identical": (identical, everything),
        f"rate correlation above {CORRELATION}": (rows["rates"], everything),
        "diverged, among R > 1": (~identical, robust),
        "rate correlation below 1, among R > 1": (rows["rate_correlation"] != 1, robust),
        "counts agree, among diverged": (rows["counts_identical"], ~identical),
        "certified, among identical": (certified, identical),
        "diverged, among certified": (~identical, certified),
        "diverged, among those within fraction_bits": (~identical, promised),
        "diverged before the certificate failed": (rows["first_divergence"] < rows["failure_step"], ~identical),
    }
    return [
        {"case": case, "count": (hits & among).sum(), "of": among.sum()}
        | dict(zip(("share", "low", "high"), bootstrap.share(hits, among), strict=True))
        for case, (hits, among) in cases.items()
    ]


if __name__ == "__main__":
    script.run(main)
