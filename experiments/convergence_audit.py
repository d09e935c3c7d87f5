"""Do accuracy and firing rate settle together? Audits the histories that training wrote."""

import re
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from jaxsnn._util.console import progress_bar
from jaxsnn._util.results import check_results_folder, write_figure, write_summary, write_table
from jaxsnn.train import audit_convergence, read_history
from jaxsnn.train.audit_plots import plot_endpoints, plot_training
from support import script


def main(
    histories: Annotated[list[Path] | None, typer.Argument(help="history.csv files.")] = None,
    out: script.Out = Path("out/convergence_audit"),
    window: Annotated[int, typer.Option(help="Epochs in the final window.")] = 10,
    accuracy_tolerance: Annotated[float, typer.Option(help="Stable below, in points an epoch.")] = 0.1,
    rate_tolerance: Annotated[float, typer.Option(help="Stable below, in Hz an epoch.")] = 0.05,
    accuracy: Annotated[
        str | None, typer.Option(help="The column of validation accuracy, if there are several.")
    ] = None,
    accuracy_unit: Annotated[
        str | None, typer.Option(help="percent or fraction. Default: fraction if never above 1.")
    ] = None,
    quick: script.Quick = False,
) -> None:
    """Audit each model and seed for convergence of accuracy and of firing rate.

    --quick shortens the window to fit a short run, and audits a synthetic history if none is given.
    """
    history = read_history(
        histories or ([synthetic_history()] if quick else []), accuracy=accuracy, accuracy_unit=accuracy_unit
    )
    if quick:
        window = min(window, max(2, int(history.groupby(["model", "seed"]).size().min())))
    audit = audit_convergence(history, window, accuracy_tolerance, rate_tolerance, accuracy_unit="percent")

    figures = [(f"training_{model}", plot_training(audit, model)) for model in audit.summary]
    figures.append(("endpoints", plot_endpoints(audit)))
    stems = [re.sub(r"[^\w-]+", "_", name, flags=re.ASCII)[:80] for name, _ in figures]
    files = [f"{number}_{stem}.png" for number, stem in enumerate(stems, 1)]
    check_results_folder(out, "histories", {"audit.csv": "model seed accuracy_stable epoch_99"}, files)

    write_table(out / "audit.csv", audit.runs)
    with progress_bar("Drawing", len(figures)) as advance:
        for file, (_, figure) in zip(files, figures, strict=True):
            write_figure(out / file, figure)
            advance(1)
    settings = {
        "histories": histories or "synthetic",
        "window": window,
        "accuracy_tolerance": accuracy_tolerance,
        "rate_tolerance": rate_tolerance,
        "quick": quick,
    }
    write_summary(out, settings, {"models": audit.summary})
    print(audit.runs.loc[:, :"epoch_99"].to_string(index=False, na_rep="", float_format="{:.4f}".format))
    print(f"Slopes are over the final {window} epochs. Tables and figures are in {out}")


def synthetic_history() -> pd.DataFrame:
    """Accuracy that levels off under a rate that keeps rising."""
    seed, epoch = np.mgrid[:3, 1:21].reshape(2, -1)
    accuracy, rate = 90 - (20 + seed) * np.exp(-epoch / 2), 10 + (0.5 + 0.1 * seed) * epoch
    return pd.DataFrame(
        {"model": "synthetic", "seed": seed, "epoch": epoch, "val_accuracy": accuracy, "e_rate_hz": rate}
    )


if __name__ == "__main__":
    script.run(main)
