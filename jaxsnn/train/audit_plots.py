"""The convergence audit's figures: each model's training curves, and the models side by side."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxsnn.train.audit import Audit
from jaxsnn.train.history_columns import WEIGHT_NORM

_CURVES = {
    "Validation accuracy (%)": {"val_accuracy": ""},
    "Cross-entropy": {"val_loss": "validation", "train_loss": "training"},
    "E rate (Hz)": {"e_rate_hz": ""},
    "I rate (Hz)": {"i_rate_hz": ""},
    "Decision margin": {"margin": ""},
    "Confidence": {"confidence": ""},
}
_ENDPOINTS = {
    "final_accuracy": "Final validation accuracy (%)",
    "final_e_rate": "Final E rate (Hz)",
    "epoch_99": "First epoch at 99% of final accuracy",
    "accuracy_slope": "Accuracy slope (points / epoch)",
    "e_rate_slope": "E-rate slope (Hz / epoch)",
}
_SHADE = "0.9"


def plot_training(audit: Audit, model: str) -> Figure:
    """One model's recorded measures by epoch, with a line per seed."""
    history = audit.history[audit.history["model"] == model].dropna(axis="columns", how="all")
    if history.empty:
        raise ValueError(f"the history has no model {model!r}, only {', '.join(audit.summary)}")
    panels = _CURVES | {_norm_title(column): {column: ""} for column in history if WEIGHT_NORM in column}
    panels = {title: lines for title, lines in panels.items() if history.filter(lines).any(axis=None)}
    figure, axes = _grid(len(panels))
    runs = audit.runs[audit.runs["model"] == model].set_index("seed")
    end = history["epoch"].max()
    for axis, (title, lines) in zip(axes, panels.items(), strict=True):
        recorded = [column for column in lines if column in history]
        for colour, (seed, run) in enumerate(history.groupby("seed")):
            for column, style in zip(recorded, ("-", "--"), strict=False):
                axis.plot(run["epoch"], run[column], style, color=f"C{colour}", lw=1.2, label=f"seed {seed}")
            if "val_accuracy" in lines:
                reached = run[run["epoch"] == runs["epoch_99"][seed]]
                axis.plot(reached["epoch"], reached["val_accuracy"], "o", color=f"C{colour}", mec="black")
        if len(lines) > 1:
            axis.legend(axis.lines[: len(recorded)], [lines[column] for column in recorded], frameon=False)
        axis.axvspan(end - audit.window + 1, end, color=_SHADE, zorder=0)
        axis.set(xlabel="Epoch", ylabel=title)
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes[0].legend(frameon=False, loc="lower right")
    figure.suptitle(
        f"{_literal(model)}: training by seed\nshaded: the final {audit.window} epochs; "
        "dots: first at 99% of final accuracy"
    )
    return figure


def plot_endpoints(audit: Audit) -> Figure:
    """Final values and slopes of every model: each seed, and their mean and sample deviation."""
    runs, summary = audit.runs.dropna(axis="columns", how="all"), audit.summary
    ratios = {name: f"{_norm_title(name[:-6])}, last / first" for name in runs if name.endswith("_ratio")}
    panels = {name: title for name, title in (_ENDPOINTS | ratios).items() if name in runs}
    tolerances = {"accuracy_slope": audit.accuracy_tolerance, "e_rate_slope": audit.rate_tolerance}
    figure, axes = _grid(len(panels))
    for axis, (name, title) in zip(axes, panels.items(), strict=True):
        labels = []
        for place, (model, seeds) in enumerate(runs.groupby("model")):
            figures, label = summary[model], _literal(model)
            if name in figures:
                spread = np.linspace(-0.3, 0, len(seeds) + 2)[1:-1]
                axis.plot(place + spread, seeds[name], "o", color=f"C{place}", alpha=0.8)
                axis.errorbar(place + 0.1, figures[name]["mean"], figures[name]["std"], fmt="kD", capsize=4)
                if name in tolerances:
                    label += f"\n{figures[name.replace('slope', 'stable')]}/{figures[name]['n']} stable"
            labels.append(label)
        if name in tolerances:
            axis.axhspan(-tolerances[name], tolerances[name], color=_SHADE, zorder=0)
            axis.use_sticky_edges = False
        axis.set(ylabel=title, xlim=(-0.6, len(labels) - 0.4), xticks=range(len(labels)), xticklabels=labels)
    figure.suptitle(
        f"Endpoints, and slopes over the final {audit.window} epochs\n"
        "dots: seeds; diamonds: mean ± sample deviation; shaded: stable"
    )
    return figure


def _grid(panels: int) -> tuple[Figure, list[Axes]]:
    columns = min(panels, 4 if panels in (4, 7, 8) else 3)
    rows = math.ceil(panels / columns)
    figure = Figure(figsize=(max(3.6 * columns, 7), 3 * rows + 0.6), layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(panels)]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _norm_title(column: str) -> str:
    return f"Weight norm ({_literal(column.removeprefix(WEIGHT_NORM))})"


def _literal(text: str) -> str:
    """Matplotlib reads text between dollar signs as a formula."""
    return text.replace("$", r"\$")
