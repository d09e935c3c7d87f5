"""Run many configurations, and gather a table of what each gave."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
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
from jaxsnn.arithmetic.watchers import REFERENCE
from jaxsnn.backends.job import check_request
from jaxsnn.backends.plan import shares_program
from jaxsnn.backends.selection import tile_limit
from jaxsnn.drivers.recording import Record
from jaxsnn.io import version_1
from jaxsnn.network.network import Network
from jaxsnn.network.variables import decision_path
from jaxsnn.quant import identity
from jaxsnn.quant.agreement import Columns
from jaxsnn.quant.configurations import Configurations, Tile
from jaxsnn.quant.grids import GridSpec, stack_network
from jaxsnn.quant.own_measure import Measure, own_measures
from jaxsnn.quant.sweep_columns import TileRunner, rate_columns
from jaxsnn.quant.sweep_folder import SweepFolder

_PROBED_CONFIGURATIONS = 1024


def sweep(
    net: Network | Sequence[Network] | Mapping[Any, Network] | None,
    inputs: Any = None,
    grid: GridSpec = None,
    arithmetic: str | Arithmetic | Sequence[str | Arithmetic] = "Q16.16",
    *,
    seed: int | Sequence[int] | None = None,
    measure: Measure | None = None,
    record: str | Record | Iterable[str | Record] | None = None,
    mean: str | Iterable[str] = (),
    reference: bool = True,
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
    """`compare` for many configurations: a row each, and per sample of a batch.

    Args:
        net: The network, or a list of networks with the same populations to sweep over. A dict also labels them.
        inputs: As in `simulate`: [steps, channels] or [batch, steps, channels], `Events`, `Poisson`, a dict or None.
        grid: Lists of values by name, such as {"hidden.decay": [0.8, 0.9]}, for every combination of them. A tuple of
            names moves them together. Or a DataFrame or a list of dicts, with a row for each configuration. A name is
            a parameter's path, "input.probability" for a `Poisson` input, or "network", "inputs", "arithmetic",
            "rounding" or "seed", which replace those arguments. It may be empty if an argument is a list.
        arithmetic: What to compare with float64, or a list to sweep over. "float64" itself runs only once.
        seed: Of noise and stochastic rounding. A list is swept over, and each seed also re-seeds `Poisson` inputs.
        measure: Takes the `Run` of one configuration and sample, and returns numbers by name. Each becomes a column,
            with a "reference_" column for float64. It runs under vmap. The run has no state, and its traces are
            real values in every arithmetic.
        record: The traces that `measure` reads, as in `simulate`.
        mean: The means that `measure` reads, as in `simulate`.
        reference: False runs the arithmetic alone, and leaves out the columns that need float64.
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
        A table with a column for everything that varies, `sample` for a batch, the measures of `compare`, and each
        spiking population's `rate_<name>` in spikes per neuron and step. Arrays, inputs and networks are given by
        their index or label. The grid's last axis changes fastest, and the lists among the arguments slowest.

    Example:
        >>> net = snn.Network({"n": snn.LIF(1, decay=0.9)})
        >>> total = lambda run: {"total": run.counts["n"].sum()}
        >>> table = snn.sweep(net, None, {"n.bias": [0.11, 0.3]}, ["Q4.4", "Q8.8"], steps=100, measure=total)
        >>> table[["arithmetic", "n.bias", "total", "reference_total"]].values.tolist()
        [['Q4.4', 0.11, 0, 4], ['Q4.4', 0.3, 20, 25], ['Q8.8', 0.11, 3, 4], ['Q8.8', 0.3, 25, 25]]
    """
    if measure is None and (record or mean):
        raise ValueError("record= and mean= gather what a measure reads; pass measure= as well")
    with REFERENCE.precision():
        points = Configurations(net, inputs, grid, arithmetic, seed, steps)
        measures = [] if measure is None else own_measures(measure, points, record, mean)
        decisions = [decision_path(each, decision) for each in points.networks]
        formats, heard = len(points.arithmetics), points.inputs[0]
        neuron_steps = sum(points.networks[0].sizes.values()) * math.prod(heard.batch) * heard.steps * points.grid.size
        request = check_request(backend, chunk)._replace(any_format=shares_program(formats, neuron_steps / formats))
        runner = TileRunner(points, request, decisions, bool(reference), bool(margins), bool(certify), measures)
        return _table(points, *_run_tiles(runner, tile, folder, progress))


def _run_tiles(
    runner: TileRunner, size: int | None, folder: PathLike | None, progress: bool | str
) -> tuple[dict[int, Tile], dict[int, Columns]]:
    """The tiles and their columns, both by the tile's first configuration. Those that `folder` has are not run."""
    points, first = runner.points, runner.points.networks[0]
    settings = functools.cache(functools.partial(_describe, runner))
    for each in points.networks:
        identity.recompile_edited_neurons(each)
    hosts.require_same("sweep", lambda: settings() | {"tile": size, "folder": folder is not None})
    if size is None:
        limit = tile_limit(first, math.prod(points.inputs[0].batch), points.own_weights)
        size = points.tile_size(min([limit, *(own.tile_limit for own in runner.measures)]))
    size = min(checks.whole_number("tile", size, low=1), points.grid.size)
    with ExitStack() as stack:
        store, of_0_3 = None, False
        done: dict[int, Columns] = {}
        if folder is not None:
            store = SweepFolder(folder)
            open_store = functools.partial(store.open, settings(), functools.partial(_describe_as_0_3, runner), size)
            stack.enter_context(claim(folder))
            size, done, of_0_3 = hosts.from_first(open_store)
        tiles = points.tiles(size)
        if runner.measures:
            hosts.from_each(lambda: runner.measures[0].check_memory(max(each.width for each in tiles.values())))
        done = {number: done[number] for number in tiles if number in done}
        label = progress if isinstance(progress, str) else "Sweeping"
        tick = stack.enter_context(progress_bar(label, points.grid.size, bool(progress) and hosts.is_first()))

        def run_tile(number: int) -> Columns:
            return runner.columns(tiles[number], lambda count: tick(jax.process_count() * count))

        if store and of_0_3:
            has_own_code = done and any(map(is_computation, settings().values()))
            saved, rerun = (done[min(done)], run_tile(min(done))) if has_own_code else ({}, {})
            hosts.from_first(functools.partial(store.upgrade, settings(), size, saved, rerun))
        # Tiles that were saved before tables had rates are run again, for those columns alone.
        rates = rate_columns(first).keys()
        missing = [number for number in tiles if number not in done or not rates <= done[number].keys()]
        tick(points.grid.size - sum(len(tiles[number].numbers) for number in missing))
        for number, columns in zip(missing, parallel.spread_tiles(run_tile, missing), strict=True):
            if store and hosts.is_first():
                store.save(number, columns)
            done[number] = columns | done.get(number, {})
    return tiles, done


