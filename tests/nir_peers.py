"""Seeded networks in other tools: each is run by its tool, and written by its tool's exporter.

`python tests/nir_peers.py` records them all in tests/fixtures/nir_peers.npz. It needs every tool installed.
"""

import functools
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import nir
import numpy as np

RECORDINGS = Path(__file__).parent / "fixtures" / "nir_peers.npz"
STEPS, INPUTS, HIDDEN, OUTPUTS = 60, 8, 6, 4


class Case(NamedTuple):
    package: str  # what must be installed
    build: Callable  # from a random generator to the graph, the input and the tool's output
    arguments: dict  # of from_nir


def spikes(r, *shape):
    return (r.random((STEPS, *(shape or [INPUTS]))) < 0.3).astype(np.float32)


def each(r, low, high, *shape):
    import torch

    return torch.tensor(r.uniform(low, high, shape), dtype=torch.float32)


def weighted(r, layer, scale):
    """A PyTorch layer with mostly positive weights."""
    for name, values in layer.named_parameters():
        values.data = each(r, -0.4, 1, *values.shape) * scale * (0.2 if name == "bias" else 1)
    return layer


def two_layers(r, neuron, scale, last=None):
    from torch import nn

    first, second = weighted(r, nn.Linear(INPUTS, HIDDEN), scale), nn.Linear(HIDDEN, OUTPUTS, bias=False)
    return first, neuron(HIDDEN), weighted(r, second, scale), (last or neuron)(OUTPUTS)


def snntorch(r, kind, last_reset=None, **options):
    import snntorch as st
    import torch
    from snntorch.export_nir import export_to_nir

    def neuron(n, **own):
        decays = [each(r, -0.2, 1.2, n) for _ in range(2 if "Synaptic" in kind else 1)]  # as learning leaves them
        loop = {"linear_features": n} if kind[0] == "R" else {}
        cell = getattr(st, kind)(*decays, threshold=each(r, 0.7, 1.5, n), init_hidden=True, **loop, **options | own)
        return weighted(r, cell, -0.3)

    last = last_reset and functools.partial(neuron, reset_mechanism=last_reset)
    model, x = torch.nn.Sequential(*two_layers(r, neuron, 1.2, last)), spikes(r)
    with torch.no_grad():
        output = torch.cat([model(row[None]) for row in torch.tensor(x)])
    return export_to_nir(model, torch.tensor(x[:1]), ignore_dims=[0]), x, output.numpy()


def norse(r, kind, dt=1e-3, rest=0.0, reset=0.0, main=False):
    import nirtorch
    import norse.torch as nt
    import torch

    def neuron(n, kind=kind):
        rates = {"tau_mem_inv": each(r, 0.1, 0.4, n) / dt, "v_leak": rest + each(r, -0.3, 0.5, n)}
        firing = {"v_th": rest + each(r, 0.7, 1.5, n), "v_reset": torch.full((n,), reset)}
        if kind == "IAF":
            return nt.IAFCell(nt.IAFParameters(**firing), dt=dt)
        if kind == "LIF":
            return nt.LIFCell(nt.LIFParameters(each(r, 0.2, 0.6, n) / dt, **rates, **firing), dt=dt)
        if kind == "LIBox":
            return nt.LIBoxCell(nt.LIBoxParameters(**rates), dt=dt)
        return nt.LIFBoxCell(nt.LIFBoxParameters(**rates, **firing), dt=dt)

    layers = two_layers(r, neuron, {"IAF": 0.8, "LIF": 1.5}.get(kind, 3))
    model, x, state, output = nt.SequentialState(*layers), spikes(r), None, []
    for row in torch.tensor(x):
        y, state = model(row[None], state)
        output.append(y.detach().numpy()[0])
    if not main:
        return nt.to_nir(model, torch.tensor(x[:1]), dt=dt), x, np.array(output)

    # Main has no release to install. It has the same cells, traces with torch.fx, and writes τ and v_reset.
    def node(cell):
        written = nt.utils.export_nir._extract_norse_module(cell, dt=1.0)
        written.v_reset = cell.p.v_reset.detach().numpy()
        return written

    return nirtorch.torch_to_nir(torch.nn.Sequential(*layers), {type(layers[1]): node}), x, np.array(output)


