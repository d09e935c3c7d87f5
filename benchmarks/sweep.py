"""`snn.sweep` beside a plain jit(vmap(scan)), BrainPy and snnTorch, with equal spikes.

python benchmarks/sweep.py [corpus] [sizes] [memory] [measures]
"""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from harness import measure, report

ARCHITECTURES = ("feedforward", "recurrent", "excitatory_inhibitory")


class Work(NamedTuple):
    architecture: str
    neurons: int
    points: int  # on each of the grid's two axes
    steps: int
    full: bool = False  # whether every pair is connected, and not about ten to each neuron

    def specimen(self) -> Any:
        import jaxsnn as snn

        specimen = snn.models.corpus_network(self.architecture, 0, neurons=self.neurons)
        if not self.full:
            return specimen
        random, net = np.random.default_rng(0), specimen.net
        weights = {
            f"{name}.weights": random.normal(p.weights.mean(), p.weights.std(), p.weights.shape)
            for name, p in net.projections.items()
        }
        return specimen._replace(net=net.with_params(weights))


def ours(work: Work, arithmetic: str) -> Callable[[], Any]:
    import jaxsnn as snn

    specimen = work.specimen()
    net, grid = specimen.net, specimen.grid(work.points)
    return lambda: snn.sweep(net, None, grid, arithmetic, steps=work.steps, progress=False)["spike_count"].to_numpy()


def with_measure(work: Work, reads: str | None) -> Callable[[], Any]:
    """A sweep in Q16.16 whose measure reads the output's counts, means or spike trains."""
    import jaxsnn as snn

    specimen = work.specimen()
    options = {
        None: {},
        "counts": {"measure": lambda run: {"rate": run.counts["out"].mean(), "spread": run.counts["out"].std()}},
        "means": {"measure": lambda run: {"level": run.means["out.v"].mean()}, "mean": "out.v"},
        "spikes": {"measure": lambda run: {"volley": run.traces["out.spikes"].sum(1).max()}, "record": "out.spikes"},
    }[reads]
    grid = specimen.grid(work.points)
    return lambda: len(snn.sweep(specimen.net, None, grid, steps=work.steps, progress=False, **options))


def under_vmap(work: Work, arithmetic: str, sparse: bool = False) -> Callable[[], Any]:
    """A user's own jit(vmap) of `simulate`. For Q16.16 it makes both runs, and keeps their counts."""
    import jax

    import jaxsnn as snn

    jax.config.update("jax_enable_x64", True)
    specimen = work.specimen()
    net, runs = specimen.net, []
    if sparse:
        projections = {
            name: snn.Sparse(p.source, p.target, *p.weights.nonzero(), p.weights[p.weights != 0], p.delay)
            for name, p in net.projections.items()
        }
        net = snn.Network(net.populations, projections)
    for each in dict.fromkeys(["float64", arithmetic]):
        nets, axes = snn.stack_grid(net, specimen.grid(work.points), each)
        runs.append((jax.jit(jax.vmap(lambda net: snn.simulate(net, steps=work.steps).counts, (axes,))), nets))
    return lambda: [sum(x.sum(1) for x in jax.device_get(run(nets)).values()) for run, nets in runs][-1]


def as_one_matrix(work: Work) -> tuple[np.ndarray, ...]:
    """The weights and biases of the whole network, and each configuration's decay and threshold."""
    specimen = work.specimen()
    populations = specimen.net.populations
    blocks = {(p.source, p.target): p.weights for p in specimen.net.projections.values()}
    weights = np.block(
        [
            [blocks.get((s, t), np.zeros((a.size, b.size))) for t, b in populations.items()]
            for s, a in populations.items()
        ]
    )
    bias = np.concatenate([np.broadcast_to(p.bias, p.size) for p in populations.values()])
    return weights, bias, *(x.ravel() for x in np.meshgrid(*specimen.grid(work.points).values(), indexing="ij"))


