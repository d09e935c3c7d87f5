"""The rate sweep: does fixed point keep the spikes, the rates and the decision across the corpus?"""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from jaxsnn._util.results import check_results_folder, write_figure, write_summary, write_table
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.names import resolve
from jaxsnn.models import corpus
from jaxsnn.plots.agreement import plot_levels, plot_maps
from jaxsnn.quant.agreement import summarize
from jaxsnn.quant.sweep_columns import rate_columns
from jaxsnn.quant.sweeps import sweep

# "Rate-Level Robustness in Deterministic Spiking Networks" (doi:10.5281/zenodo.21750042), at Q16.16.
PUBLISHED = {"spikes_identical": 83.73, "rates_agree": 99.17, "same_decision": 99.76, "mean_rate_correlation": 0.9982}


def sweep_corpus(
    drive: str,
    arithmetic: str | Arithmetic,
    folder: Path,
    *,
    architectures: Iterable[str] = corpus.ARCHITECTURES,
    seeds: Iterable[int] = corpus.SEEDS,
    points: int = 35,
    steps: int = corpus.STEPS,
    **options: Any,
) -> pd.DataFrame:
    """A row per configuration. Finished tiles are kept under `folder`; `options` go to `sweep`."""
    networks, tables = list(itertools.product(architectures, seeds)), []
    for number, (architecture, seed) in enumerate(networks, 1):
        specimen = corpus.corpus_network(architecture, seed, drive)
        rows = sweep(
            *specimen,
            specimen.grid(points),
            arithmetic,
            decision="out",
            steps=steps,
            folder=folder / f"{arithmetic}-{drive}-{architecture}-{seed}",
            progress=f"{number:>2}/{len(networks)} {architecture:<21} seed {seed}",
            **options,
        )
        # The architectures have different populations, so the columns that name one are left out.
        rows = rows.drop(
            columns=[prefix + name for name in rate_columns(specimen.net) for prefix in ("", "reference_")]
        )
        rows = rows.rename(columns={"out.decay": "decay", "out.threshold": "threshold"}).filter(regex=r"^[^.]+$")
        tables.append(pd.DataFrame({"architecture": architecture, "seed": seed, **rows}))
    return pd.concat(tables, ignore_index=True)


def run_rate_sweep(
    out: Path, drive: str = "constant", arithmetic: str | Arithmetic = "Q16.16", quick: bool = False
) -> dict[str, Any]:
    """Run or resume the sweep, write its tables and figures to `out`, and return the summary."""
    arithmetic = resolve(arithmetic)
    tables = {"configurations.csv": "architecture seed decay threshold spikes_identical first_divergence"}
    check_results_folder(out, "drive", tables, ["agreement.png", "maps.png"])
    size: dict[str, Any] = (
        {"seeds": [0], "points": 5, "steps": 200}
        if quick
        else {"seeds": list(corpus.SEEDS), "points": 35, "steps": corpus.STEPS}
    )
    table = sweep_corpus(drive, arithmetic, out / ("tiles-quick" if quick else "tiles"), **size)
    architectures = {name: summarize(rows) for name, rows in table.groupby("architecture", sort=False)}
    settings = {"drive": drive, "arithmetic": str(arithmetic), "quick": quick, **size}
    summary: dict[str, Any] = summarize(table) | {"architectures": architectures, "published": PUBLISHED}

    title = f"{arithmetic} against float64, {drive} drive, {len(table):,} configurations"
    write_table(out / "configurations.csv", table)
    write_figure(out / "agreement.png", plot_levels(summary["all"], summary["unflagged"], PUBLISHED, title))
    write_figure(out / "maps.png", plot_maps(table, title))
    write_summary(out, settings, summary)
    return summary | {"settings": settings}


def headline(summary: dict[str, Any]) -> str:
    settings, ours, unflagged = summary["settings"], summary["all"], summary["unflagged"]
    levels = {
        "spikes_identical": "Identical spikes",
        "rates_agree": "Rate correlation > 0.99",
        "same_decision": "Same decision",
        "mean_rate_correlation": "Mean rate correlation",
    }
    lines = [
        f"{settings['arithmetic']} against float64: {ours['rows']:,} configurations × {settings['steps']:,} steps, "
        f"{settings['drive']} drive",
        f"{'':<24}{'all':>10}{'unflagged':>11}{'study':>10}",
    ]
    for key, label in levels.items():
        cells = [f"{x[key]:.5f}" if key.startswith("mean") else f"{x[key]:.2f}%" for x in (ours, unflagged, PUBLISHED)]
        lines.append(f"{label:<24}{cells[0]:>10}{cells[1]:>11}{cells[2]:>10}")
    flagged = ", ".join(f"{count:,} {flag.replace('_', ' ')}" for flag, count in summary["flagged"].items())
    lines.append(f"Flagged: {flagged}. Overflows: {ours['overflows']:,}. The study's networks differ from these.")
    return "\n".join(lines)
