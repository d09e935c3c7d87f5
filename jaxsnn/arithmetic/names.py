"""Arithmetics by name."""

from jaxsnn.arithmetic.base import Arithmetic
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.arithmetic.floats import Float


def resolve(arithmetic: str | Arithmetic) -> Arithmetic:
    """ "float32", "float64", "Qm.n" or the name of a chip as an arithmetic."""
    if isinstance(arithmetic, Arithmetic):
        return arithmetic
    name = arithmetic.strip().lower() if isinstance(arithmetic, str) else ""
    if name in ("float32", "float64"):
        return Float(name)
    if name.startswith(("q", "uq")):
        return Fixed(arithmetic)
    if name.startswith(("xylo", "loihi")):
        from jaxsnn.chips.names import resolve_chip

        return resolve_chip(name)
    raise ValueError(f"arithmetic is {arithmetic!r}; expected 'float32', 'float64', 'Qm.n', an snn.Fixed or a chip")


def resolve_fixed(arithmetic: str | Arithmetic) -> Fixed:
    fixed = resolve(arithmetic)
    if not isinstance(fixed, Fixed):
        raise ValueError(f"arithmetic is {fixed}; expected a fixed-point format such as 'Q16.16'")
    return fixed
