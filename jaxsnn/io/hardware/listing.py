"""A neuron model's step as lines of text, found by running the model on names instead of numbers."""

import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.base import Role
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.engine.encoding import Encoded
from jaxsnn.network.neuron import Countdown


def list_step(population: Encoded, variables: Mapping[str, Any], fixed: Fixed) -> list[str] | None:
    """Assignments in Python's syntax, or None for a model that computes with JAX beside `ops`."""
    text = _Text(fixed)
    ops, model = Ops(text, {}, None), population.model  # type: ignore[arg-type]
    c = evolve(population, operands={name: f"c.{name}" for name in population.operands}).load(ops)
    state = {
        name: _Countdown(f"state.{name}") if isinstance(value, Countdown) else ops.load(f"state.{name}")
        for name, value in variables.items()
    }
    inputs = {port: Value(ops, f"inputs.{port}") for port in model.ports}
    try:
        results = model.step(ops, c, SimpleNamespace(**state), SimpleNamespace(**inputs))
    except (TypeError, AttributeError):
        return None
    names: dict[str, str] = {}
    for name, value in results.items():
        expression = value.left if isinstance(value, Countdown) else value if name == "spikes" else ops.store(value)
        if expression in text.lines and expression not in names:
            names[expression] = name
        else:
            text.lines[name] = expression
    lines = [f"{name} = {expression}" for name, expression in text.lines.items()]
    return [re.sub(r"\b_\d+\b", lambda found: names.get(found[0], found[0]), line) for line in lines]


class _Mask(str):
    def astype(self, dtype: type) -> "_Mask":
        return self

    def __and__(self, other: str) -> "_Mask":
        return _Mask(f"({self} and {other})")

    def __or__(self, other: str) -> "_Mask":
        return _Mask(f"({self} or {other})")

    def __invert__(self) -> "_Mask":
        return _Mask(f"(not {self})")


class _Countdown(Countdown):
    @property
    def free(self) -> Any:
        return _Mask(f"{self.left} == 0")

    def after(self, spikes: Any, period: Any) -> Countdown:
        return Countdown(f"max(({period} if {spikes} else {self.left}) - 1, 0)")


class _Text:
    """As much of an arithmetic as `Ops` calls. Its values are expressions."""

    def __init__(self, fixed: Fixed) -> None:
        self.fixed = fixed
        self.lines: dict[str, str] = {}

    def named(self, expression: str) -> str:
        name = f"_{len(self.lines)}"
        self.lines[name] = expression
        return name

    def encode(self, value: Any, role: Role, name: str) -> str:
        return repr(float(self.fixed.decode(self.fixed.encode(value, role, name), role))).removesuffix(".0")

    def load(self, stored: str, role: Role) -> str:
        return stored

    def store(self, value: str) -> str:
        return value

    def add(self, a: str, b: str) -> str:
        return f"{a} + {b}".replace("+ -", "- ")

    def negate(self, a: str) -> str:
        return f"-({a})" if " " in a else f"-{a}"

    def multiply(self, a: str, b: str, notes: Any) -> str:
        return f"round({a} * {b})"

    def fit(self, a: str, notes: Any) -> str:
        return self.named(f"fit({a})")

    def fires(self, a: str, threshold: str, strict: bool, enabled: str | None, notes: Any) -> _Mask:
        return _Mask(self.named(f"{a} {'>' if strict else '>='} {threshold}" + (f" and {enabled}" if enabled else "")))

    def select(self, condition: str, a: str, b: str, gradient: bool) -> str:
        return self.named(f"{a} if {condition} else {b}")

    def damp(self, a: str, damping: float) -> str:
        return a

    def phi(self, a: str, notes: Any) -> str:
        return f"phi({a})"
