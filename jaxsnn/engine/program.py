"""A program: a network made ready for one arithmetic and one kind of input."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsnn._util.pytree import Node, evolve, static
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.engine.backend import Backend
from jaxsnn.engine.delays import Signal
from jaxsnn.engine.encoding import Encoded
from jaxsnn.network import schedule
from jaxsnn.network.network import Network
from jaxsnn.network.wiring import Wiring


class Link(Node):
    """A projection as the scheduler holds it: its wiring, and its weights in the form that the arithmetic sums."""

    source: str = static()
    target: str = static()
    port: str = static()
    delays: tuple[int, ...] = static()
    wiring: Wiring
    weights: Any
    rule: Any = None  # a plastic projection, less its edges. Its weights are in the state, and these are their start

    @property
    def plastic(self) -> bool:
        return self.rule is not None

    @property
    def swept(self) -> bool:
        """Whether each configuration of a sweep has its own weights."""
        return any(np.ndim(x) > self.wiring.weight_rank for x in jax.tree.leaves(self.weights))


class Program(Node):
    populations: dict[str, Encoded]
    neurons: dict[str, Any]  # by population, their indices, which key their random draws
    links: dict[str, Link]
    arithmetic: Arithmetic = static()
    backend: Backend = static(default=None)  # set once the run is planned

    @property
    def groups(self) -> tuple[schedule.Group, ...]:
        return schedule.groups(self.populations, self.links.values())

    @property
    def spiking(self) -> list[str]:
        return [name for name, population in sorted(self.populations.items()) if population.output == "spikes"]

    def arithmetic_on(self, name: str) -> Arithmetic:
        """That of the link `name`."""
        return self.arithmetic.on_link(name, self.links[name].source, self.links[name].target)

    def transmit(self, name: str, signal: Signal, taps: Any) -> Any:
        """What the link `name` makes of a signal and its taps, as `delays.delayed` gives them."""
        link, arithmetic = self.links[name], self.arithmetic_on(name)
        wiring: Any = _OnBackend(self.backend, name, link.wiring if taps is None else link.wiring.with_taps(taps))
        if not link.swept:
            return arithmetic.collect(link.weights, wiring, signal)
        # The configurations are the first axis of the batch. An input is the same for all of them.
        axes = jax.tree.map(lambda x: 0 if np.ndim(x) > link.wiring.weight_rank else None, link.weights)
        shared = jax.tree.leaves(signal)[0].shape[1] == 1
        signal = jax.tree.map(lambda x: x[:, 0], signal) if shared else signal
        each = jax.vmap(lambda w, s: arithmetic.collect(w, wiring, s), (axes, None if shared else 1), 1)
        return each(link.weights, signal)


class _OnBackend:
    """A wiring whose products the back end computes."""

    def __init__(self, backend: Backend, name: str, wiring: Wiring) -> None:
        self.backend, self.name, self.wiring = backend, name, wiring

    def product(self, signal: Array, weights: Array) -> Array:
        return self.backend.product(self.name, *self.wiring.simplified(signal, weights.dtype), weights)

    def within(self, low: int, high: int) -> "_OnBackend":
        return _OnBackend(self.backend, self.name, self.wiring.within(low, high))  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wiring, name)


def build(net: Network, arithmetic: Arithmetic, input_kinds: Mapping[str, np.dtype | None]) -> Program:
    """From an encoded network. `input_kinds` has the `Kind` of each input's feed."""
    models = {name: population.model for name, population in net.populations.items()}
    kinds = {name: p.count_dtype if p.output == "spikes" else None for name, p in net.populations.items()}
    kinds.update(input_kinds)
    sizes = net.sizes
    links = {}
    for name, p in net.projections.items():
        wiring, weights = p.wire(sizes[p.source], sizes[p.target], p.weights)
        if p.plastic and kinds[p.source] != np.dtype(bool):
            raise ValueError(
                f"projection {name!r} learns from single spikes, and input {p.source!r} may hold other numbers; "
                "give it as booleans, or as snn.Poisson"
            )
        own = arithmetic.on_link(name, p.source, p.target)
        weights = weights if p.plastic else own.prepare(weights, wiring, kinds[p.source])
        rule = evolve(p, weights=None, pre=None, post=None, lag=None, order=None) if p.plastic else None
        links[name] = Link(p.source, p.target, p.port or models[p.target].ports[0], p.delays, wiring, weights, rule)
    neurons = {name: np.arange(sizes[name], dtype=np.int32) for name in net.populations}
    return Program(net.populations, neurons, links, arithmetic)