def rockpool(r, kind, dt=1e-3):
    import torch
    from rockpool.nn import modules
    from rockpool.nn.combinators import Sequential
    from rockpool.nn.modules.torch.nir import to_nir

    def neuron(n):
        tau = each(r, 2, 20, n) * dt
        if kind == "ExpSynTorch":
            synapse = modules.ExpSynTorch(n, tau, dt=dt)
            synapse.tau.requires_grad_(False)  # The exporter doesn't detach it.
            return synapse
        synapse = {"tau_syn": each(r, 1, 5, n, 1) * dt} if kind == "LIFTorch" else {}
        options = {"tau_mem": tau, "threshold": each(r, 0.7, 1.5, n), "max_spikes_per_dt": torch.tensor(1.0)}
        return getattr(modules, kind)(n, dt=dt, **options, **synapse)

    def linear(inputs, outputs):
        return modules.LinearTorch(
            (inputs, outputs), each(r, -0.2, 0.5, inputs, outputs), each(r, 0, 0.05, outputs), has_bias=True
        )

    model = Sequential(linear(INPUTS, HIDDEN), neuron(HIDDEN), linear(HIDDEN, OUTPUTS), neuron(OUTPUTS))
    x = spikes(r)
    with torch.no_grad():
        output = model(torch.tensor(x[None]))[0][0].numpy()
        return to_nir(model, torch.tensor(x[None])), x, output


def sinabs(r, kind):
    import sinabs.layers as sl
    import torch
    from sinabs import to_nir
    from sinabs.activation import SingleSpike

    def neuron(n):
        tau = [] if kind == "IAF" else [each(r, 2, 8, n)]
        firing = {} if kind == "ExpLeak" else {"spike_threshold": each(r, 0.7, 1.5, n), "spike_fn": SingleSpike}
        return getattr(sl, kind)(*tau, **firing)

    model, x = torch.nn.Sequential(*two_layers(r, neuron, 4 if kind == "LIF" else 0.8)), spikes(r)
    with torch.no_grad():
        output = model(torch.tensor(x[None]))[0].numpy()
        return to_nir(model, torch.tensor(x[None])), x, output


def spyx(r, kind, dt=1, maps=False):
    import spyx.nir
    import spyx.nn as sn
    from flax import nnx

    rngs = nnx.Rngs(0)

    def randomized(layer):
        ranges = {"kernel": (-0.3, 0.8), "bias": (0, 0.1), "recurrent_w": (-0.4, 0.3)}
        for name, bounds in (ranges | dict.fromkeys(("alpha", "beta"), (-0.1, 1.1))).items():
            if hasattr(layer, name):
                getattr(layer, name)[...] = r.uniform(*bounds, getattr(layer, name).shape).astype(np.float32)
        return layer

    def neuron(*shape):
        return getattr(sn, kind)(shape, threshold=0.9, rngs=rngs)

    if maps:
        first, x = (
            [nnx.Conv(2, 3, (3, 3), padding="VALID", rngs=rngs), neuron(2, 2, 3), sn.Flatten()],
            spikes(r, 2, 4, 4),
        )
    else:
        first, x = [nnx.Linear(INPUTS, HIDDEN, rngs=rngs), neuron(HIDDEN)], spikes(r)
    last = [nnx.Linear(12 if maps else HIDDEN, OUTPUTS, rngs=rngs), neuron(OUTPUTS)]
    model = sn.Sequential(*map(randomized, first + last))
    output = sn.run(model, np.moveaxis(x, 1, -1)[:, None])[0][:, 0]
    graph = spyx.nir.to_nir(model, {"input": np.array(x.shape[1:])}, {"output": np.array([OUTPUTS])}, dt)
    return graph, x, np.asarray(output)


