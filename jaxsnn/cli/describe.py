"""What `info` and `run` report, as data and as tables."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import jaxsnn as snn
from jaxsnn._util.paths import owner_of
from jaxsnn.cli.job import Job
from jaxsnn.cli.model import OpenedModel
from jaxsnn.quant.costs import cost_of_run


def table(kind: str, rows: Mapping[Any, Mapping[str, Any]]) -> str:
    """Aligned columns, with each row's name under `kind`."""
    headers = list(dict.fromkeys(key for row in rows.values() for key in row))
    lines = [[kind, *(header.replace("_", " ") for header in headers)]]
    lines += [[_cell(value) for value in (name, *map(row.get, headers))] for name, row in rows.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={each}" for key, each in value.items())
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | int | np.number):
        return format(value, ".6g" if isinstance(value, float) else ",")
    return "" if value is None else str(value) if str(value).isprintable() else repr(value)


def describe_network(opened: OpenedModel, arithmetic: Any) -> tuple[str, dict[str, Any]]:
    net, decision, reading = opened.net, opened.decision, opened.reading

    def population(p: Any) -> dict[str, Any]:
        model = p.model if net.encoding else p
        options = {f.name: vars(model)[f.name] for f in dataclasses.fields(model) if f.metadata.get("static")}
        return {"model": type(model).__name__, "size": options.pop("size"), "options": options}

    def projection(p: Any) -> dict[str, Any]:
        ends = {"kind": type(p).__name__, "source": p.source, "target": p.target}
        return ends | {"weights": p.weights.size, "min_delay": p.delays[0], "max_delay": p.delays[-1]}

    parts = {
        "input": {name: {"channels": channels} for name, channels, _ in net.inputs},
        "population": {name: population(p) for name, p in net.populations.items()},
        "projection": {name: projection(p) for name, p in net.projections.items()},
        "parameter": {path: {"min": x.min(), "max": x.max()} for path, x in net.params().items() if x.size},
    }
    neurons = sum(p.size for p in net.populations.values())
    cost = snn.cost(net, arithmetic=arithmetic)
    title = f"{neurons:,} neurons, {cost.weights:,} weights" + f", as words of {net.encoding}" * bool(net.encoding)
    title += f"; the output is {decision}" * bool(decision) + f"; {reading}" * bool(reading)
    document = {"neurons": neurons, **cost.as_dict(), "quantized": net.encoding, "output": decision}
    document |= {"reading": reading.as_dict()} if reading else {}
    text = "\n\n".join(
        [title, *(table(kind, rows) for kind, rows in parts.items() if rows), f"In {arithmetic}\n{cost}"]
    )
    return text, document | {f"{kind}s": rows for kind, rows in parts.items()}


def describe_run(job: Job, run: snn.Run, arithmetic: Any) -> tuple[str, dict[str, Any]]:
    cells = math.prod(job.inputs.batch) * run.steps
    rows: dict[str, Any] = {}
    for name, p in job.net.populations.items():
        rows[name] = {"size": p.size, "spikes": None, "rate_per_step": None, "overflows": run.overflows_in[name].sum()}
        if name in run.counts:
            spikes = run.counts[name].sum(dtype=np.int64)
            rows[name] |= {"spikes": spikes, "rate_per_step": spikes / (cells * p.size)}
    found: dict[str, Any] = {"fingerprint": snn.fingerprint(run) if run.counts else None}
    if job.decision:
        found["decision"] = run.means[job.decision].argmax(-1)
    if job.labels is not None:
        found["accuracy"] = job.accuracy(found["decision"])
    with np.printoptions(threshold=30, linewidth=200):
        lines = [f"{name}: {_cell(x)}{'%' * (name == 'accuracy')}" for name, x in found.items() if x is not None]
    cost = cost_of_run(job.net, job.inputs, arithmetic, run.counts)
    text = "\n".join([f"{arithmetic}, {job}", "", table("population", rows), "", str(cost), "", *lines])
    document = {"arithmetic": arithmetic, **job.size, "output": job.decision, "overflows": np.sum(run.overflows)}
    counts = run.counts.get(owner_of(job.decision or ""))
    return text, document | found | cost.as_dict() | {"populations": rows, "output_counts": counts}
