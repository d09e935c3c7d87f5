"""The network and the input that a command line names."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

import jaxsnn as snn
from jaxsnn import experiment
from jaxsnn.cli.options import Data, Model
from jaxsnn.data.input_files import InputShape, read_input_file
from jaxsnn.engine.feeds import Inputs, check_inputs
from jaxsnn.engine.variables import decision_path
from jaxsnn.paths import owner_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def open_model(model: Model) -> tuple[snn.Network, dict[str, InputShape], str | None]:
    """The network, what its inputs take, and the path of the variable that is its output."""
    if (path := model.model) is None:
        raise ValueError("name a MODEL: a network that snn.save wrote, or a .nir file")
    if path.suffix.lower() != ".nir" and not h5py.is_hdf5(path):
        if model.reset:
            raise ValueError(f"--reset is for .nir files; {path} keeps its own")
        net = snn.load(path)
        shapes = {name: InputShape((channels,), at_least) for name, channels, at_least in net.inputs}
        return net, shapes, decision_path(net, model.decision)
    if model.dt is None:
        raise ValueError(f"{path} needs --dt, the time step in seconds, which NIR does not store (snnTorch's is 1e-4)")
    from jaxsnn.data.nir_import import import_nir

    net, frames, outputs = import_nir(path, model.dt, model.reset)
    decision = decision_path(net, model.decision or (outputs[0] if len(outputs) == 1 else None))
    return net, {name: InputShape(frame) for name, frame in frames.items()}, decision


@dataclass
class Job:
    net: snn.Network
    inputs: Inputs
    decision: str | None
    labels: np.ndarray | None  # where the file has an output neuron for each sample

    @property
    def size(self) -> dict[str, Any]:
        return {"steps": self.inputs.steps, "sample_count": math.prod(self.inputs.batch)}

    def __str__(self) -> str:
        samples = "".join(f"{count:,} sample{'s' * (count > 1)} of " for count in self.inputs.batch)
        return f"{samples}{self.inputs.steps:,} steps" + (f"; the output is {self.decision}" if self.decision else "")

    def spikes(self, form: str) -> dict[str, snn.Record]:
        paths = [f"{name}.spikes" for name, p in self.net.populations.items() if p.output == "spikes"]
        return {path: snn.Record(path, form=form) for path in paths}

    def raster(self, arithmetic: Any, title: str, sample: int | None = None, step: int | None = None) -> "Figure":
        """One sample's spikes, with a line at `step`."""
        from jaxsnn.plots.rhythm import plot_trial

        if not (records := self.spikes("events")):
            raise ValueError("--plot draws spikes, and no population of this network has any")
        inputs = self.inputs[sample or 0 : (sample or 0) + 1] if self.inputs.batch else self.inputs
        traces = snn.simulate(self.net, inputs, arithmetic, record=records.values()).traces
        title += f", sample {sample or 0}" * len(self.inputs.batch)
        figure = plot_trial({path.removesuffix(".spikes"): traces[path] for path in records}, 1, title)
        for axis in figure.axes:
            axis.yaxis.label.set_parse_math(False)
            axis.locator_params("y", integer=True, min_n_ticks=1)
            axis.lines[0].set(marker="|", markeredgewidth=1, markersize=np.clip(150 / max(axis.get_ylim()), 1, 8))
            if step is not None:
                axis.axvline(step, color="black", linewidth=0.8)
        figure.axes[-1].set_xlabel("Step")
        return figure


def open_job(model: Model, data: Data, out: Path | None = None) -> Job:
    if (
        out
        and out.exists()
        and any(path and path.exists() and out.samefile(path) for path in (model.model, data.input))
    ):
        raise ValueError(f"--out would overwrite {out}, which this command reads; choose another name")
    experiment.start()
    net, shapes, decision = open_model(model)
    if data.input is None:
        if data.steps is None:
            raise ValueError("pass --input FILE, or --steps N to run without input")
        silence = {name: snn.Events([], [], (data.steps, net.sizes[name])) for name in shapes}
        return Job(net, check_inputs(net, silence, data.steps), decision, None)
    bin_ms = data.bin_ms if data.bin_ms is not None or model.dt is None else 1000 * model.dt
    arrays, labels = read_input_file(
        data.input,
        shapes,
        key=data.key,
        time_first=data.time_first,
        bin_ms=bin_ms,
        steps=data.steps,
        samples=data.samples,
    )
    inputs = check_inputs(net, arrays, None)
    classes = range(net.sizes[owner_of(decision)] if decision else 0)
    usable = labels is not None and labels.shape == inputs.batch and np.isin(labels, classes).all()
    return Job(net, inputs, decision, labels if usable else None)