def spikingjelly(r, kind, dt=1e-4, scale=1.0, **options):
    import torch
    from spikingjelly.activation_based import neuron, nir_exchange

    def cell(_):
        return getattr(neuron, kind)(v_threshold=r.uniform(0.7, 1.2), v_reset=r.uniform(-0.5, 0.3), **options)

    model, x = torch.nn.Sequential(*two_layers(r, cell, scale)), spikes(r)
    with torch.no_grad():
        output = torch.cat([model(row[None]) for row in torch.tensor(x)])
    return nir_exchange.export_to_nir(model, torch.tensor(x[:1]), dt=dt), x, output.numpy()


def _cases():
    def case(tool, kind, variant="", read=(), **options):
        name = "-".join(filter(None, [tool.__name__, kind, variant]))
        arguments = {"source": tool.__name__, **dict(read)}
        return name, Case(tool.__name__, functools.partial(tool, kind=kind, **options), arguments)

    for kind in "Leaky", "Synaptic", "RLeaky", "RSynaptic":
        yield case(snntorch, kind)
        yield case(snntorch, kind, "zero", {"reset": "snntorch-zero"}, reset_mechanism="zero")
        if kind != "RSynaptic":  # which fails with reset_delay=False and init_hidden=True
            yield case(snntorch, kind, "no-delay", {"reset": "snntorch-subtract-no-delay"}, reset_delay=False)
            yield case(snntorch, kind, "zero-no-delay", {"reset": "zero"}, reset_mechanism="zero", reset_delay=False)
    yield case(snntorch, "Leaky", "readout", {"reset": {"3": "none"}}, last_reset="none")
    for kind in "LIF", "LIFBox", "LIBox", "IAF":
        yield case(norse, kind, "", {"dt": 1e-3})
    yield case(norse, "LIF", "dt", {"dt": 5e-3}, dt=5e-3)
    yield case(norse, "IAF", "reset", {"dt": 1e-3, "reset": -0.5}, reset=-0.5)
    for kind in "LIF", "LIFBox":
        yield case(norse, kind, "main", {"dt": 1e-4}, dt=1e-4, rest=-65.0, reset=-65.5, main=True)
    yield case(norse, "IAF", "main", {"dt": 1e-3}, reset=-0.5, main=True)
    for kind, dt in ("LIFTorch", 1e-3), ("LIFNeuronTorch", 1e-2), ("ExpSynTorch", 1e-4):
        yield case(rockpool, kind, "", {"dt": dt, "single_spike": True}, dt=dt)
    for kind in "IAF", "LIF", "ExpLeak":
        yield case(sinabs, kind, "", {"single_spike": True})
    for kind in "IF", "LIF", "CuBaLIF", "RIF", "RLIF", "RCuBaLIF", "PSU_LIF":
        yield case(spyx, kind)
    yield case(spyx, "CuBaLIF", "dt", {"dt": 1e-3}, dt=1e-3)
    yield case(spyx, "PSU_LIF", "dt", {"dt": 1e-3}, dt=1e-3)
    yield case(spyx, "LIF", "maps", maps=True)
    yield case(spikingjelly, "IFNode", "", {"dt": 1e-4})
    yield case(spikingjelly, "LIFNode", "", {"dt": 1e-4}, scale=3)
    yield case(spikingjelly, "LIFNode", "whole-input", {"dt": 1e-3}, dt=1e-3, tau=3.0, decay_input=False)
    yield case(spikingjelly, "ParametricLIFNode", "", {"dt": 1e-4}, scale=3, init_tau=2.5)
    yield case(spikingjelly, "CUBALIFNode", "", {"dt": 1e-4}, scale=0.6)


CASES = dict(_cases())


def record(name, seed):
    """The bytes of the tool's file, its input, and its output."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        graph, x, output = CASES[name].build(np.random.default_rng(seed))
    nir.write(file := io.BytesIO(), graph)
    return np.frombuffer(file.getvalue(), np.uint8), x.reshape(STEPS, -1).astype(bool), output


if __name__ == "__main__":
    parts = ("file", "input", "output")
    arrays = {f"{name}/{part}": x for name in CASES for part, x in zip(parts, record(name, 0), strict=True)}
    np.savez_compressed(RECORDINGS, **arrays)
