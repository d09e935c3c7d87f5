"""The numbers of a network whose effect a format takes away: those that round to 0, and decays that round to 1."""

from collections.abc import Iterator

import numpy as np

from jaxsnn._util.paths import owner_of
from jaxsnn.arithmetic.aware import Aware
from jaxsnn.arithmetic.base import Arithmetic, Role
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.network.network import Network

Counts = dict[str, dict[str, int]]


def rounded_to_zero(net: Network, arithmetic: Arithmetic) -> Counts:
    """By path, the `count` of weights or operands that became 0, `of` those that were not 0."""
    found = {path: (stored == 0)[real != 0] for path, _, real, stored in _rounded(net, arithmetic)}
    return _counts(found)


def rounded_to_one(net: Network, arithmetic: Arithmetic) -> Counts:
    """By path, the `count` of coefficients that became 1, `of` those that were below 1."""
    numbers = _rounded(net, arithmetic)
    return _counts({path: (stored == 1)[real < 1] for path, role, real, stored in numbers if role == "coefficient"})


def _counts(found: dict[str, np.ndarray]) -> Counts:
    return {path: {"count": int(lost.sum()), "of": lost.size} for path, lost in found.items() if lost.any()}


def _rounded(net: Network, arithmetic: Arithmetic) -> Iterator[tuple[str, Role, np.ndarray, np.ndarray]]:
    """The path, role, real values and rounded values of all weights and operands. Floats have none to tell of."""
    fixed = arithmetic.fixed if isinstance(arithmetic, Aware) else arithmetic
    if not isinstance(fixed, Fixed):
        return

    def entry(path: str, role: Role, real: np.ndarray) -> tuple[str, Role, np.ndarray, np.ndarray]:
        own = fixed.at(owner_of(path))
        return path, role, real, own.decode(own.encode(real, role, path), role)

    for name, p in net.projections.items():
        scale = 1.0 if p.scale is None else float(p.scale)
        yield entry(f"{name}.weights", "weight", np.asarray(p.weights, float) * scale)
        yield from (entry(f"{name}.{key}", role, np.atleast_1d(vars(p)[key])) for key, role in p.roles.items())
    for name, model in net.populations.items():
        for key, (role, value) in model.operands().items():
            if role != "steps":
                real = np.asarray(value, float)
                yield entry(f"{name}.{key}", role, np.full(model.size, real) if real.size == 1 else real)
