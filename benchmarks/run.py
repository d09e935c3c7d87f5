"""Run every benchmark, or those named, and keep what they print.

    python benchmarks/run.py [NAME ...]
    python benchmarks/run.py --gpu [PIECE ...] [--rehearse]

With --gpu it first checks that there is one, adds the tests, and stops each piece before 8 minutes. The first piece,
"table", checks and times every back end in under five minutes. --rehearse needs no GPU: it runs each piece at a small
size, or only loads it where it has none.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PIECE_SECONDS = 470
BENCHMARKS = {
    "sweep": "benchmarks/sweep.py corpus",
    "sweep-sizes": "benchmarks/sweep.py sizes memory",
    "sweep-measures": "benchmarks/sweep.py measures",
    "standard": "benchmarks/standard.py",
    "microcircuit": "benchmarks/microcircuit.py",
    "fly": "benchmarks/connectome.py sugar 300 10000",
    "scale": "benchmarks/connectome.py scale synthetic memory",
    "certificate": "benchmarks/certificate.py",
    "ping": "benchmarks/ping_training.py",
    "digits": "benchmarks/digits_training.py",
    "convolution": "benchmarks/convolution.py",
    "chips": "benchmarks/chips.py",
    "library": "benchmarks/interfaces.py library files",
    "features": "benchmarks/features.py",
    "commands": "benchmarks/interfaces.py commands experiments",
}
TEST_FILES = sorted(f"tests/{path.name}" for path in (ROOT / "tests").glob("test_*.py"))
GPU_PIECES = {
    "table": "benchmarks/gpu.py",
    **{f"tests-{part + 1}": f"-m pytest -q -n 4 {' '.join(TEST_FILES[part::3])}" for part in range(3)},
    **BENCHMARKS,
    # These resume, so repeat them until they finish.
    **{f"train-{m}": f"experiments/coba_ping.py --model {m} --out out/coba_ping/{m}" for m in ("coba", "ping")},
}


def rehearsal(command: list[str]) -> list[str]:
    """A piece at a small size. Of the tests and the benchmarks, which have none, only the imports are run."""
    if command[0] == "benchmarks/gpu.py":
        return [*command, "--rehearse"]
    if command[0].startswith("experiments/"):
        return [*command[:-1], f"{command[-1]}_rehearsal", "--quick"]
    if command[0] == "-m":
        return [*command, "--collect-only", "-q"]
    return ["-c", f"import sys; sys.path.insert(0, 'benchmarks'); import {Path(command[0]).stem}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=", ".join(GPU_PIECES))
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks"))
    options = parser.parse_args()
    pieces = GPU_PIECES if options.gpu else BENCHMARKS
    if unknown := set(options.names) - pieces.keys():
        parser.error(f"unknown: {', '.join(unknown)}; expected {', '.join(pieces)}")

    # Several processes share the card, so none may claim all of its memory.
    env = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    probe = "import jax; d = jax.devices()[0]; print(d.platform, d.device_kind, 'jax', jax.__version__)"
    device = subprocess.check_output([sys.executable, "-c", probe], env=env, text=True)
    if options.gpu and not options.rehearse and not device.startswith("gpu"):
        sys.exit(f"JAX sees no GPU, only: {device.strip()}")

    options.out.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in options.names or pieces:
        print(f"== {name}, on {device}", end="", flush=True)
        limit = ["timeout", str(PIECE_SECONDS)] if options.gpu else []
        words = pieces[name].split()
        command = [*limit, sys.executable, *(rehearsal(words) if options.rehearse else words)]
        done = subprocess.run(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True)
        print(done.stdout)
        (options.out / f"{name}{'-rehearsal' * options.rehearse}.txt").write_text(
            device + done.stdout, encoding="utf-8"
        )
        failed += [name] if done.returncode else []
    sys.exit(f"Failed or out of time: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
