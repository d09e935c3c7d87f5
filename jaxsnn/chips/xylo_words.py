"""From Xylo's words to a network, and back. The chip has one array of hidden neurons, and one of output neurons."""

from typing import Any

import numpy as np

from jaxsnn._util import checks
from jaxsnn.chips.integers import exponent_of
from jaxsnn.chips.xylo_neuron import XyloNeuron
from jaxsnn.network.network import Network
from jaxsnn.network.projections import Dense

LARGEST_SHIFT = 7
# The chip's three matrices, by the kinds of their source and target: an input, hidden neurons or output neurons.
_MATRICES = {("in", "rec"): "in", ("rec", "rec"): "rec", ("rec", "out"): "out"}


def xylo_network(
    *,
    w_in: Any,
    w_out: Any,
    dash_mem: Any,
    dash_syn: Any,
    threshold: Any,
    dash_mem_out: Any,
    dash_syn_out: Any,
    threshold_out: Any,
    w_rec: Any = None,
    bias: Any = 0,
    bias_out: Any = 0,
    shift_in: Any = 0,
    shift_rec: Any = 0,
    shift_out: Any = 0,
    alias: Any = (),
) -> Network:
    """Xylo's populations "hidden" and "out". They run in "xylo" by default, which has the rules and no limit on size.

    Args:
        w_in: 8-bit weights of [inputs, hidden], or [inputs, hidden, currents] for one or two currents.
        w_out: 8-bit weights of [hidden, outputs].
        dash_mem, threshold, bias: One number, or [hidden], as for `XyloNeuron`.
        dash_syn: One number, [hidden], or [hidden, currents].
        dash_mem_out, dash_syn_out, threshold_out, bias_out: One number, or [outputs].
        w_rec: 8-bit weights of [hidden, hidden] or [hidden, hidden, currents], or None.
        shift_in, shift_rec, shift_out: Each matrix is shifted left by so many bits, from 0 to 7.
        alias: [hidden] of the neuron that each one's spikes are added to, or −1.

    Returns:
        A `Network`. The traces "i", "i2", "v" and "spikes" of its populations are the chip's own integers.

    Example:
        >>> hidden = {"dash_mem": 2, "dash_syn": 1, "threshold": 40}
        >>> out = {f"{name}_out": word for name, word in hidden.items()}
        >>> net = snn.chips.xylo_network(w_in=[[100]], w_out=[[1]], **hidden, **out)
        >>> snn.simulate(net, np.ones((4, 1), bool), record="hidden.spikes").traces["hidden.spikes"].ravel().tolist()
        [1, 2, 2, 2]
    """
    matrices = {
        "in": ("input", "hidden", w_in, shift_in),
        "rec": ("hidden", "hidden", w_rec, shift_rec),
        "readout": ("hidden", "out", w_out, shift_out),
    }
    projections = {}
    for name, (source, target, given, shift) in matrices.items():
        if given is None:
            continue
        label, currents = f"the weights of projection {name!r}", 1 if target == "out" else 2
        weights = checks.reals(label, given)
        checks.refuse_where(label, weights, ~np.isin(weights, range(-128, 128)), "a whole number from -128 to 127")
        if weights.ndim < 2 or weights.shape[2:] not in ((), (1,), (currents,)):
            raise ValueError(
                f"{label} have shape {weights.shape}; expected a matrix for each of up to {currents} currents"
            )
        scale = 2.0 ** checks.whole_number(f"the shift of {name!r}", np.asarray(shift)[()], 0, LARGEST_SHIFT)
        first, *second = np.moveaxis(np.atleast_3d(weights), -1, 0)
        delay = int(source == "hidden")
        projections[name] = Dense(source, target, first, delay, scale=scale)
        if np.any(second):
            projections[f"{name}2"] = Dense(source, target, second[0], delay, port="current2", scale=scale)
    dashes = list(np.transpose(dash_syn)) if np.ndim(dash_syn) == 2 else [dash_syn]
    two = len(dashes) > 1 or any(p.port for p in projections.values())
    populations = {
        "hidden": XyloNeuron(
            np.shape(w_in)[1],
            dash_mem=dash_mem,
            dash_syn=dashes[0],
            dash_syn2=dashes[-1] if two else None,
            threshold=threshold,
            bias=bias,
            alias=tuple(np.ravel(alias).tolist()),
        ),
        "out": XyloNeuron(
            np.shape(w_out)[1],
            dash_mem=dash_mem_out,
            dash_syn=dash_syn_out,
            threshold=threshold_out,
            bias=bias_out,
            readout=True,
        ),
    }
    return Network(populations, projections)


