"""How well does a small network with 8-bit weights understand speakers that it has never heard?"""

from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import optax
import pandas as pd
import typer

import jaxsnn as snn
from jaxsnn import train
from jaxsnn._util.paths import field_of
from jaxsnn._util.results import check_results_folder, write_summary, write_table
from jaxsnn.data.event_samples import EventSamples
from jaxsnn.models.spoken_digits import ADAPTIVE_BOUNDS, spoken_digits_network
from support import digits, script
from support.voices import Voices

FORMAT = snn.Fixed("Q12.12", weights="Q1.7")
BATCH = 32
RATES = {"weights": 1e-2, "delay": 0.1} | dict.fromkeys(ADAPTIVE_BOUNDS, 5e-3)
WEIGHT_DECAY, LABEL_SMOOTHING = 0.05, 0.1
INPUT_GAIN = 0.25  # a band holds many spikes in a step
TABLES = {"results.csv": "data seed speakers accuracy_fixed", "history.csv": "data seed epoch train_loss"}


def main(
    seeds: digits.Seeds = None,
    validate: Annotated[
        list[int] | None, typer.Option(help="Hold these speakers out and measure on them. The test file is not read.")
    ] = None,
    network: Annotated[str, typer.Option(help="delays, adaptive or plain.")] = "delays",
    hidden: Annotated[list[int] | None, typer.Option(help="The hidden layers' sizes. Default: 96 96.")] = None,
    epochs: Annotated[int, typer.Option(min=1)] = 70,
    bands: Annotated[int, typer.Option(min=2, help="The channels are summed into so many inputs.")] = 35,
    dropout: Annotated[float, typer.Option(help="The share of hidden spikes that training loses.")] = 0.15,
    tempo: Annotated[float, typer.Option(min=0, help="A word's duration changes by up to exp(±tempo).")] = 0.3,
    pitch: Annotated[float, typer.Option(min=0, help="It moves by up to so many bands.")] = 1,
    colour: Annotated[float, typer.Option(min=0, help="The deviation of ripples in its log spectrum.")] = 0.3,
    gap: Annotated[float, typer.Option(min=0, help="Up to so many of its bands are silenced.")] = 4,
    stand_in: digits.StandIn = False,
    out: script.Out = Path("out/unseen_speakers"),
    data: script.Data = None,
    quick: script.Quick = False,
) -> None:
    """Train on spoken digits in altered voices, then run the test set in integers with 8-bit weights.

    The same command carries on where a stopped run left off.
    """
    check_results_folder(out, "validate", TABLES)
    seeds = digits.chosen_seeds(seeds, quick)
    hidden, epochs = hidden or ([16, 16] if quick else [96, 96]), 1 if quick else epochs
    voices, source = Voices(bands, tempo, pitch, colour, gap), digits.source_name(stand_in)
    known = snn.data.load_shd("train", data, stand_in)
    if absent := sorted(set(validate or ()) - set(speakers(known))):
        raise ValueError(f"the training file has no speaker {absent[0]}; it has {np.unique(speakers(known)).tolist()}")
    held_out = np.isin(speakers(known), validate or ())
    used = np.flatnonzero(~held_out)
    training = train.Dataset(lambda indices, seed: voices.counts(known, used[indices], seed), known.labels[used])
    measured = known if validate else snn.data.load_shd("test", data, stand_in)
    scored = np.flatnonzero(held_out) if validate else np.arange(len(measured))
    counts, labels = Voices(bands).counts(measured, scored), measured.labels[scored]
    unseen = ~np.isin(speakers(measured)[scored], speakers(known)[used])

    rows, history = [], []
    for seed in seeds:
        start = spoken_digits_network(network, seed, len(known.class_names), tuple(hidden), bands)
        start = start.with_params({"to_hidden1.weights": INPUT_GAIN * start.params()["to_hidden1.weights"]})
        trainer, folder = make_trainer(start, epochs * -(-len(used) // BATCH), dropout), out / "runs" / f"seed-{seed}"
        fit = train.fit(trainer, training, epochs=epochs, batch_size=BATCH, seed=seed, folder=folder, progress=True)
        snn.save(snn.quantize(fit.net, FORMAT), folder / "network.snn")
        report = snn.evaluate(fit.net, counts, labels, FORMAT).report
        scores = pd.DataFrame(
            {
                "accuracy_float64": report.reference_decision == labels,
                "accuracy_fixed": report.decision == labels,
                "same_decision": report.same_decision,
            }
        )
        rows += [
            {"data": source, "seed": seed, "speakers": name, "samples": chosen.sum(), **100 * scores[chosen].mean()}
            | {"overflows": report.overflows[chosen].sum()}
            for name, chosen in {"all": unseen | ~unseen, "unseen": unseen, "seen": ~unseen}.items()
            if chosen.any()
        ]
        history += [{"data": source} | row for row in fit.rows]
        for name, table in {"results": rows, "history": history}.items():
            write_table(out / f"{name}.csv", pd.DataFrame(table))

    means = pd.DataFrame(rows).drop(columns=["data", "seed"]).groupby("speakers", sort=False).mean()
    settings: dict[str, Any] = {"seeds": seeds, "validate": validate, "network": network, "hidden": hidden}
    settings |= {"epochs": epochs, "dropout": dropout, **vars(voices), "format": str(FORMAT)}
    settings |= {"stand_in": stand_in, "quick": quick}
    weights = sum(p.weights.size for p in start.projections.values())
    results = {"data": measured.origin, "weights": weights, "means": means.reset_index().to_dict("records")}
    write_summary(out, settings, results)
    print(f"Spoken digits ({source}), {'validation' if validate else 'test'} samples: means over seeds")
    print(f"{means.round(2).to_string()}\nTables are in {out}")


def make_trainer(net: snn.Network, updates: int, dropout: float) -> train.Trainer:
    """AdamW in one cycle, with the weights kept within their format."""
    optimizers = {
        path: optax.adamw(
            optax.warmup_cosine_decay_schedule(rate / 25, rate, updates * 15 // 100, updates),
            weight_decay=WEIGHT_DECAY * (field_of(path) == "weights"),
        )
        for path in net.params()
        if (rate := RATES.get(field_of(path))) and not path.startswith("out.")
    }
    by_path = optax.multi_transform(optimizers, {path: path for path in optimizers})
    bounds = ADAPTIVE_BOUNDS | {"weights": FORMAT.weights.range}
    return train.Trainer(
        net,
        train.Objective("out", snn.Float("float32", train.Triangle()), loss=smoothed_loss),
        optax.chain(optax.clip_by_global_norm(1.0), by_path),
        trainable=list(optimizers),
        constraints={path: bounds[field_of(path)] for path in optimizers if field_of(path) in bounds},
        dropout={"hidden*": dropout},
    )


def smoothed_loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
    targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), LABEL_SMOOTHING)
    return optax.softmax_cross_entropy(logits, targets)


def speakers(samples: EventSamples) -> np.ndarray:
    """A file that names no speakers is taken to have one."""
    return np.zeros(len(samples), int) if samples.speakers is None else samples.speakers


if __name__ == "__main__":
    script.run(main)
