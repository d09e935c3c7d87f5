"""Arithmetics by name."""

from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.fixed import OVERFLOW_RULES, Fixed
from jaxsnn.arithmetic.floats import Float


def resolve(arithmetic: str | Arithmetic) -> Arithmetic:
    """The arithmetic named "float32", "float64", "Qm.n" or after a chip."""
    if isinstance(arithmetic, Arithmetic):
        return arithmetic
    name = arithmetic.strip().lower() if isinstance(arithmetic, str) else ""
    if name in ("float32", "float64"):
        return Float(name)
    if name.startswith(("q", "uq")):
        return _parse_fixed(arithmetic)
    if name.startswith(("xylo", "loihi")):
        from jaxsnn.chips.names import resolve_chip

        return resolve_chip(name)
    raise ValueError(f"arithmetic is {arithmetic!r}; expected 'float32', 'float64', 'Qm.n', an snn.Fixed or a chip")


def _parse_fixed(text: str) -> Fixed:
    """From "Qm.n", or from all that `str` of a `Fixed` gives, such as "Q4.4 weights=Q1.3 nearest"."""
    state, *words = text.split()
    rules = {"overflow" if word in OVERFLOW_RULES else "rounding": word for word in words if "=" not in word}
    formats = dict(word.rsplit("=", 1) for word in words if "=" in word)
    roles = {role: formats.pop(role) for role in ("weights", "coefficients") if role in formats}
    return Fixed(state, **rules, **roles, layers=formats)


def resolve_fixed(arithmetic: str | Arithmetic) -> Fixed:
    fixed = resolve(arithmetic)
    if not isinstance(fixed, Fixed):
        raise ValueError(f"arithmetic is {fixed}; expected a fixed-point format such as 'Q16.16'")
    return fixed
