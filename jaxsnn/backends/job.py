"""A job: the facts about a run that its plan depends on, as plain data."""

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsnn._util import checks, memory, parallel
from jaxsnn._util.paths import field_of, owner_of
from jaxsnn.engine.lanes import Carry, Setup
from jaxsnn.engine.program import Link
from jaxsnn.network.poisson import Poisson

BACKENDS = ("auto", "xla", "kernel", "emulated")
MAX_CHUNK = 2**15 - 1  # fixed-point sums over a chunk stay exact
_SAMPLED_WEIGHTS = 2048
_EMULATED_CORES = 2
_DRAW_BYTES = 16  # that XLA takes to draw one spike or none


class Request(NamedTuple):
    """What the caller asked for, and on which platform. A traced run is compiled anew for each request."""

    backend: str
    chunk: int | None
    platform: str
    emulated: bool = False  # a GPU's kernels, on the CPU
    any_format: bool = False  # the caller runs many formats, which are to share one compiled program


def check_request(backend: str | None = None, chunk: int | None = None) -> Request:
    """The caller's `backend=` and `chunk=`, checked. Without a back end, $JAXSNN_BACKEND names it."""
    name = "backend"
    if backend is None:
        name, backend = "$JAXSNN_BACKEND", os.environ.get("JAXSNN_BACKEND", "").strip().lower() or "auto"
    checks.one_of(name, backend, BACKENDS)
    chunk = None if chunk is None else checks.whole_number("chunk", chunk, 1, MAX_CHUNK)
    if backend == "emulated":
        if jax.default_backend() != "cpu":
            raise ValueError(f"{name} is 'emulated', which runs on a CPU; set JAX_PLATFORMS=cpu")
        return Request("kernel", chunk, "gpu", emulated=True)
    return Request(backend, chunk, jax.default_backend())


class PopulationFacts(NamedTuple):
    size: int
    operands: int  # their number stands for the cost of its step
    period: int | None  # the shortest delay of the loops that it is in
    shared: bool  # it does the same in every copy of a vmap
    only_spikes: bool  # it spikes, and no other variable is wanted from all of its neurons


class ProjectionFacts(NamedTuple):
    source: str
    target: str
    kind: str | None  # of its wiring
    route: str
    delays: tuple[int, ...]
    sources: int
    weights: int  # of one configuration
    nonzero: int  # about so many of them are not zero
    swept: bool
    real: bool  # its source sends real values, not spikes
    shared: bool  # its source is an input that every configuration or copy has in common


@dataclass(frozen=True)
class Job:
    request: Request
    cores: int
    memory: int  # bytes of one device
    steps: int
    samples: int  # with a sweep's configurations
    copies: int  # that the caller's vmaps make
    lanes: int
    channels: int
    populations: Mapping[str, PopulationFacts]
    projections: Mapping[str, ProjectionFacts]
    state_bytes: int
    host_bytes: int  # that pass between the host and the device for each step
    buffer_bytes: int  # that one kernel for the whole network reads and writes for each step
    uneven: bool  # the samples have their own lengths
    traced: bool = False  # it is inside the caller's jit, vmap or grad
    differentiated: bool = False
    active_set: bool = False  # it is the active set of a longer run
    obstacles: Mapping[str, str] = field(default_factory=dict)  # what kernels turned out unable to do, and why

    @property
    def platform(self) -> str:
        return self.request.platform

    @property
    def width(self) -> int:
        """The neurons and channels that one lane steps at a time."""
        return (self.channels + sum(p.size for p in self.populations.values())) * self.samples * self.copies

    @property
    def synapses(self) -> int:
        """The synapses that all lanes would visit in a step in which everything fires."""
        return sum(p.weights for p in self.projections.values()) * self.samples * self.copies * self.lanes


def _estimate_nonzero(weights: Any) -> int:
    """From evenly spread entries, since counting all can take longer than a short run. Only the speed depends on it."""
    golden = np.arange(min(weights.size, _SAMPLED_WEIGHTS)) * 0.6180339887498949 % 1
    return round(weights.size * np.mean(weights.flat[(golden * weights.size).astype(np.int64)] != 0))


