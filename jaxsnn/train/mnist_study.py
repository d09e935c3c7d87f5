"""The convergence study's protocol for training COBA and PING on MNIST."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import optax
from sklearn.model_selection import train_test_split

from jaxsnn._util.files import PathLike
from jaxsnn.data.mnist import load_mnist
from jaxsnn.io.saved_network import load
from jaxsnn.models.coba_ping import ARITHMETIC, DT_MS, LOGITS, STEPS, coba_ping_network
from jaxsnn.network.events import Events
from jaxsnn.network.network import Network
from jaxsnn.train.dataset import Dataset
from jaxsnn.train.objective import Objective, RatePenalty
from jaxsnn.train.trainer import Trainer

PEAK_RATE_HZ = 25.0
ENCODINGS = 3
PENALTY_STRENGTH = 0.041
NETWORK_FILE = "network.snn"
_SPLIT_SEED = 42


class Protocol(NamedTuple):
    """The sizes of a run. The defaults are the study's."""

    excitatory: int = 1024
    inhibitory: int = 256
    steps: int = STEPS
    pool: int = 7000
    held_out: int = 700
    batch_size: int = 256
    epochs: int = 50

    def network(self, model: str, seed: int) -> Network:
        return coba_ping_network(model, seed, self.excitatory, self.inhibitory)

    def split(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the training and the validation images, which are the same for every seed."""
        pool = np.random.RandomState(_SPLIT_SEED).choice(len(labels), self.pool, replace=False)
        return tuple(train_test_split(pool, test_size=self.held_out, stratify=labels[pool], random_state=_SPLIT_SEED))

    def datasets(self, data: PathLike | None = None) -> tuple[Dataset, Dataset]:
        """Training images, encoded afresh each time, and three fixed encodings of the validation images in turn."""
        images, labels = load_mnist("train", data)
        training, validation = self.split(labels)
        validation = np.tile(validation, ENCODINGS)
        return (
            Dataset(lambda indices, seed: self.encode(images[training[indices]], seed), labels[training]),
            Dataset(self.encode(images[validation], _SPLIT_SEED), labels[validation]),
        )

    def encode(self, images: np.ndarray, seed: int) -> Events:
        return Events.poisson(images / 255 * (PEAK_RATE_HZ * DT_MS / 1000), self.steps, seed)


STUDY = Protocol()
QUICK = Protocol(excitatory=64, inhibitory=16, steps=500, pool=140, held_out=20, batch_size=32, epochs=2)


def study_trainer(net: Network, rate_ceiling_hz: float | None = None) -> Trainer:
    """The study's optimiser, constraints and readout.

    Args:
        net: From `coba_ping_network`.
        rate_ceiling_hz: Penalise a mean rate of the E cells above this.

    Returns:
        A `Trainer` of the input and readout weights.
    """
    penalty = None if rate_ceiling_hz is None else RatePenalty("e", rate_ceiling_hz, PENALTY_STRENGTH)
    return Trainer(
        net,
        Objective(LOGITS, ARITHMETIC, penalty=penalty, dt_ms=DT_MS),
        optax.chain(optax.clip_by_global_norm(1.0), optax.adam(4e-4)),
        trainable=["in.weights", "read.weights"],
        constraints={"*.weights": "nonnegative"},
    )


def load_trained(path: PathLike, data: PathLike | None = None) -> tuple[Network, Dataset]:
    """Open a trained network, with the validation set that its history was measured on.

    Args:
        path: A seed's folder, or the network's file.
        data: Where MNIST is, as in `load_mnist`.

    Returns:
        The `Network` and the `Dataset`.
    """
    net = load(Path(path) / NETWORK_FILE if Path(path).is_dir() else path)
    protocol = QUICK if net.sizes.get("e") == QUICK.excitatory else STUDY
    return net, protocol.datasets(data)[1]
