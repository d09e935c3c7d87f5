"""The plan of a run: what executes each part of it, in how many steps at a time, and why.

`make_plan` is a pure function of a job's facts. Every threshold that chooses between ways of running is here, and
none of them changes a fixed-point result. They were measured on CPUs. Those for a GPU come from counting the launches
of compiled programs, and have not been timed.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxsnn._util import memory
from jaxsnn.backends.job import Job, PopulationFacts, ProjectionFacts
from jaxsnn.network.schedule import block_length

# When a kernel repays compiling it, which takes about as long as XLA's compilation.
LONG_RUN = 2**18  # neuron-steps
OPERANDS_PER_STEP = 6  # a neuron with more, such as a Poisson table, counts as several here and in SMALLEST_BLOCK
LONG_DELIVERY = 2**19  # synapses that XLA would visit
CONVOLUTION_FAN_IN = 9  # at least so many are taken to reach each target of a convolution
ASSUMED_STEPS = 64  # a shorter traced run is taken to be one turn of the caller's own loop
SHORTEST_TRACED_RUN = 16  # steps; below it, only deliveries get kernels, and only without a derivative

# One kernel for the whole network.
LONGEST_DELAY, LONGEST_DELAY_BY_NAME = 8, 64  # it moves a source's whole past at every step
CACHED_WEIGHTS = 2**15  # within a core's cache, adding a row per spike never loses much to a matrix product
FEW_WEIGHTS = 2**11  # cost little even if every source is active
CHANNELS_PER_TARGET = 4  # beyond this, an input that all copies share costs more than the neurons that it drives
INLINED_ARRAYS = 192  # in a kernel with more, each stage is a function of its own, which is far quicker to compile
LONGEST_SUM = 2048  # steps of one call: it adds them one by one, and a float32 total would drift
TRACED_BUFFERS, HOST_BUFFERS = 2**26, 2**24  # bytes of inputs and recordings in one call
BUFFERS_PER_STATE = 3  # or so many times a large state, since each call copies that

# Kernels for parts of the network.
# A matrix with fewer non-zeros than one in so many is run as its edges. A batch gains more from its blocks.
WEIGHTS_PER_EDGE, WEIGHTS_PER_EDGE_IN_A_BATCH = 16, 64
BLOCKED_ROWS = 8  # steps × samples of one call that repay copying a large matrix into the cache, block by block
SMALLEST_BLOCK = 2**11  # neuron-steps of a population that repay a call
BYTES_PER_THREAD = 2**20  # that a thread must pass over to repay waking it
WEIGHTS_PER_VISIT = 128  # for that, a step is taken to visit one weight in so many

# The active set.
SMALLEST_ACTIVE_SET = 2048  # neurons; its sizes are powers of two, since each compiles anew
LEAST_SAVING = 4  # it must be so many times smaller than the population, to pay for its replays
LONG_SLEEP = 2**25  # neuron-steps; a shorter run would not repay compiling for it
REBUILD_WORK = 2**19  # neuron-steps that take as long as building it anew
LONGEST_REPLAY = 256  # steps

# Chunks, segments and tiles.
LONGEST_CHUNK = 128
CACHED_VALUES = 2**17  # neuron-steps of a chunk that stay in a CPU's cache
STORED_VALUES = 2**26  # of a chunk or a segment on a CPU, where only memory and the progress bar limit them
KEPT_VALUES, KEPT_STEPS = 2**22, 256  # backpropagation keeps so small a run whole; a vmap may yet multiply it
SECOND_PROGRAM = 2**30  # neuron-steps that repay compiling a last, shorter chunk for kernels
SEGMENT_BYTES = 2**24  # of inputs and recordings
SEGMENT_SYNAPSES = 2**30  # take about a second if all of them carry spikes, and Ctrl-C waits for a segment
SEGMENT_SECONDS = 0.25  # what later segments aim for, once the first has been timed
TILE_VALUES = 10_000  # neurons of a tile, which fill a core's cache

# One program for many fixed-point formats, whose words are all as wide as the widest.
MANY_FORMATS = 3
OWN_PROGRAM = 2**29  # neuron-steps in one format that repay compiling for it alone

# XLA on a GPU.
UNROLLED_STEPS = 8  # to a turn of a loop, whose own launches they share
DEVICE_BYTES_PER_VALUE = 256  # of its memory, for each neuron-step of a chunk; backpropagation needs tens of them

# Kernels on a GPU.
PROVEN_ON_A_CARD: frozenset[str] = frozenset()  # of "batch", "graph" and "training"; "auto" takes no other kind
LARGEST_BLOCK = 512  # threads, each of which may then have 128 registers
GRAPH_NEURONS = 4096  # of a population that can keep more than one multiprocessor busy
CREWS_PER_CORE = 32  # as many blocks as a multiprocessor holds at once
CREWS_MEMORY = 1 / 16  # of the device's
DEVICE_BUFFERS = 1 / 64  # of the device's memory, for the inputs and recordings of one call

# The keys of `Job.obstacles`, beside the names of populations and projections. No name is empty.
ALL_KERNELS, ONE_KERNEL = "", "\0one kernel"


class Crews(NamedTuple):
    """How a GPU's threads are arranged. A crew takes one sample through all steps."""

    block: int  # threads
    blocks: int  # of one crew; if there are several, the crew is the whole grid
    most: int  # crews of one launch
    memory: int  # bytes that all of them may use for tapes and for their own sums of gradients


