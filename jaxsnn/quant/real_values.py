"""A lane's variables in the unit of the float network. A chip scales each neuron by a factor of its own."""

from typing import Any

import numpy as np

from jaxsnn._util.paths import field_of, owner_of
from jaxsnn.arithmetic.fixed import Fixed
from jaxsnn.engine.program import Program


def chip_unit(program: Program, path: str) -> Any:
    """What 1 in a chip's variable stands for: one number, or [..., neurons]. It is 1 for spikes and off a chip."""
    return 1 if field_of(path) == "spikes" else program.arithmetic.unit(program.populations[owner_of(path)].operands)


def real_trace(program: Program, path: str, trace: np.ndarray, neurons: np.ndarray | None) -> np.ndarray:
    """A recording of [..., neurons] as real numbers. `neurons` are those that were recorded, or None for all."""
    if field_of(path) == "spikes":
        return trace
    if isinstance(own := program.arithmetic.at(owner_of(path)), Fixed):
        return own.decode(trace)
    unit = np.atleast_1d(chip_unit(program, path))
    return trace * (unit if neurons is None or unit.shape[-1] == 1 else unit[..., neurons])
