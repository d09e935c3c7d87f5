"""What a network costs: its memory, and the spikes and synaptic operations of a run."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxsnn.arithmetic.base import Arithmetic, Real
from jaxsnn.drivers.simulation import check_lengths, init, simulate
from jaxsnn.engine.encoding import arithmetic_for, encode
from jaxsnn.engine.feeds import Inputs, check_inputs
from jaxsnn.network.events import Events
from jaxsnn.network.network import Network, require_host
from jaxsnn.network.neuron import Countdown
from jaxsnn.network.poisson import Poisson
from jaxsnn.quant.linear_maps import fan_out
from jaxsnn.quant.wording import listing

_VALUES_AT_ONCE = 2**25


@dataclass(frozen=True)
class Cost:
    """What `cost` counted. `print` it for a summary. The last four are means per sample, or None without a run.

    Attributes:
        weights: How many are stored. A shared weight counts once.
        weight_bits: Their bits in all.
        parameter_bits: Those of thresholds, biases, decays and the like: one of each per population, per channel or
            per neuron, whichever is the least that holds their values. Also delays that differ within a projection.
        state_bits: Those of the variables that neurons and learning rules keep, and of outputs that delays hold.
        spikes: Of all populations.
        effective_acs: Products of a weight and an input that are both not 0, where inputs are only 0, 1 or −1.
        effective_macs: The same for the other projections, which have to multiply.
        dense_operations: All products, counting zeros too.
    """

    weights: int
    weight_bits: int
    parameter_bits: int
    state_bits: int
    spikes: float | None = None
    effective_acs: float | None = None
    effective_macs: float | None = None
    dense_operations: float | None = None

    @property
    def memory_bits(self) -> int:
        """Weights, parameters and state together."""
        return self.weight_bits + self.parameter_bits + self.state_bits

    @property
    def synaptic_operations(self) -> float | None:
        """The effective operations of both kinds, per sample."""
        return None if self.effective_acs is None else self.effective_acs + (self.effective_macs or 0)

    def as_dict(self) -> dict[str, Any]:
        """All that was counted, by name."""
        found = asdict(self) | {"memory_bits": self.memory_bits, "synaptic_operations": self.synaptic_operations}
        return {name: value for name, value in found.items() if value is not None}

    def __str__(self) -> str:
        lines = {
            "weights": f"{self.weight_bits:,} bits, {self.weight_bits / max(1, self.weights):.3g} each",
            "parameters": f"{self.parameter_bits:,} bits",
            "state": f"{self.state_bits:,} bits",
        }
        if self.spikes is not None:
            lines["spikes"] = f"{self.spikes:,.1f} per sample"
            lines["operations"] = (
                f"{self.effective_acs:,.0f} effective ACs and {self.effective_macs:,.0f} MACs per sample, "
                f"of {self.dense_operations:,.0f} dense"
            )
        return listing(f"Cost: {math.ceil(self.memory_bits / 8):,} bytes", lines)


def cost(
    net: Network,
    inputs: Any = None,
    arithmetic: str | Arithmetic | None = None,
    *,
    steps: int | None = None,
    lengths: Any = None,
    seed: Any = None,
    backend: str | None = None,
) -> Cost:
    """Count a network's memory and, given inputs or steps, its spikes and synaptic operations as NeuroBench does.

    Args:
        net: The network, plain or quantized.
        inputs: [steps, channels] or [batch, steps, channels], or anything else that `simulate` takes.
        arithmetic: By default that of a quantized network, else float32.
        steps, lengths, seed, backend: As in `simulate`.

    Returns:
        A `Cost`.

    Example:
        >>> net = snn.Network({"n": snn.LIF(3)}, {"in": snn.Dense("input", "n", [[0.5, 0.25, 0.0]])})
        >>> found = snn.cost(net, np.ones((4, 1), bool), snn.Fixed("Q4.4", weights="Q1.3"))
        >>> found.weight_bits, found.state_bits, found.spikes, found.synaptic_operations, found.dense_operations
        (12, 24, 1.0, 8.0, 12.0)
    """
    require_host("cost", net, inputs)
    arithmetic = arithmetic_for(net, arithmetic)
    if inputs is None and steps is None:
        return memory_of(net, arithmetic)
    inputs, words = check_inputs(net, inputs, steps, seed), _encoded(net, arithmetic)
    counts = simulate(words, inputs, lengths=lengths, backend=backend).counts
    return cost_of_run(words, inputs, arithmetic, counts, lengths, backend)


def memory_of(net: Network, arithmetic: Arithmetic) -> Cost:
    arithmetic, words = arithmetic.without_gradients(), _encoded(net, arithmetic)
    start, sizes = init(words), words.sizes
    weights = weight_bits = parameter_bits = state_bits = 0
    for name, population in words.populations.items():
        own, longest_wait = arithmetic.at(name), 0
        for key, role in population.roles:
            values = _values(population.operands[key])
            bits = int(values.max()).bit_length() if role == "steps" else own.word_bits(role)
            parameter_bits += bits * _distinct_runs(values)
            if role == "steps" and "[" not in key:  # a table's entries, such as "poisson_mean[00]", are no durations
                longest_wait = max(longest_wait, int(values.max()) - 1)
        for variable in start.variables[name].values():
            countdown = isinstance(variable, Countdown)
            state_bits += sizes[name] * (longest_wait.bit_length() if countdown else own.word_bits("state"))
    for name, ring in start.history.items():
        most = words.populations[name].model.most_spikes if name in words.populations else 1
        bits = arithmetic.at(name).word_bits("state") if isinstance(ring.rows, Real) else most.bit_length()
        state_bits += bits * _values(ring.rows).size
    for name, p in words.projections.items():
        own, count = arithmetic.on_link(name, p.source, p.target), math.prod(p.weight_shape)
        weights, weight_bits = weights + count, weight_bits + count * own.word_bits("weight")
        parameter_bits += sum(map(own.word_bits, p.roles.values()))
        parameter_bits += np.size(p.delay) * p.delays[-1].bit_length() if len(p.delays) > 1 else 0
        for side in start.synapses[name].traces if p.plastic else ():
            state_bits += own.word_bits("state") * sum(_values(trace).size for trace in side.values())
    return Cost(weights, weight_bits, parameter_bits, state_bits)


def cost_of_run(
    net: Network,
    inputs: Inputs,
    arithmetic: Arithmetic,
    counts: Mapping[str, np.ndarray],
    lengths: Any = None,
    backend: str | None = None,
) -> Cost:
    """From the spike `counts` of a run that was already made."""
    words, samples = _encoded(net, arithmetic), math.prod(inputs.batch)
    lengths = np.broadcast_to(inputs.steps if lengths is None else check_lengths(lengths, inputs), samples)
    heard = _activity(words, inputs, counts, lengths, backend)
    found = dict.fromkeys(("effective_acs", "effective_macs", "dense_operations"), 0.0)
    for name, (active, binary) in heard.items():
        p = words.projections[name]
        if (core := p.without_pooling()) is None:
            continue
        ends = words.sizes if core is p else {core.source: core.shape[0], core.target: core.shape[1]}
        effective, dense = fan_out(core, ends, _values(p.weights) != 0)
        found["effective_acs" if binary else "effective_macs"] += float(active @ effective / samples)
        found["dense_operations"] += float(dense.sum() * lengths.mean())
    spikes = sum(int(np.sum(each, dtype=np.int64)) for each in counts.values()) / samples
    return replace(memory_of(words, arithmetic), spikes=spikes, **found)  # type: ignore[arg-type]


def _encoded(net: Network, arithmetic: Arithmetic) -> Network:
    """The network in stored values. Encoding the result again does no work, so a chip maps it only once."""
    with arithmetic.precision():
        return encode(net, arithmetic.without_gradients())


def _activity(
    words: Network, inputs: Inputs, counts: Mapping[str, np.ndarray], lengths: np.ndarray, backend: str | None
) -> dict[str, tuple[Any, bool]]:
    """By projection: how often each value that its weights meet was not 0, and whether all of those were 1 or −1."""
    sizes, heard = words.sizes, {}
    for name, p in words.projections.items():
        if p.pools:
            continue
        if p.source in counts and words.populations[p.source].model.most_spikes == 1:
            heard[name] = counts[p.source].reshape(-1, sizes[p.source]).sum(0), True
        elif isinstance(events := inputs.sources.get(p.source), Events):
            heard[name] = _event_activity(events, lengths, sizes[p.source])
    # The others need their source's output at every step, so populations among those must run again.
    rest = {name: p for name, p in words.projections.items() if name not in heard}
    sources = {p.source for p in rest.values()}
    recorded = {name: f"{name}.{p.output}" for name, p in words.populations.items() if name in sources}
    tile = max(1, _VALUES_AT_ONCE // (inputs.steps * max(1, sum(sizes[name] for name in sources))))
    for first in range(0, len(lengths) if rest else 0, tile):
        some = inputs[first : first + tile] if inputs.batch else inputs
        traces = simulate(words, some, record=recorded.values(), backend=backend).traces if recorded else {}
        in_time = np.arange(inputs.steps)[:, None] < lengths[first : first + tile, None, None]
        for name, p in rest.items():
            sent = traces[recorded[p.source]] if p.source in recorded else some.sources[p.source]
            sends_values = p.source in recorded and p.source not in counts
            if isinstance(sent, Real) or (sends_values and sent.dtype.kind == "i"):
                sent = words.encoding.at(p.source).decode(_values(sent))  # type: ignore[union-attr]
            values = p.pooled(_dense(sent, inputs.steps)[..., : sizes[p.source]])
            active, (total, binary) = (values != 0) & in_time, heard.get(name, (0, True))
            binary = binary and (values.dtype == bool or not (active & (abs(values) != 1)).any())
            heard[name] = total + active.sum((0, 1)), binary
    return heard


def _dense(source: Any, steps: int) -> np.ndarray:
    if isinstance(source, Events):
        return source.to_dense()
    return np.asarray(source.draw(steps) if isinstance(source, Poisson) else source)


def _event_activity(events: Events, lengths: np.ndarray, channels: int) -> tuple[np.ndarray, bool]:
    # Events are sorted, so repeats are neighbours.
    first = np.diff([events.step, events.sample, events.neuron], prepend=-1).any(0)
    if len(events.shape) == 3:
        samples = events.step < lengths[events.sample]
    else:  # all samples share them
        samples = len(lengths) - np.searchsorted(np.sort(lengths), events.step, "right")
    samples = samples * (events.neuron < channels)
    return np.bincount(events.neuron, first * samples, channels)[:channels], not samples[~first].any()


def _values(stored: Any) -> np.ndarray:
    """The words or floats of a stored value, in any arithmetic."""
    return np.asarray(jax.tree.leaves(stored)[0])


def _distinct_runs(values: np.ndarray) -> int:
    """The fewest runs of equal length, each of one value, that make up `values`."""
    changes = 1 + np.flatnonzero(np.diff(values.ravel()))
    return values.size // int(np.gcd.reduce([values.size, *changes]))