def _table(points: Configurations, tiles: dict[int, Tile], done: dict[int, Columns]) -> pd.DataFrame:
    samples = math.prod(points.inputs[0].batch)
    columns = {name: np.repeat(column, samples) for name, column in points.grid.columns().items()}
    if points.inputs[0].batch:
        columns["sample"] = np.tile(np.arange(samples), points.grid.size)
    order = np.argsort(np.concatenate([tile.numbers for tile in tiles.values()]))
    for name in done[0]:
        columns[name] = np.concatenate([done[number][name] for number in tiles]).reshape(-1, samples)[order].ravel()
    return pd.DataFrame(columns)


def _options(runner: TileRunner) -> dict[str, Any]:
    """The options that identify a sweep.

    Those that 0.3.0 did not have are left out unless they are in use, so that older folders still match.
    """
    points, own = runner.points, next(iter(runner.measures), None)
    options: dict[str, Any] = {
        "arithmetic": ", ".join(str(each) for by_rule in points.arithmetics for each in by_rule),
        "decision": runner.decisions[0],
        "margins": runner.margins,
        "certify": runner.certify,
    }
    options |= {} if runner.reference else {"reference": False}
    options |= {"seed": int(points.seed)} if points.seed else {}
    options |= {"record": own.watch.traces, "mean": own.watch.means} if own else {}
    # The folder knows a tile by its first configuration, which tells the others only for the same grouping.
    return options | ({"stacked inputs": points.stacks_inputs} if points.drawn else {})


def _describe(runner: TileRunner) -> Settings:
    points, grid = runner.points, runner.points.grid
    settings = identity.describe_call(
        points.networks[0], points.inputs[0], grid=list(grid.varied.items()), **_options(runner)
    )
    # A prime stride visits every configuration of a small grid, and spreads over all axes of a large one.
    some = grid.at(np.arange(min(grid.size, _PROBED_CONFIGURATIONS)) * (2**31 - 1) % grid.size, points.paths)
    settings |= identity.describe_swept_operands(stack_network(points.networks[0], some))
    for index, net in enumerate(points.networks[1:], 1):
        own = identity.describe_network(net) | identity.describe_swept_operands(stack_network(net, some))
        settings |= {f"{name} [{index}]": setting for name, setting in own.items()}
    for index, inputs in enumerate(points.inputs[1:], 1):
        settings[f"inputs [{index}]"] = identity.value_digest(inputs.sources)
    for index, measure in enumerate(dict.fromkeys(runner.measures)):
        settings[f"measure [{index}]" if index else "measure"] = measure.describe()
    return settings


def _describe_as_0_3(runner: TileRunner) -> Settings:
    points = runner.points
    return version_1.sweep_settings(points.networks[0], points.inputs[0], points.grid.varied, **_options(runner))
