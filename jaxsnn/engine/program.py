"""A program: a network made ready for one arithmetic and one kind of input."""

from collections.abc import Mapping
from typing import Any, Literal

import jax
import numpy as np

from jaxsnn._util.pytree import Node, static
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.engine.encoding import Encoded
from jaxsnn.network import schedule
from jaxsnn.network.network import Network
from jaxsnn.network.wiring import Edges, Matrix


class Link(Node):
    """A projection, ready to transmit."""

    source: str = static()
    target: str = static()
    port: str = static()
    delays: tuple[int, ...] = static()
    wiring: Matrix | Edges
    weights: Any

    @property
    def swept(self) -> bool:
        """Whether each configuration of a sweep has its own weights."""
        return any(np.ndim(x) > self.wiring.weight_rank for x in jax.tree.leaves(self.weights))

    def transmit(self, arithmetic: Arithmetic, signal: Any) -> Any:
        """Weight a signal of [steps, *batch, sources]. Swept weights go with the batch's first axis."""
        if not self.swept:
            return arithmetic.collect(self.weights, self.wiring, signal)
        axes = jax.tree.map(lambda x: 0 if np.ndim(x) > self.wiring.weight_rank else None, self.weights)
        shared = jax.tree.leaves(signal)[0].shape[1] == 1
        signal = jax.tree.map(lambda x: x[:, 0], signal) if shared else signal
        each = jax.vmap(lambda w, s: arithmetic.collect(w, self.wiring, s), (axes, None if shared else 1), 1)
        return each(self.weights, signal)


class Program(Node):
    populations: dict[str, Encoded]
    links: dict[str, Link]
    arithmetic: Arithmetic = static()
    back_end: Literal["xla", "kernels", "one kernel"] = static(default="xla")  # see `kernel_programs`
    cores: int = static(default=1)  # for its kernels

    @property
    def groups(self) -> tuple[schedule.Group, ...]:
        return schedule.groups(self.populations, self.links.values())

    @property
    def spiking(self) -> list[str]:
        return [name for name, population in sorted(self.populations.items()) if population.output == "spikes"]


def build(net: Network, arithmetic: Arithmetic, input_kinds: Mapping[str, np.dtype | None]) -> Program:
    """From an encoded network. `input_kinds` has the `Kind` of each input's feed."""
    models = {name: population.model for name, population in net.populations.items()}
    kinds = {name: np.dtype(bool) if model.output == "spikes" else None for name, model in models.items()}
    kinds.update(input_kinds)
    sizes = net.sizes
    links = {}
    for name, p in net.projections.items():
        wiring, weights = p.wire(sizes[p.source], sizes[p.target], p.weights)
        weights = arithmetic.prepare(weights, wiring, kinds[p.source])
        links[name] = Link(p.source, p.target, p.port or models[p.target].ports[0], p.delays, wiring, weights)
    return Program(net.populations, links, arithmetic)
