"""The training loop: epochs, validation, history and checkpoints."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxsnn._util import checks, hosts
from jaxsnn._util.computations import Settings, differences, is_computation
from jaxsnn._util.console import progress_bar
from jaxsnn._util.files import PathLike, to_json
from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.floats import Float
from jaxsnn.io import version_1
from jaxsnn.network.network import Network
from jaxsnn.train import checkpoints, identity
from jaxsnn.train.dataset import Dataset
from jaxsnn.train.epochs import Tick, measure_epoch, train_epoch
from jaxsnn.train.history_columns import WEIGHT_NORM
from jaxsnn.train.selection import select
from jaxsnn.train.trainer import Params, Trainer, TrainState
from jaxsnn.train.tying import tied_by_channel
from jaxsnn.train.updates import ParallelUpdate

_NAMED_BY_SPLIT = ("accuracy", "loss", "penalty")


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A run, as far as it has got.

    Args:
        trainer: How it is trained, with the network that it started from.
        seed: What shuffles its samples.
        state: The train state after the last epoch.
        best_params: The trained parameters after the best epoch, by path.
        rows: The history, a dict per epoch.
    """

    trainer: Trainer
    seed: int
    state: TrainState
    best_params: Params
    rows: list[dict[str, float]]

    @property
    def epoch(self) -> int:
        """How many epochs are done."""
        return len(self.rows)

    @property
    def best_epoch(self) -> int:
        """The first epoch with the lowest validation loss; without one, the last epoch."""
        losses = [row.get("val_loss", np.nan) for row in self.rows]
        return self.epoch if np.isnan(losses).all() else int(np.nanargmin(losses)) + 1

    @property
    @checks.trusting()
    def net(self) -> Network:
        """The network after the last epoch."""
        return self.trainer.net.with_params(self.state.params)

    @property
    @checks.trusting()
    def best_net(self) -> Network:
        """The network after the best epoch."""
        return self.trainer.net.with_params(self.best_params)

    @property
    def history(self) -> pd.DataFrame:
        """A row of metrics per epoch."""
        return pd.DataFrame(self.rows)

    def __repr__(self) -> str:
        return f"Fit(seed={self.seed}, epoch={self.epoch}, best_epoch={self.best_epoch})"


def fit(
    trainer: Trainer,
    training: Dataset,
    validation: Dataset | None = None,
    *,
    epochs: int,
    batch_size: int = 64,
    seed: int = 0,
    folder: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    on_epoch: Callable[[Fit], None] | None = None,
    tile: int | None = None,
    progress: bool = False,
) -> Fit:
    """Train until `epochs` epochs are done, on every core, device and host.

    Args:
        trainer: The network, the objective and the optimiser.
        training: The samples to learn from.
        validation: The samples that are measured after each epoch.
        epochs: The total, counting those that `folder` already holds.
        batch_size: The samples per update.
        seed: Shuffles the samples and seeds the encoder.
        folder: Where each epoch's checkpoint goes. The same call carries on from it; another is refused.
        settings: More that identifies the run, as JSON values.
        on_epoch: Called after each epoch's checkpoint, on the first process only.
        tile: The most samples that a core or device takes at once. Fewer need less memory.
        progress: Whether to show a progress bar.

    Returns:
        The run, with its last and best networks and its history.

    Example:
        >>> import optax
        >>> net = snn.Network({"out": snn.Leaky(2)}, {"in": snn.Dense("input", "out", np.zeros((2, 2)))})
        >>> data = snn.train.Dataset(np.eye(2, dtype=bool)[:, None], [0, 1])
        >>> done = snn.train.fit(snn.train.Trainer(net, "out", optax.sgd(1.0)), data, epochs=1, batch_size=2)
        >>> done.net.params()["in.weights"].tolist()
        [[0.25, -0.25], [-0.25, 0.25]]
    """
    plan = _Plan(training, validation, epochs, batch_size, settings or {}, on_epoch, tile, progress)
    return plan.train([(trainer, seed, folder)])[0]


