"""Each feature through each interface that users call.

python benchmarks/interfaces.py [library] [files] [commands] [experiments]
"""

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
    trained_in = arithmetic if arithmetic == "float32" else snn.Aware(snn.Fixed(arithmetic))

    def means(net: Any, spikes: Any, arithmetic: Any = None) -> Any:
        return snn.simulate(net, spikes, arithmetic, mean="out.v").means["out.v"]

    def step_by_step() -> Any:
        state = snn.init(encoded, batch=len(spikes))
        for each in spikes.swapaxes(0, 1):
            state, outputs = step(state, each)
        return outputs

    jitted, mapped = jax.jit(means), jax.jit(jax.vmap(means, (None, 0)))
    step = jax.jit(lambda state, spikes: snn.step(encoded, state, spikes))
    gradient = jax.jit(jax.grad(lambda params, spikes: means(net.with_params(params), spikes, trained_in).sum()))
    call = {
        "simulate": lambda: means(encoded, spikes),
        "jit": lambda: jitted(encoded, spikes),
        "jit(vmap)": lambda: mapped(encoded, spikes),
        "jit(step)": step_by_step,
        "jit(grad)": lambda: gradient(net.params(), spikes),
        "compare": lambda: snn.compare(net, spikes, arithmetic).same_decision,
        "evaluate": lambda: snn.evaluate(net, spikes, np.zeros(len(spikes), int), arithmetic).accuracy_fixed,
        "certify": lambda: snn.certify(net, spikes, arithmetic).certified,
        "find_bits": lambda: snn.find_bits(net, spikes, "decisions").format,
    }[interface]
    return lambda: jax.device_get(call())


def file_job(name: str, scratch: Path) -> Callable[[], Any]:
    net, spikes = workload("large")
    layers = snn.models.spoken_digits_network("plain", 0)
    job = {
        "save and load": lambda: (snn.save(net, scratch / "net.snn"), snn.load(scratch / "net.snn")),
        "to_nir and from_nir": lambda: (
            snn.to_nir(layers, 1e-3, scratch / "a.nir"),
            snn.from_nir(scratch / "a.nir", 1e-3),
        ),
        "export": lambda: snn.export(net, spikes[0], tempfile.mkdtemp(dir=scratch), FORMAT),
        "load_flywire, partial": lambda: snn.data.load_flywire(partial=True),
        "load_mnist": snn.data.load_mnist,
        "load_shd, stand-in, binned": lambda: snn.data.load_shd(stand_in=True).binned(),
    }[name]
    return lambda: type(job()).__name__


def time_library(scratch: Path) -> None:
    own = ("simulate", "jit", "jit(vmap)", "jit(step)", "jit(grad)")
    cases = [(name, arithmetic) for arithmetic in ("float32", FORMAT) for name in own]
    cases += [(name, FORMAT) for name in ("compare", "evaluate", "certify", "find_bits")]
    for size, shape in SIZES.items():
        title = "{} channels → {} recurrent neurons → 7, {} samples × {} steps".format(*shape)
        report(title, {", ".join(case): measure(library, size, *case) for case in cases})


def time_files(scratch: Path) -> None:
    names = ["save and load", "to_nir and from_nir", "export"]
    if "JAXSNN_DATA" in os.environ:
        names += ["load_flywire, partial", "load_mnist", "load_shd, stand-in, binned"]
    report("Files", {name: measure(file_job, name, scratch, repeats=1) for name in names})


def time_commands(scratch: Path) -> None:
    commands: dict[str, list[Any]] = {"jaxsnn --help": ["--help"]}
    for size in SIZES:
        net, spikes = workload(size)
        files = [scratch / f"{size}.snn", "--input", scratch / f"{size}.npy"]
        snn.save(net, files[0])
        np.save(files[2], spikes)
        commands |= {
            f"jaxsnn {name}, {size}": [name, *files, "--format", FORMAT] for name in ("run", "compare", "certify")
        }
        commands[f"jaxsnn sweep, 8 decays, {size}"] = ["sweep", *files, "--grid=hidden.decay=0.5:0.9:8", "--out=out"]
    time_twice("Commands", {name: ["-m", "jaxsnn", *words] for name, words in commands.items()}, scratch)


def time_experiments(scratch: Path) -> None:
    if "JAXSNN_DATA" not in os.environ:
        sys.exit("Set JAXSNN_DATA, so that no download is timed")
    scripts = sorted((Path(__file__).resolve().parent.parent / "experiments").glob("*.py"))
    commands: dict[str, list[Any]] = {path.name: [path, "--quick", "--out", "out"] for path in scripts}
    for name in "chips.py", "compress.py", "spoken_digits.py", "unseen_speakers.py":
        commands[name].append("--stand-in")
    time_twice("Experiments with --quick", commands, scratch)


def time_twice(title: str, commands: dict[str, list[Any]], scratch: Path) -> None:
    """The second start finds the compilation cache filled. Each has an empty folder, so that nothing resumes."""
    print(f"\n{title}, start-up included\n{'':<40}{'first, s':>10}{'second, s':>11}")
    for name, words in commands.items():
        seconds, env = [], os.environ | {"JAX_COMPILATION_CACHE_DIR": tempfile.mkdtemp(dir=scratch)}
        for _ in range(2):
            folder, start = tempfile.mkdtemp(dir=scratch), time.perf_counter()
            done = subprocess.run([sys.executable, *words], capture_output=True, text=True, cwd=folder, env=env)
            seconds.append(time.perf_counter() - start)
            if done.returncode:
                sys.exit(f"{name} failed:\n{done.stderr}")
        print(f"{name:<40}{seconds[0]:>10.2f}{seconds[1]:>11.2f}", flush=True)


def main() -> None:
    parts = {"library": time_library, "files": time_files, "commands": time_commands, "experiments": time_experiments}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
