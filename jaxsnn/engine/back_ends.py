"""Choosing what runs a network on a CPU: one kernel, XLA with kernels for parts of the work, or XLA alone."""

import functools
from collections.abc import Collection

import jax
import numpy as np

from jaxsnn._util.pytree import evolve, is_traced
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.engine.chunks import values_per_step
from jaxsnn.engine.fused import Fused, fuse
from jaxsnn.engine.kernel_programs import with_kernels
from jaxsnn.engine.lanes import Progress, Setup
from jaxsnn.engine.program import Link, Program
from jaxsnn.network.wiring import Edges, Matrix

_LONGEST_DELAY = 8  # one kernel moves a source's whole past at every step
_CACHED_WEIGHTS = 2**15  # within a core's cache, adding a row per spike never loses much to a matrix product
LONG_RUN = 2**22  # neuron-steps; a shorter run gains more from XLA's compilation cache, which holds no kernels
_FEW_WEIGHTS = 2**11  # that cost little even if every source is active
_CHANNELS_PER_TARGET = 4  # beyond which an input costs more than the neurons that it drives
_WEIGHTS_PER_EDGE = 16  # of a matrix that is thin enough to be run as its edges


def without_derivative(
    setup: Setup, progress: Progress, steps: int, shared: Collection[str]
) -> tuple[Setup, Fused | None]:
    """The setup to run, and its one kernel if it has that.

    `shared` names the populations and inputs that are the same in all of a sweep's configurations or a vmap's copies.
    """
    if jax.default_backend() != "cpu":
        return setup, None
    if long := steps * values_per_step(setup, progress) >= LONG_RUN:
        setup = evolve(setup, programs=tuple(map(_without_zeros, setup.programs)))
    links = _links(setup)
    light = all((link.wiring.events or _is_small(link)) and not _gains_from_xla(link, setup, shared) for link in links)
    pays = _all_ask_for_events(links) or (long and light and setup.programs[0].populations.keys().isdisjoint(shared))
    if pays and _fit_one_kernel(links) and (kernel := fuse(setup, progress, differentiable=False)):
        return setup, kernel
    if long and setup.copies == 1:  # under vmap, these kernels would be called for one copy at a time
        setup = with_kernels_for_parts(setup)
    return setup, None


def with_kernels_for_parts(setup: Setup) -> Setup:
    return evolve(setup, programs=tuple(with_kernels(program, setup.cores) for program in setup.programs))


def for_derivatives(setup: Setup, progress: Progress) -> Fused | None:
    """The kernel for a traced run that may be differentiated, which a kernel does in float32."""
    (program,), links = setup.programs, _links(setup)
    floats = program.arithmetic.storage == "float32"
    able = jax.default_backend() == "cpu" and (floats or isinstance(program.arithmetic, Fixed))
    return fuse(setup, progress, floats) if able and _all_ask_for_events(links) and _fit_one_kernel(links) else None


def _links(setup: Setup) -> list[Link]:
    return [link for program in setup.programs for link in program.links.values()]


def _fit_one_kernel(links: list[Link]) -> bool:
    return not any(link.swept or len(link.delays) > 1 or link.delays[0] > _LONGEST_DELAY for link in links)


def _all_ask_for_events(links: list[Link]) -> bool:
    return bool(links) and all(isinstance(link.wiring, Matrix) and link.wiring.events for link in links)


def _is_small(link: Link) -> bool:
    return isinstance(link.wiring, Matrix) and max(map(np.size, jax.tree.leaves(link.weights))) <= _CACHED_WEIGHTS


def _gains_from_xla(link: Link, setup: Setup, shared: Collection[str]) -> bool:
    """Whether an input's product would weigh on a kernel, which repeats it for each copy and skips only zeros."""
    if link.wiring.events or (feed := setup.feeds[0].get(link.source)) is None:
        return False
    targets = setup.programs[0].populations[link.target].size
    return feed.channels * targets > _FEW_WEIGHTS and (
        feed.kind is None or (link.source in shared and feed.channels > _CHANNELS_PER_TARGET * targets)
    )


def _without_zeros(program: Program) -> Program:
    """Large matrices that carry a population's spikes and are mostly zeros become edges."""

    def thinned(link: Link) -> Link:
        is_product = isinstance(link.wiring, Matrix) and not link.wiring.events
        if not is_product or link.source not in program.spiking or link.swept or _is_small(link) or is_traced(link):
            return link
        matrices = [np.asarray(x) for x in jax.tree.leaves(link.weights) if np.size(x) > 1]
        present = functools.reduce(np.logical_or, (x != 0 for x in matrices))
        if np.count_nonzero(present) * _WEIGHTS_PER_EDGE > present.size:
            return link
        (sources, targets), places = present.shape, np.flatnonzero(present)
        wiring = Edges.with_room(places // targets, places % targets, sources, targets, link.wiring.fan_in)
        places = np.resize(places, len(wiring.post))
        weights = jax.tree.map(
            lambda x: x.ravel()[places] if np.size(x) > 1 else x.reshape(np.shape(x)[1:]), link.weights
        )
        return evolve(link, wiring=wiring, weights=weights)

    return evolve(program, links={name: thinned(link) for name, link in program.links.items()})
