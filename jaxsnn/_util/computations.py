"""Recognising a user's function by what it computes, whatever its name or its source text.

Its traced program shows the smallest edit, but another version of a library may trace the same function differently.
Its outputs on fixed probes hold across versions, but show only what the probes reach. So both are kept.
"""

import enum
import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxsnn._util.digests import digest

Settings = dict[str, Any]  # JSON values, by the name that an error gives them

_PACKAGE = str(Path(__file__).parent.parent)
_LIBRARIES = ("jaxsnn-engine", "jax", "optax", "flax")
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_SIMULATED = "a result of simulate"
_last_programs: dict[Hashable, str] = {}


def identify(function: Callable[..., Any], *arguments: Any, gradient: bool = False) -> dict[str, Any]:
    """The identity of `function`, probed at `arguments`. With `gradient`, its derivative counts too."""
    function = with_gradient(function) if gradient else function
    return computation(program_digest(function, *arguments), probe_outputs(function, *arguments))


def computation(program: str, outputs: list[float], tolerance: float = 1e-4) -> dict[str, Any]:
    """A setting that stands for a function. Its outputs have a relative tolerance, since devices round differently."""
    versions = {name: version(name) for name in _LIBRARIES}
    outputs = np.nan_to_num(outputs).tolist()
    return {"program": program, "versions": versions, "outputs": outputs, "tolerance": tolerance}


def is_computation(setting: Any) -> bool:
    return isinstance(setting, dict) and setting.keys() == {"program", "versions", "outputs", "tolerance"}


