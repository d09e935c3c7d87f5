"""Networks as NIR graphs, whose forward-Euler steps of dt are the network's own steps."""

import dataclasses
import io
import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import nir
import numpy as np
from scipy import sparse

from jaxsnn._util import checks
from jaxsnn._util.files import PathLike, atomic_path
from jaxsnn._util.paths import owner_of
from jaxsnn.io.nir.graph import check_size
from jaxsnn.io.nir.map_nodes import linear_nodes, map_nodes, map_shapes
from jaxsnn.io.nir.neurons import NEURONS
from jaxsnn.io.nir.reading import unused_name
from jaxsnn.io.nir.settings import check_dt
from jaxsnn.network.network import Network, refuse_plastic
from jaxsnn.network.variables import decision_path


def to_nir(
    net: Network,
    dt: float,
    path: PathLike | None = None,
    *,
    outputs: str | Iterable[str] | None = None,
    ignore_reset: bool = False,
) -> nir.NIRGraph:
    """The NIR graph of a network, in the form that Norse, snnTorch and SpikingJelly run alike.

    Args:
        net: A network of `LIF`, `Leaky`, `CubaLIF` and `CubaLeaky` populations that is not quantized.
        dt: The length of a step in seconds. snnTorch reads every file at 1e-4.
        path: A file to write the graph to.
        outputs: The populations that get an Output node. By default, the one that no other hears.
        ignore_reset: Write any reset as NIR's reset to zero, with single spikes. Only `from_nir` puts them back.

    Returns:
        The graph. Its metadata records `dt` and the writer, so `from_nir` needs neither.
    """
    check_dt(dt)
    if not isinstance(net, Network) or net.encoding is not None:
        raise ValueError("expected an snn.Network that is not quantized: NIR has no fixed-point formats")
    refuse_plastic(net, "NIR")
    outputs = outputs or owner_of(decision_path(net, None) or "")
    if not outputs:
        raise ValueError(f"no one population is clearly the output; pass outputs= from {list(net.populations)}")
    outputs = [outputs] if isinstance(outputs, str) else list(outputs)
    sizes = net.sizes
    inputs = {each.name: each.channels for each in net.inputs} or {unused_name("input", sizes): 1}
    shapes = {name: (size,) for name, size in (inputs | sizes).items()} | map_shapes(net)
    nodes: dict[str, Any] = {name: nir.Input(np.array(shapes[name])) for name in inputs}
    edges: list[tuple[str, str]] = []

    def chain(source: str, target: str | None, links: dict[str, Any]) -> None:
        names = [source]
        for name, node in links.items():
            names.append(unused_name(name, [*nodes, *sizes]))
            nodes[names[-1]] = node
        edges.extend(itertools.pairwise([*names, target] if target else names))

    def link(name: str, source: str, target: str, delay: int, links: dict[str, Any]) -> None:
        # Readers give a loop one step of delay by themselves, and few of them know Delay nodes.
        implied = delay == (1 if source == target else 0)
        wait = {} if implied else {f"{name}_delay": nir.Delay(np.full(shapes[source], delay * dt))}
        chain(source, target, wait | links)

    for target, model in net.populations.items():
        incoming = {name: p for name, p in net.projections.items() if p.target == target}
        try:
            nodes[target], bias, factor = _neuron(model, shapes[target], dt, ignore_reset)
            for name, p in incoming.items():
                if links := map_nodes(name, p, shapes[p.source], factor, bias):
                    link(name, p.source, target, p.delay, links)
                    bias = np.zeros(model.size)
                    continue
                for delay, weight in _matrices(p, sizes[p.source], model.size):
                    links = linear_nodes(name, shapes[p.source], weight * factor[:, None], bias)
                    link(name, p.source, target, delay, links)
                    bias = np.zeros(model.size)
        except ValueError as error:
            raise ValueError(f"population {target!r} can't be written as NIR: {error}") from None
        if not incoming or not net.inputs:  # NIR wants every node to be fed from an input
            source, size = next(iter(inputs.items()))
            chain(source, target, linear_nodes(f"{target}_bias", shapes[source], np.zeros((model.size, size)), bias))
    for name in outputs:
        checks.one_of("an output", name, net.populations)
        chain(name, None, {"output" if len(outputs) == 1 else f"{name}_output": nir.Output(np.array(shapes[name]))})
    if bad := [name for name in nodes if "/" in name or "\0" in name or name == "."]:
        raise ValueError(f"{bad[0]!r} can't name a NIR node, since a NIR file keeps each node in a folder of its name")

    graph = nir.NIRGraph(nodes, edges, {"dt": dt, "source": "jaxsnn"}, type_check=False)
    if path is not None:
        nir.write(content := io.BytesIO(), graph)  # HDF5 crashes if the disk refuses a write
        with atomic_path(path) as scratch:
            scratch.write_bytes(content.getbuffer())
    return graph


