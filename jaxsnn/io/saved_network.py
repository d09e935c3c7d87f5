"""Saving and loading networks. docs/interchange.md gives the format.

A file holds constructor arguments by name, so it outlives changes to the engine.
"""

import dataclasses
import inspect
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxsnn import chips
from jaxsnn import models as built_in
from jaxsnn._util import checks
from jaxsnn._util.files import PathLike
from jaxsnn._util.numpy_files import read_arrays, write_arrays
from jaxsnn._util.pytree import evolve, is_traced
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.engine.encoding import Encoded
from jaxsnn.models.stdp import STDP
from jaxsnn.network.convolution import Conv, Pool
from jaxsnn.network.learnt_delays import LearntDelays
from jaxsnn.network.network import Network
from jaxsnn.network.neuron import Neuron
from jaxsnn.network.projections import Dense, Sparse

FORMAT = "jaxsnn network"
VERSION = 2
MAX_CELLS = 50_000_000  # neurons and input channels, where the file does not hold as many numbers
_PROJECTIONS = {cls.__name__: cls for cls in (Dense, Sparse, STDP, Conv, Pool, LearntDelays)}
_RULES = ("state", "weights", "coefficients", "rounding", "overflow")

Arrays = dict[str, np.ndarray]


def save(net: Network, path: PathLike) -> None:
    """Write a network, exactly, to one file. A file that was there stays until the new one is whole.

    Args:
        net: The network, plain or quantized. One that would not load again is a `ValueError`.
        path: The file's name, by custom ending in .snn. Missing folders are made.

    Returns:
        None.
    """
    if not isinstance(net, Network):
        raise ValueError(f"expected snn.save(net, path) with an snn.Network; got {type(net).__name__}")
    if is_traced(net):
        raise ValueError("a network can't be saved inside jit, vmap or grad")
    if not isinstance(net.encoding, Fixed | None):
        raise ValueError(f"the network is encoded in {net.encoding}; save the original")
    arrays: Arrays = {}
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "version": _version(net),
        "inputs": {name: None if at_least else channels for name, channels, at_least in net.inputs},
        "populations": {name: _describe_population(name, p, arrays) for name, p in net.populations.items()},
        "projections": {name: _describe_projection(name, p, arrays) for name, p in net.projections.items()},
        "quantized": net.encoding and {rule: str(getattr(net.encoding, rule)) for rule in _RULES},
    }
    if net.encoding and net.encoding.layers:
        manifest["quantized"]["layers"] = {path: str(fmt) for path, fmt in net.encoding.layers}
    try:
        _network(manifest, dict(arrays), [type(_model(p)) for p in net.populations.values()])
    except (ValueError, TypeError) as error:
        raise ValueError(f"the network was not saved, since it would not load again: {error}") from None
    write_arrays(path, {"manifest": np.bytes_(json.dumps(manifest).encode()), **arrays})


def load(path: PathLike, models: Iterable[type[Neuron]] = ()) -> Network:
    """Read a network that `save` wrote, in this release or an earlier one. A file never runs or imports code.

    Args:
        path: The file. One that is damaged, or declares a size far beyond its content, is a `ValueError`.
        models: Neuron classes of your own that the file uses. Classes that are already defined are found unaided.

    Returns:
        The network, quantized if it was saved so.
    """
    arrays = read_arrays(path, "a saved network")
    try:
        manifest = json.loads(arrays["manifest"].item())  # type: ignore[call-overload]
        version = int(manifest["version"]) if manifest["format"] == FORMAT else None
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
        version = None
    if version is None or not isinstance(arrays, dict):
        raise ValueError(f"{path} is not a network that snn.save wrote")
    if version > VERSION:
        raise ValueError(f"{path} was saved by a newer jaxsnn (version {version} of the format); upgrade to open it")
    try:
        return _network(manifest, arrays, list(models))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from None


def _version(net: Network) -> int:
    """The lowest version of the format that holds the network's projections and number formats."""
    if any(type(p) not in (Dense, Sparse) for p in net.projections.values()):
        return VERSION
    if not isinstance(fixed := net.encoding, Fixed):
        return 1
    formats = fixed.state, fixed.weights, fixed.coefficients
    plain = all(fmt.signed and fmt.integer_bits >= 1 and fmt.fraction_bits >= 0 for fmt in formats)
    return 1 if plain and not fixed.layers else VERSION


def _model(population: Neuron | Encoded) -> Neuron:
    """The neuron model. A quantized population keeps only words, so 0 stands for each parameter that was set."""
    if isinstance(population, Neuron):
        return population
    return jax.tree.unflatten(population.structure, [0] * population.structure.num_leaves)


def _describe_population(name: str, population: Neuron | Encoded, arrays: Arrays) -> dict[str, Any]:
    model = _model(population)
    cls = type(model)
    described = {
        "model": cls.__name__,
        "module": None if _built_in(cls.__name__) is cls else cls.__module__,
        "arguments": _pack(name, {f.name: vars(model)[f.name] for f in dataclasses.fields(model) if f.init}, arrays),  # type: ignore[arg-type]
    }
    if isinstance(population, Encoded):
        described |= {"words": _pack(name, population.operands, arrays), "roles": dict(population.roles)}
    return described