@dataclass(frozen=True)
class Plan:
    """How a run is executed. Printing it gives the reasons.

    Attributes:
        backend: "kernel" if any part runs in a kernel, else "xla".
        one_kernel: Whether a single kernel takes the whole network through each chunk.
        populations: Those that kernels step.
        events: The projections that are delivered only from the sources that fire.
        as_edges: Those among them that are matrices of mostly zeros, and are run as their edges.
        sleeping: The populations that are stepped only where activity has reached, for as long as that pays.
        chunk: The steps that are scheduled together.
        checkpoint: The steps between the states that one kernel keeps for backpropagation.
        segment: Outside transformations, the fewest and the most steps between returns to Python.
        cores: Those of the CPU that each kernel may use, or the GPU's multiprocessors.
        crews: On a GPU, how a kernel's threads are arranged.
        reasons: By topic, what was chosen and why.
        refusal: Why the back end that was asked for by name can't be used, or None.
    """

    backend: str
    one_kernel: bool
    populations: tuple[str, ...]
    events: tuple[str, ...]
    as_edges: tuple[str, ...]
    sleeping: tuple[str, ...]
    chunk: int
    checkpoint: int
    segment: tuple[int, int]
    cores: int
    crews: Crews | None
    reasons: Mapping[str, str] = field(repr=False)
    refusal: str | None

    def __str__(self) -> str:
        width = max(map(len, self.reasons)) + 2
        lines = [f"  {topic:<{width}}{reason}" for topic, reason in self.reasons.items()]
        return "\n".join([self.refusal or f"Back end: {self.backend}", *lines])


