"""How much memory does a classifier need with one format, with formats per layer, and after fine-tuning?"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import optax
import pandas as pd
import typer
from matplotlib.figure import Figure

import jaxsnn as snn
from jaxsnn import train
from jaxsnn._util.results import check_results_folder, write_figure, write_summary, write_table
from jaxsnn.arithmetic.imitation import Imitation
from jaxsnn.data.lookup import DataFile, locate
from jaxsnn.engine.feeds import check_inputs
from jaxsnn.models.spoken_digits import spoken_digits_network
from jaxsnn.network.variables import decision_path
from jaxsnn.quant.labelled import Labelled
from jaxsnn.train.fine_tuning import fine_tuned
from support import digits, script

ONE_FORMAT_BITS = (12, 10, 8, 6)
WORST_LOSS = 20  # points, on the search's samples
CNN_FILES = "nir/cnn_sinabs.nir", "nmnist/train.npz", "nmnist/test.npz"
NMNIST_FRAMES, NMNIST_MICROSECONDS = 10, 300_000
DIGIT_BINS = 50, 28.0  # and their length in ms

Samples = tuple[np.ndarray, np.ndarray]  # inputs and labels


class Task(NamedTuple):
    """A trained network, and the samples that choose its formats, that fine-tune it, and that test it."""

    name: str
    net: snn.Network
    search: Samples
    tuning: Samples
    test: Samples


def main(
    networks: Annotated[list[str] | None, typer.Option(help="Default: cnn digits.")] = None,
    epochs: Annotated[int, typer.Option(min=1, help="Of fine-tuning.")] = 3,
    stand_in: digits.StandIn = False,
    out: script.Out = Path("out/compress"),
    data: script.Data = None,
    quick: script.Quick = False,
) -> None:
    """Compress the NIR paper's CNN on N-MNIST, and a network trained on spoken digits. Test each in integers."""
    check_results_folder(out, "networks", {"results.csv": "task method memory_bits"}, ["memory.png"])
    networks = networks or ["cnn", "digits"]
    if unknown := sorted(set(networks) - {"cnn", "digits"}):
        raise ValueError(f"--networks has {unknown[0]!r}; expected cnn or digits")
    tasks = [cnn(data, quick) if name == "cnn" else spoken_digits(data, stand_in, quick) for name in networks]
    rows = []
    for task in tasks:
        for method, net, arithmetic in variants(task, 1 if quick else epochs, quick):
            row: dict[str, Any] = {"task": task.name, "method": method}
            row |= {"accuracy": accuracy(net, task.test, arithmetic), "test_samples": len(task.test[1])}
            row |= snn.cost(net, None, arithmetic).as_dict()
            rows.append(row | {"format": str(arithmetic)})
            print(f"{task.name}, {method}: {row['accuracy']:.1f}% with {row['memory_bits'] / 8000:,.1f} kB", flush=True)
    results = pd.DataFrame(rows)
    write_table(out / "results.csv", results)
    write_figure(out / "memory.png", plot(results))
    settings = {"networks": networks, "epochs": epochs, "stand_in": stand_in, "quick": quick}
    write_summary(out, settings, {"results": results.drop(columns="format").to_dict("records")})
    print(f"The table and the figure are in {out}")


def variants(task: Task, epochs: int, quick: bool) -> Iterator[tuple[str, snn.Network, Any]]:
    """Each method's networks, with their arithmetics."""
    yield "float32", task.net, "float32"
    for bits in ONE_FORMAT_BITS[2:3] if quick else ONE_FORMAT_BITS:
        formats = [snn.Fixed(f"Q{m}.{bits - m}", "nearest") for m in range(1, min(bits, 8) + 1)]
        best = max(formats, key=lambda fmt: accuracy(snn.clip(task.net, fmt), task.search, Imitation.of(fmt)))
        yield "one format", snn.clip(task.net, best), best
    found = snn.find_bits(task.net, task.search[0], "accuracy", labels=task.search[1], progress=True)
    yield "chosen by find_bits", found.unrounded, found.format
    # The first candidate is wide throughout. Of the others that still work, three are spread from large to small.
    working = np.flatnonzero(found.table["loss"] <= max(WORST_LOSS, found.table["loss"].iloc[1]))
    working = working[working > 0]
    candidates = [found.candidates[k] for k in np.unique(np.quantile(working, [0, 0.5, 1], method="nearest"))]
    for net, fmt in candidates[-1:] if quick else candidates:
        yield "per layer", net, fmt
    inputs, labels = task.tuning
    tuning, path = Labelled(check_inputs(task.net, inputs, None), labels, None), str(decision_path(task.net, None))
    for net, fmt in candidates[-1:] if quick else candidates[-2:]:
        yield "per layer, fine-tuned", fine_tuned(net, fmt, tuning, path, epochs, None, progress=True), fmt


