"""Export a fixed-point network and its test vectors. docs/interchange.md gives the format."""

import re
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from jaxsnn._util import checks, hosts
from jaxsnn._util.files import PathLike
from jaxsnn._util.paths import field_of, owner_of
from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.names import resolve_fixed
from jaxsnn.arithmetic.table import Table
from jaxsnn.drivers.simulation import init, simulate
from jaxsnn.engine.encoding import quantize
from jaxsnn.engine.feeds import check_inputs, narrowest_kind
from jaxsnn.io.hardware.folder import FORMAT, ExportFolder
from jaxsnn.io.hardware.listing import list_step
from jaxsnn.network import schedule
from jaxsnn.network.events import Events
from jaxsnn.network.network import Network, refuse_plastic, require_host
from jaxsnn.network.neuron import Countdown
from jaxsnn.network.poisson import Poisson

VERSION = 2
_ROUNDING = {
    "floor": "down: an arithmetic shift right",
    "nearest": "to the nearest, ties up: add half, then shift right",
    "even": "to the nearest, ties to the even word",
    "zero": "toward zero",
    "stochastic": "down, after adding random bits below that place, from the stream that docs/numerics.md defines",
}
_MAPS = (
    "Conv and Pool take maps of `input_shape`, in row-major order. Under a window, tap k at place p reads position "
    "p * stride + k * dilation - the first padding, and 0 outside the maps. `before` and `after` sum each channel "
    "under their windows. Conv weights are [output, channel of its group, *tap]. Pool weights are one for all, one per "
    "channel, or [pooled value, target]. Only the last sum is rounded."
)
_OVERFLOW = {"saturate": "clamps x to the lowest or highest word", "wrap": "keeps the low bits of x"}
_BY_POLYNOMIALS = "by the integer polynomials that docs/numerics.md defines"
_CALLS = {
    "divide": "divide(x, y) is round(x / y), of at most 2^32 steps. A division by 0 gives that many, with x's sign.",
    "exp": f"exp(x) is round(e^x), of at most 2^32 steps, {_BY_POLYNOMIALS}.",
    "log": f"log(x) is round(ln x), {_BY_POLYNOMIALS}. An x of 0 or less is an overflow, and counts as one step.",
    "tanh": f"tanh(x) is round(tanh x), {_BY_POLYNOMIALS}.",
    "table": "table0(x), and so on, is round(the straight line between the two nearest entries in `tables`). "
    "An x beyond an end is an overflow, and counts as that end.",
    "random": "random.uniform(), random.normal() and random.poisson(mean) each take the step's next draw of noise "
    "from the stream of `seed`, as docs/noise.md defines.",
}