def fit_seeds(
    trainer: Trainer,
    nets: Mapping[int, Network],
    training: Dataset,
    validation: Dataset | None = None,
    *,
    epochs: int,
    batch_size: int = 64,
    folder: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    on_epoch: Callable[[Fit], None] | None = None,
    tile: int | None = None,
    progress: bool = False,
    together: bool | None = None,
) -> dict[int, Fit]:
    """`fit` for each seed's network.

    Args:
        trainer: The objective and the optimiser. Its own network is not trained.
        nets: The network to start from, by seed.
        training: The samples to learn from.
        validation: The samples that are measured after each epoch.
        epochs: The total for each seed, counting those that its folder already holds.
        batch_size: The samples per update.
        folder: Each seed's checkpoint goes in `folder`/seed-N.
        settings: More that identifies the runs, as JSON values.
        on_epoch: Called after each epoch of each seed, on the first process only.
        tile: The most samples that a core or device takes at once.
        progress: Whether to show a progress bar.
        together: Train all in one batch under `vmap`, which is the default for floats on an accelerator.

    Returns:
        The run of each seed.
    """
    if not nets:
        raise ValueError("nets is empty; expected a network for each seed")
    for seed, net in nets.items():
        select(net.params(), trainer.trainable, f"for the network of seed {seed}, trainable")
    if together is None:
        together = jax.default_backend() != "cpu" and isinstance(trainer.objective.arithmetic, Float)
    plan = _Plan(training, validation, epochs, batch_size, settings or {}, on_epoch, tile, progress)
    trainers = [evolve(trainer, net=net, tied=tied_by_channel(net, trainer.trainable)) for net in nets.values()]
    runs = [(own, seed, folder and seed_folder(folder, seed)) for seed, own in zip(nets, trainers, strict=True)]
    return dict(zip(nets, plan.train(runs, together), strict=True))


def seed_folder(folder: PathLike, seed: int) -> Path:
    return Path(folder) / f"seed-{seed}"


