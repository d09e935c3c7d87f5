"""Settling what a NIR file leaves open: the tool that wrote it, the time step, and each node's reset."""

import dataclasses
import math
import numbers
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsnn._util import checks
from jaxsnn.arithmetic.spike_counts import MAX_SPIKES
from jaxsnn.io.nir.graph import Graph, GraphNode, naming
from jaxsnn.io.nir.sources import SOURCES, Source

Reset = str | float  # a mode, or the value to reset to
Resets = Reset | Mapping[str, Reset] | None

# The `reset` option of the engine's neurons that each mode stands for.
RESETS = {
    "zero": "zero",
    "subtract": "subtract",
    "subtract-late": "subtract_late",
    "subtract-raised": "subtract_raised",
    "none": "none",
    "snntorch-subtract": "subtract_late",
    "snntorch-subtract-no-delay": "subtract_raised",
    "snntorch-zero": "zero",
}
_NAMES = ("snntorch", "norse", "rockpool", "sinabs", "spyx", "spikingjelly", "nir")
_RESETTING = ("IF", "LIF", "CubaLIF")


@dataclasses.dataclass(frozen=True)
class Reading:
    """How a file was read, for reports to quote."""

    source: str  # a key of SOURCES
    dt: float
    resets: dict[str, Reset]  # of every node that has one
    single_spike: bool
    min_v: float | None

    @property
    def tool(self) -> Source:
        return SOURCES[self.source]

    @property
    def max_spikes(self) -> int:
        """How many spikes a neuron may fire in a step."""
        return MAX_SPIKES if self.tool.several_spikes and not self.single_spike else 1

    def as_dict(self) -> dict[str, Any]:
        name, _, version = self.source.partition("-")
        return dataclasses.asdict(self) | {"source": name, "version": version or None}

    def __str__(self) -> str:
        by_reset: dict[Reset, list[str]] = {}
        for name, reset in self.resets.items():
            by_reset.setdefault(reset, []).append(repr(name))
        resets = [f"reset {reset}" + f" in {', '.join(on)}" * (len(by_reset) > 1) for reset, on in by_reset.items()]
        options = ["single spikes"] * self.single_spike + ([] if self.min_v is None else [f"v at least {self.min_v:g}"])
        return ", ".join([f"read as {self.source} with dt {self.dt:g}", *resets, *options])


def choose_reading(
    graph: Graph, source: str | None, dt: float | None, reset: Resets, single_spike: bool, min_v: float | None
) -> Reading:
    """The reading that the arguments of `from_nir` and the graph's metadata ask for. It never guesses a source."""
    given = _given_resets(graph.nodes, reset)
    source = _choose_source(graph, source, given)
    dt = _choose_dt(graph, source, dt)
    if source == "norse":
        source = _norse_version(graph, dt)
    resets = {}
    for name, node in graph.nodes.items():
        if node.kind in _RESETTING:
            default = SOURCES[source].cuba_reset if node.kind == "CubaLIF" else SOURCES[source].reset
            noted = str(node.notes.get("reset", default)).replace("_", "-")
            checks.one_of(f"the reset in the metadata of {name!r}", noted, RESETS)
            resets[name] = given.get(name, given.get("*", noted))
    if source == "snntorch" and {"zero", "subtract"} & set(resets.values()):
        warnings.warn(
            "the resets 'zero' and 'subtract' act at once, and snnTorch's are delayed by default; "
            "for those, use 'snntorch-zero' and 'snntorch-subtract'",
            stacklevel=4,
        )
    if min_v is not None and not (isinstance(min_v, numbers.Real) and math.isfinite(min_v)):
        raise ValueError(f"min_v is {min_v!r}; expected one number, such as -1")
    return Reading(source, dt, resets, bool(single_spike), None if min_v is None else float(min_v))


def check_dt(dt: Any) -> None:
    if not isinstance(dt, int | float | np.number) or not 0 < dt < math.inf:
        raise ValueError(f"dt is {dt!r}; expected the time step in seconds, such as 1e-4, which NIR does not store")


def _given_resets(nodes: dict[str, GraphNode], reset: Resets) -> Mapping[str, Reset]:
    given = reset if isinstance(reset, Mapping) else {} if reset is None else {"*": reset}
    for name, mode in given.items():
        checks.one_of("a node with a reset", name, [*(n for n in nodes if nodes[n].kind in _RESETTING), "*"])
        if isinstance(mode, bool) or not isinstance(mode, numbers.Real) or not math.isfinite(mode):
            checks.one_of("reset", mode, RESETS)
    return given


