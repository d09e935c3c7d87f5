"""What `certify` costs, against a plain float64 run of the same network on the same inputs."""

from collections.abc import Callable
from typing import Any

import harness
import numpy as np

import jaxsnn as snn

Work = tuple[snn.Network, Any, int]


def corpus() -> Work:
    return *snn.models.corpus_network("recurrent", 0), 5000


def layers() -> Work:
    random = np.random.default_rng(0)
    sizes = {"input": 700, "first": 256, "second": 128, "out": 20}
    pairs = zip(sizes, list(sizes)[1:], strict=False)
    projections = {
        f"to_{t}": snn.Dense(s, t, random.normal(0, sizes[s] ** -0.5, (sizes[s], sizes[t]))) for s, t in pairs
    }
    net = snn.Network({name: snn.LIF(sizes[name]) for name in list(sizes)[1:]}, projections)
    return net, random.random((256, 100, 700)) < 0.05, 100


def graph() -> Work:
    random, neurons, edges = np.random.default_rng(0), 100_000, 3_000_000
    pre, post = np.sort(random.integers(neurons, size=edges)), random.integers(neurons, size=edges)
    loop = snn.Sparse("all", "all", pre, post, random.normal(0, 0.1, edges), delay=1)
    return snn.Network({"all": snn.LIF(neurons, bias=random.uniform(0, 0.11, neurons))}, {"loop": loop}), None, 500


WORK = {
    "60 recurrent neurons, 5,000 steps": corpus,
    "700-256-128-20, batch 256 × 100 steps": layers,
    "100,000 neurons and 3M edges, 500 steps": graph,
}


def plain(work: Callable[[], Work]) -> Callable[[], Any]:
    net, inputs, steps = work()
    return lambda: snn.simulate(net, inputs, "float64", steps=steps).counts


def certified(work: Callable[[], Work]) -> Callable[[], Any]:
    net, inputs, steps = work()
    return lambda: snn.certify(net, inputs, "Q16.16", steps=steps).certified


def check(work: Callable[[], Work], counts: dict[str, np.ndarray]) -> None:
    """The certificate's arithmetic must follow the spikes of the plain run."""
    from jaxsnn.arithmetic.intervals import Interval

    net, inputs, steps = work()
    np.testing.assert_equal(snn.simulate(net, inputs, Interval(snn.Fixed("Q16.16")), steps=steps).counts, counts)


def main() -> None:
    for title, work in WORK.items():
        timings = {"float64": harness.measure(plain, work), "certify": harness.measure(certified, work)}
        check(work, timings["float64"].result)
        harness.report(title, timings)


if __name__ == "__main__":
    main()
