"""The five jobs by which a GPU is judged. Each takes its back end from $JAXSNN_BACKEND.

The fly's graph and MNIST are read from $JAXSNN_DATA. Without them, synthetic stand-ins of the same shape are used,
and the job says so. `small` gives a job of the same structure that a CPU runs in a moment.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxsnn as snn


class Job(NamedTuple):
    """`function(*arguments)` is pure, and takes `steps` steps."""

    what: str
    steps: int
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    exact: bool = False  # its result is the same on every device and back end


def sweep(small: bool = False) -> Job:
    specimen, points, steps = snn.models.corpus_network("recurrent", 0), *((3, 40) if small else (35, 5000))
    nets, axes = snn.stack_grid(specimen.net, specimen.grid(points), "Q16.16")
    counts = jax.vmap(lambda net: snn.simulate(net, None, steps=steps).counts, (axes,))
    return Job(f"{points**2:,} configurations, Q16.16", steps, counts, (nets,), exact=True)


def connectome(small: bool = False) -> Job:
    graph, steps = _synthetic_graph(small), 40 if small else 5000
    net = snn.quantize(snn.models.connectome_network(graph), "Q16.16")
    what = f"{len(graph.pre):,} synthetic edges, Q16.16"
    return Job(what, steps, lambda net: snn.simulate(net, None, steps=steps).counts, (net,), exact=True)


def fly(small: bool = False) -> Job:
    real = None if small else _from_data(lambda: snn.data.load_flywire(partial=True))
    graph, steps = real or _synthetic_graph(small), 72 if small else 10_000
    net = snn.models.fly_brain_network(graph, graph.ids[:300])
    what = f"300 driven, {len(graph.pre):,} edges of {'FlyWire' if real else 'a synthetic stand-in'}"
    stimulus = snn.Events.poisson(np.full(300, 0.01), steps, 0)
    return Job(what, steps, lambda net, x: snn.simulate(net, x).counts, (net, stimulus))


def ping(small: bool = False) -> Job:
    study = snn.train.mnist_study
    protocol = study.QUICK._replace(steps=48, batch_size=4) if small else study.STUDY
    real, random, batch = (
        None if small else _from_data(snn.data.load_mnist),
        np.random.default_rng(0),
        protocol.batch_size,
    )
    # As much ink as MNIST has, on random pixels.
    images, labels = real or (255 * (random.random((batch, 784)) < 0.13), random.integers(10, size=batch))
    trainer = study.study_trainer(protocol.network("ping", 42))
    arguments = trainer.init().params, snn.train.Batch(protocol.encode(images[:batch], 0), labels[:batch])
    what = f"gradients, {batch} images of {'MNIST' if real else 'a synthetic stand-in'}"
    return Job(what, protocol.steps, trainer.gradients, arguments)


def digits(small: bool = False) -> Job:
    net, (batch, steps) = snn.models.spoken_digits_network("plain", 0), (4, 20) if small else (256, 100)

    def loss(params: Any, x: Any) -> Any:
        return snn.simulate(net.with_params(params), x, mean="out.v").means["out.v"].sum()

    spikes = np.random.default_rng(0).random((batch, steps, 700)) < 0.05
    return Job(f"gradients, {batch} synthetic samples", steps, jax.grad(loss), (net.params(), spikes))


JOBS = {job.__name__: job for job in (sweep, connectome, fly, ping, digits)}


def _synthetic_graph(small: bool) -> Any:
    return snn.data.synthetic_connectome(500, 12_000) if small else snn.data.synthetic_connectome()


def _from_data(load: Callable[[], Any]) -> Any:
    """A data set, or None. With no folder named, the loaders would try to download it."""
    if os.environ.get("JAXSNN_DATA"):
        with suppress(FileNotFoundError):
            return load()
    return None
