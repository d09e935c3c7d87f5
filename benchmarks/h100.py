"""Compile the five GPU jobs for an H100, with no card, and count what each would launch.

    v=$(python -c "import jax; print(jax.__version__)")
    pip install --no-deps --target out/cuda jax-cuda12-pjrt==$v jax-cuda12-plugin==$v nvidia-cuda-nvcc-cu12
    PYTHONPATH=out/cuda python benchmarks/h100.py [BACKEND ...] [--jobs JOB ...]

Nothing is run, so there are no results and no times. A host wait is a loop or a branch whose condition the host has
to read. Such a loop is counted as one turn, and such a branch as its dearest arm.
"""

import argparse
import os
import re
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from gpu_jobs import JOBS, Job
from jax.experimental import topologies

from jaxsnn.backends.kernels.gpu import ptx

MEMORY = 84_978_434_048
CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": MEMORY,
    "memory_bandwidth": 3_352_320_000_000,
    "cuda_compute_capability": "{ major: 9 }",
}
# These only name or order buffers.
NO_LAUNCH = re.compile(
    r"parameter|constant|tuple|get-tuple-element|bitcast|after-all|opt-barrier|add-dependency|.*-done"
)


def compile_job(job: Job) -> tuple[Any, list[str]]:
    """The job as XLA compiles it for an H100, planned as the engine would plan it there, and our kernels' PTX."""
    facts = " ".join(f"{name}: {value}" for name, value in CARD.items())
    target = f'gpu_device_info {{ {facts} }} platform_name: "CUDA" dnn_version_info {{ major: 9 }} '
    target += 'device_description_str: "NVIDIA H100 80GB HBM3"'
    card = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1").devices[0]
    sharding = jax.NamedSharding(jax.sharding.Mesh([card], "card"), jax.P())
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(np.shape(x), jax.typeof(x).dtype, sharding=sharding), job.arguments
    )
    kernels, assembly = [], ptx._assembly
    with (
        mock.patch.object(ptx, "_assembly", lambda source: kernels.append(assembly(source)) or kernels[-1]),
        mock.patch("jaxsnn.backends.job._cores", return_value=CARD["core_count"]),
        mock.patch("jax.default_backend", return_value="gpu"),
        mock.patch("jaxsnn._util.memory.device_bytes", return_value=MEMORY * 3 // 4),  # JAX's share by default
    ):
        return jax.jit(job.function).lower(*shapes).compile(), kernels


def resources(kernels: list[str], ptxas: Path) -> str:
    """The most registers that a thread of these kernels takes, and the most bytes that it spills."""
    command = [ptxas, "-v", "-arch=sm_90", "-o", os.devnull, "/dev/stdin"]
    reports = "".join(
        subprocess.check_output(command, input=each, stderr=subprocess.STDOUT, text=True) for each in kernels
    )
    patterns = r"Used (\d+) registers", r"(\d+) bytes spill stores"
    return " | ".join(str(max(map(int, re.findall(pattern, reports)), default="")) for pattern in patterns)


def count(hlo: str) -> Counter[str]:
    """The launches, host waits and callbacks of one call of a compiled program, from its text."""
    computations: dict[str, list[str]] = {}
    for line in hlo.splitlines():
        if header := re.match(r"(ENTRY )?%(\S+) \(", line):
            lines = computations[header[2] if not header[1] else "ENTRY"] = []
        elif re.match(r"\s+(ROOT )?%\S+ = ", line):
            lines.append(line)

    def called(line: str, attribute: str) -> list[Counter[str]]:
        names = re.search(rf"\b{attribute}=(\{{.*?\}}|\S+)", line)[1]
        return [sum(map(instruction, computations[name]), Counter()) for name in re.findall(r"%([\w.-]+)", names)]

    def instruction(line: str) -> Counter[str]:
        opcode = re.search(r" = .*? ([a-z][a-z-]*)\(", line)[1]
        if opcode == "while":
            (body,), known = called(line, "body"), re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            return Counter({key: n * int(known[1]) for key, n in body.items()}) if known else body + Counter(waits=1)
        if opcode == "conditional":
            return max(called(line, "branch_computations"), key=lambda arm: arm["launches"]) + Counter(waits=1)
        if opcode == "call":
            return called(line, "to_apply")[0]
        return Counter(launches=int(not NO_LAUNCH.fullmatch(opcode)), callbacks=int("python_gpu_callback" in line))

    return sum(map(instruction, computations["ENTRY"]), Counter())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backends", nargs="*", default=["xla"], metavar="BACKEND", help="xla (default), kernel or auto")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--hlo", type=Path, metavar="FOLDER", help="keep the compiled programs' text there")
    options = parser.parse_args()
    if not (nvcc := find_spec("nvidia") and find_spec("nvidia.cuda_nvcc")):
        sys.exit("The CUDA compiler is not on the path; --help tells how to install it.")
    # Choosing among a product's kernels by timing them would need the card.
    flags = f"--xla_gpu_cuda_data_dir={nvcc.submodule_search_locations[0]} --xla_gpu_autotune_level=0"
    os.environ["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}"
    jax.config.update("jax_platforms", "cpu")

    print(f"Compiled for an H100 with jax {jax.__version__}, and not run\n")
    print("| Job | Back end | Launches a step | Host waits | Callbacks | Scratch, GB | Registers | Spills, B |")
    print("|---" * 8 + "|")
    for name in options.jobs:
        for backend in options.backends:
            os.environ["JAXSNN_BACKEND"] = backend
            job = JOBS[name]()
            try:
                compiled, kernels = compile_job(job)
            except ValueError as refusal:
                print(f"| {name}: {job.what} | {backend} | refused: {refusal} | | | | | |", flush=True)
                continue
            found, scratch = count(compiled.as_text()), compiled.memory_analysis().temp_size_in_bytes / 1e9
            figures = f"{found['launches'] / job.steps:.3f} | {found['waits']} | {found['callbacks']} | {scratch:.2f}"
            figures += f" | {resources(kernels, Path(nvcc.submodule_search_locations[0], 'bin', 'ptxas'))}"
            print(f"| {name}: {job.what} | {backend} | {figures} |", flush=True)
            if options.hlo:
                options.hlo.mkdir(parents=True, exist_ok=True)
                (options.hlo / f"{name}-{backend}.txt").write_text(compiled.as_text(), encoding="utf-8")


if __name__ == "__main__":
    main()
