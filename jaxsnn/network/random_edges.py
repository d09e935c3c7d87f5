"""Random edges, in time and memory that follow the edges and not the pairs.

Each rule numbers the pairs of a [source, target] matrix row by row, and returns the rising numbers of those it chose.
"""

import math
import numbers
from typing import Any

import numpy as np

from jaxsnn._util import checks
from jaxsnn._util.memory import check_memory

_BYTES_PER_EDGE = 64  # at the peak, while a projection is built


def draw_edges(
    random: np.random.Generator, pre: range, post: range, skip_self: bool, probability: Any, in_degree: Any, total: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The sources and the targets of edges by one rule, sorted by source. `skip_self` leaves out each i → i."""
    if sum(rule is not None for rule in (probability, in_degree, total)) != 1:
        raise ValueError("random connections need one of probability=, in_degree= and total=, and only one")
    barred = _self_pairs(pre, post) if skip_self else np.zeros(0, np.int64)
    allowed = len(pre) * len(post) - len(barred)
    if in_degree is not None:
        chosen = _by_in_degree(random, pre, post, in_degree, skip_self)
    else:
        chosen = _by_probability(random, allowed, probability) if total is None else _by_total(random, allowed, total)
        if len(barred):  # only the allowed pairs were numbered
            chosen += np.searchsorted(barred - np.arange(len(barred)), chosen, "right")
    sources, targets = (
        index.astype(np.int32) * neurons.step + neurons.start
        for index, neurons in zip(np.divmod(chosen, len(post)), (pre, post), strict=True)
    )
    return sources, targets


def neuron_range(name: str, neurons: Any) -> range:
    """A range of neurons, from itself or from their number."""
    if isinstance(neurons, numbers.Real):
        return range(checks.whole_number(name, neurons, low=1))
    if not (isinstance(neurons, range) and 0 <= neurons.start < neurons.stop <= checks.INT32_MAX and neurons.step > 0):
        got = neurons if isinstance(neurons, range) else f"a {type(neurons).__name__}"
        raise ValueError(f"{name} is {got}; expected a number of neurons, or a rising range such as range(800, 1000)")
    return neurons


def _self_pairs(pre: range, post: range) -> np.ndarray:
    sources, targets = (np.arange(x.start, x.stop, x.step) for x in (pre, post))
    _, rows, columns = np.intersect1d(sources, targets, assume_unique=True, return_indices=True)
    return rows * len(post) + columns


def _by_total(random: np.random.Generator, pairs: int, total: Any) -> np.ndarray:
    total = checks.whole_number("total", total, high=checks.INT32_MAX if pairs else 0)
    _check_count(total)
    return np.sort(random.integers(max(1, pairs), size=total))


def _by_probability(random: np.random.Generator, pairs: int, probability: Any) -> np.ndarray:
    if not (isinstance(probability, numbers.Real) and 0 <= float(probability) <= 1):
        raise ValueError(f"probability is {probability!r}; expected a number from 0 to 1")
    _check_count(expected := pairs * float(probability))
    # The gaps from one chosen pair to the next are geometric.
    found, last = [np.zeros(0, np.int64)], -1
    while probability and last < pairs:
        gaps = random.geometric(float(probability), math.ceil(expected / 8 + 1))
        chosen = last + np.cumsum(np.minimum(gaps, pairs + 1))
        found.append(chosen[: np.searchsorted(chosen, pairs)])
        last = chosen[-1]
    return np.concatenate(found)


def _by_in_degree(random: np.random.Generator, pre: range, post: range, in_degree: Any, skip_self: bool) -> np.ndarray:
    barred = [skip_self and target in pre for target in post]
    in_degree = checks.whole_number("in_degree", in_degree, high=len(pre) - any(barred))
    _check_count(in_degree * len(post))
    chosen = np.empty((len(post), in_degree), np.int64)
    for column, target in enumerate(post):
        rows = random.choice(len(pre) - barred[column], in_degree, replace=False, shuffle=False)
        if barred[column]:
            rows += rows >= pre.index(target)
        chosen[column] = rows * len(post) + column
    return np.sort(chosen, axis=None)


def _check_count(edges: float) -> None:
    check_memory(int(edges * _BYTES_PER_EDGE), f"drawing {edges:,.0f} edges", "connect fewer pairs")
