"""Each kind of network through each interface, and what must grow no faster than the job.

python benchmarks/features.py [matrix] [gradients] [populations]
"""

import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from harness import measure, report

import jaxsnn as snn

SIZES = {"small": (48, 70, 5, 300), "large": (192, 700, 24, 300)}  # channels, neurons, samples, steps
KINDS = ("LIF", "Poisson drive", "AdEx", "STDP", "convolution", "learnt delays", "formats by layer", "Loihi")
INTERFACES = ("simulate", "jit", "jit(vmap)", "jit(grad)", "compare")


def workload(kind: str, size: str) -> tuple[Any, np.ndarray, Any]:
    """Channels → neurons → 7 leaky outputs, its input, and its fixed-point arithmetic."""
    (channels, neurons, samples, steps), random = SIZES[size], np.random.default_rng(0)
    weights = random.normal(1.0 / channels, 0.4 / channels**0.5, (channels, neurons))
    hidden, first, arithmetic = snn.LIF(neurons), snn.Dense("input", "hidden", weights), snn.Fixed("Q12.14")
    match kind:
        case "Poisson drive":
            hidden = snn.CurrentLIF(neurons, poisson_mean=1.5, poisson_weight=0.2)
            arithmetic = snn.Fixed("Q12.14", "stochastic")
        case "AdEx":
            hidden = snn.AdEx(neurons, bias=0.8)
        case "STDP":
            rule = {"potentiation": 0.002, "depression": 0.002, "pre_decay": 0.9, "post_decay": 0.9, "highest": 0.2}
            first = snn.STDP.random("input", "hidden", channels, neurons, 0.06, in_degree=16, **rule)
        case "convolution":
            side = round((channels // 3) ** 0.5)
            first = snn.Conv(
                "input", "hidden", random.normal(0.04, 0.1, (neurons // side**2, 3, 3, 3)), (3, side, side)
            )
            hidden = snn.LIF(first.shape[1])
        case "learnt delays":
            first = snn.LearntDelays("input", "hidden", weights, delay=random.uniform(0, 12, channels), longest=12)
        case "formats by layer":
            arithmetic = snn.Fixed("Q12.14", layers={"in.weights": "Q0.6", "hidden.state": "Q4.8"})
        case "Loihi":
            arithmetic = snn.chips.Loihi()
    read = snn.Dense("hidden", "out", random.normal(0, hidden.size**-0.5, (hidden.size, 7)))
    net = snn.Network({"hidden": hidden, "out": snn.Leaky(7)}, {"in": first, "read": read}, {"input": channels})
    return net, random.random((samples, steps, channels)) < 0.12, arithmetic


def interfaces(kind: str, size: str) -> Callable[[], Any]:
    """Each interface's first and later time, one after another in one process. The gradient is in float32."""
    net, spikes, arithmetic = workload(kind, size)
    encoded = snn.chips.map_network(net, arithmetic).net if kind == "Loihi" else snn.quantize(net, arithmetic)

    def means(net: Any, spikes: Any) -> Any:
        return snn.simulate(net, spikes, mean="out.v").means["out.v"]

    jitted, mapped = jax.jit(means), jax.jit(jax.vmap(means, (None, 0)))
    gradient = jax.jit(jax.grad(lambda weights, spikes: means(net.with_params(weights), spikes).sum()))
    calls = (
        lambda: means(encoded, spikes),
        lambda: jitted(encoded, spikes),
        lambda: mapped(encoded, spikes),
        lambda: gradient({"in.weights": net.params()["in.weights"]}, spikes),
        lambda: snn.compare(net, spikes, arithmetic).same_decision,
    )

    def seconds(call: Callable[[], Any]) -> float:
        start = time.perf_counter()
        jax.device_get(call())
        return time.perf_counter() - start

    return lambda: [(seconds(call), min(seconds(call), seconds(call))) for call in calls]


def sparse(neurons: int, samples: int, gradient: bool) -> Callable[[], Any]:
    """A recurrent network with 50 inputs to each neuron, all of it `Sparse`, for 200 steps under jit."""

    def projection(source: str, sources: int, mean: float, delay: int) -> Any:
        weights = np.random.default_rng(delay).normal(mean, 0.05, 50 * neurons)
        return snn.Sparse.random(source, "n", sources, neurons, weights, delay, in_degree=50)

    projections = {"in": projection("input", 200, 0.025, 0), "loop": projection("n", neurons, 0.0, 1)}
    net = snn.Network({"n": snn.LIF(neurons)}, projections, {"input": 200})
    spikes = np.random.default_rng(0).random((samples, 200, 200)) < 0.1

    def loss(params: Any, spikes: Any) -> Any:
        return snn.simulate(net.with_params(params), spikes).counts["n"].mean() / 200

    run = jax.jit(jax.value_and_grad(loss) if gradient else loss)
    params = jax.device_put({path: x for path, x in net.params().items() if path.endswith(".weights")})
    return lambda: float(jax.tree.leaves(jax.block_until_ready(run(params, spikes)))[0])


def chain(populations: int) -> Callable[[], Any]:
    random, names = np.random.default_rng(0), ["input", *(f"layer {n}" for n in range(populations))]
    layers = list(itertools.pairwise(names))
    projections = {f"to {to}": snn.Dense(source, to, random.normal(0.07, 0.2, (16, 16))) for source, to in layers}
    net, spikes = snn.Network({to: snn.LIF(16) for _, to in layers}, projections), random.random((1408, 16)) < 0.2
    return lambda: snn.simulate(net, spikes, "Q16.16").steps


def main() -> None:
    parts = sys.argv[1:] or ["matrix", "gradients", "populations"]
    for size in SIZES if "matrix" in parts else ():
        print(
            "\n{} channels → {} neurons → 7, {} samples × {} steps: first call in s, later in ms".format(*SIZES[size])
        )
        print(f"{'':<18}", *(f"{name:>15}" for name in INTERFACES), " peak, GB")
        for kind in KINDS:
            timing = measure(interfaces, kind, size, repeats=0)
            cells = (f"{first:>7.1f}{later * 1e3:>8.1f}" for first, later in timing.result)
            print(f"{kind:<18}", *cells, f"{timing.peak_gb:>9.2f}", flush=True)
    for size in [(1000, 32), (10_000, 1), (10_000, 16)] if "gradients" in parts else ():
        timings = {name: measure(sparse, *size, name == "gradient") for name in ("forward", "gradient")}
        rate = timings["forward"].result
        report("Sparse, {:,} neurons × {} samples".format(*size) + f", {rate:.1%} firing in a step", timings)
    if "populations" in parts:
        report("A chain of populations of 16", {f"{n} populations": measure(chain, n) for n in (20, 200)})


if __name__ == "__main__":
    main()
