"""Check and time every back end on this machine's first device, and print one table.

    python benchmarks/gpu.py [BACKEND ...] [--rehearse]

Fixed-point results are compared with those recorded on a CPU, and every run is replayed. Each row has a process of
its own, so a crash loses only that row. A back end's rows compile side by side, and are then timed one at a time.
"""

import argparse
import hashlib
import json
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gpu_jobs import JOBS

import jaxsnn as snn

SECONDS = 280  # for all back ends together
# By name: a network of tests/test_fingerprints.py, and its arithmetic.
CHECKS = {
    "dense": ("layers", snn.Fixed("Q16.16")),
    "dense, wrapping": ("layers", snn.Fixed("Q4.28", "even", "wrap")),
    "sparse": ("graph", snn.Fixed("Q16.16")),
    "sparse, float": ("rough_graph", snn.Float()),
}
# From a CPU: the digest of each exact result, by its name or the digest of its network. A network that is drawn at
# random may change with NumPy's version, and then has no record.
RECORDED = json.loads(Path(__file__).with_name("gpu_recorded.json").read_text(encoding="utf-8"))
COLUMNS = ["Job", "Back end", "Result", "Same as CPU", "Replays", "First call, s", "Later, s", "µs a step"]


def digest(tree: Any) -> str:
    return hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(tree))).hexdigest()[:16]


def prepare(name: str, small: bool) -> tuple[str, int, str | None, Callable[[], Any]]:
    """A row's description, its steps, its key in the record if it is exact, and its call."""
    if name in JOBS:
        job = JOBS[name](small)
        function, arguments = jax.jit(job.function), jax.device_put(job.arguments)
        return job.what, job.steps, digest(job.arguments) if job.exact else None, lambda: function(*arguments)
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import test_fingerprints

    (builder, arithmetic), steps = CHECKS[name], 120
    (net, inputs), exact = getattr(test_fingerprints, builder)(), isinstance(arithmetic, snn.Fixed)

    def call() -> Any:
        run = snn.simulate(net, inputs, arithmetic, steps=steps, record=snn.Record("n.spikes", form="digest"))
        return snn.fingerprint(run).encode() if exact else run.state.variables

    return f"{steps} steps in {arithmetic}", steps, name if exact else None, call


def work(name: str, small: bool) -> None:
    """One row. It reports after its first call, waits for its turn, and reports again."""

    def timed() -> tuple[float, str]:
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        return time.perf_counter() - start, digest(result)

    what, steps, key, call = prepare(name, small)
    row = {"Job": f"{name}: {what}"}
    try:
        first, result = timed()
    except ValueError as error:
        if "backend=" not in str(error):
            raise
        print(json.dumps(row | {"Result": f"refused: {error}"}), flush=True)
        return
    same = {None: "no record", result: "yes"}.get(RECORDED.get(key), "NO") if key else ""
    row |= {"Result": result, "Same as CPU": same, "First call, s": f"{first:.1f}", "key": key}
    print(json.dumps(row), flush=True)
    input()
    seconds, replays = zip(timed(), timed(), strict=True)
    times = {"Later, s": f"{min(seconds):.4f}", "µs a step": f"{min(seconds) / steps * 1e6:.1f}"}
    print(json.dumps({"Replays": "yes" if set(replays) == {result} else "NO", **times}), flush=True)


class Worker:
    """A row's process, and what it has reported."""

    def __init__(self, name: str, backend: str, small: bool) -> None:
        self.row, self.failed = {"Job": name, "Back end": backend}, False
        self.errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        # The processes share the card, so none may claim most of its memory.
        env = {**os.environ, "JAXSNN_BACKEND": backend, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        command = [sys.executable, __file__, "--row", name, *["--rehearse"] * small]
        self.process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors, bufsize=0
        )

    def listen(self, deadline: float) -> None:
        ready = select.select([self.process.stdout], [], [], max(0, deadline - time.monotonic()))[0]
        if ready and (line := self.process.stdout.readline()):
            self.row |= json.loads(line)
            return
        if not ready:
            self.process.kill()
        code = self.process.wait()
        self.errors.seek(0)
        errors = self.errors.read()
        print(f"{self.row['Job']} on {self.row['Back end']}:\n{errors[-3000:]}", file=sys.stderr)
        last = next((line for line in reversed(errors.splitlines()) if "Error" in line), "")
        self.row["Result"], self.failed = f"FAILED with code {code} {last[:200]}" if ready else "OUT OF TIME", True

    def finish(self, deadline: float) -> None:
        if not self.failed and not self.row["Result"].startswith("refused"):
            self.process.stdin.write(b"\n")
            self.listen(deadline)
        self.process.kill()
        self.process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backends", nargs="*", default=["xla", "kernel"], metavar="BACKEND")
    parser.add_argument("--rehearse", action="store_true", help="run small jobs, which suit a CPU")
    parser.add_argument("--jobs", nargs="+", choices=[*CHECKS, *JOBS], default=[*CHECKS, *JOBS])
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the limit for the whole table")
    parser.add_argument("--record", action="store_true", help="on a CPU, keep the exact results to compare with")
    parser.add_argument("--row", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.row:
        return work(options.row, options.rehearse)

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    end, device, workers = time.monotonic() + options.seconds, jax.devices()[0], []
    if options.record and device.platform != "cpu":
        parser.error("--record needs the CPU; set JAX_PLATFORMS=cpu")
    print(f"{device.device_kind}, jax {jax.__version__}{', a rehearsal with small jobs' * options.rehearse}\n")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for done, backend in enumerate(options.backends):
        start = time.monotonic()
        share = (end - start) / (len(options.backends) - done)
        workers += (some := [Worker(name, backend, options.rehearse) for name in options.jobs])
        for worker in some:
            worker.listen(start + 0.75 * share)
        for worker in some:
            worker.finish(start + share)
            cells = (worker.row.get(column, "").replace("|", "/") for column in COLUMNS)
            print(f"| {' | '.join(cells)} |", flush=True)
    if options.record:
        found = {row["key"]: row["Result"] for each in workers if (row := each.row).get("key") and not each.failed}
        text = json.dumps(RECORDED | found, indent=1) + "\n"
        Path(__file__).with_name("gpu_recorded.json").write_text(text, encoding="utf-8")
    sys.exit(any(worker.failed or "NO" in worker.row.values() for worker in workers))


if __name__ == "__main__":
    main()
