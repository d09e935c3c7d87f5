"""The cortical microcircuit of Potjans and Diesmann (2014), with the constants of NEST's version of it."""

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import jaxsnn as snn

DT = 0.1  # ms
SETTLING = 200.0  # ms that rates and intervals leave out
SIZES = {"L23E": 20683, "L23I": 5834, "L4E": 21915, "L4I": 5479, "L5E": 4850, "L5I": 1065, "L6E": 14395, "L6I": 2948}
BACKGROUND_INPUTS = dict(zip(SIZES, (1600, 1500, 2100, 1900, 2000, 1900, 2900, 2100), strict=True))
BACKGROUND_HZ = 8.0
# That a pair of neurons has at least one synapse: [target, source]
PROBABILITIES = (
    (0.1009, 0.1689, 0.0437, 0.0818, 0.0323, 0.0, 0.0076, 0.0),
    (0.1346, 0.1371, 0.0316, 0.0515, 0.0755, 0.0, 0.0042, 0.0),
    (0.0077, 0.0059, 0.0497, 0.1350, 0.0067, 0.0003, 0.0453, 0.0),
    (0.0691, 0.0029, 0.0794, 0.1597, 0.0033, 0.0, 0.1057, 0.0),
    (0.1004, 0.0622, 0.0505, 0.0057, 0.0831, 0.3726, 0.0204, 0.0),
    (0.0548, 0.0269, 0.0257, 0.0022, 0.0600, 0.3158, 0.0086, 0.0),
    (0.0156, 0.0066, 0.0211, 0.0166, 0.0572, 0.0197, 0.0396, 0.2252),
    (0.0364, 0.0010, 0.0034, 0.0005, 0.0277, 0.0080, 0.0658, 0.1443),
)
MEMBRANE_TAU, SYNAPSE_TAU, REFRACTORY = 10.0, 0.5, 2.0  # ms
RESISTANCE = 40.0  # MΩ
REST, THRESHOLD, FIRST_V = -65.0, -50.0, (-58.0, 10.0)  # mV; the last is a mean and a deviation
WEIGHT_SPREAD, DELAY_SPREAD = 0.1, 0.5  # deviations, as shares of the means
# In nA: the current whose postsynaptic potential peaks at 0.15 mV.
WEIGHT = 0.15 / RESISTANCE * (MEMBRANE_TAU / SYNAPSE_TAU) ** (MEMBRANE_TAU / (MEMBRANE_TAU - SYNAPSE_TAU))


class Pathway(NamedTuple):
    source: str
    target: str
    synapses: int
    weight: float  # the mean, in nA
    delay: float  # the mean, in ms


def sizes(scale: float) -> dict[str, int]:
    return {name: math.ceil(size * scale) for name, size in SIZES.items()}


def pathways(scale: float) -> Iterator[Pathway]:
    """A `scale` below 1 keeps so large a share of the neurons, each with all of its synapses."""
    for (target, source), probability in zip(itertools.product(SIZES, SIZES), np.ravel(PROBABILITIES), strict=True):
        synapses = math.log1p(-probability) / math.log1p(-1 / (SIZES[source] * SIZES[target]))
        factor, delay = (-4, 0.75) if source.endswith("I") else (2 if (source, target) == ("L4E", "L23E") else 1, 1.5)
        if probability:
            yield Pathway(source, target, round(synapses * scale), factor * WEIGHT, delay)


def microcircuit(scale: float = 1.0, seed: int = 0, names: Collection[str] = SIZES) -> snn.Network:
    """Eight populations under 1 mm² of cortex, or those in `names`. Each synapse has its own weight and delay."""
    random, size = np.random.default_rng(seed), sizes(scale)
    cell: dict[str, Any] = {"membrane_tau": MEMBRANE_TAU, "excitatory_tau": SYNAPSE_TAU, "inhibitory_tau": SYNAPSE_TAU}
    cell |= {"resistance": RESISTANCE, "rest": REST, "reset": REST, "threshold": THRESHOLD, "refractory": REFRACTORY}
    populations = {
        name: snn.CurrentLIF(
            size[name],
            initial_v=random.normal(*FIRST_V, size[name]),
            poisson_mean=snn.spikes_per_step(inputs * BACKGROUND_HZ, DT),
            poisson_weight=WEIGHT,
            dt=DT,
            **cell,
        )
        for name, inputs in BACKGROUND_INPUTS.items()
        if name in names
    }
    projections = {
        f"{p.source}→{p.target}": snn.Sparse.random(
            p.source,
            p.target,
            size[p.source],
            size[p.target],
            functools.partial(_weights, p.weight),
            functools.partial(_delays, p.delay),
            total=p.synapses,
            seed=seed,
            port="inhibitory" if p.weight < 0 else "excitatory",
        )
        for p in pathways(scale)
        if p.source in names and p.target in names
    }
    return snn.Network(populations, projections)


def spikes_of(net: snn.Network, arithmetic: Any, duration: float, seed: int = 0) -> tuple[dict[str, snn.Events], int]:
    """Each population's spikes over the settling time and `duration` ms more, and the overflows."""
    record = [snn.Record(f"{name}.spikes", form="events") for name in net.populations]
    run = snn.simulate(net, None, arithmetic, steps=snn.steps_in(SETTLING + duration, DT), record=record, seed=seed)
    return {name: run.traces[f"{name}.spikes"] for name in net.populations}, int(run.overflows)


def rates(spikes: Mapping[str, snn.Events]) -> dict[str, float]:
    """Each population's mean rate in Hz."""
    return {name: float(snn.analysis.rates(each, DT, start=SETTLING).mean()) for name, each in spikes.items()}


def _weights(mean: float, random: np.random.Generator, pre: np.ndarray, post: np.ndarray) -> np.ndarray:
    return random.normal(mean, WEIGHT_SPREAD * abs(mean), len(pre))


def _delays(mean: float, random: np.random.Generator, pre: np.ndarray, post: np.ndarray) -> np.ndarray:
    """In steps. Those that would be shorter than one step are drawn again."""
    steps, short = np.zeros(len(pre)), np.ones(len(pre), bool)
    while count := np.count_nonzero(short):
        steps[short] = random.normal(mean / DT, DELAY_SPREAD * mean / DT, count)
        short = steps < 1
    # A spike is at the end of its step, and a current acts from the start of the step in which it arrives.
    return np.rint(steps).astype(np.int32) + 1
