"""Chips by name."""

from jaxsnn._util import checks
from jaxsnn.chips.chip import Chip
from jaxsnn.chips.loihi import Loihi
from jaxsnn.chips.mapping import Mapped
from jaxsnn.chips.xylo import LIMITS, Xylo
from jaxsnn.network.network import Network

CHIPS = {chip.name: chip for chip in (*map(Xylo, LIMITS), Xylo(), Loihi())}


def resolve_chip(chip: str | Chip) -> Chip:
    if isinstance(chip, Chip):
        return chip
    name = chip.strip().lower() if isinstance(chip, str) else chip
    checks.one_of("chip", name, CHIPS)
    return CHIPS[name]


def map_network(net: Network, chip: str | Chip) -> Mapped:
    """Put a float network into a chip's words. What the chip can't hold is a `ValueError` that gives the limit.

    Args:
        net: A network of `LIF`, `CubaLIF`, `Leaky` and `CubaLeaky` populations, such as `from_nir` gives.
        chip: "xylo-audio2", "xylo-audio3", "xylo-imu", "loihi", or a `Chip`.

    Returns:
        The chip's network, with a report of what was changed.

    Example:
        >>> net = snn.Network({"n": snn.LIF(1, decay=0.5)}, {"in": snn.Dense("input", "n", [[0.75]])})
        >>> print(snn.chips.map_network(net, "loihi"))
        Mapped to loihi
          n: answers 1 step later
          in: rounding changes the weights by 0.2%, and 0.0% become 0
    """
    return resolve_chip(chip).map(net)
