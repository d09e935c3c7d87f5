"""Histograms of learnt weights, by rounding rule and word length."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

_EDGES = (np.arange(18) - 0.5) / 16  # centred on the words of four fraction bits


def plot_weights(learnt: Mapping[tuple[str, Any], np.ndarray], title: str) -> Figure:
    """A panel for each rule and number of fraction bits, each with the outline of ("float64", None)."""
    fixed = {key: weights for key, weights in learnt.items() if key[1] is not None}
    rules, lengths = (list(dict.fromkeys(each)) for each in zip(*fixed, strict=True))
    figure = Figure((max(6, 1.8 * len(lengths) + 1), 1.8 * len(rules) + 1), layout="constrained")
    axes = figure.subplots(len(rules), len(lengths), sharex=True, sharey="row", squeeze=False)
    for (rule, bits), weights in fixed.items():
        axis = axes[rules.index(rule), lengths.index(bits)]
        axis.hist(weights, _EDGES, color="C0", label="fixed point")
        axis.hist(learnt["float64", None], _EDGES, histtype="step", color="black", label="float64")
        axis.spines[["top", "right"]].set_visible(False)
    for axis, bits in zip(axes[0], lengths, strict=True):
        axis.set_title(f"{bits} fraction bits", size=10)
    for axis, rule in zip(axes[:, 0], rules, strict=True):
        axis.set_ylabel(f"{rule}\nSynapses")
    for axis in axes[-1]:
        axis.set_xlabel("Weight")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(title)
    return figure