@dataclass
class _Plan:
    training: Dataset
    validation: Dataset | None
    epochs: int
    batch_size: int
    settings: Mapping[str, Any]
    on_epoch: Callable[[Fit], None] | None
    tile: int | None
    progress: bool

    def __post_init__(self) -> None:
        self.epochs = checks.whole_number("epochs", self.epochs, low=1)
        self.batch_size = checks.whole_number("batch_size", self.batch_size, low=1)
        self.folders: dict[int, tuple[PathLike, dict[str, Any]]] = {}

    def train(self, runs: Sequence[tuple[Trainer, int, PathLike | None]], together: bool = False) -> list[Fit]:
        for trainer, _, _ in runs:
            trainer.objective.check(trainer.net, self.training)
            if self.validation is not None:
                trainer.objective.check(trainer.net, self.validation)
        self.batch_size = min(self.batch_size, len(self.training))
        with runs[0][0].objective.arithmetic.precision(), ExitStack() as stack:
            for trainer, _, _ in runs:
                identity.recompile_edited(trainer)
            schedule = {"epochs": self.epochs, "tile": self.tile, "together": together}
            hosts.require_same("fit", lambda: schedule | {"seeds": [seed for _, seed, _ in runs]})
            fits = {seed: self._open(trainer, seed, folder, stack) for trainer, seed, folder in runs}
            work = sum(self.epochs - each.epoch for each in fits.values()) * len(self.training)
            tick = stack.enter_context(progress_bar("Training", work, self.progress and hosts.is_first()))
            while waiting := [each for each in fits.values() if each.epoch < self.epochs]:
                # Seeds that were stopped at different epochs catch up with each other first.
                waiting = waiting if together else waiting[:1]
                start, stop, *_ = sorted({each.epoch for each in waiting} | {self.epochs})
                group = [each for each in waiting if each.epoch == start]
                fits |= {each.seed: each for each in self._advance(group, stop, tick)}
        return list(fits.values())

    def _advance(self, group: list[Fit], stop: int, tick: Tick) -> list[Fit]:
        """Train runs that are at the same epoch, together, up to epoch `stop`."""
        update = ParallelUpdate([each.trainer for each in group], self.batch_size, self.tile)
        for epoch in range(group[0].epoch + 1, stop + 1):
            seeds = [(each.seed, epoch) for each in group]
            ends = train_epoch(update, [each.state for each in group], self.training, seeds, tick)
            group = [self._finish_epoch(each, *end) for each, end in zip(group, ends, strict=True)]
        return group

    def _open(self, trainer: Trainer, seed: int, folder: PathLike | None, stack: ExitStack) -> Fit:
        """A new run, or the one in `folder`."""
        seed = checks.whole_number("seed", seed, high=2**32 - 1)
        new = Fit(trainer, seed, state := trainer.init(), state.params, [])
        describe = functools.cache(functools.partial(self._describe, trainer, seed))
        hosts.require_same("fit", lambda: describe() | {"folder": folder is not None})
        if folder is None:
            return new
        if taken := sorted(describe().keys() & self.settings.keys()):
            raise ValueError(f"settings has {taken[0]!r}, which fit records itself; use another name")
        extra = json.loads(to_json(self.settings))
        settings = describe() | extra
        self.folders[seed] = folder, settings
        stack.enter_context(checkpoints.claim(folder))
        if (saved := checkpoints.find_checkpoint(folder)) is None:
            return new
        if saved.version == 1:
            old = version_1.training_settings(trainer, self.training, self.validation) | extra
            old |= {name: settings[name] for name in ("seed", "batch size", "optimizer")}
            # Format 1 has an optimiser's outputs without its program, as if another version had traced it.
            optimizer = settings["optimizer"] | {"outputs": saved.settings["optimizer"], "versions": None}
            checkpoints.refuse_other(folder, differences(saved.settings | {"optimizer": optimizer}, old))
        else:
            checkpoints.refuse_other(folder, differences(saved.settings, settings))
        if len(saved.history) > self.epochs:
            raise ValueError(f"{folder} holds {len(saved.history)} epochs; ask for that many or more")
        if jax.tree.structure(saved.state) != jax.tree.structure(checkpoints.pack_state(state)):  # type: ignore[operator]
            checkpoints.refuse_other(folder, ["optimizer"])
        run = Fit(trainer, seed, checkpoints.unpack_state(state, saved.state), saved.best, saved.history)
        if saved.version == 1 and any(is_computation(x) for name, x in describe().items() if name != "optimizer"):
            checkpoints.refuse_other(folder, self._changed_metrics(run))
        return run

    def _describe(self, trainer: Trainer, seed: int) -> Settings:
        settings = identity.describe_trainer(trainer, self.training)
        return {"seed": seed, "batch size": self.batch_size} | settings | self._data_digests

    @functools.cached_property
    def _data_digests(self) -> Settings:
        validation = self.validation and identity.data_digest(self.validation)
        return {"training data": identity.data_digest(self.training), "validation data": validation}

    def _changed_metrics(self, run: Fit) -> list[str]:
        """Format 1 knew a user's code by name alone, so an edit shows only if the last validation comes out anew."""
        if self.validation is None:
            return []
        measured = measure_epoch(run.net, run.trainer.objective, self.validation, self.batch_size)
        return [
            f"code that gives another val_{name}"
            for name in ("loss", "penalty")
            # The tolerance allows for the few spikes that another device's rounding moves.
            if not np.isclose(measured.get(name, 0), run.rows[-1].get(f"val_{name}", 0), rtol=0.02, equal_nan=True)
        ]

    def _finish_epoch(self, before: Fit, state: TrainState, metrics: Mapping[str, float]) -> Fit:
        run = replace(before, state=state)
        net, validated = run.net, self.validation is not None
        row: dict[str, float] = {"seed": run.seed, "epoch": run.epoch + 1}
        row |= {f"train_{name}": x for name, x in metrics.items() if name in _NAMED_BY_SPLIT or not validated}
        if self.validation is not None:
            measured = measure_epoch(net, run.trainer.objective, self.validation, self.batch_size)
            row |= {f"val_{name}" if name in _NAMED_BY_SPLIT else name: x for name, x in measured.items()}
        row["skipped_updates"] = int(state.skipped) - int(before.state.skipped)
        row |= {WEIGHT_NORM + name: float(np.linalg.norm(p.weights)) for name, p in sorted(net.projections.items())}
        run = replace(run, rows=[*run.rows, row])
        if run.best_epoch == run.epoch:
            run = replace(run, best_params=state.params)
        if run.seed in self.folders:
            folder, settings = self.folders[run.seed]
            saved = checkpoints.Checkpoint(settings, run.rows, checkpoints.pack_state(state), run.best_params)
            checkpoints.write_checkpoint(folder, saved)
        if self.on_epoch is not None and hosts.is_first():
            self.on_epoch(run)
        return run