def _choose_source(graph: Graph, source: str | None, resets: Mapping[str, Reset]) -> str:
    if source is not None and (source := str(source).lower()) not in SOURCES:
        checks.one_of("source", source, _NAMES)
    recorded = _recorded_source(graph)
    if recorded == "jaxsnn" and source not in (None, "nir", "jaxsnn"):
        warnings.warn(f"jaxsnn wrote this graph, so it was read as jaxsnn's and not as {source}'s", stacklevel=5)
        return recorded
    if chosen := source or recorded:
        return chosen
    if any(str(reset).startswith("snntorch-") for reset in resets.values()):
        return "snntorch"
    if not any(node.kind in SOURCES["nir"].stages for node in graph.nodes.values()):
        return "nir"  # Tools differ in their neurons, and this graph has none.
    raise ValueError(
        "this NIR graph doesn't say which tool wrote it, and tools run the same graph differently; "
        f"pass source= (--source) with one of {', '.join(_NAMES)} (NIR's own equations)"
    )


def _recorded_source(graph: Graph) -> str | None:
    if (named := str(graph.metadata.get("source")).lower()) in (*SOURCES, *_NAMES):
        return named
    # jaxsnn 0.3.0 did not write its name. It left notes on every spiking node, and only dt on the graph.
    spiking = [node for node in graph.nodes.values() if node.kind in _RESETTING]
    ours = all(node.notes for node in spiking) if spiking else graph.metadata.keys() == {"dt"}
    return "jaxsnn" if ours else None


def _choose_dt(graph: Graph, source: str, dt: float | None) -> float:
    tool = SOURCES["norse-main" if source == "norse" else source]
    own = tool.dt if tool.dt and not tool.other_dt else graph.metadata.get("dt", tool.dt)
    if dt is None and own is None:
        raise ValueError(f"dt is None; a graph from {source} needs --dt (dt=), the time step in seconds that it ran at")
    dt = own if dt is None else dt
    check_dt(dt)
    if own is None or source == "nir":  # NIR's equations hold at any step.
        return float(dt)
    check_dt(own)
    if math.isclose(dt, own, rel_tol=1e-6):
        return float(own)
    # Another dt is believed where a node's r will confirm it, or where a τ is too short for the usual one.
    leaky = any(node.kind in ("LIF", "CubaLIF") for node in graph.nodes.values())
    if tool.other_dt and (leaky or _shortest_tau(graph) < own or _shortest_tau(graph) == math.inf):
        return float(dt)
    raise ValueError(f"dt is {dt:g}, but {source} wrote this graph for a dt of {own:g}; leave dt out")


def _shortest_tau(graph: Graph) -> float:
    shortest = math.inf
    for name, node in graph.nodes.items():
        with naming(name, node):
            for field in node.fields.keys() & {"tau", "tau_mem", "tau_syn"}:
                shortest = np.asarray(node.fields[field], np.float64).min(initial=shortest)
    return shortest


def _norse_version(graph: Graph, dt: float) -> str:
    """Norse 1.1.0 writes τ × dt. Its main branch writes τ, and so did Norse before NIR 1.0.

    1.1.0 always names the Input "input" and writes no Linear node. Main traces with torch.fx, which never gives
    that name. And a plain τ can't be shorter than a step.
    """
    kinds = {name: node.kind for name, node in graph.nodes.items()}
    shortest = _shortest_tau(graph)
    may_be_scaled = kinds.get("input") == "Input" and "Linear" not in kinds.values()
    may_be_plain = shortest >= dt * (1 - 1e-6)
    if may_be_plain and (not may_be_scaled or graph.version.startswith("0.")):
        return "norse-main"
    if may_be_scaled and (not may_be_plain or shortest == math.inf or dt == 1):
        if dt != 1e-3 and shortest < math.inf:
            warnings.warn(
                f"Norse 1.1.0 writes τ times the dt given to its to_nir, which was taken to be {dt:g}; "
                "if that was left at its default of 0.001, export again with dt=",
                stacklevel=5,
            )
        return "norse-1.1.0"
    raise ValueError(
        f"the shortest τ in this graph is {shortest:g}, which at dt {dt:g} doesn't show whether Norse wrote τ or "
        "τ × dt; check dt, or pass the source 'norse-main' for τ or 'norse-1.1.0' for τ × dt"
    )
