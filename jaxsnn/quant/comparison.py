"""Compare one network's runs in two arithmetics."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxsnn import parallel
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.floats import Float
from jaxsnn.arithmetic.names import resolve
from jaxsnn.console import progress_bar
from jaxsnn.engine import host, lanes
from jaxsnn.engine.chunks import tile_limit
from jaxsnn.engine.encoding import encode
from jaxsnn.engine.feeds import check_inputs
from jaxsnn.engine.network import Network
from jaxsnn.engine.simulation import check_lengths, overflows_of
from jaxsnn.pytree import is_traced, on_host
from jaxsnn.quant.agreement import Report, decision_path, measure

REFERENCE = Float("float64", surrogate=None)


def compare(
    net: Network,
    inputs: Any = None,
    arithmetic: str | Arithmetic = "Q16.16",
    *,
    decision: str | None = None,
    steps: int | None = None,
    lengths: Any = None,
    chunk: int | None = None,
    progress: bool = False,
) -> Report:
    """Run `net` in float64 and in `arithmetic`, side by side, in memory that does not grow with the steps.

    `decision` is a population, whose output decides, or a variable such as "out.u". The other
    arguments are those of `simulate`. A batch is spread over the cores and devices.
    """
    require_host("compare", net, inputs)
    arithmetics = lanes_for(arithmetic)
    path = decision_path(net, decision)
    with REFERENCE.precision():
        inputs = check_inputs(net, inputs, steps)
        lengths = check_lengths(lengths, inputs)
        nets = [encode(net, each) for each in arithmetics]
        samples = inputs.batch[0] if inputs.batch else 1
        size = parallel.tile_size(samples, tile_limit(net))
        with progress_bar("Comparing", samples * inputs.steps, progress) as tick:

            def run_tile(first: int) -> dict[str, Any]:
                tile = slice(first, first + size)
                own = None if lengths is None else lengths[tile] if inputs.batch else lengths
                watch = lanes.Watch({}, () if path is None else (path,), own)
                setup, start = lanes.prepare(nets, inputs[tile] if inputs.batch else inputs, watch)
                count = start.divergence.size
                end = host.drive(setup, start, inputs.steps, chunk, on_segment=lambda done: tick(done.steps * count))
                return measure(end, path, inputs.steps if own is None else own) | {
                    "overflows_in": overflows_of(end.lanes[-1].state),
                    "counts": end.lanes[-1].counts,
                    "reference_counts": end.lanes[0].counts,
                }

            tiles = list(parallel.map_tiles(run_tile, range(0, samples, size)))
    if inputs.batch:
        found = jax.tree.map(lambda *parts: np.concatenate(parts), *tiles)
    else:
        found = jax.tree.map(lambda x: x if x.ndim else x.item(), tiles[0])
    return Report(**{field.name: found.get(field.name) for field in dataclasses.fields(Report)})


def lanes_for(arithmetic: str | Arithmetic) -> tuple[Arithmetic, ...]:
    """The reference, then `arithmetic`. float64 runs only once."""
    other = resolve(arithmetic).without_gradients()
    return (REFERENCE,) if other == REFERENCE else (REFERENCE, other)


def require_host(function: str, net: Network, inputs: Any) -> None:
    if not isinstance(net, Network):
        raise ValueError(f"expected an snn.Network; got {type(net).__name__}")
    if not on_host() or is_traced((net, inputs)):
        raise ValueError(f"{function} is a host function; inside jit, vmap or grad, use snn.simulate")
