"""`jaxsnn sweep`: a grid on a user's network, or the full rate sweep."""

import math
from pathlib import Path
from typing import Any

import numpy as np

import jaxsnn as snn
from jaxsnn._util import startup
from jaxsnn._util.results import check_results_folder, write_summary, write_table
from jaxsnn.cli.describe import table
from jaxsnn.cli.job import Job
from jaxsnn.cli.options import Show
from jaxsnn.quant.agreement import summarize
from jaxsnn.quant.grids import MAX_CONFIGURATIONS

_SHOWN_ROWS = 40
_SHOWN_COLUMNS = ("sample", "spikes_identical", "first_divergence", "rate_correlation", "same_decision", "overflows")


def parse_grid(axes: list[str]) -> dict[tuple[str, ...], np.ndarray]:
    """From texts such as "a.decay,b.decay=0.5:0.99:35" and "a.threshold=1,1.5"."""
    grid = {}
    for axis in axes:
        paths, _, values = axis.rpartition("=")
        key = tuple(path.strip() for path in paths.split(","))
        try:
            if ":" in values:
                low, high, count = values.split(":")
                numbers = np.linspace(float(low), float(high), int(count) * (int(count) <= MAX_CONFIGURATIONS))
            else:
                numbers = np.array(values.split(","), float)
        except ValueError:
            numbers = np.zeros(0)
        if not paths or not len(numbers) or key in grid:
            raise ValueError(f"--grid is {axis!r}; expected PATH=LOW:HIGH:COUNT or PATH=A,B,C, with each path once")
        grid[key] = numbers
    return grid


def sweep_grid(
    job: Job, grid: dict[tuple[str, ...], np.ndarray], arithmetics: list[Any], out: Path | None, show: Show
) -> None:
    if out:
        check_results_folder(out, "grid", {"sweep.csv": "spikes_identical first_divergence reference_spike_count"})
    several = len(arithmetics) > 1
    arithmetic = arithmetics if several else arithmetics[0]
    rows = snn.sweep(job.net, job.inputs, grid, arithmetic, decision=job.decision, folder=out and out / "tiles")
    summary, paths = summarize(rows), [key[0] for key in grid]
    groups = {group: summary[group] for group in ("all", "unflagged")}
    if several:
        summary["arithmetics"] = {name: summarize(some) for name, some in rows.groupby("arithmetic", sort=False)}
        groups |= {name: own["all"] for name, own in summary["arithmetics"].items()}
    settings = {"arithmetic": arithmetic, **job.size, "grid": {",".join(key): x for key, x in grid.items()}}
    if out:
        write_table(out / "sweep.csv", rows)
        write_summary(out, settings, summary)
    title = f"{', '.join(map(str, arithmetics))} against float64"
    parts = [f"{title}: {len(arithmetics) * math.prod(map(len, grid.values())):,} configurations, {job}"]
    if len(rows) <= _SHOWN_ROWS:
        parts.append(table("row", rows.filter(["arithmetic", *paths, *_SHOWN_COLUMNS]).to_dict("index")))
    shares = {name: {group: found[name] for group, found in groups.items()} for name in summary["all"]}
    parts.append(table("summary (agreement in %)", shares))
    parts.append(f"Every row is in {out / 'sweep.csv'}" if out else "Pass --out DIR to keep every row.")

    def draw() -> Any:
        from jaxsnn.plots.grid import plot_grid

        return plot_grid(rows, [*paths[:1], *["arithmetic"] * several, *paths[1:]], title)

    show("\n\n".join(parts), settings | {"summary": summary, "rows": show.json and rows.to_dict("records")}, draw)


def sweep_corpus(out: Path, drive: str, arithmetic: Any, quick: bool, show: Show) -> None:
    from jaxsnn.cli.corpus import headline, run_rate_sweep

    startup.start()
    summary = run_rate_sweep(out, drive, arithmetic, quick)
    show(f"{headline(summary)}\nTables and figures are in {out}", summary)