def plain(matrices: tuple[np.ndarray, ...], steps: int, fixed: bool) -> Callable[[], Any]:
    """What one would write by hand. Its Q16.16 uses int64 products, and counts no overflows."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def one(reals: tuple[Any, ...], words: tuple[Any, ...]) -> Any:
        def lif(state: Any, weights: Any, bias: Any, decay: Any, threshold: Any) -> Any:
            v, spikes, counts = state
            if v.dtype == jnp.int32:
                u = (decay.astype(jnp.int64) * v >> 16) + bias + spikes.astype(jnp.int32) @ weights
                u = jnp.clip(u, -(2**31), 2**31 - 1).astype(jnp.int32)
            else:
                u = decay * v + bias + spikes.astype(float) @ weights
            spikes = u >= threshold
            return jnp.where(spikes, 0, u), spikes, counts + spikes

        def step(carry: Any, index: Any) -> Any:
            a, b, first = carry
            a = lif(a, *reals)
            if fixed:
                b = lif(b, *words)
                first = jnp.where((first < 0) & (a[1] != b[1]).any(), index, first)
            return (a, b, first), None

        a, b = (
            (jnp.zeros_like(x[1]), jnp.zeros(len(x[1]), bool), jnp.zeros(len(x[1]), jnp.int32)) for x in (reals, words)
        )
        (a, b, first), _ = jax.lax.scan(step, (a, b, -1), jnp.arange(steps))
        return (
            (b if fixed else a)[2].sum(),
            first,
            jnp.corrcoef(a[2], b[2])[0, 1],
            a[2][-10:].argmax() == b[2][-10:].argmax(),
        )

    run = jax.jit(jax.vmap(one, [(None, None, 0, 0)] * 2))
    words = tuple(np.rint(x * 65536).astype(np.int32) for x in matrices)
    return lambda: np.asarray(jax.block_until_ready(run(matrices, words))[0])


def brainpy(matrices: tuple[np.ndarray, ...], steps: int) -> Callable[[], Any]:
    import brainpy.math as bm

    bm.enable_x64()
    weights, bias, decay, threshold = matrices
    v, spikes, counts = (bm.Variable(bm.zeros((len(decay), len(bias)))) for _ in range(3))

    def step(_: Any) -> None:
        u = decay[:, None] * v.value + bias + spikes.value @ weights
        spikes.value = (u >= threshold[:, None]).astype(float)
        v.value = u * (1 - spikes.value)
        counts.value += spikes.value

    loop = bm.jit(lambda: bm.for_loop(step, np.arange(steps)))

    def run() -> np.ndarray:
        for variable in v, spikes, counts:
            variable.value = bm.zeros_like(variable)
        loop()
        return np.asarray(counts.value).sum(1)

    return run


def snntorch(matrices: tuple[np.ndarray, ...], steps: int) -> Callable[[], Any]:
    import snntorch
    import torch

    torch.set_default_dtype(torch.float64)
    weights, bias, decay, threshold = map(torch.from_numpy, matrices)
    neuron = snntorch.Leaky(beta=decay[:, None], threshold=threshold[:, None], reset_mechanism="zero")

    @torch.no_grad()
    def run() -> np.ndarray:
        v, spikes, counts = torch.zeros(3, len(decay), len(bias))
        for _ in range(steps):
            spikes, v = neuron(spikes.double() @ weights + bias, v)
            counts += spikes
        return counts.sum(1).numpy()

    return run


def race(work: Work, peers: bool) -> None:
    matrices, steps = as_one_matrix(work), work.steps
    title = f"{work.architecture}, {work.points**2:,} configurations × {work.neurons:,} neurons × {steps:,} steps"
    title += ", fully connected" * work.full
    for arithmetic in "float64", "Q16.16":
        timings = {"snn.sweep": measure(ours, work, arithmetic)}
        timings["jit(vmap(snn.simulate))"] = measure(under_vmap, work, arithmetic)
        if work.neurons >= 500 and not work.full:
            timings["the same with Sparse projections"] = measure(under_vmap, work, arithmetic, True)
        timings["jit(vmap(scan))"] = measure(plain, matrices, steps, arithmetic != "float64")
        for peer in (brainpy, snntorch) if peers and arithmetic == "float64" else ():
            if importlib.util.find_spec(peer.__name__):
                timings[peer.__name__] = measure(peer, matrices, steps, repeats=1)
            else:
                print(f"{peer.__name__} is not installed")
        report(f"{title}, {'float64 alone' if arithmetic == 'float64' else 'float64 and Q16.16'}", timings)
        expected = timings["snn.sweep"].result
        print("Equal spike counts:", *(f"{np.mean(timing.result == expected):.1%}" for timing in timings.values()))


def main() -> None:
    parts = sys.argv[1:] or ["corpus", "sizes", "memory", "measures"]
    if "corpus" in parts:
        for architecture in ARCHITECTURES:
            race(Work(architecture, 60, 35, 5000), peers=architecture == "recurrent")
    if "sizes" in parts:
        for size in (20, 35, 5000), (500, 16, 1000), (2000, 16, 100), (500, 16, 1000, True):
            race(Work("recurrent", *size), peers=False)
    if "memory" in parts:
        sizes = (35, 5000), (35, 50_000), (111, 5000)
        timings = {
            f"{points**2:,} configurations, {steps:,} steps": measure(
                ours, Work("feedforward", 60, points, steps), "Q16.16", repeats=0
            )
            for points, steps in sizes
        }
        report("Ten times the steps, and ten times the configurations", timings)
    if "measures" in parts:
        work = Work("recurrent", 60, 35, 5000)
        timings = {reads or "none": measure(with_measure, work, reads) for reads in (None, "counts", "means", "spikes")}
        report("What a measure costs, by what it reads", timings)


if __name__ == "__main__":
    main()
