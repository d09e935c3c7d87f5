"""Choosing Xylo's words for the layers of a float network."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxsnn.chips.layers import Layer, MappedLayer
from jaxsnn.chips.xylo_neuron import HIGH, XyloNeuron
from jaxsnn.chips.xylo_words import LARGEST_SHIFT

_LARGEST_WEIGHT = 127
_HEADROOM = 4  # thresholds that a mapped voltage can hold, at the least
_BUSY = 0.25  # the share of its sources that a readout can hear in every step, at the least


class _Draft(NamedTuple):
    """A layer whose decays are chosen, and whose scale waits for the shifts that all layers share."""

    dash_mem: np.ndarray
    dash_syn: np.ndarray
    of_bias: np.ndarray
    of_weights: np.ndarray
    largest_scale: np.ndarray  # words per unit of voltage that leave it room
    readout: bool
    matrices: dict[str, str]  # by projection, which of the chip's three it is part of


def map_layers(layers: Mapping[str, Layer]) -> dict[str, MappedLayer]:
    """Each neuron gets the scale that fills its weights' 8 bits. Shifts then fill what is spare of the voltage's 16.

    A larger voltage matters because every leak is rounded by up to one word, in every step.
    """
    drafts = {name: _draft(layer, layers) for name, layer in layers.items()}
    wanted: dict[str, list[float]] = {}
    for name, draft in drafts.items():
        for projection, peaks in layers[name].peaks.items():
            wanted.setdefault(draft.matrices[projection], []).extend(peaks * draft.of_weights * draft.largest_scale)
    shifts = {matrix: _shift_for(peaks) for matrix, peaks in wanted.items()}
    return {name: _finish(layers[name], draft, shifts) for name, draft in drafts.items()}


def _draft(layer: Layer, layers: Mapping[str, Layer]) -> _Draft:
    readout = bool(layer.incoming) and not layer.is_heard and not layer.hears_input
    layer.use_reset("subtract")
    # A current decays before the voltage hears it, so a dash of 0 would leave nothing.
    dash_mem, dash_syn = _nearest_dash(layer.leak, 0), _nearest_dash(layer.current_leak, 1)
    of_bias, of_weights = layer.use_leaks(2.0**-dash_mem, 2.0**-dash_syn)
    of_weights = of_weights / (1 - 2.0**-dash_syn)
    # Room for the voltage's whole reach is worth giving up the shifts for. Only the least room may cost weight bits.
    least = _BUSY * layer.reach if layer.threshold is None else _HEADROOM * layer.threshold
    peaks = np.max([np.zeros(layer.size), *layer.peaks.values()], axis=0) * of_weights
    reach = np.maximum(least, np.minimum(layer.reach, HIGH * peaks / _LARGEST_WEIGHT))
    largest_scale = HIGH / np.maximum(reach, np.abs(layer.bias * of_bias))
    matrices = {name: "out" if readout else "rec" if p.source in layers else "in" for name, p in layer.incoming.items()}
    return _Draft(dash_mem, dash_syn, of_bias, of_weights, largest_scale, readout, matrices)


def _finish(layer: Layer, draft: _Draft, shifts: Mapping[str, int]) -> MappedLayer:
    exponents = {name: shifts[matrix] for name, matrix in draft.matrices.items()}
    scale = draft.largest_scale
    for name, peaks in layer.peaks.items():
        scale = 1 / np.maximum(1 / scale, peaks * draft.of_weights / (_LARGEST_WEIGHT << exponents[name]))
    if not layer.is_heard:  # a decision may compare its neurons' voltages
        scale = np.full(layer.size, scale.min())
    threshold = np.full(layer.size, HIGH) if layer.threshold is None else np.round(layer.threshold * scale)
    if threshold.min() < 1:
        raise ValueError(
            f"the weights or the bias of {layer.name!r} are too large: they leave Xylo a threshold below 1"
        )
    neurons = XyloNeuron(
        layer.size,
        dash_mem=draft.dash_mem,
        dash_syn=draft.dash_syn,
        threshold=threshold,
        bias=np.round(layer.bias * draft.of_bias * scale),
        readout=draft.readout,
        unit=1 / scale,
        sends="v" if layer.threshold is None else "spikes",
    )
    return MappedLayer(neurons, draft.of_weights * scale, exponents)


def _shift_for(peaks: list[float]) -> int:
    """The largest shift at which the typical neuron's largest weight still fills its bits."""
    typical = np.median([peak for peak in peaks if peak] or 1)
    return int(np.clip(np.log2(typical / _LARGEST_WEIGHT), 0, LARGEST_SHIFT))


def _nearest_dash(leak: np.ndarray, lowest: int) -> np.ndarray:
    return np.round(-np.log2(leak.clip(2.0**-15, 2.0**-lowest))).astype(int)
