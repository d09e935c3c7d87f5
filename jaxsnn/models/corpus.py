"""The synthetic corpus of the rate sweep: three architectures of 60 LIF neurons."""

from typing import NamedTuple

import numpy as np

from jaxsnn._util import checks
from jaxsnn.models.lif import LIF
from jaxsnn.network.network import Network
from jaxsnn.network.poisson import Poisson
from jaxsnn.network.projection import Projection
from jaxsnn.network.projections import Dense, Sparse

ARCHITECTURES = ("feedforward", "recurrent", "excitatory_inhibitory")
DRIVES = ("constant", "poisson")
SEEDS = range(5)
STEPS = 5000


class Specimen(NamedTuple):
    net: Network
    inputs: Poisson | None

    def grid(self, points: int = 35) -> dict[tuple[str, ...], np.ndarray]:
        """`points` decays × `points` thresholds, each shared by all neurons."""
        ranges = {"decay": (0.5, 0.99), "threshold": (0.5, 2.0)}
        return {
            tuple(f"{name}.{field}" for name in self.net.populations): np.linspace(low, high, points)
            for field, (low, high) in ranges.items()
        }


def corpus_network(architecture: str, seed: int, drive: str = "constant", neurons: int = 60) -> Specimen:
    """One network of the rate sweep's corpus, in which "out" decides.

    Args:
        architecture: "feedforward", "recurrent" or "excitatory_inhibitory".
        seed: Of the weights and the drive.
        drive: "constant" is a bias, and "poisson" is input spikes with the same mean.
        neurons: How many in all. Other sizes keep the proportions and the mean fan-in.

    Returns:
        A named tuple of `net` and its `inputs`, a `Poisson` or None. Its `grid()` is the grid for `sweep`.
    """
    checks.one_of("architecture", architecture, ARCHITECTURES)
    checks.one_of("drive", drive, DRIVES)
    random = np.random.default_rng([ARCHITECTURES.index(architecture), seed])
    shares = {
        "feedforward": {"first": 25, "second": 25, "out": 10},
        "recurrent": {"hidden": 50, "out": 10},
        "excitatory_inhibitory": {"hidden": 50, "out": 10},
    }[architecture]
    sizes = {name: round(share * neurons / 60) for name, share in shares.items()}
    first = next(iter(sizes))

    def connect(source: str, target: str, mean: float, deviation: float, probability: float) -> np.ndarray:
        shape = sizes[source], sizes[target]
        connected = random.random(shape) < probability * 60 / neurons
        if source == target:
            np.fill_diagonal(connected, False)
        return random.normal(mean, deviation, shape) * connected

    driven = sizes[first]
    if architecture == "feedforward":
        weights = {pair: connect(*pair, 0.2, 0.3, 0.3) for pair in [("first", "second"), ("second", "out")]}
    elif architecture == "recurrent":
        loop = connect("hidden", "hidden", 0.0, 0.3, 0.2)
        weights = {("hidden", "hidden"): loop, ("hidden", "out"): connect("hidden", "out", 0.2, 0.3, 0.3)}
    else:
        # The first four fifths of "hidden" are excitatory. They alone are driven and read.
        driven = driven * 4 // 5
        excitatory = (np.arange(sizes[first]) < driven)[:, None]
        exciting, inhibiting = (abs(connect("hidden", "hidden", *normal, 0.2)) for normal in [(0.2, 0.1), (0.8, 0.4)])
        weights = {
            ("hidden", "hidden"): np.where(excitatory, exciting, -inhibiting),
            ("hidden", "out"): connect("hidden", "out", 0.2, 0.3, 0.3) * excitatory,
        }
    projections: dict[str, Projection] = {f"{s}_to_{t}": Dense(s, t, w, delay=1) for (s, t), w in weights.items()}
    populations = {name: LIF(size) for name, size in sizes.items()}
    levels = random.uniform(0.2, 1.0, driven)
    if drive == "constant":
        populations[first] = LIF(sizes[first], bias=np.pad(levels, (0, sizes[first] - driven)))
        return Specimen(Network(populations, projections), None)
    projections["drive"] = Sparse("input", first, np.arange(driven), np.arange(driven), 2 * levels)
    return Specimen(
        Network(populations, projections, {"input": driven}), Poisson(np.full(driven, 0.5), random.integers(2**32))
    )
