"""Feeds: a user's inputs, checked, and served to the scheduler a chunk at a time."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util import checks
from jaxsnn._util.pytree import Node, evolve, is_traced, static
from jaxsnn.arithmetic.base import Arithmetic, Real
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.stream import Key
from jaxsnn.engine.delays import Signal
from jaxsnn.network.events import Events
from jaxsnn.network.network import Network
from jaxsnn.network.poisson import Poisson

Kind = np.dtype | None  # the dtype of spikes or counts, or None for a real value
_EVENTS_AT_ONCE = 512


class Inputs(Node):
    """Checked inputs by name (arrays, `Events` and `Poisson` encoders), and the seed of the run's random draws."""

    sources: dict[str, Any]
    steps: int = static()
    batch: tuple[int, ...] = static()
    seed: Any = None  # uint32: one for the run, one for each sample, or None where none was given
    first_sample: Any = 0  # where these samples begin in the whole batch

    def __getitem__(self, samples: slice) -> "Inputs":
        """A run of samples. An input without a batch axis is shared by all."""
        sources = {name: x[samples] if _shape(x)[:-2] else x for name, x in self.sources.items()}
        kept, seed = range(*samples.indices(*self.batch)), self.seed[samples] if np.ndim(self.seed) else self.seed
        return Inputs(sources, self.steps, (len(kept),), seed, self.first_sample + kept.start)

    @property
    def key(self) -> Key:
        """Samples that share a seed are told apart by their numbers. Those with their own seeds all count as 0."""
        if np.ndim(self.seed):
            return Key(self.seed, np.zeros((), np.uint32))
        numbers = self.first_sample + np.arange(math.prod(self.batch), dtype=np.uint32).reshape(self.batch)
        return Key(np.zeros((), np.uint32) if self.seed is None else self.seed, numbers.astype(np.uint32))


def check_seed(seed: Any, batch: tuple[int, ...]) -> Any:
    if seed is None:
        return None
    if not is_traced(seed):
        seed = checks.numeric("seed", seed)
        checks.refuse_where("seed", seed, (seed < 0) | (seed >= 2.0**32) | (seed % 1 != 0), "a whole number below 2³²")
    if seed.shape not in ((), batch):
        raise ValueError(f"seed has shape {seed.shape}; expected one number, or one per sample")
    return seed.astype(np.uint32)


def check_inputs(net: Network, inputs: Any, steps: int | None, seed: Any = None) -> Inputs:
    if isinstance(inputs, Inputs):
        return inputs if seed is None else evolve(inputs, seed=check_seed(seed, inputs.batch))
    names = [name for name, _, _ in net.inputs]
    if inputs is not None and not isinstance(inputs, Mapping):
        if len(names) != 1:
            raise ValueError(
                f"the network has {f'the inputs {names}; pass a dict' if names else 'no input; pass None and steps='}"
            )
        inputs = {names[0]: inputs}
    if sorted(inputs or {}) != names:
        raise ValueError(f"got the inputs {sorted(inputs or {})}; the network expects {names}")
    sources = {name: _source(name, inputs[name]) for name in names}
    for name, channels, at_least in net.inputs:
        shape = _shape(sources[name])
        if (
            len(shape) not in (2, 3)
            or shape[-1] < channels
            or (shape[-1] > channels and not at_least)
            or 0 in shape[:-2]
        ):
            width = f"{channels} or more" if at_least else channels
            raise ValueError(f"input {name!r} has shape {shape}; expected [steps, {width}] or [batch, steps, {width}]")
    for name in {p.source for key, p in net.projections.items() if net.carries_conductance(key)} & sources.keys():
        if isinstance(values := sources[name], np.ndarray) and values.dtype.kind == "f":
            checks.refuse_where(f"input {name!r}", values, values < 0, "0 or more, since it drives a conductance")
    shapes = {name: _shape(source) for name, source in sources.items()}
    lengths = {shape[-2] for shape in shapes.values()} | {
        None if steps is None else checks.whole_number("steps", steps)
    }
    lengths.discard(None)
    batches = {shape[:-2] for shape in shapes.values()} - {()}
    if not lengths:
        raise ValueError("no input tells how long to run; pass steps=")
    if len(lengths) > 1 or len(batches) > 1:
        raise ValueError(f"the inputs have shapes {shapes} and steps is {steps}; expected one length and batch size")
    batch = batches.pop() if batches else np.shape(seed)[:1]
    return Inputs(sources, checks.whole_number("steps", lengths.pop(), low=1), batch, check_seed(seed, batch))


