"""Mapping a float network to a chip: the part that is the same for all chips."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsnn._util.pytree import evolve
from jaxsnn.chips.layers import Layer
from jaxsnn.models.cuba import CubaLeaky, CubaLIF
from jaxsnn.models.lif import LIF, Leaky
from jaxsnn.network import schedule
from jaxsnn.network.learnt_delays import LearntDelays
from jaxsnn.network.network import Network
from jaxsnn.network.projection import Projection
from jaxsnn.network.projections import Dense, Sparse

if TYPE_CHECKING:
    from jaxsnn.chips.chip import Chip


@dataclass(frozen=True)
class Mapped:
    """A network in a chip's words, and how it differs from the float one. `print` it for the report.

    Attributes:
        net: The chip's network. It has the names of the float one, and can be run, trained, saved and exported.
        chip: The chip's name.
        changes: What the chip does differently, a line each.
        lags: By population, how many steps later than in the float network it answers.
        weight_errors: By projection, the norm of what rounding changed over the norm of the weights.
        rounded_to_zero: By projection, the share of its synapses whose weight became 0.
    """

    net: Network = field(repr=False)
    chip: str
    changes: tuple[str, ...]
    lags: dict[str, int]
    weight_errors: dict[str, float]
    rounded_to_zero: dict[str, float]

    def as_dict(self) -> dict[str, Any]:
        """The report as plain data."""
        return {name: value for name, value in vars(self).items() if name != "net"}

    def __str__(self) -> str:
        late = [f"{name}: answers {lag} step{'s' * (lag > 1)} later" for name, lag in self.lags.items() if lag]
        rounded = [
            f"{name}: rounding changes the weights by {error:.1%}, and {self.rounded_to_zero[name]:.1%} become 0"
            for name, error in self.weight_errors.items()
        ]
        return "\n  ".join([f"Mapped to {self.chip}", *self.changes, *late, *rounded])


def map_to(chip: "Chip", net: Network) -> Mapped:
    """Map one concrete float network. The caller checks the chip's limits."""
    for name, model in net.populations.items():
        if type(model) not in (LIF, CubaLIF, Leaky, CubaLeaky):
            raise ValueError(
                f"population {name!r} has the model {type(model).__name__}; "
                f"{chip} takes LIF, CubaLIF, Leaky and CubaLeaky, or only {chip.neuron.__name__}"
            )
    learnt = {name: p.to_sparse() for name, p in net.projections.items() if isinstance(p, LearntDelays)}
    net = evolve(net, projections=net.projections | learnt)  # only the delays that they have now count
    changes = [
        f"{name}: each synapse gets its own copy of the shared weights" for name, p in net.projections.items() if p.maps
    ]
    lags, delays = _timing(chip, net, changes)
    plain = {name: _plain(chip, net, name, delays[name]) for name in net.projections}
    layers = {name: _layer(chip, net, name, plain, changes) for name in net.populations}
    mapped = chip.map_layers(layers)
    projections, errors, lost = {}, {}, {}
    for name, p in plain.items():
        target = mapped[p.target]
        factor, exponent = np.broadcast_to(target.factor, net.sizes[p.target]), (target.exponents or {}).get(name, 0)
        exact = p.weights * (factor[p.post] if isinstance(p, Sparse) else factor) / 2.0**exponent
        words = chip.round_weights(exact)
        projections[name] = evolve(p, weights=words, scale=np.asarray(2.0**exponent))
        errors[name] = float(np.linalg.norm(words - exact) / (np.linalg.norm(exact) or 1))
        lost[name] = float(np.mean(words[exact != 0] == 0)) if exact.any() else 0.0
    populations = {name: mapped[name].neurons for name in net.populations}
    for name, neurons in populations.items():
        if neurons.output == "spikes" and neurons.most_spikes != (most := net.populations[name].most_spikes):
            layers[name].note(f"the most spikes of a neuron in a step go from {most:,} to {neurons.most_spikes}")
    on_chip = evolve(net, populations=populations, projections=projections)
    return Mapped(on_chip, str(chip), tuple(changes), lags, errors, lost)


def _timing(chip: "Chip", net: Network, changes: list[str]) -> tuple[dict[str, int], dict[str, Any]]:
    """Each population's lag, and each projection's delay on the chip.

    A chip takes a step where the float network may take none. Quicker paths to the same population are slowed down to
    match, as far as the chip's delays allow.
    """
    ranges = {name: chip.delay_range(p.source not in net.populations) for name, p in net.projections.items()}
    lags = {name: 0 for name, _, _ in net.inputs}
    for group in schedule.groups(net.populations, net.projections.values()):
        for target in group.populations:
            known = [(name, p) for name, p in net.projections.items() if p.target == target and p.source in lags]
            lags[target] = max((lags[p.source] + max(0, ranges[name][0] - p.delays[0]) for name, p in known), default=0)
    delays = {}
    for name, p in net.projections.items():
        if p.delays[-1] > (longest := ranges[name][1]):
            raise ValueError(f"projection {name!r} has a delay of {p.delays[-1]} steps; {chip} allows {longest} there")
        wanted = np.asarray(p.delay if p.dense else p.synapses().delays) + lags[p.target] - lags[p.source]
        delays[name] = np.clip(wanted, *ranges[name])
        if off := max(np.ravel(delays[name] - wanted), key=abs, default=0):
            when = f"{abs(off)} step{'s' * int(abs(off) > 1)} {'late' if off > 0 else 'early'}"
            changes.append(f"{name}: arrives {when}, since {chip} can't delay it as much or as little as it needs")
    return {name: lags[name] for name in net.populations}, delays