def make_plan(job: Job) -> Plan:
    """The plan for a job. It looks at nothing else, and builds nothing."""
    reasons: dict[str, str] = {}
    populations, events, as_edges, sleeping, one_kernel = [], [], [], [], False
    if no_kernels := why_no_kernels(job):
        reasons["kernels"] = f"none: {no_kernels}"
    elif job.platform == "gpu":
        no_kernels = _why_no_gpu_kernel(job)
        if one_kernel := no_kernels is None:
            populations, events, crews = list(job.populations), list(job.projections), _crews(job)
            threads = f"{crews.blocks} × {crews.block} threads take each sample through a whole chunk in one launch"
            threads += ", emulated on the CPU" * job.request.emulated
        reasons["kernels"] = f"none: {no_kernels}" if no_kernels else f"one, of the kind {_gpu_kind(job)!r}: {threads}"
    else:
        as_edges = [name for name, p in job.projections.items() if _is_mostly_zeros(job, p)]
        why_not = _why_not_one_kernel(job, as_edges)
        one_kernel = why_not is None
        reasons["one kernel"] = f"no: {why_not}" if why_not else "yes: each sample's state stays in a core's cache"
        for name in job.populations:
            why = None if one_kernel else _why_not_stepped_by_kernel(job, name)
            populations += [] if why else [name]
            reasons[f"population {name!r}"] = f"XLA: {why}" if why else "kernel"
            if _may_sleep(job, name):
                sleeping.append(name)
                reasons[f"population {name!r}"] += "; at first only the neurons that activity has reached"
        for name, p in job.projections.items():
            why = None if one_kernel or name in as_edges else job.obstacles.get(name) or _why_not_by_events(job, p)
            events += [] if why else [name]
            how = "kernel, by events" + ", as the edges of a matrix of mostly zeros" * (name in as_edges)
            reasons[f"projection {name!r}"] = f"XLA, every synapse: {why}" if why else how
        # In training, XLA steps the neurons between the kernels of convolutions.
        served = job.differentiated and any(job.projections[name].kind == "convolution" for name in events)
        left = [name for name in job.populations if name not in populations]
        if job.request.backend == "kernel" and left and not served:
            no_kernels = why_not if job.differentiated else f"population {left[0]!r}: {job.obstacles[left[0]]}"
    checkpoint = min(job.steps, job.request.chunk or (_between_checkpoints(job.steps) + 1 if job.differentiated else 4))
    chunk = _one_kernel_chunk(job, checkpoint) if one_kernel else _chunk(job, bool(populations))
    reasons["chunk"] = f"{chunk:,} of the {job.steps:,} steps at a time"
    longest = min(job.steps, _stored_values(job.platform, job.memory) // job.width, SEGMENT_BYTES // job.host_bytes)
    longest = min(longest, LONGEST_REPLAY) if job.active_set else longest
    refused = job.request.backend == "kernel" and no_kernels
    named = "emulated" if job.request.emulated else "kernel"
    return Plan(
        "kernel" if populations or events else "xla",
        one_kernel,
        tuple(populations),
        tuple(events),
        tuple(as_edges),
        tuple(sleeping),
        chunk=chunk,
        checkpoint=checkpoint,
        segment=(min(longest, SEGMENT_SYNAPSES // (1 + job.synapses)), longest),
        cores=job.cores,
        crews=_crews(job) if one_kernel and job.platform == "gpu" else None,
        reasons=reasons,
        refusal=f"backend={named!r} can't run this, since {no_kernels}; use 'auto' or 'xla'" if refused else None,
    )


def tile_limit(neurons: int, platform: str, samples: int = 1, weights: int = 0, *, for_gradients: bool = False) -> int:
    """How many copies of a network to run at once, each with `samples` samples and so many `weights` of its own."""
    values = neurons * samples
    if platform != "cpu":
        return max(1, _stored_values(platform, memory.device_bytes()) // (16 * values + weights))
    # Enough to fill the cache, and to keep a large matrix product busy if memory allows.
    wanted = max(TILE_VALUES // values, (32 if for_gradients else 128) // samples)
    return max(1, min(wanted, KEPT_VALUES // (8 * values + weights)))


def why_no_kernels(job: Job) -> str | None:
    """What rules out every kernel, however long the run is and whatever a vmap makes of it."""
    if job.request.backend == "xla":
        return "the XLA back end was asked for"
    if job.platform not in ("cpu", "gpu"):
        return f"there are none for a {job.platform.upper()}"
    if job.platform == "gpu" and job.request.backend == "auto" and not PROVEN_ON_A_CARD:
        return "no GPU kernel has been checked on a card yet, so they run only with backend='kernel'"
    return job.obstacles.get(ALL_KERNELS)


def _gpu_kind(job: Job) -> str:
    return "training" if job.differentiated else "graph" if _crews(job).blocks > 1 else "batch"


def _crews(job: Job) -> Crews:
    largest, memory = max(p.size for p in job.populations.values()), int(job.memory * CREWS_MEMORY)
    if largest > GRAPH_NEURONS and job.samples * job.copies < job.cores:
        return Crews(LARGEST_BLOCK, job.cores, 1, memory)
    return Crews(min(LARGEST_BLOCK, -(-largest // 32) * 32), 1, CREWS_PER_CORE * job.cores, memory)


def _why_no_gpu_kernel(job: Job) -> str | None:
    if job.request.backend == "auto" and (kind := _gpu_kind(job)) not in PROVEN_ON_A_CARD:
        return f"the kind {kind!r} has not been checked on a card yet, so it runs only with backend='kernel'"
    return _why_not_one_kernel(job, [])


def _stored_values(platform: str, device_bytes: int) -> int:
    return STORED_VALUES if platform == "cpu" else device_bytes // DEVICE_BYTES_PER_VALUE


def _effort(population: PopulationFacts) -> int:
    """About how many steps of a plain LIF neuron one of its steps costs."""
    return max(1, population.operands // OPERANDS_PER_STEP)


def _why_short(job: Job) -> str | None:
    if job.request.backend == "kernel" or job.active_set:
        return None
    if job.traced and job.steps < SHORTEST_TRACED_RUN:
        return f"a traced run of under {SHORTEST_TRACED_RUN} steps gains too little"
    least = LONG_RUN // max(map(_effort, job.populations.values()))
    if (work := job.steps * job.width) < least:
        return f"{work:,} neuron-steps would not repay compiling; this network needs {least:,}"
    return None


def _why_not_one_kernel(job: Job, as_edges: list[str]) -> str | None:
    # Where nothing else could serve a request for kernels, only what is impossible counts, and not what is slow.
    forced = job.request.backend == "kernel" and (job.differentiated or job.platform == "gpu")
    if job.active_set:
        return "the active set changes as the run goes"
    if why := job.obstacles.get(ONE_KERNEL) or _why_short(job):
        return why
    for name, p in job.projections.items():
        if p.kind is None or not p.weights:
            return f"projection {name!r} has {'a product of its own' if p.weights else 'no synapse'}"
        if p.kind in ("plastic", "convolution"):
            return f"projection {name!r} is {'plastic' if p.kind == 'plastic' else 'a convolution'}"
        if p.swept:
            return f"each configuration has its own weights in projection {name!r}"
        if p.delays[-1] > (longest := LONGEST_DELAY_BY_NAME if forced else LONGEST_DELAY):
            return f"projection {name!r} has a delay of over {longest} steps"
        if not forced and name not in as_edges and (why := _why_slow_in_one_kernel(job, p)):
            return f"projection {name!r} {why}"
    if not forced and not job.differentiated and (shared := [name for name, p in job.populations.items() if p.shared]):
        return f"it would repeat population {shared[0]!r}, which all copies share"
    return None


def _why_slow_in_one_kernel(job: Job, p: ProjectionFacts) -> str | None:
    """One kernel delivers everything by events, and for each copy anew."""
    if p.route == "segment_sum":
        return "asks to visit every edge"
    if p.kind == "edges" or p.route == "events":
        return None
    # Backpropagation gains so much from one kernel that a large matrix is worth it, unless most sources are active.
    if p.weights > CACHED_WEIGHTS and (p.real or p.route == "matrix" or not job.differentiated):
        return f"is a matrix of over {CACHED_WEIGHTS:,} weights"
    if p.source not in job.populations and p.weights > FEW_WEIGHTS and not job.differentiated:
        if p.real:
            return "weights a real-valued input, which has no zeros to skip"
        if p.shared and p.sources > CHANNELS_PER_TARGET * job.populations[p.target].size:
            return "weights a wide input that all copies share"
    return None


def _why_not_stepped_by_kernel(job: Job, name: str) -> str | None:
    if job.differentiated:
        return "only one kernel for the whole network has a derivative"
    if why := job.obstacles.get(name) or _why_short(job):
        return why
    population = job.populations[name]
    block = min(job.steps, population.period or _chunk(job, True)) * population.size * job.samples * job.copies
    if block * _effort(population) < SMALLEST_BLOCK and job.request.backend != "kernel":
        return f"a call for {block:,} neuron-steps costs more than it saves"
    return None


def _why_not_by_events(job: Job, p: ProjectionFacts) -> str | None:
    if p.kind is None or not p.weights:
        return "it has a product of its own" if p.weights else "there is none"
    if p.kind == "plastic" and job.differentiated:
        return "its kernel has no derivative"
    if p.route not in ("auto", "events"):
        return "its route asks for that"
    if p.kind in ("matrix", "convolution") and p.route == "auto" and p.real:
        return "its source sends real values, which have no zeros to skip"
    if p.kind == "matrix" and p.route == "auto":
        if job.differentiated or p.weights <= CACHED_WEIGHTS:
            return f"a matrix product is quicker {'for gradients' if job.differentiated else 'at this size'}"
        return _why_short(job)
    if job.request.backend == "kernel" or job.active_set:
        return None
    if job.differentiated and job.steps < SHORTEST_TRACED_RUN and p.kind != "convolution":
        return _why_short(job)
    synapses = job.populations[p.target].size * CONVOLUTION_FAN_IN if p.kind == "convolution" else p.weights
    work = synapses * job.samples * job.copies * max(job.steps, ASSUMED_STEPS * job.traced)
    return f"{work:,} visits would not repay compiling" if work < LONG_DELIVERY else None


def _is_mostly_zeros(job: Job, p: ProjectionFacts) -> bool:
    large = p.kind == "matrix" and p.route != "events" and p.weights > CACHED_WEIGHTS and not p.swept
    spikes = p.source in job.populations and not p.real
    in_blocks = p.route == "auto" and job.samples * job.copies >= BLOCKED_ROWS
    sparse = p.nonzero * (WEIGHTS_PER_EDGE_IN_A_BATCH if in_blocks else WEIGHTS_PER_EDGE) <= p.weights
    return large and spikes and sparse and not _why_short(job)


def _may_sleep(job: Job, name: str) -> bool:
    """Whether a population is large and sparsely connected enough for the active set."""
    if job.traced or job.active_set or job.uneven or name in job.obstacles or job.steps * job.width < LONG_SLEEP:
        return False
    population, links = job.populations[name], [p for p in job.projections.values() if name in (p.source, p.target)]
    return (
        population.size >= LEAST_SAVING * SMALLEST_ACTIVE_SET
        and population.only_spikes
        and all(p.kind == "edges" and p.route != "segment_sum" for p in links)
        # The weight of a lone edge has the shape of a scale, and could not be told from it.
        and all(p.weights > 1 for p in links if p.source == name)
    )


def _between_checkpoints(steps: int) -> int:
    """Backpropagation keeps a state per checkpoint and every value between two: least for about √steps."""
    return math.isqrt(steps) // 2


def _one_kernel_chunk(job: Job, checkpoint: int) -> int:
    """As many steps as the buffers allow, to repay copying the state into the kernel and out."""
    if job.traced or (job.platform == "gpu" and not job.request.chunk):
        room = TRACED_BUFFERS if job.platform == "cpu" else int(job.memory * DEVICE_BUFFERS)
        longest = min(LONGEST_SUM, room // job.buffer_bytes)
        return job.steps if job.steps <= longest else checkpoint * max(1, longest // checkpoint)
    if job.request.chunk:
        return checkpoint
    room = max(HOST_BUFFERS, BUFFERS_PER_STATE * job.state_bytes) // job.buffer_bytes
    limits = room, STORED_VALUES // job.width, 2 * SEGMENT_SYNAPSES // (1 + job.synapses)
    longest = max(1, min(job.steps, LONGEST_CHUNK, *limits))
    return next((length for length in range(longest, longest // 2, -1) if job.steps % length == 0), longest)


def _chunk(job: Job, kernels: bool) -> int:
    """The caller's chunk length, or one that suits the cache and the delays, and divides the steps if it can."""
    steps, work = job.steps, job.steps * job.width
    if job.request.chunk is not None:
        return min(steps, job.request.chunk)
    if job.differentiated and steps <= KEPT_STEPS and work <= KEPT_VALUES:
        return steps
    periods = {p.period for p in job.populations.values() if p.period}
    fitting = (CACHED_VALUES if job.platform == "cpu" else _stored_values(job.platform, job.memory)) // job.width
    shortest = _between_checkpoints(steps) if job.differentiated else 4
    ideal = min(max(1, fitting, shortest, *periods), LONGEST_CHUNK, steps)

    def cost(length: int) -> float:
        exchanges = sum(math.log(min(period, ideal) / block_length(length, period)) for period in periods)
        second_program = 0.75 * (steps % length > 0 and not (kernels and work > SECOND_PROGRAM))
        return abs(math.log(length / ideal)) + exchanges + second_program

    return min(range(max(1, ideal // 2), min(2 * ideal, steps) + 1), key=cost)


def shares_program(formats: int, neuron_steps: float) -> bool:
    """Whether so many formats, with so much to run in each, should share one compiled program."""
    return formats >= MANY_FORMATS and neuron_steps < OWN_PROGRAM