class Feed(Node):
    """One input, in the form that an arithmetic takes."""

    source: Any  # a `Signal` of [..., steps, channels], `Events` or `Poisson`
    origin: Any  # the step of the run at which a signal begins
    channels: int = static()
    batch: tuple[int, ...] = static()
    kind: Kind = static()
    without_loop: bool = static(default=False)  # events are read in one go: a loop would make a GPU wait for its host

    def window(self, start: Array, length: int, clock: Array, arithmetic: Arithmetic) -> Signal:
        """[length, *batch, channels] from the run's step `start`, when the state's clock reads `clock`."""
        if isinstance(self.source, Events):
            signal = _rasterize(self.source, start, length, self.without_loop)
        elif isinstance(self.source, Poisson):
            signal = jnp.moveaxis(self.source.draw(length, clock), -2, 0)
        else:
            signal = jax.tree.map(
                lambda x: jnp.moveaxis(lax.dynamic_slice_in_dim(x, start - self.origin, length, x.ndim - 2), -2, 0),
                self.source,
            )

        def spread(x: Array) -> Array:
            x = x[..., : self.channels].reshape(length, *[1] * (len(self.batch) + 2 - x.ndim), *x.shape[1:-1], -1)
            return jnp.broadcast_to(x, (length, *self.batch, self.channels))

        return widen(jax.tree.map(spread, signal), self.kind, arithmetic)

    @property
    def bytes_per_step(self) -> int:
        if isinstance(self.source, Events | Poisson):
            return 0
        return sum(math.prod(x.shape) // x.shape[-2] * x.dtype.itemsize for x in jax.tree.leaves(self.source))

    def cut(self, start: int, length: int) -> "Feed":
        """What the host sends for `length` steps from `start`, padded so that every segment has one shape."""
        if isinstance(self.source, Events | Poisson):
            return self

        def cut(x: np.ndarray) -> np.ndarray:
            x = x[..., start : start + length, :]
            return np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, length - x.shape[-2]), (0, 0)])

        return evolve(self, source=jax.tree.map(cut, self.source), origin=np.int32(start))


def make_feed(
    name: str, source: Any, channels: int, batch: tuple[int, ...], arithmetic: Arithmetic, past: Signal | None
) -> tuple[Feed, Mapping[str, Array]]:
    """A feed of the narrowest kind that holds the source and its delayed `past`, and its tallies."""
    tallies: Mapping[str, Array] = {}
    kind = _wider(narrowest_kind(source, arithmetic), np.dtype(bool) if past is None else kind_of(past))
    if isinstance(source, Events):
        source = source if is_traced(source) else source.padded(1 << max(len(source) - 1, _EVENTS_AT_ONCE).bit_length())
    elif isinstance(source, Real):
        if not isinstance(arithmetic, Fixed) or source.stored.dtype != np.int32:
            raise ValueError(f"input {name!r} is an snn.Real, which is for the int32 words of a fixed-point run")
    elif kind is None and not isinstance(source, Poisson):
        stored, tallies = arithmetic.encode_input(source, f"input {name!r}")
        source = Real(stored)
    elif not isinstance(source, Poisson):
        source = source.astype(kind, copy=False)
    return Feed(source, np.int32(0), channels, batch, kind), tallies


