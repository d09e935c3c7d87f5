"""A small and a large convolutional network beside snnTorch: a forward pass, and one Adam update.

Both sides start from the same weights and run the same neurons, surrogate and loss in float32. The weights are
multiples of 1/256 and the decay is 1/2, so that sums are exact in any order and the spikes can be compared.

    python benchmarks/convolution.py [small] [large] [memory]
"""

import importlib.util
import math
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import harness
import numpy as np

DECAY, SLOPE, LEARNING_RATE, CLASSES = 0.5, 5.0, 1e-3, 10


class Case(NamedTuple):
    """Each layer is a convolution and LIF neurons. A 2 × 2 average and a linear readout follow the last."""

    frame: tuple[int, int, int]
    layers: tuple[tuple[int, int, int, bool], ...]  # outputs, kernel size, padding, and whether it pools its input
    batch: int
    steps: int


CASES = {
    "small": Case((1, 28, 28), ((12, 5, 0, False), (32, 5, 0, True)), 64, 25),
    "large": Case((2, 32, 32), ((64, 3, 1, False), (128, 3, 1, True), (128, 3, 1, False)), 8, 16),
    "memory": Case((128, 32, 32), ((128, 3, 1, False),), 16, 16),
}


def problem(case: Case) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    random, (channels, side, _), weights = np.random.default_rng(0), case.frame, []
    for outputs, size, padding, pools in case.layers:
        spread = (3.5 if pools else 1.8) / math.sqrt(channels * size**2)
        kernel = random.normal(0, spread, (outputs, channels, size, size))
        weights.append(kernel - kernel.mean((1, 2, 3), keepdims=True))
        channels, side = outputs, side // (1 + pools) + 2 * padding - size + 1
    weights.append(random.normal(0, 0.05, (channels * (side // 2) ** 2, CLASSES)))
    spikes = random.random((case.batch, case.steps, math.prod(case.frame)), np.float32) < 0.13
    return [np.float32(np.rint(w * 256) / 256) for w in weights], spikes, random.integers(CLASSES, size=case.batch)


def prepare_jaxsnn(case: Case, training: bool) -> Callable[[], Any]:
    import jax
    import optax

    import jaxsnn as snn
    from jaxsnn import train

    weights, spikes, labels = problem(case)
    source, shape, average, populations, projections = "input", case.frame, snn.Pooling(2, average=True), {}, {}
    for index, (kernel, (_, _, padding, pools)) in enumerate(zip(weights, case.layers, strict=False)):
        conv = snn.Conv(source, f"maps{index}", kernel, shape, padding=padding, before=average if pools else None)
        source, shape, projections[f"conv{index}"] = conv.target, conv.output_shape, conv
        populations[source] = snn.LIF(conv.shape[1], decay=DECAY, strict=True)
    projections["read"] = snn.Pool(source, "out", average, shape, weights=weights[-1])
    net = snn.Network(populations | {"out": snn.Leaky(CLASSES, decay=DECAY)}, projections)
    if not training:

        def forward() -> list[int]:
            counts = snn.simulate(net, spikes).counts
            return [int(counts[name].sum()) for name in populations]

        return forward
    trainer = train.Trainer(net, "out", optax.adam(LEARNING_RATE))
    update, state = train.ParallelUpdate(trainer, case.batch), trainer.init()
    (batch,) = train.Dataset(spikes, labels).batches(case.batch, 0, update.padded)

    def call() -> float:
        nonlocal state
        state, metrics = jax.block_until_ready(update(state, batch))
        return float(metrics["loss"])

    return call


def prepare_snntorch(case: Case, training: bool) -> Callable[[], Any]:
    import snntorch
    import torch
    from snntorch import surrogate
    from torch.nn import functional

    weights, spikes, labels = problem(case)
    params = [torch.tensor(w, requires_grad=True) for w in weights]
    spike = surrogate.fast_sigmoid(SLOPE)
    hidden = [snntorch.Leaky(DECAY, spike_grad=spike, reset_mechanism="zero") for _ in case.layers]
    readout = snntorch.Leaky(DECAY, reset_mechanism="none")
    optimizer = torch.optim.Adam(params, LEARNING_RATE)
    x = torch.tensor(spikes.swapaxes(0, 1), dtype=torch.float32).reshape(case.steps, -1, *case.frame).contiguous()

    def call() -> Any:
        v, counts, total = [layer.reset_mem() for layer in [*hidden, readout]], [0] * len(hidden), 0
        with torch.set_grad_enabled(training):
            for signal in x:
                for index, (_, _, padding, pools) in enumerate(case.layers):
                    signal = functional.avg_pool2d(signal, 2) if pools else signal
                    signal, v[index] = hidden[index](torch.conv2d(signal, params[index], padding=padding), v[index])
                    counts[index] += 0 if training else int(signal.sum())
                _, v[-1] = readout(functional.avg_pool2d(signal, 2).flatten(1) @ params[-1], v[-1])
                total = total + v[-1]
        if not training:
            return counts
        loss = functional.cross_entropy(total / case.steps, torch.tensor(labels))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return call


def with_results(prepare: Callable[..., Callable[[], Any]], *args: Any) -> Callable[[], list[tuple[Any, float]]]:
    """The first call's list goes on to gather the results and CPU seconds of the later ones."""
    call, results = prepare(*args), []

    def timed() -> list[tuple[Any, float]]:
        start = time.process_time()
        results.append((call(), time.process_time() - start))
        return results

    return timed


def main() -> None:
    sides = {"jaxsnn": prepare_jaxsnn, "snnTorch": prepare_snntorch}
    if not importlib.util.find_spec("snntorch"):
        print("snnTorch is not installed, so it is left out")
        del sides["snnTorch"]
    for name in sys.argv[1:] or CASES:
        for training in [True] if name == "memory" else [False, True]:
            timings = {
                side: harness.measure(
                    with_results, prepare, CASES[name], training, repeats=1 if name == "memory" else 3
                )
                for side, prepare in sides.items()
            }
            harness.report(f"{'One update' if training else 'A forward pass'}, {name}: {CASES[name]}", timings)
            # The second loss follows an update, so it checks the gradients too.
            ours = [result for result, _ in timings["jaxsnn"].result[:2]]
            for side, timing in timings.items():
                results, seconds = zip(*timing.result, strict=True)
                print(f"{side}: {min(seconds):.3f} s of CPU; {'losses' if training else 'spikes'} {results[:2]}")
                np.testing.assert_allclose(results[:2], ours, rtol=1e-2 if training else 1e-5, err_msg=side)


if __name__ == "__main__":
    main()