def export(
    net: Network,
    inputs: Any,
    folder: PathLike,
    arithmetic: str | Arithmetic | None = None,
    *,
    steps: int | None = None,
    seed: int = 0,
    backend: str | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Write the words of a network, of its inputs and of every step's result, as test vectors for hardware.

    Each array is in words.npz and in a hex file of its own; manifest.json tells what they are. An earlier export
    in the folder stays until the new one is whole. Any other file with one of these names is a `ValueError`.

    Args:
        net: The network, plain or quantized.
        inputs: An array of [steps, channels] or [samples, steps, channels], `Events` or `Poisson`; a dict of those
            by name for several inputs; or None for a network without any.
        folder: Where the files go. It is made if need be.
        arithmetic: A fixed-point format such as "Q8.8", or an `snn.Fixed`. Default: that of a quantized network.
        steps: How many steps to run, where no input tells.
        seed, backend: As in `simulate`.
        progress: Show a progress bar on stderr.

    Returns:
        The manifest, as a dict. docs/interchange.md lists its keys.
    """
    require_host("export", net, inputs)
    refuse_plastic(net, "an export")
    if (arithmetic := arithmetic or net.encoding) is None:
        raise ValueError("export needs a fixed-point format such as 'Q16.16', or a quantized network")
    fixed = resolve_fixed(arithmetic)
    net = quantize(net, fixed)
    checked = check_inputs(net, inputs, steps, checks.whole_number("seed", seed, high=2**32 - 1))
    start = init(net, seed=seed).variables
    words, has_maps = _Words(fixed), any(p.maps for p in net.projections.values())
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION if has_maps or fixed.layers else 1,
        "formats": {role: str(fixed.format(role)) for role in ("state", "weight", "coefficient")},  # type: ignore[arg-type]
        **({"layers": {path: str(fmt) for path, fmt in fixed.layers}} if fixed.layers else {}),
        "rounding": fixed.rounding,
        "overflow": fixed.overflow,
        "rules": _rules(fixed) | ({"maps": _MAPS} if has_maps else {}),
        "steps": checked.steps,
        "samples": checked.batch[0] if checked.batch else None,
        "overflows": None,
        **({"seed": int(seed)} if seed else {}),
        "order": [name for group in schedule.groups(start, net.projections.values()) for name in group.populations],
        "inputs": {
            name: words.add_input(name, _dense(checked.sources[name], checked.steps)[..., :channels], checked.batch)
            for name, channels, _ in net.inputs
        },
        "populations": {name: _population(name, net, start[name], words) for name in net.populations},
        "projections": {name: _projection(name, net, words) for name in net.projections},
        "arrays": words.layouts,
    }
    _explain_calls(manifest, words)
    files, writes = ExportFolder(Path(folder)), hosts.is_first()
    with files.claimed() if writes else nullcontext():
        if writes:
            files.check(layout["file"] for layout in words.layouts.values())
        run = simulate(net, checked, record=list(words.awaited), backend=backend, progress=progress)
        manifest["overflows"] = int(np.sum(run.overflows))
        for path, key in words.awaited.items():
            words.put(key, owner_of(path), run.traces[path], None if field_of(path) == "spikes" else "state")
        if writes:
            files.write(manifest, words.arrays)
    return manifest


class _Words:
    """The arrays, under keys that are safe as file names and as Verilog identifiers."""

    def __init__(self, fixed: Fixed) -> None:
        self.fixed = fixed
        self.arrays: dict[str, np.ndarray] = {}
        self.layouts: dict[str, dict[str, Any]] = {}
        self.awaited: dict[str, str] = {}  # the key of each variable that the run is to record, by its path
        self.tables: dict[Table, str] = {}  # by what name the steps call each

    def add(self, owner: str, field: str, words: Any, role: Any = None) -> str:
        """Keep `words` under a new key, and return the key."""
        key = re.sub(r"\W|^(?=\d)", "_", f"{owner[:60]}_{field[:60]}", flags=re.ASCII).lower()
        while key in self.arrays:
            key = f"{key}_{len(self.arrays)}"
        self.put(key, owner, words, role)
        return key

    def reserve(self, owner: str, field: str) -> str:
        """A key for a variable that is yet to be recorded, so that every file's name is known before the run."""
        key = self.awaited[f"{owner}.{field}"] = self.add(owner, field, [])
        return key

    def put(self, key: str, owner: str, words: Any, role: Any) -> None:
        """Keep words in the owner's format for a `role`, or without one, plain integers in the bits that they need."""
        words = np.asarray(words)
        if role in (None, "steps"):
            signed = bool(words.min(initial=0) < 0)
            bits, fraction_bits = 32 if signed else max(1, int(words.max(initial=0)).bit_length()), 0
        else:
            fmt = self.fixed.at(owner).format(role)
            signed, bits, fraction_bits = fmt.signed, fmt.bits, fmt.fraction_bits
        self.arrays[key] = words
        self.layouts[key] = {
            "file": f"{key}.hex",
            "shape": list(words.shape),
            "bits": bits,
            "fraction_bits": fraction_bits,
            "signed": signed,
        }

    def add_input(self, name: str, values: np.ndarray, batch: tuple[int, ...]) -> str:
        values = np.broadcast_to(values, (*batch, *values.shape[-2:]))
        if (kind := narrowest_kind(values, self.fixed.at(name))) is None:
            return self.add(name, "values", self.fixed.at(name).encode(values), "state")
        return self.add(name, "spikes", values.astype(kind))


def _rules(fixed: Fixed) -> dict[str, str]:
    step, state = f"2^{-fixed.state.fraction_bits}", str(fixed.state)
    if fixed.layers:
        step, state = "the resolution of the population's `state`", "the population's `state`"
    return {
        "words": "A word w stands for w / 2^fraction_bits, and the rules speak of those values.",
        "files": "A hex file has a word per line, in row-major order, in two's complement if it is signed.",
        "round": f"round(x) brings the exact x to a multiple of {step}, {_ROUNDING[fixed.rounding]}.",
        "fit": f"fit(x) is round(x) in the range of {state}: it {_OVERFLOW[fixed.overflow]}. Nothing else "
        "overflows, so sums and products need as many bits as they take.",
        "phi": "phi(x) is round((1 - exp(-x)) / x), by the integer polynomials of jaxsnn.arithmetic.exponential.",
        "projections": "At step t a projection brings each target round(the exact sum of weight * the source's output "
        "at step t - delay). Outputs before step 0 are 0. Dense weights are [source, target].",
        "populations": "Each sample begins at `start`. In a step, populations run in `order`, and each neuron runs "
        "the lines of `step`: c holds its operands, state its variables from the step before, and inputs "
        "the sum of what projections bring to each port. `expected` has the results.",
    }


def _explain_calls(manifest: dict[str, Any], words: _Words) -> None:
    """Add the rules and the tables of whatever else the steps call."""
    lines = " ".join(line for population in manifest["populations"].values() for line in population["step"] or ())
    manifest["rules"] |= {name: rule for name, rule in _CALLS.items() if re.search(rf"(?<![\w.]){name}\d*[(.]", lines)}
    for table, name in words.tables.items():
        key = words.add(name, "entries", np.array(table.entries, np.int32))
        words.layouts[key]["fraction_bits"] = table.fraction_bits
        (low, high), tables = table.domain, manifest.setdefault("tables", {})
        tables[name] = {"low": low, "high": high, "spacing": table.spacing, "entries": key}


def _dense(source: Any, steps: int) -> np.ndarray:
    if isinstance(source, Poisson):
        return np.asarray(source.draw(steps))
    return source.to_dense() if isinstance(source, Events) else source


def _population(name: str, net: Network, start: Mapping[str, Any], words: _Words) -> dict[str, Any]:
    population = net.populations[name]
    recorded = {population.output, *(key for key, x in start.items() if not isinstance(x, Countdown))}

    def first_value(key: str, x: Any) -> str:
        value, role = (x.left, "steps") if isinstance(x, Countdown) else (x, "state")
        return words.add(name, f"{key}_start", value, role)

    return {
        "model": type(population.model).__name__,
        "size": population.size,
        **({"state": str(words.fixed.at(name).state)} if words.fixed.layers else {}),
        "ports": population.model.ports,
        "output": population.output,
        "step": list_step(population, start, words.fixed.at(name), words.tables),
        "operands": {
            key: words.add(name, key, np.broadcast_to(population.operands[key], population.size), role)
            for key, role in population.roles
        },
        "start": {key: first_value(key, x) for key, x in start.items()},
        "expected": {key: words.reserve(name, key) for key in sorted(recorded)},
    }


def _projection(name: str, net: Network, words: _Words) -> dict[str, Any]:
    p = net.projections[name]
    described = {
        "kind": "Dense" if p.dense else "Sparse",
        "source": p.source,
        "target": p.target,
        "port": p.port or net.populations[p.target].model.ports[0],
    }
    if p.maps:
        described |= {"kind": type(p).__name__, **p.maps}
    if p.dense or p.maps:
        return described | {"weights": words.add(name, "weights", p.weights, "weight"), "delay": p.delay}
    pre, post, weights, delays = p.synapses()
    described["weights"] = words.add(name, "weights", weights, "weight")
    return described | {key: words.add(name, key, x) for key, x in {"pre": pre, "post": post, "delays": delays}.items()}