def _cores(request: Request) -> int:
    """The CPU's cores, or a GPU's multiprocessors."""
    if request.platform == "cpu":
        return parallel.free_cores()
    return _EMULATED_CORES if request.emulated else getattr(jax.local_devices()[0], "core_count", 1)


def describe(
    setup: Setup, carry: Carry, steps: int, request: Request, copies: int = 1, shared: Collection[str] = ()
) -> Job:
    """The job of a prepared run. `shared` names the populations and inputs that all `copies` have in common."""
    program, feeds, watch = setup.programs[0], setup.feeds[0], setup.watch
    sizes = {name: p.size for name, p in program.populations.items()} | {n: f.channels for n, f in feeds.items()}
    shared = {*shared, *(name for name, feed in feeds.items() if feed.batch != carry.divergence.shape)}
    in_full = [*watch.means, *(path for path, neurons in watch.traces.items() if neurons is None)]
    watched = {owner_of(path) for path in in_full if field_of(path) != "spikes"}
    # The active set follows one network, so it leaves alone the populations that a chip has replaced.
    watched |= {
        name for name, p in setup.programs[-1].populations.items() if p.structure != program.populations[name].structure
    }
    spiking, samples = set(program.spiking), carry.divergence.size

    def population(name: str, period: int | None) -> PopulationFacts:
        operands, only_spikes = len(program.populations[name].operands), name in spiking and name not in watched
        return PopulationFacts(sizes[name], operands, period, name in shared, only_spikes)

    def projection(name: str, link: Link) -> ProjectionFacts:
        links = [each.links[name] for each in setup.programs]  # a chip's may differ from the float network's
        arrays = jax.tree.leaves([each.weights for each in links])
        weights = max(math.prod(np.shape(x)[-link.wiring.weight_rank :]) for x in arrays)
        plain = link.wiring.kind == "matrix" and len(link.delays) == 1
        countable = plain and all(isinstance(x, np.ndarray | np.generic) for x in arrays)
        own = jax.tree.leaves(link.weights)  # the first lane's are the finest: the others are zero wherever those are
        nonzero = max(map(_estimate_nonzero, own)) if countable else weights
        real = feeds[link.source].kind is None if link.source in feeds else link.source not in spiking
        kinds = {each.wiring.kind for each in links}
        # A chip may hold a matrix as edges, or the reverse. What runs edges by events can do so for a matrix too.
        kind = link.wiring.kind if len(kinds) == 1 else "edges" if kinds == {"matrix", "edges"} else None
        delays, swept = tuple(sorted({d for each in links for d in each.delays})), any(each.swept for each in links)
        layout = kind, links[-1].wiring.route, delays, sizes[link.source], weights, nonzero
        return ProjectionFacts(link.source, link.target, *layout, swept, real, link.source in shared)

    host_bytes = sum(feed.bytes_per_step for lane in setup.feeds for feed in lane.values())
    buffer_bytes = 0
    for feed in feeds.values():
        each = _DRAW_BYTES if isinstance(feed.source, Poisson) else 8 if feed.kind is None else feed.kind.itemsize
        buffer_bytes += feed.channels * each * samples * copies
    for path, neurons in watch.traces.items():
        spikes = program.arithmetic.dtype_of_spikes(program.populations[owner_of(path)].count_dtype)
        each = (spikes.itemsize if field_of(path) == "spikes" else 8) * samples * copies
        host_bytes += each * (sizes[owner_of(path)] if neurons is None else len(neurons))
        buffer_bytes += each * sizes[owner_of(path)]  # such a kernel records whole populations
    return Job(
        request,
        _cores(request),
        memory.device_bytes(),
        steps,
        samples,
        copies,
        lanes=len(setup.programs),
        channels=sum(feed.channels for feed in feeds.values()),
        populations={name: population(name, group.period) for group in program.groups for name in group.populations},
        projections={name: projection(name, link) for name, link in program.links.items()},
        state_bytes=sum(math.prod(np.shape(x)) * x.dtype.itemsize for x in jax.tree.leaves(carry)),
        host_bytes=max(1, host_bytes),
        buffer_bytes=max(1, buffer_bytes),
        uneven=watch.lengths is not None,
    )