def order_on_chip(net: Network) -> list[str]:
    """The inputs, the hidden populations and the readouts. Those that hear an input lead, and the readout's follow."""
    readouts = sorted(name for name, p in net.populations.items() if p.readout)
    reached = {p.target for p in net.projections.values() if p.source not in net.populations}
    heard = {p.source for p in net.projections.values() if p.target in readouts}
    hidden = sorted(net.populations.keys() - readouts, key=lambda name: (name not in reached, name in heard, name))
    return [*(name for name, _, _ in net.inputs), *hidden, *readouts]


def rockpool_words(net: Network, round_weights: Any) -> dict[str, Any]:
    """The arguments of Rockpool's `XyloSim.from_specification`, with both currents, and `alias` if there is any."""
    kinds = {name: "in" for name, _, _ in net.inputs}
    kinds |= {name: "out" if p.readout else "rec" for name, p in net.populations.items()}
    counts, places = dict.fromkeys(("in", "rec", "out"), 0), {}
    for name in order_on_chip(net):
        places[name] = slice(counts[kinds[name]], counts[kinds[name]] + net.sizes[name])
        counts[kinds[name]] = places[name].stop
    inputs, hidden, outputs = (max(1, count) for count in counts.values())  # the chip has at least one of each
    shapes = {"in": (inputs, hidden, 2), "rec": (hidden, hidden, 2), "out": (hidden, outputs, 1)}
    matrices = {kind: np.zeros(shape, np.int32) for kind, shape in shapes.items()}
    shifts: dict[str, int] = {}
    taken: dict[Any, str] = {}
    for name, p in net.projections.items():
        kind = _MATRICES.get((kinds[p.source], kinds[p.target]))
        current, shift = int(p.port == "current2"), exponent_of(p)
        if kind is None or not p.dense or (current and net.populations[p.target].dash_syn2 is None):
            raise ValueError(
                f"Xylo has no place for projection {name!r}; expected a Dense from an input to a current of hidden "
                "neurons, or from hidden neurons to a current of any"
            )
        if (other := taken.setdefault((p.source, p.target, current), name)) != name:
            raise ValueError(
                f"projections {other!r} and {name!r} join the same neurons; Xylo holds one, so add them up"
            )
        if shifts.setdefault(kind, shift) != shift or not 0 <= shift <= LARGEST_SHIFT:
            raise ValueError(
                f"projection {name!r} has a shift of {shift}; Xylo has one for weights_{kind}, from 0 to 7"
            )
        matrices[kind][places[p.source], places[p.target], current] = round_weights(np.asarray(p.weights))

    # The input reaches the first hidden neurons, and the readout hears the last.
    reached = 1 + np.flatnonzero(matrices["in"].any((0, 2))).max(initial=0)
    unheard = np.flatnonzero(matrices["out"].any((1, 2))).min(initial=hidden - 1)
    words: dict[str, Any] = {
        "weights_in": matrices["in"][:, :reached],
        "weights_rec": matrices["rec"],
        "weights_out": matrices["out"][unheard:, :, 0],
        **{f"weight_shift_{kind}": shifts.get(kind, 0) for kind in matrices},
        **{key: np.ones(hidden, np.int32) for key in ("dash_mem", "dash_syn", "dash_syn_2", "threshold", "bias")},
        **{f"{key}_out": np.ones(outputs, np.int32) for key in ("dash_mem", "dash_syn", "threshold")},
        "bias_out": np.zeros(outputs, np.int32),
    }
    alias = np.full(hidden, -1)
    for name, p in net.populations.items():
        for key, x in p.words().items():
            words[key.replace("syn2", "syn_2") + "_out" * p.readout][places[name]] = x
        if p.alias:
            alias[places[name]] = [target + places[name].start * (target >= 0) for target in p.alias]
    return words | ({"alias": alias} if alias.max() >= 0 else {})