def _plain(chip: "Chip", net: Network, name: str, delay: np.ndarray) -> Projection:
    """The projection as a `Dense` or a `Sparse` without a scale."""
    p, sizes = net.projections[name], net.sizes
    if p.plastic:
        raise ValueError(f"projection {name!r} learns as it runs, which {chip} does not simulate")
    if p.source in net.populations and net.populations[p.source].output != "spikes":
        raise ValueError(f"projection {name!r} carries the voltage of {p.source!r}; {chip} sends only spikes")
    scale = 1.0 if p.scale is None else float(p.scale)
    if p.dense:
        return Dense(p.source, p.target, np.asarray(p.weights, float) * scale, int(delay), route="events")
    pre, post, weights, _ = p.synapses()
    weights = np.asarray(weights, float) * scale
    if not chip.has_matrices_only:
        return Sparse(p.source, p.target, pre, post, weights, delay)
    matrix = np.zeros((sizes[p.source], sizes[p.target]))
    np.add.at(matrix, (pre, post), weights)
    return Dense(p.source, p.target, matrix, int(delay.max(initial=p.source in net.populations)), route="events")


def _layer(chip: "Chip", net: Network, name: str, projections: dict[str, Any], changes: list[str]) -> Layer:
    model = net.populations[name]

    def read(field: str) -> np.ndarray:
        value = getattr(model, field, None)
        return np.broadcast_to(np.asarray(0 if value is None else value, float), model.size)

    def refuse(field: str, bad: np.ndarray, limit: str) -> None:
        if bad.any():
            raise ValueError(f"{name}.{field} is {read(field)[bad][0]:g}; {chip} needs {limit}")

    spiking = model.output == "spikes"
    for decay in "decay", "current_decay":
        refuse(decay, (read(decay) < 0) | (read(decay) > 1), "a decay from 0 to 1")
    refuse("threshold", spiking & (read("threshold") <= 0), "a threshold above 0")
    refuse("reset_value", read("reset_value") != 0, "0")
    refuse("refractory", read("refractory") > 2, "at most 2, since it has no refractory period")
    current_bias, current_leak = read("current_bias"), 1 - read("current_decay")
    refuse("current_bias", (current_bias != 0) & (current_leak == 0), "0 where the current never decays")
    if getattr(model, "min_v", None) is not None:
        raise ValueError(f"population {name!r} has a min_v; {chip} has no such floor under the voltage")
    if spiking and model.reset == "none":
        raise ValueError(f"population {name!r} has reset='none'; a spike on {chip} always resets")

    incoming = {key: p for key, p in projections.items() if p.target == name}
    sums = [sum(_by_target(np.add, p, (s * p.weights).clip(0), model.size) for p in incoming.values()) for s in (1, -1)]
    layer = Layer(
        name,
        model.size,
        leak=1 - read("decay"),
        current_leak=current_leak,
        bias=read("bias") + current_bias / np.where(current_bias == 0, 1, current_leak),
        threshold=read("threshold") if spiking else None,
        strict=spiking and model.strict,
        reset=model.reset if spiking else None,
        incoming=incoming,
        peaks={key: _by_target(np.maximum, p, np.abs(p.weights), model.size) for key, p in incoming.items()},
        load=np.zeros(model.size) + np.maximum(sums[0], sums[1]),
        hears_input=any(p.source not in net.populations for p in incoming.values()),
        is_heard=any(p.source == name for p in projections.values()),
        changes=changes,
    )
    if read("refractory").max() == 2:
        layer.note("the input of the step after a spike is no longer dropped")
    if current_bias.any():
        layer.note("the current's bias acts on the voltage, at its full strength from the first step")
    if read("initial_v").any() or read("initial_i").any():
        layer.note("it starts at 0, and not at its initial values")
    return layer


def _by_target(combine: np.ufunc, p: Any, values: np.ndarray, size: int) -> np.ndarray:
    """`values` are shaped like the projection's weights, and are not negative."""
    if p.dense:
        return combine.reduce(values, 0)
    combined = np.zeros(size)
    combine.at(combined, p.post, values)
    return combined
