"""Compare two arithmetics over a grid of parameters."""

import functools
import math
from contextlib import ExitStack
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxsnn._util import checks, hosts, parallel
from jaxsnn._util.computations import Settings, is_computation
from jaxsnn._util.console import progress_bar
from jaxsnn._util.files import PathLike
from jaxsnn._util.locks import claim
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.intervals import Interval
from jaxsnn.arithmetic.names import resolve_fixed
from jaxsnn.arithmetic.watchers import REFERENCE
from jaxsnn.backends.job import check_request
from jaxsnn.backends.selection import tile_limit
from jaxsnn.drivers import host
from jaxsnn.engine import lanes
from jaxsnn.engine.encoding import encode
from jaxsnn.engine.feeds import check_inputs
from jaxsnn.io import version_1
from jaxsnn.network.network import Network, require_host
from jaxsnn.network.variables import decision_path
from jaxsnn.quant import identity
from jaxsnn.quant.agreement import Columns, measure
from jaxsnn.quant.certificate import CERTIFICATE_COLUMNS, measure_certificate
from jaxsnn.quant.comparison import lanes_for
from jaxsnn.quant.grids import Grid, GridSpec
from jaxsnn.quant.margins import measure_margins
from jaxsnn.quant.sweep_folder import SweepFolder

_PROBED_CONFIGURATIONS = 1024


def sweep(
    net: Network,
    inputs: Any,
    grid: GridSpec,
    arithmetic: str | Arithmetic = "Q16.16",
    *,
    decision: str | None = None,
    margins: bool = False,
    certify: bool = False,
    steps: int | None = None,
    folder: PathLike | None = None,
    tile: int | None = None,
    backend: str | None = None,
    chunk: int | None = None,
    progress: bool | str = True,
) -> pd.DataFrame:
    """`compare` for every combination of the grid's values: a row each, and per sample of a batch.

    Args:
        net: The network whose parameters the grid varies.
        inputs: As in `simulate`: [steps, channels] or [batch, steps, channels], `Events`, `Poisson`, a dict or None.
        grid: Values by path, such as {"hidden.decay": [0.8, 0.9]}. A tuple of paths moves them together.
            Where each value is an array, the table has its index.
        arithmetic: What to compare with float64. "float64" itself runs once, for its counts and decisions.
        decision: The population, or a variable such as "out.u", whose highest total is the decision.
        margins: Add the columns m_min, E_accum, R, one_minus_cv, count_conservation, fragile_share and
            count_deviation.
        certify: Add the columns certified, fraction_bits (NaN for none), failure_step and decision_certified.
        steps: How long to run, where the inputs don't tell.
        folder: Keeps each finished tile, so that the same call resumes an interrupted sweep. A folder that another
            sweep is using, or has filled, is refused.
        tile: How many configurations run at once, as one vectorised batch, on each core or device.
        backend: As in `simulate`.
        chunk: As in `simulate`.
        progress: Whether to show a progress bar, or its label.

    Returns:
        A table with a column for each of the grid's paths, `sample` for a batch, and the measures of `compare`.
        The grid's last axis changes fastest.
    """
    require_host("sweep", net, inputs)
    arithmetics = lanes_for(net, arithmetic, margins)
    interval = Interval(resolve_fixed(arithmetic)) if certify else None
    path = decision_path(net, decision)
    request = check_request(backend, chunk)
    points = Grid(net, grid)
    for each in arithmetics:
        points.check_fits(each)
    with REFERENCE.precision(), ExitStack() as stack:
        inputs = check_inputs(net, inputs, steps)
        samples = math.prod(inputs.batch)
        options = {
            "arithmetic": str(arithmetics[-1]),
            "decision": path,
            "margins": bool(margins),
            "certify": bool(certify),
        }
        settings = functools.cache(functools.partial(_describe, points, inputs, options))
        identity.recompile_edited_neurons(net)
        hosts.require_same("sweep", lambda: settings() | {"tile": tile, "folder": folder is not None})
        if tile is None:
            tile = parallel.spread_tile_size(points.size, tile_limit(net, samples, points.own_weights))
        tile = min(checks.whole_number("tile", tile, low=1), points.size)
        store, old = None, False
        tiles: dict[int, Columns] = {}
        if folder is not None:
            store = SweepFolder(folder)
            old_settings = functools.partial(version_1.sweep_settings, net, inputs, points.paths, **options)
            open_store = functools.partial(store.open, settings(), old_settings, tile, points.size)
            stack.enter_context(claim(folder))
            tile, tiles, old = hosts.from_first(open_store)
        label = progress if isinstance(progress, str) else "Sweeping"
        with progress_bar(label, points.size, bool(progress) and hosts.is_first()) as tick:

            def run_tile(first: int) -> Columns:
                count = min(tile, points.size - first)
                # A short last tile repeats its last configuration, so that all tiles compile once.
                stacked = points.network(np.minimum(first + np.arange(tile), points.size - 1))
                watch = lanes.Watch({}, () if path is None else (path,))
                share = jax.process_count() * count / inputs.steps / (2 if certify else 1)

                def run(*arithmetics: Arithmetic) -> tuple[lanes.Setup, lanes.Carry]:
                    nets = [encode(stacked, each) for each in arithmetics]
                    setup, start = lanes.prepare(nets, inputs, watch, stack=tile)
                    return setup, host.drive(setup, start, inputs.steps, request, lambda s: tick(share * s.steps))

                # The certificate goes first, since it may refuse the network.
                proof = measure_certificate(*run(interval), inputs.steps) if interval else {}
                setup, end = run(*arithmetics)
                found = measure(end, path, inputs.steps) | (measure_margins(setup, end) if margins else {})
                found |= {name: proof[name] for name in CERTIFICATE_COLUMNS if name in proof}
                return {name: x[:count].ravel() for name, x in found.items() if not isinstance(x, dict)}

            if store and old:
                check = tiles and any(map(is_computation, settings().values()))
                saved, rerun = (tiles[min(tiles)], run_tile(min(tiles))) if check else ({}, {})
                hosts.from_first(functools.partial(store.upgrade, settings(), tile, saved, rerun))
            tick(sum(min(tile, points.size - first) for first in tiles))
            missing = [first for first in range(0, points.size, tile) if first not in tiles]
            for first, done in zip(missing, parallel.spread_tiles(run_tile, missing), strict=True):
                tiles[first] = done
                if store and hosts.is_first():
                    store.save(first, done)
    columns = {name: np.repeat(column, samples) for name, column in points.columns().items()}
    if inputs.batch:
        columns["sample"] = np.tile(np.arange(samples), points.size)
    return pd.DataFrame(columns | {name: np.concatenate([tiles[i][name] for i in sorted(tiles)]) for name in tiles[0]})


def _describe(points: Grid, inputs: Any, options: dict[str, Any]) -> Settings:
    # A prime stride visits every configuration of a small grid, and spreads over all axes of a large one.
    some = np.arange(min(points.size, _PROBED_CONFIGURATIONS)) * (2**31 - 1) % points.size
    settings = identity.describe_call(points.net, inputs, grid=list(points.paths.items()), **options)
    return settings | identity.describe_swept_operands(points.network(some))