def _describe_projection(name: str, projection: Any, arrays: Arrays) -> dict[str, Any]:
    cls = type(projection)
    if cls not in _PROJECTIONS.values():
        raise ValueError(f"projection {name!r} is a {cls.__name__}; only {', '.join(_PROJECTIONS)} can be saved")
    named = [key for key, each in inspect.signature(cls).parameters.items() if each.kind != each.VAR_KEYWORD]
    arguments = {key: getattr(projection, key) for key in [*named, *projection.roles]}
    return {"kind": cls.__name__, "arguments": _pack(name, arguments, arrays)}


def _pack(owner: str, values: Mapping[str, Any], arrays: Arrays) -> dict[str, Any]:
    """`values` as JSON, with their arrays moved to `arrays`."""

    def pack(key: str, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            index = str(len(arrays))
            arrays[index] = _narrowed(np.asarray(value))
            return {"array": index}
        if isinstance(value, tuple):
            return [pack(key, each) for each in value]
        if type(value) in (type(None), bool, int, float, str):
            return value
        raise ValueError(f"{owner}.{key} is a {type(value).__name__}; only numbers, text and arrays can be saved")

    return {key: pack(key, value) for key, value in values.items()}


def _narrowed(array: np.ndarray) -> np.ndarray:
    """The array as float32, where that loses nothing."""
    if not jax.numpy.issubdtype(array.dtype, np.floating):
        return array
    with np.errstate(over="ignore"):
        single = array.astype(np.float32)
    return single if (single == array).all() else array


def _unpack(values: Mapping[str, Any], arrays: Arrays) -> dict[str, Any]:
    """Each array is taken out of `arrays`, so a file can't fill the memory by naming one many times."""

    def unpack(value: Any) -> Any:
        if isinstance(value, dict):
            array = arrays.pop(value["array"])
            return (array.astype(np.float64) if array.dtype.kind == "f" else array)[()]
        return tuple(map(unpack, value)) if isinstance(value, list) else value

    return {key: unpack(value) for key, value in values.items()}


@checks.trusting()
def _network(manifest: Mapping[str, Any], arrays: Arrays, models: list[type[Neuron]]) -> Network:
    quantized = manifest["quantized"]
    populations, encoded = {}, {}
    cells, limit = 0, max(MAX_CELLS, sum(array.size for array in arrays.values()))
    for name, described in manifest["populations"].items():
        cls = _find_model(name, described["model"], described["module"], models)
        arguments = _unpack(described["arguments"], arrays)
        defaults = {field.name: field.default for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
        if unknown := sorted(arguments.keys() - defaults.keys()):
            raise ValueError(
                f"population {name!r} sets {unknown[0]!r}, which {cls.__name__} lacks; "
                "the class has changed, or a newer jaxsnn saved the file"
            )
        # A model of the user's may make arrays of its size as soon as it is built.
        cells += checks.whole_number(f"the size of population {name!r}", arguments["size"], low=1)
        _check_cells(cells, limit)
        if not quantized:
            populations[name] = cls(**arguments)
            continue
        populations[name] = model = evolve(object.__new__(cls), **defaults | arguments)
        words = {key: np.asarray(x) for key, x in _unpack(described["words"], arrays).items()}
        if any(x.dtype != np.int32 or x.shape not in ((), (1,), (model.size,)) for x in words.values()):
            raise ValueError(f"population {name!r} does not have one int32 word, or one per neuron, for each operand")
        encoded[name] = Encoded(words, model.size, tuple(described["roles"].items()), jax.tree.structure(model))
    projections = {
        name: _PROJECTIONS[described["kind"]](**_unpack(described["arguments"], arrays))
        for name, described in manifest["projections"].items()
    }
    net = Network(populations, projections, manifest["inputs"])
    _check_cells(sum(net.sizes.values()), limit)
    if not quantized:
        return net
    projections = {
        name: evolve(p, **{key: vars(p)[key].astype(np.int32) for key in ("weights", *p.roles)})
        for name, p in projections.items()
    }
    return evolve(net, populations=encoded, projections=projections, encoding=Fixed(**quantized))


def _check_cells(cells: int, limit: int) -> None:
    if cells > limit:
        raise ValueError(f"it declares {cells:,} neurons and input channels, past the limit of {limit:,}")


def _built_in(name: str) -> Any:
    return getattr(built_in, name, None) or getattr(chips, name, None)


def _find_model(population: str, name: str, module: str | None, given: list[type[Neuron]]) -> type[Neuron]:
    if module is None:
        found = _built_in(name)
        if not isinstance(found, type) or not issubclass(found, Neuron):
            raise ValueError(f"population {population!r} is a {name!r}, which this jaxsnn lacks; upgrade to open it")
        return found
    for classes in given, _defined(Neuron):
        # The latest definition wins, as in a notebook. A class that has moved is found if its name is unique.
        by_module = {cls.__module__: cls for cls in classes if cls.__name__ == name}
        if module in by_module:
            return by_module[module]
        moved = [cls for cls in by_module.values() if not cls.__module__.startswith("jaxsnn.")]
        if len(moved) == 1:
            return moved[0]
    raise ValueError(
        f"population {population!r} is a {name!r} from the module {module!r}; "
        f"in Python, import that class and pass it as snn.load(path, models=[{name}])"
    )


def _defined(base: type[Neuron]) -> Iterator[type[Neuron]]:
    for cls in base.__subclasses__():
        yield cls
        yield from _defined(cls)