def narrowest_kind(values: Any, arithmetic: Arithmetic) -> Kind:
    """Narrow kinds need fewer products in fixed point, and give the same result."""
    if isinstance(values, Real):
        return None
    if isinstance(values, Poisson):
        return _kind_holding(0, values.highest)
    if isinstance(values, Events) or values.dtype == bool or is_traced(values):
        return kind_for(values.dtype)
    integers = jnp.issubdtype(values.dtype, jnp.integer)
    low, high = values.min(), values.max()
    if not integers and not (
        0 <= low <= high <= 255 and arithmetic.holds(int(high)) and (values == np.floor(values)).all()
    ):
        return None
    return _kind_holding(low, high)


def _kind_holding(low: float, high: float) -> Kind:
    return np.dtype(np.int32 if low < 0 or high > 255 else np.uint8 if high > 1 else bool)


def kind_for(dtype: Any) -> Kind:
    """The kind that holds every value of a dtype."""
    dtype = np.dtype(dtype)
    return dtype if dtype in (bool, np.uint8) else np.dtype(np.int32) if dtype.kind in "iu" else None


def kind_of(signal: Signal) -> Kind:
    return None if isinstance(signal, Real) else signal.dtype


def widen(signal: Signal, kind: Kind, arithmetic: Arithmetic) -> Signal:
    if isinstance(signal, Real):
        return signal
    if kind is None:
        return Real(arithmetic.encode_input(signal.astype(np.float32), "a delayed input")[0])
    return signal.astype(kind)


def _wider(a: Kind, b: Kind) -> Kind:
    return None if a is None or b is None else np.promote_types(a, b)


def _source(name: str, source: Any) -> Any:
    if isinstance(source, Events | Poisson | Real):
        return source
    if is_traced(source):
        return jnp.asarray(source)
    source = checks.numeric(f"input {name!r}", source)
    if source.dtype.kind in "iu" and source.size and not 0 <= source.min() <= source.max() <= checks.INT32_MAX:
        bad = (source < 0) | (source > np.int64(checks.INT32_MAX))
        expected = "a spike count from 0 to 2³¹ − 1; give signed values as floats"
        checks.refuse_where(f"input {name!r}", source, bad, expected)
    return source


def _shape(source: Any) -> tuple[Any, ...]:
    if isinstance(source, Poisson):
        return (*source.chance.shape[:-1], None, source.chance.shape[-1])
    return source.stored.shape if isinstance(source, Real) else source.shape


def _rasterize(events: Events, start: Array, length: int, without_loop: bool) -> Array:
    """[length, *batch, neurons]. With the loop, its cost follows the events in the window."""
    raster = jnp.zeros((length, *events.shape[:-2], events.shape[-1]), events.dtype)
    if not len(events):
        return raster
    step, sample, neuron = map(jnp.asarray, (events.step, events.sample, events.neuron))
    search = functools.partial(jnp.searchsorted, step, method="scan_unrolled" if without_loop else "scan")
    first, stop = (search(edge).astype(jnp.int32) for edge in (start, start + length))
    # Unless events repeat, the window has no more of them than entries.
    most = min(len(events), raster.size) if raster.dtype == bool else len(events)
    at_once = most if without_loop else _EVENTS_AT_ONCE

    def add_some(state: tuple[Array, Array]) -> tuple[Array, Array]:
        first, raster = state
        some = first + jnp.arange(at_once, dtype=jnp.int32)
        index = (jnp.where(some < stop, step[some] - start, length), *[sample[some]] * (raster.ndim - 2), neuron[some])
        mark = raster.at[index].set if raster.dtype == bool else raster.at[index].add
        return first + at_once, mark(np.ones((), raster.dtype), mode="drop")

    if without_loop:
        return add_some((first, raster))[1]
    return lax.while_loop(lambda state: state[0] < stop, add_some, (first, raster))[1]
