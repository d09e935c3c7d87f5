"""The base of every neuron model. A model is written once, and runs in every arithmetic."""

import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, NamedTuple, dataclass_transform

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.pytree import Node, is_traced, static
from jaxsnn.arithmetic.base import Role
from jaxsnn.arithmetic.ops import Ops, explaining_mistakes
from jaxsnn.arithmetic.spike_counts import count_dtype

Parameter = Any  # one number, or one per neuron
_LARGEST_DECAY = 1.5  # training may leave a decay a little above 1, while a time constant in steps is seldom below 2


class Operand(NamedTuple):
    """A number that a model's step uses, as `Neuron.operands` gives it.

    Args:
        role: Picks the fixed-point format: "coefficient", "state" or "weight". "steps" is a plain integer.
        value: One number, or an array of [neurons].
    """

    role: Role | Literal["steps"]
    value: Any


def parameter(
    role: Role | Literal["steps"],
    *,
    default: Any = dataclasses.MISSING,
    positive: bool = False,
    decay: bool = False,
    kw_only: bool = True,
) -> Any:
    """A numeric field of a neuron model: a leaf that can be swept and trained.

    Args:
        role: Picks the fixed-point format: "coefficient", "state" or "weight". "steps" is a plain integer.
        default: The value where none is given. With None, the parameter may be left out altogether.
        positive: Refuse values of 0 or less.
        decay: It is a factor per step, so refuse a value far outside −1 to 1, which is a time constant by mistake.
        kw_only: As in `dataclasses.field`.

    Returns:
        A dataclass field.
    """
    metadata = {"role": role, "positive": positive, "decay": decay}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


def option(*, default: Any, choices: tuple[str, ...] = (), kw_only: bool = True) -> Any:
    """A field of a neuron model or a projection that is part of its structure, such as a reset mode.

    Args:
        default: The value where none is given. Values must be hashable, and each new one compiles anew.
        choices: The only values that a neuron model accepts, if there is such a list.
        kw_only: As in `dataclasses.field`.

    Returns:
        A dataclass field.
    """
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True, "choices": choices})


@dataclass_transform(frozen_default=True, field_specifiers=(parameter, option, static))
class Neuron(Node):
    """The base of every neuron model. An instance is a population.

    A subclass declares its fields with `parameter` and `option`, and writes `step`, and `start` if it keeps more
    than `v`. A model that works in physical time has its step length as an option named `dt`.

    Args:
        size: The number of neurons. Each parameter is one number, or an array of [size].

    Example:
        >>> class Integrator(snn.Neuron):
        ...     threshold: float = snn.parameter("state", default=1.0)
        ...
        ...     def step(self, ops, c, state, inputs):
        ...         u = state.v + inputs.current
        ...         spikes = ops.fires(u, c.threshold)
        ...         return {"v": ops.select(spikes, 0.0, u), "spikes": spikes}
        >>> net = snn.Network({"n": Integrator(1)}, {"in": snn.Dense("input", "n", [[0.25]])})
        >>> snn.simulate(net, np.ones((8, 1), bool), "Q8.8").counts["n"].tolist()
        [2]
    """

    size: int = static()

    ports: ClassVar[tuple[str, ...]] = ("current",)
    """What projections can deliver to. The first is the default."""

    conductances: ClassVar[tuple[str, ...]] = ()
    """The ports whose input is a conductance, which can't be negative."""

    output: ClassVar[str] = "spikes"
    """The variable that projections carry away: "spikes", or a real one."""

    arithmetic: ClassVar[Any] = None
    """For a chip's neuron, the arithmetic that it is written for, or its name. It runs in no other kind."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "step" in vars(cls):
            cls.step = explaining_mistakes(cls.step)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        model = type(self).__name__
        vars(self)["size"] = checks.whole_number(f"{model} size", self.size, low=1)
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            name, value = f"{model} {field.name}", vars(self)[field.name]
            if field.metadata.get("choices"):
                checks.one_of(name, value, field.metadata["choices"])
            if isinstance(field.default, bool) and value not in (True, False):
                raise ValueError(f"{name} is {value!r}; expected True or False")
            if "role" not in field.metadata or (value is None and field.default is None):
                continue
            value = (checks.whole_numbers if field.metadata["role"] == "steps" else checks.reals)(name, value)
            if value.shape not in ((), (1,), (self.size,)):
                raise ValueError(f"{name} has shape {value.shape}; expected one number or shape ({self.size},)")
            if field.metadata["positive"] and not is_traced(value):
                checks.refuse_where(name, value, value <= 0, "a positive number")
            vars(self)[field.name] = value
            if checks.by_hand():
                self.check_plausible(field.name)

    @property
    def most_spikes(self) -> int:
        """How many spikes a neuron may fire in one step."""
        return 1

    @property
    def count_dtype(self) -> np.dtype:
        """That of its spikes, where they carry no gradient."""
        return count_dtype(self.most_spikes)

    def check_plausible(self, name: str) -> None:
        """Refuse a value of the parameter `name` that can only be a slip of the hand."""
        value = vars(self)[name]
        decays = [field.name for field in dataclasses.fields(self) if field.metadata.get("decay")]  # type: ignore[arg-type]
        if name in decays and value is not None and not is_traced(value):
            expected = "a factor per step, from −1 to 1; for a time constant τ, give exp(−dt / τ)"
            checks.refuse_where(f"{type(self).__name__} {name}", value, abs(value) > _LARGEST_DECAY, expected)

    def operands(self) -> Mapping[str, Operand]:
        """What `step` computes with. Override it to derive coefficients, in float, from the parameters.

        Returns:
            An `Operand` for each name that `c` is to have. By default, every parameter that is not None.
        """
        return self.operands_without()

    def operands_without(self, *names: str) -> dict[str, Operand]:
        """Every parameter as an operand, a subclass's too.

        Args:
            *names: The parameters to leave out, which only serve to derive others.

        Returns:
            An `Operand` by name.
        """
        return {
            field.name: Operand(field.metadata["role"], vars(self)[field.name])
            for field in dataclasses.fields(self)  # type: ignore[arg-type]
            if "role" in field.metadata and vars(self)[field.name] is not None and field.name not in names
        }

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        """The variables that are kept from step to step.

        Args:
            c: The operands.

        Returns:
            By name, each one's first value: a number, an operand, or `Countdown()`.
        """
        return {"v": 0.0}

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        """One step. Read numbers from `c`, and only options from `self`.

        Args:
            ops: The operations on values.
            c: The operands, each one number or [size].
            state: The kept variables, as the step before left them: [*batch, size].
            inputs: By port, the sum of what projections bring: [*batch, size].

        Returns:
            By name: the kept variables, the output, and anything else that may be recorded.
        """
        raise NotImplementedError


def initial_values(c: SimpleNamespace, **defaults: Any) -> dict[str, Any]:
    """The first value of each variable x: the operand `initial_x` where there is one, or else its default."""
    return {name: vars(c).get(f"initial_{name}", default) for name, default in defaults.items()}


class Countdown(NamedTuple):
    """A refractory period, as a variable that a model keeps. `start` gives `Countdown()`.

    Args:
        left: The steps for which each neuron must still sit out: one number, or [*batch, neurons].
    """

    left: Any = 0

    @property
    def free(self) -> Array:
        """Which neurons may fire in this step: booleans of [*batch, neurons]."""
        return self.left == 0

    def after(self, spikes: Array, period: Array) -> "Countdown":
        """The next step's countdown. A neuron that spikes at step t is free again at t + `period`."""
        return Countdown(jnp.maximum(jnp.where(spikes.astype(bool), period, self.left) - 1, 0))
