"""A Loihi network from the words that Lava takes."""

from typing import Any

import numpy as np

from jaxsnn._util import checks
from jaxsnn.chips.loihi import EXPONENTS, LONGEST_DELAY
from jaxsnn.chips.loihi_neuron import LoihiNeuron
from jaxsnn.network.network import Network
from jaxsnn.network.projection import Projection
from jaxsnn.network.projections import Dense, Sparse


def loihi_network(
    *,
    w_in: Any,
    du: Any,
    dv: Any,
    vth: Any,
    w_rec: Any = None,
    w_out: Any = None,
    bias_mant: Any = 0,
    bias_exp: Any = 0,
    exp_in: Any = 0,
    exp_rec: Any = 0,
    bits_in: Any = 8,
    bits_rec: Any = 8,
    delay_in: Any = 0,
    delay_rec: Any = 0,
) -> Network:
    """A population "hidden" of Loihi's neurons, with the projections "in" and "rec". It runs in "loihi" by default.

    Args:
        w_in: Mantissas of [inputs, hidden]. As in Lava, they are clipped and then cut to their bits.
        du, dv, vth: One number each, as for `LoihiNeuron`.
        w_rec: Mantissas of [hidden, hidden], or None.
        w_out: Mantissas of [hidden, outputs], or None. They add a population "out" with the same du, dv and vth.
        bias_mant, bias_exp: One number, or [hidden].
        exp_in, exp_rec: Each projection's exponent, from −8 to 7.
        bits_in, bits_rec: The bits of its mantissas, from 1 to 8.
        delay_in, delay_rec: Steps beyond the one that every projection takes, from 0 to 63: one number, or shaped like
            the weights.

    Returns:
        A `Network`. Its traces "hidden.i" (Lava's u), "hidden.v" and "hidden.spikes" are the chip's own integers.

    Example:
        >>> net = snn.chips.loihi_network(w_in=[[100]], du=4095, dv=2048, vth=160)
        >>> snn.simulate(net, np.ones((5, 1), bool), record="hidden.v").traces["hidden.v"].ravel().tolist()
        [0, 6400, 9600, 0, 6400]
    """
    projections = _projections("in", "input", "hidden", w_in, exp_in, bits_in, delay_in)
    shared = {"du": du, "dv": dv, "vth": vth}
    populations = {"hidden": LoihiNeuron(np.shape(w_in)[1], **shared, bias_mant=bias_mant, bias_exp=bias_exp)}
    if w_rec is not None:
        projections |= _projections("rec", "hidden", "hidden", w_rec, exp_rec, bits_rec, delay_rec)
    if w_out is not None:
        projections |= _projections("readout", "hidden", "out", w_out, 0, 8, 0)
        populations["out"] = LoihiNeuron(np.shape(w_out)[1], **shared)
    return Network(populations, projections, {"input": np.shape(w_in)[0]})


def _projections(
    name: str, source: str, target: str, weights: Any, exponent: Any, bits: Any, delay: Any
) -> dict[str, Projection]:
    of = f"of projection {name!r}"
    weights = checks.reals(f"the weights {of}", weights)
    delay = checks.whole_numbers(f"delay {of}", delay, LONGEST_DELAY)
    checks.refuse_where(f"the weights {of}", weights, weights % 1 != 0, "a whole number")
    if weights.ndim != 2 or delay.shape not in ((), weights.shape):
        raise ValueError(
            f"the weights and delays {of} have shapes {weights.shape} and {delay.shape}; expected a matrix"
        )
    scale = 2.0 ** checks.whole_number(f"the exponent {of}", np.asarray(exponent)[()], *EXPONENTS)
    step = 2 ** (8 - checks.whole_number(f"the number of bits {of}", np.asarray(bits)[()], 1, 8))
    if weights.min() < 0 < weights.max():
        weights = weights.clip(-256, 255) // (2 * step) * (2 * step)
    else:
        weights = np.trunc(weights.clip(-255, 255) / step) * step
    if delay.min() == delay.max():
        return {name: Dense(source, target, weights, 1 + int(delay.max()), scale=scale, route="events")}

    def edges(chosen: np.ndarray) -> Sparse:
        pre, post = np.nonzero(chosen)
        return Sparse(source, target, pre, post, weights[chosen], 1 + delay[chosen], scale=scale)

    if scale >= 1:
        return {name: edges(weights != 0)}
    # A negative exponent rounds each delay's sum on its own.
    return {f"{name}[{each}]": edges((delay == each) & (weights != 0)) for each in np.unique(delay[weights != 0])}
