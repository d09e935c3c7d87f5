"""The network and the input that a command line names."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import jaxsnn as snn
from jaxsnn._util import startup
from jaxsnn._util.paths import owner_of
from jaxsnn.cli.model import Model, open_model
from jaxsnn.cli.options import Data
from jaxsnn.data.input_files import read_input_file
from jaxsnn.data.input_labels import WITHOUT
from jaxsnn.engine.feeds import Inputs, check_inputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Job:
    net: snn.Network
    inputs: Inputs
    decision: str | None
    labels: np.ndarray | None  # the right output neuron for each sample, if the command scores the run
    reading: Any  # how a NIR file was read

    @property
    def size(self) -> dict[str, Any]:
        size = {"steps": self.inputs.steps, "sample_count": math.prod(self.inputs.batch)}
        return size | ({"reading": self.reading.as_dict()} if self.reading else {})

    def __str__(self) -> str:
        samples = "".join(f"{count:,} sample{'s' * (count > 1)} of " for count in self.inputs.batch)
        output = self.decision and f"the output is {self.decision}"
        return "; ".join(str(note) for note in (f"{samples}{self.inputs.steps:,} steps", output, self.reading) if note)

    def accuracy(self, decisions: Any) -> float:
        """The percentage of the samples whose decision is their label."""
        return 100 * float(np.mean(decisions == self.labels))

    def with_mapping(self, arithmetic: Any, text: str, document: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """A command's result, followed on a chip by what mapping changed."""
        if not isinstance(arithmetic, snn.chips.Chip) or not (mapped := arithmetic.map(self.net)).lags:
            return text, document
        return f"{text}\n{mapped}", document | {"mapping": mapped.as_dict()}

    def spikes(self, form: str) -> dict[str, snn.Record]:
        paths = [f"{name}.spikes" for name, p in self.net.populations.items() if p.output == "spikes"]
        return {path: snn.Record(path, form=form) for path in paths}

    def raster(self, arithmetic: Any, title: str, sample: int | None = None, step: int | None = None) -> "Figure":
        """One sample's spikes, with a line at `step`."""
        from jaxsnn.plots.raster import plot_run

        if not (records := self.spikes("events")):
            raise ValueError("--plot draws spikes, and no population of this network has any")
        sample = sample or 0
        inputs = self.inputs[sample : sample + 1] if self.inputs.batch else self.inputs
        run = snn.simulate(self.net, inputs, arithmetic, record=records.values())
        # The command's reports count in steps, so its time axis does too.
        figure = plot_run(run, None, 0, title + f", sample {sample}" * len(self.inputs.batch))
        if step is not None:
            for axis in figure.axes:
                axis.axvline(step, color="0.8", linewidth=4, zorder=0)
        return figure


def open_job(model: Model, data: Data, out: Path | None = None, scored: bool = False) -> Job:
    """`out` is a file that the command will write. `scored` says that it reports the accuracy, given labels."""
    read = [path for path in (model.model, data.input) if path and path.exists()]
    if out and out.exists() and any(map(out.samefile, read)):
        raise ValueError(f"--out would overwrite {out}, which this command reads; choose another name")
    startup.start()
    net, shapes, decision, dt, reading = open_model(model)
    if data.input is None:
        if data.steps is None:
            raise ValueError("pass --input FILE, or --steps N to run without input")
        silence = {name: snn.Events([], [], (data.steps, net.sizes[name])) for name in shapes}
        inputs, labels = check_inputs(net, silence, data.steps), None
    else:
        arrays, labels = read_input_file(
            data.input,
            shapes,
            key=data.key,
            time_first=data.time_first,
            bin_ms=1000 * dt if data.bin_ms is None and dt is not None else data.bin_ms,
            sensor=data.sensor,
            labels=data.labels,
            steps=data.steps,
            samples=data.samples,
        )
        inputs = check_inputs(net, arrays, None)
        labels = _output_neurons(data.input, labels, net, decision) if scored and labels is not None else None
    return Job(net, inputs, decision, labels, reading)


def _output_neurons(path: Path, labels: np.ndarray, net: snn.Network, decision: str | None) -> np.ndarray | None:
    if decision is None:
        warnings.warn(f"the labels of {path} are not scored; pass --decision to name the output", stacklevel=1)
        return None
    size = net.sizes[owner_of(decision)]
    if len(wrong := labels[~np.isin(labels, range(size))] if labels.dtype.kind in "biuf" else labels.ravel()):
        raise ValueError(
            f"{path} has the label {wrong.tolist()[0]!r}; expected a neuron of {decision}, from 0 to {size - 1}. "
            f"Correct the labels or --decision, or {WITHOUT}"
        )
    return labels.astype(int)
