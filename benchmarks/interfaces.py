"""Each feature through each interface that users call, on networks that nothing was tuned to."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import measure, report

import jaxsnn as snn

SIZES = {"small": (33, 90, 6, 400), "large": (330, 900, 48, 250)}  # channels, neurons, samples, steps
FORMAT = "Q12.14"


def workload(size: str) -> tuple[Any, np.ndarray]:
    channels, neurons, samples, steps = SIZES[size]
    random = np.random.default_rng(0)
    pre, post = random.integers(neurons, size=(2, 20 * neurons))
    projections = {
        "in": snn.Dense("input", "hidden", random.normal(0.6 / channels, 0.4 / channels**0.5, (channels, neurons))),
        "loop": snn.Sparse("hidden", "hidden", pre, post, random.normal(0, 0.1, len(pre)), delay=3),
        "read": snn.Dense("hidden", "out", random.normal(0, neurons**-0.5, (neurons, 7))),
    }
    net = snn.Network({"hidden": snn.LIF(neurons, refractory=2), "out": snn.Leaky(7)}, projections)
    return net, random.random((samples, steps, channels)) < 0.12


def library(size: str, interface: str, arithmetic: str) -> Callable[[], Any]:
    import jax

    net, spikes = workload(size)
    encoded = net if arithmetic == "float32" else snn.quantize(net, arithmetic)

    def means(net: Any, spikes: Any) -> Any:
        return snn.simulate(net, spikes, mean="out.v").means["out.v"]

    jitted, mapped = jax.jit(means), jax.jit(jax.vmap(means, (None, 0)))
    gradient = jax.jit(jax.grad(lambda params, spikes: means(net.with_params(params), spikes).sum()))
    call = {
        "simulate": lambda: means(encoded, spikes),
        "jit": lambda: jitted(encoded, spikes),
        "jit(vmap)": lambda: mapped(encoded, spikes),
        "jit(grad)": lambda: gradient(net.params(), spikes),
        "compare": lambda: snn.compare(net, spikes, arithmetic).same_decision,
        "certify": lambda: snn.certify(net, spikes, arithmetic).certified,
    }[interface]
    return lambda: jax.device_get(call())


def time_command(name: str, *words: Any) -> None:
    """Twice: the second start finds the compilation cache filled."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
        seconds.append(time.perf_counter() - start)
    print(f"{name:<40}{seconds[0]:>10.2f}{seconds[1]:>11.2f}", flush=True)


def main() -> None:
    cases = [(name, arithmetic) for arithmetic in ("float32", FORMAT) for name in ("simulate", "jit", "jit(vmap)")]
    cases += [("jit(grad)", "float32"), ("compare", FORMAT), ("certify", FORMAT)]
    for size, shape in SIZES.items():
        title = "{} channels → {} recurrent neurons → 7, {} samples × {} steps".format(*shape)
        report(title, {", ".join(case): measure(library, size, *case) for case in cases})

    print(f"\nWhole commands, start-up included\n{'':<40}{'first, s':>10}{'second, s':>11}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(scratch, "cache"))
        time_command("jaxsnn --help", "-m", "jaxsnn", "--help")
        for size in SIZES:
            net, spikes = workload(size)
            files = [Path(scratch, "net.snn"), "--input", Path(scratch, "spikes.npy"), "--format", FORMAT]
            snn.save(net, files[0])
            np.save(files[2], spikes)
            for command in "run", "compare", "certify":
                time_command(f"jaxsnn {command}, {size}", "-m", "jaxsnn", command, *files)
        for script in "rate_sweep", "connectome_scale", "fly_brain":
            path = Path(__file__).parent.parent / f"experiments/{script}.py"
            time_command(f"{script}.py --quick", path, "--quick", "--out", Path(scratch, script))


if __name__ == "__main__":
    main()
