"""A neuron model's step as lines of text, found by running the model on names instead of numbers."""

import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from jaxsnn._util.pytree import evolve
from jaxsnn.arithmetic.base import Function, Role
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.arithmetic.table import Table
from jaxsnn.engine.encoding import Encoded
from jaxsnn.network.neuron import Countdown


def list_step(
    population: Encoded, variables: Mapping[str, Any], fixed: Fixed, tables: dict[Table, str]
) -> list[str] | None:
    """Assignments in Python's syntax, or None for a model that computes with JAX beside `ops`.

    The tables that it looks up are added to `tables`, with the names that the lines call them by.
    """
    text = _Text(fixed, tables)
    ops, model = Ops(text, {}, None), population.model  # type: ignore[arg-type]
    ops.random = _Draws(ops, text)  # type: ignore[assignment]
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

    spike_dtype = bool

    def __init__(self, fixed: Fixed, tables: dict[Table, str]) -> None:
        self.fixed, self.tables = fixed, tables
        self.lines: dict[str, str] = {}

    def named(self, expression: str) -> str:
        name = f"_{len(self.lines)}"
        self.lines[name] = expression
        return name

    def rounded(self, expression: str) -> str:
        """Stochastic rounding draws once for each operation, so each then has its own line, in the step's order."""
        return self.named(expression) if self.fixed.rounding == "stochastic" else expression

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
        return self.rounded(f"round({a} * {b})")

    def fit(self, a: str, notes: Any) -> str:
        return self.named(f"fit({a})")

    def fires(self, a: str, threshold: str, strict: bool, enabled: str | None, notes: Any) -> _Mask:
        return _Mask(self.named(f"{a} {'>' if strict else '>='} {threshold}" + (f" and {enabled}" if enabled else "")))

    def count_spikes(self, a: str, threshold: str, strict: bool, enabled: str | None, most: int, notes: Any) -> _Mask:
        count = f"sum({a} {'>' if strict else '>='} k * {threshold} for k in range(1, {most + 1}))"
        return _Mask(self.named(count + (f" if {enabled} else 0" if enabled else "")))

    def exact(self, integers: str, fraction_bits: int, low: int, high: int) -> str:
        return integers

    def select(self, condition: str, a: str, b: str, gradient: bool) -> str:
        return self.named(f"{a} if {condition} else {b}")

    def damp(self, a: str, damping: float) -> str:
        return a

    def exceeds(self, a: str, b: str, strict: bool, notes: Any) -> _Mask:
        return self.fires(a, b, strict, None, notes)

    def apply(self, function: Function, arguments: list[str], notes: Any) -> str:
        name = function.name
        if isinstance(function, Table):
            name = self.tables.setdefault(function, f"table{len(self.tables)}")
        return self.rounded(f"{name}({', '.join(arguments)})")


class _Draws:
    """As much of `ops.random` as a step calls. Each draw has a line of its own, in the order of the stream."""

    def __init__(self, ops: Ops, text: _Text) -> None:
        self.ops, self.text = ops, text

    def uniform(self) -> Value:
        return self._drawn("uniform()")

    def normal(self) -> Value:
        return self._drawn("normal()")

    def poisson(self, mean: tuple[str, ...] | float) -> Value:
        return self._drawn(f"poisson({mean[0].partition('[')[0] if isinstance(mean, tuple) else mean})")

    def _drawn(self, call: str) -> Value:
        return Value(self.ops, self.text.named(f"random.{call}"), "coefficient")
