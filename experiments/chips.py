"""How much accuracy does a spoken-digit network lose on Xylo and on Loihi, and does training for the chip regain it?"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import optax
import pandas as pd
import typer

import jaxsnn as snn
from jaxsnn import train
from jaxsnn._util.results import check_results_folder, write_summary, write_table
from support import digits, script, vendor_mappings

CHIPS = {"xylo-audio3": snn.chips.Xylo("audio3"), "loihi": snn.chips.Loihi()}
BANDS, EVENTS_PER_SPIKE, MOST_SPIKES = 16, 4, 15  # Xylo has 16 input channels, of up to 15 spikes in a step
STEPS, STEP_MS = 70, 14.0
HIDDEN = 128  # as many as Xylo Audio 3's input reaches
VOLTAGE_TAUS, CURRENT_TAUS = (3.0, 12.0), (1.5, 6.0)  # in steps; each is drawn log-uniformly
VALIDATION_SHARE = 0.1
FLOAT_RATE, WORD_RATE = 3e-3, 0.2  # of Adam; the second is in steps of a weight's word
FINE_TUNING_SHARE = 0.25  # of the epochs


def main(
    seeds: digits.Seeds = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="In float. Default: 32.")] = None,
    stand_in: digits.StandIn = False,
    out: script.Out = Path("out/chips"),
    data: script.Data = None,
    quick: script.Quick = False,
) -> None:
    """Train a recurrent 16-128-classes network for each chip, then map it, and train it further in the chip's words.

    The same command carries on where a stopped run left off.
    """
    check_results_folder(out, "chips", {"results.csv": "data chip seed network accuracy"})
    seeds = digits.chosen_seeds(seeds, quick)
    epochs = epochs or (1 if quick else 32)
    spikes, labels, samples = load("train", data, stand_in, quick)
    test_spikes, test_labels, _ = load("test", data, stand_in, quick)
    parts = digits.hold_out(labels, VALIDATION_SHARE)
    sets = [train.Dataset(spikes[part], labels[part]) for part in parts]
    source, rows = digits.source_name(stand_in), []

    for name in CHIPS:
        for seed in seeds:
            start = untrained(name, seed, 16 if quick else HIDDEN, len(samples.class_names))
            for label, net, arithmetic in networks(name, start, sets, epochs, seed, out / "runs" / f"{name}-{seed}"):
                validation, _ = score(net, arithmetic, spikes[parts[1]], labels[parts[1]])
                accuracy, overflows = score(net, arithmetic, test_spikes, test_labels)
                found = {"accuracy": accuracy, "validation_accuracy": validation, "overflows": overflows}
                rows.append({"data": source, "chip": name, "seed": seed, "network": label, **found})
                print(f"{name}, seed {seed}, {label}: {accuracy:.1f}%", flush=True)
            write_table(out / "results.csv", pd.DataFrame(rows))

    means = pd.DataFrame(rows).groupby(["chip", "network"], sort=False)["accuracy"].agg(["mean", "min", "max"])
    settings = {"chips": list(CHIPS), "seeds": seeds, "epochs": epochs, "stand_in": stand_in, "quick": quick}
    write_summary(out, settings, {"data": samples.origin, "accuracy": means.reset_index().to_dict("records")})
    print(f"Spoken digits ({source}), {len(test_labels):,} test samples: accuracy over seeds\n{means.round(2)}")


def networks(
    name: str, start: snn.Network, sets: list[train.Dataset], epochs: int, seed: int, folder: Path
) -> Iterator[tuple[str, snn.Network, Any]]:
    """Each way of getting a network for one chip, with the arithmetic that it runs in."""

    def fit(label: str, net: snn.Network, arithmetic: Any, rate: float, epochs: int) -> snn.Network:
        """Adam, with a rate that falls to 0. The epoch with the lowest validation loss is kept."""
        schedule = optax.cosine_decay_schedule(rate, epochs * -(-len(sets[0]) // 64))
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule))
        trainer = train.Trainer(net, train.Objective("out", arithmetic), optimizer)
        return train.fit(trainer, *sets, epochs=epochs, batch_size=64, seed=seed, folder=folder / label).best_net

    chip, trained = CHIPS[name], fit("float", start, "float32", FLOAT_RATE, epochs)
    yield "float", trained, "float32"
    if name == "loihi":
        yield "vendor's mapping", vendor_mappings.lava(trained), chip
    else:
        yield "vendor's mapping", vendor_mappings.rockpool(trained, per_neuron=False), chip
        yield "vendor's mapping, per neuron", vendor_mappings.rockpool(trained, per_neuron=True), chip
    mapped = snn.chips.map_network(trained, chip).net
    yield "our mapping", mapped, chip
    further = max(1, round(FINE_TUNING_SHARE * epochs))
    yield "trained for the chip", fit("chip", mapped, chip.aware(), WORD_RATE, further), chip
    # The control for those epochs: the gain that they bring without any chip.
    yield "float, trained as long", fit("float-further", trained, "float32", FLOAT_RATE / 3, further), "float32"


def untrained(chip: str, seed: int, hidden: int, classes: int) -> snn.Network:
    """A network that fires as the chip does. Xylo has time constants for each neuron, and Loihi for each population."""
    random, on_xylo = np.random.default_rng(seed), chip != "loihi"
    sizes = {"input": BANDS, "hidden": hidden, "out": classes}

    def decays(size: int) -> dict[str, Any]:
        ranges = {"decay": VOLTAGE_TAUS, "current_decay": CURRENT_TAUS}
        return {name: np.exp(-1 / (low * (high / low) ** random.random(size))) for name, (low, high) in ranges.items()}

    def dense(source: str, target: str, gain: float) -> snn.Dense:
        weights = random.normal(0, gain * sizes[source] ** -0.5, (sizes[source], sizes[target]))
        return snn.Dense(source, target, weights, int(source == target), route="events")

    firing: dict[str, Any] = {"reset": "subtract", "max_spikes": 31} if on_xylo else {"reset": "zero"}
    populations = {
        "hidden": snn.CubaLIF(hidden, **decays(hidden if on_xylo else 1), **firing),
        "out": snn.CubaLeaky(classes, **decays(1)),
    }
    projections = {"in": ("input", "hidden", 0.1), "rec": ("hidden", "hidden", 0.1), "readout": ("hidden", "out", 0.3)}
    return snn.Network(populations, {name: dense(*each) for name, each in projections.items()})


def score(net: snn.Network, arithmetic: Any, spikes: np.ndarray, labels: np.ndarray) -> tuple[float, int]:
    """The accuracy in percent, and the overflows."""
    run = snn.simulate(net, spikes, arithmetic, mean="out.v")
    return 100 * float(np.mean(run.means["out.v"].argmax(-1) == labels)), int(run.overflows.sum())


def load(split: str, data: Path | None, stand_in: bool, quick: bool) -> tuple[np.ndarray, np.ndarray, Any]:
    """Spike counts of [samples, steps, 16], from the events in each band of channels."""
    samples = snn.data.load_shd(split, data, stand_in)
    chosen = digits.chosen_samples(samples.labels, quick)
    events, labels = samples.binned(STEPS, STEP_MS, late="drop")[chosen], samples.labels[chosen]
    bands = np.add.reduceat(events, np.arange(BANDS) * events.shape[-1] // BANDS, -1, dtype=np.int32)
    return np.round(bands / EVENTS_PER_SPIKE).clip(0, MOST_SPIKES).astype(np.uint8), labels, samples


if __name__ == "__main__":
    script.run(main)
