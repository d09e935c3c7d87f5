"""Running a batch in tiles, on every core and device, and measuring each tile as it ends."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxsnn._util import hosts, parallel
from jaxsnn._util.console import progress_bar
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.watchers import REFERENCE
from jaxsnn.backends.job import Request
from jaxsnn.backends.selection import tile_limit
from jaxsnn.drivers import host
from jaxsnn.drivers.simulation import check_lengths
from jaxsnn.engine import lanes
from jaxsnn.engine.encoding import encode
from jaxsnn.engine.feeds import Inputs
from jaxsnn.network.network import Network
from jaxsnn.quant import identity

Measure = Callable[[lanes.Setup, lanes.Carry, Any], dict[str, Any]]  # also takes each sample's steps


def run_batch(
    net: Network,
    inputs: Inputs,
    arithmetics: Sequence[Arithmetic],
    measure: Measure,
    request: Request,
    *,
    mean: str | None = None,
    lengths: Any = None,
    label: str | None = None,
) -> dict[str, Any]:
    """What `measure` finds in a lane per arithmetic: arrays over the batch, or plain numbers for one sample."""
    with REFERENCE.precision():
        lengths = check_lengths(lengths, inputs)
        identity.recompile_edited_neurons(net)
        options = {"arithmetics": arithmetics, "decision": mean, "lengths": lengths}
        hosts.require_same(measure.__name__, lambda: identity.describe_call(net, inputs, **options))
        nets = [encode(net, each) for each in arithmetics]
        samples = inputs.batch[0] if inputs.batch else 1
        size = parallel.spread_tile_size(samples, tile_limit(net))
        with progress_bar(label or "", samples * inputs.steps, label is not None) as tick:

            def run_tile(first: int) -> dict[str, Any]:
                tile = slice(first, first + size)
                own = None if lengths is None else lengths[tile] if inputs.batch else lengths
                watch = lanes.Watch({}, () if mean is None else (mean,), own)
                try:
                    setup, start = lanes.prepare(nets, inputs[tile] if inputs.batch else inputs, watch)
                except ValueError as error:
                    raise ValueError(f"{error} (counting samples from {first})") if first else error from None
                count = start.divergence.size
                end = host.drive(setup, start, inputs.steps, request, lambda done: tick(done.steps * count))
                return measure(setup, end, inputs.steps if own is None else own)

            tiles = list(parallel.spread_tiles(run_tile, range(0, samples, size)))
    if inputs.batch:
        return jax.tree.map(lambda *parts: np.concatenate(parts), *tiles)
    return jax.tree.map(lambda x: x if x.ndim else x.item(), tiles[0])
