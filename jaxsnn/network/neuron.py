"""The base of every neuron model. A model is written once, and runs in every arithmetic."""

import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, NamedTuple, dataclass_transform

import jax.numpy as jnp
from jax import Array

from jaxsnn._util import checks
from jaxsnn._util.pytree import Node, is_traced, static
from jaxsnn.arithmetic.base import Role
from jaxsnn.arithmetic.ops import Ops

Parameter = Any  # one number, or one per neuron


class Operand(NamedTuple):
    """A number that a model's step uses. Its role picks its format; "steps" are plain integers."""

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
    """A field of a neuron model that is part of its structure, such as a reset mode."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True, "choices": choices})


@dataclass_transform(frozen_default=True, field_specifiers=(parameter, option, static))
class Neuron(Node):
    """A population of `size` neurons. Subclasses declare fields and write `step`."""

    size: int = static()

    ports: ClassVar[tuple[str, ...]] = ("current",)
    """What projections can deliver to. The first is the default."""

    output: ClassVar[str] = "spikes"
    """The variable that projections carry away: "spikes", or a real one."""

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

    def operands(self) -> Mapping[str, Operand]:
        """What `step` computes with. Override it to derive coefficients, in float, from the parameters."""
        return {
            field.name: Operand(field.metadata["role"], vars(self)[field.name])
            for field in dataclasses.fields(self)  # type: ignore[arg-type]
            if "role" in field.metadata and vars(self)[field.name] is not None
        }

    def start(self, c: SimpleNamespace) -> Mapping[str, Any]:
        """The variables kept from step to step, at the start: numbers, operands, or `Countdown()`."""
        return {"v": 0.0}

    def step(self, ops: Ops, c: SimpleNamespace, state: SimpleNamespace, inputs: SimpleNamespace) -> Mapping[str, Any]:
        """One step, from the operands `c`, the kept variables and each port's summed input.

        It returns the kept variables, the output, and anything else that may be recorded. Read
        numbers from `c`, and only options from `self`.
        """
        raise NotImplementedError


class Countdown(NamedTuple):
    """A refractory period: the steps for which each neuron must still sit out."""

    left: Any = 0

    @property
    def free(self) -> Array:
        return self.left == 0

    def after(self, spikes: Array, period: Array) -> "Countdown":
        """The next step's countdown. A neuron that spikes at step t is free again at t + `period`."""
        return Countdown(jnp.maximum(jnp.where(spikes.astype(bool), period, self.left) - 1, 0))