def differences(saved: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    """The names of the settings that are not the same."""

    def same(a: Any, b: Any) -> bool:
        if not (is_computation(a) and is_computation(b)):
            return a == b
        if len(a["outputs"]) != len(b["outputs"]) or (a["versions"] == b["versions"] and a["program"] != b["program"]):
            return False
        return np.allclose(a["outputs"], b["outputs"], rtol=b["tolerance"], atol=0)

    return [name for name in {**settings, **saved} if not same(saved.get(name), settings.get(name))]


def refuse_other(folder: Any, changed: list[str]) -> None:
    if changed:
        raise ValueError(f"{folder} holds a run with other settings ({', '.join(changed)}); use another folder")


def recompile_if_edited(owner: Hashable, function: Callable[..., Any], *arguments: Any) -> None:
    """JAX finds compiled code by its `owner`, so it would miss an edit to a global or an attribute that was read."""
    program = program_digest(function, *arguments)
    if _last_programs.get(owner) != program:
        jax.clear_caches()
        _last_programs[owner] = program


def probes(name: str, width: int) -> np.ndarray:
    """Fixed numbers of both signs, [rows, width], whose rows grow from about 2⁻⁸ to 2⁸. Each name has its own."""
    rows = 17 * max(1, 32 // width)
    scales = 2.0 ** (np.arange(rows) % 17 - 8)
    return (scales[:, None] * (2 * _scattered(name, (rows, width)) - 1)).astype(jnp.result_type(float))


def with_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that also returns the gradient, by the first argument, of a weighted sum of the outputs."""

    def total(*arguments: Any) -> tuple[Any, Any]:
        outputs = function(*arguments)
        terms = (jnp.sum(x * _scattered(name, jnp.shape(x))) for name, x in _named_leaves(outputs))
        return sum(terms, jnp.zeros(())), outputs

    return jax.grad(total, has_aux=True)


def probe_outputs(function: Callable[..., Any], *arguments: Any) -> list[float]:
    """Two weighted sums of each output. All their terms are positive, so that rounding errors stay small."""
    with jax.default_matmul_precision("highest"), jax.debug_nans(False), jax.debug_infs(False):
        outputs = jax.jit(lambda *each: function(*each))(*arguments)
    sums = []
    for name, output in _named_leaves(outputs):
        # The logarithm keeps the largest probes from drowning the others.
        x = np.arcsinh(np.nan_to_num(np.asarray(output, np.float64), nan=1.0, posinf=1e9, neginf=-1e9))
        sums += [float(np.sum(np.abs(x + sign * np.abs(x) / 2) * _scattered(name, x.shape))) for sign in (1, -1)]
    return [each for each in sums if each]  # an argument that is never read adds only a gradient of zero


def program_digest(function: Callable[..., Any], *arguments: Any) -> str:
    """A digest of the operations and constants that lead to the outputs, for arguments of these shapes."""
    # JAX remembers the trace of a function that it has seen, so it is given a new one.
    traced, outputs = jax.make_jaxpr(lambda *each: function(*each), return_shape=True)(*arguments)
    return digest([[name for name, _ in _named_leaves(outputs)], _walk(traced, dict(_named_leaves(arguments)))])


def _walk(program: Any, arguments: Any = None) -> list[Any]:
    """Name each value after how it was computed, so that neither the user's names nor dead code count."""
    jaxpr = getattr(program, "jaxpr", program)
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    names = {variable: f"input {index}" for index, variable in enumerate(inputs)}
    names |= zip(jaxpr.constvars, map(_constant, getattr(program, "consts", ())), strict=False)
    names |= zip(jaxpr.invars, arguments or (), strict=False)
    computed, simulated_from = set(), set()

    def name_of(atom: Any) -> str:
        return _constant(atom.val) if isinstance(atom, Literal) else names[atom]

    for equation in jaxpr.eqns:
        # What `simulate` does depends on the route and the machine. Nested programs are not asked where they
        # come from, since JAX reuses them and they remember only their first caller.
        if arguments is not None and _is_in_simulate(equation):
            simulated_from |= {names[x] for x in equation.invars if not isinstance(x, Literal) and x in computed}
            names |= dict.fromkeys(equation.outvars, _SIMULATED)
            continue
        options = {key: _option(value) for key, value in equation.params.items() if key != "name"}
        operation = digest([equation.primitive.name, options, [name_of(x) for x in equation.invars]])
        names |= {variable: f"{operation} {index}" for index, variable in enumerate(equation.outvars)}
        computed.update(equation.outvars)
    return [[name_of(x) for x in jaxpr.outvars], sorted(simulated_from)]


def _is_in_simulate(equation: Any) -> bool:
    frames = equation.source_info.traceback.frames if equation.source_info.traceback else ()
    callers = (frame.function_name for frame in frames if frame.file_name.startswith(_PACKAGE))
    return "simulate" in itertools.takewhile(lambda name: name != program_digest.__name__, callers)


def _option(value: Any) -> Any:
    """Options that are not plain values, such as shardings and callbacks, are left to the probes."""
    if hasattr(value, "eqns"):
        return _walk(value)
    if isinstance(value, tuple | list):
        return [_option(each) for each in value]
    return value if isinstance(value, int | float | str | enum.Enum | np.dtype | np.generic | np.ndarray) else None


def _constant(value: Any) -> str:
    value = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    if not jnp.issubdtype(value.dtype, jnp.floating):
        return digest(value)
    # NumPy's exp and the like differ in their last bits between processors.
    fraction, exponent = np.frexp(value.astype(np.float64))
    return digest(np.ldexp(np.rint(np.ldexp(fraction, 36)), exponent - 36))


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _named_leaves(tree: Any) -> list[tuple[str, Any]]:
    return [(jax.tree_util.keystr(path, simple=True, separator="."), x) for path, x in jax.tree.leaves_with_path(tree)]


def _scattered(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Numbers between 0 and 1 that, unlike a random generator's, are the same in every version of NumPy."""
    stride = _GOLDEN_RATIO * (1 + int(digest(name)[:4], 16))
    index = np.arange(1, 1 + math.prod(shape)).reshape(shape)
    return (index * stride % 1 * (index % 97 + 1)) % 1