def accuracy(net: snn.Network, samples: Samples, arithmetic: Any) -> float:
    path = str(decision_path(net, None))
    decisions = snn.simulate(net, samples[0], arithmetic, mean=path).means[path].argmax(-1)
    return 100 * float(np.mean(decisions == samples[1]))


def cnn(data: Path | None, quick: bool) -> Task:
    """Its neurons don't leak and may fire many times in a step, so long frames serve as well as those of 1 ms."""
    model, *recordings = locate([DataFile(path) for path in CNN_FILES], data)
    net, parts = snn.from_nir(model, source="sinabs", min_v=-1), map(nmnist_frames, recordings)
    frames, labels = (np.concatenate(each)[: 32 if quick else None] for each in zip(*parts, strict=True))
    half = len(labels) // 2
    first, second = (frames[:half], labels[:half]), (frames[half:], labels[half:])
    return Task("The NIR paper's CNN on N-MNIST", net, first, first, second)


def nmnist_frames(path: Path) -> Samples:
    """From a file with the events of all recordings end to end, to counts of [samples, frames, polarity × y × x]."""
    with np.load(path) as file:
        t, p, y, x, starts, labels = (file[key].astype(int) for key in ("t", "p", "y", "x", "starts", "labels"))
    sample = np.repeat(np.arange(len(labels)), np.diff(starts))
    frames = np.zeros((len(labels), NMNIST_FRAMES, 2, 34, 34))
    places = sample, t * NMNIST_FRAMES // NMNIST_MICROSECONDS, p, y, x
    np.add.at(frames, tuple(each[t < NMNIST_MICROSECONDS] for each in places), 1)
    return frames.reshape(len(labels), NMNIST_FRAMES, -1).astype(np.uint8), labels


def spoken_digits(data: Path | None, stand_in: bool, quick: bool) -> Task:
    """A 700-128-classes network is trained on four fifths of the training file. The rest chooses the formats."""
    known, test = (snn.data.load_shd(split, data, stand_in) for split in ("train", "test"))
    counts, labels = known.binned(*DIGIT_BINS), known.labels
    parts = (part[: 64 if quick else None] for part in digits.hold_out(labels, 0.2))
    training, search = ((counts[part], labels[part]) for part in parts)
    net = spoken_digits_network("plain", 0, len(known.class_names), (16 if quick else 128,))
    trainer = train.Trainer(net, "out", optax.adam(1e-3))
    net = train.fit(trainer, train.Dataset(*training), epochs=2 if quick else 20, progress=True).net
    name = f"Spoken digits ({digits.source_name(stand_in)})"
    return Task(name, net, search, training, (test.binned(*DIGIT_BINS), test.labels))


def plot(results: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(5.5 * results["task"].nunique(), 4.5), layout="constrained")
    styles = {"one format": "s-C0", "per layer": "o-C1", "per layer, fine-tuned": "^C2", "chosen by find_bits": "ok"}
    axes = figure.subplots(1, results["task"].nunique(), squeeze=False)[0]
    for axis, (task, rows) in zip(axes, results.groupby("task", sort=False), strict=True):
        floats = rows[rows["method"] == "float32"].iloc[0]
        axis.axhline(floats["accuracy"], color="0.5", ls=":", label=f"float32, {floats['memory_bits'] / 8000:,.0f} kB")
        for method, style in styles.items():
            own = rows[rows["method"] == method].sort_values("memory_bits")
            ring = {"ms": 12, "mfc": "none"} if method.startswith("chosen") else {}
            axis.plot(own["memory_bits"] / 8000, own["accuracy"], style, label=method, **ring)
        axis.set(title=task, xlabel="Weights, parameters and state (kB)", xlim=0)
        axis.set(ylabel=f"Accuracy on {floats['test_samples']:,} test samples (%)")
        axis.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, frameon=False, fontsize=9)
    return figure


if __name__ == "__main__":
    script.run(main)