def _neuron(model: Any, shape: tuple[int, ...], dt: float, ignore_reset: bool) -> tuple[Any, np.ndarray, np.ndarray]:
    """The node, the bias that it leaves to an Affine node before it, and the factor on each neuron's weights."""
    if type(model) not in NEURONS.values():
        raise ValueError(f"NIR has no {type(model).__name__} neuron")
    p = {
        field.name: np.broadcast_to(value, model.size).astype(np.float64).reshape(shape)
        for field in dataclasses.fields(model)
        if "role" in field.metadata and (value := getattr(model, field.name)) is not None
    }
    for name, first in p.items():
        if name.startswith("initial_") and np.any(first):
            raise ValueError(f"NIR has no {name}; set it to 0 first")
    fields: dict[str, Any] = {}
    ones, zeros = np.ones(shape), np.zeros(shape)
    kind = "LI"
    if model.output == "spikes":
        if "min_v" in p:
            raise ValueError("NIR has no min_v; set it to None first")
        if np.any(p.get("refractory", 0) > 1):
            raise ValueError("NIR has no refractory period")
        if model.reset != "zero" and not ignore_reset:
            raise ValueError(f"NIR has no {model.reset!r} reset; ignore_reset=True writes it as a reset to zero")
        if model.max_spikes > 1 and not ignore_reset:
            raise ValueError("NIR has no max_spikes; ignore_reset=True writes a neuron that fires once in a step")
        # NIR fires on v > threshold. Reaching a number is passing the one just below it.
        threshold = p["threshold"] if model.strict else np.nextafter(p["threshold"], -np.inf)
        fields, kind = {"v_threshold": threshold, "v_reset": p.get("reset_value", zeros)}, "LIF"
        fields["metadata"] = {"jaxsnn": {"reset": model.reset, "strict": model.strict, "max_spikes": model.max_spikes}}

    def time_constant(name: str) -> np.ndarray:
        checks.refuse_where(name, p[name], (p[name] < 0) | (p[name] >= 1), "from 0 to below 1, which has a finite τ")
        return dt / (1 - p[name])

    if "current_decay" in p:
        tau, tau_syn = time_constant("decay"), time_constant("current_decay")
        fields |= {"tau_mem": tau, "tau_syn": tau_syn, "r": tau / dt, "w_in": tau_syn / dt}
        node = getattr(nir, f"Cuba{kind}")(**fields, v_leak=p["bias"] * tau / dt)
        return node, p.get("current_bias", zeros).ravel(), ones.ravel()
    if (p["decay"] == 1).all():
        return getattr(nir, kind[1:])(**fields, r=ones / dt), p["bias"].ravel(), ones.ravel()
    tau = time_constant("decay")
    # Norse ignores the R of these nodes, so R is 1 and the weights make up for the gain of dt/τ.
    factor = tau / dt
    if kind == "LIF" and np.ptp(factor):
        warnings.warn("snnTorch 1.0 misreads a LIF layer whose decays differ from neuron to neuron", stacklevel=3)
    return getattr(nir, kind)(**fields, tau=tau, r=ones, v_leak=zeros), (p["bias"] * factor).ravel(), factor.ravel()


def _matrices(projection: Any, sources: int, targets: int) -> Iterator[tuple[int, np.ndarray]]:
    """The weights at each delay, as [target, source]."""
    what = "weights as dense matrices, which are all that NIR has"
    check_size(what, sources * targets)
    pre, post, weights, delays = projection.synapses()
    used = np.unique(delays).tolist() or projection.delays  # learnt delays may leave most of their range unused
    check_size(what, sources * targets * len(used))
    weights = np.float64(1 if projection.scale is None else projection.scale) * weights
    for delay in used:
        own = delays == delay
        yield delay, sparse.coo_array((weights[own], (post[own], pre[own])), (targets, sources)).toarray()
