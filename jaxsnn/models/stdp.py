"""Pair-based spike-timing-dependent plasticity, with all-to-all pairing and hard bounds."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from jaxsnn.arithmetic.ops import Ops, Value
from jaxsnn.network.neuron import Parameter, parameter
from jaxsnn.network.plastic import Plastic


class STDP(Plastic):
    """Edges whose weights learn during a run, by the additive rule of Song, Miller and Abbott (2000).

    A spike that arrives k ≥ 0 steps before the target fires adds `potentiation` × `pre_decay`^k to the weight.
    One that arrives k > 0 steps after takes away `depression` × `post_decay`^k. Every pair counts.

    Args:
        source: The name of a spiking population, or of an input with at most one spike per channel and step.
        target: The name of a spiking population.
        pre: [edges] indices into the source.
        post: [edges] indices into the target.
        weights: Where the weights start: one number, or [edges].
        delay: In whole steps: one number, or [edges]. The rule sees a spike when it arrives.
        port: Which of the target's ports gets the sum. By default the first.
        **parameters: `potentiation` and `depression`, in the unit of the weights; `pre_decay` and `post_decay`, the
            factors per step that `decay_per_step` gives; and the bounds `lowest` (by default 0) and `highest`.

    Returns:
        A projection, for `Network`. `STDP.random` draws one, and `run.weights` has what it has learnt.

    Example:
        >>> rule = dict(potentiation=0.25, depression=0.25, pre_decay=0.5, post_decay=0.5, highest=2.0)
        >>> net = snn.Network({"n": snn.LIF(1)}, {"in": snn.STDP("input", "n", [0, 1], [0, 0], [0.25, 1.0], **rule)})
        >>> snn.simulate(net, [[True, False], [False, True]], "Q8.8").weights["in"].tolist()
        [0.375, 1.25]
    """

    potentiation: Parameter = parameter("coefficient")
    depression: Parameter = parameter("coefficient")
    pre_decay: Parameter = parameter("coefficient", decay=True)
    post_decay: Parameter = parameter("coefficient", decay=True)

    traces = ("trace",), ("trace",)

    __init__ = Plastic.__init__  # or type checkers assume the one that a dataclass would write

    def on_pre(self, ops: Ops, c: SimpleNamespace, weight: Value, pre: Any, post: Any) -> tuple[Value, Value]:
        return c.depression, -post.trace

    def on_post(self, ops: Ops, c: SimpleNamespace, weight: Value, pre: Any, post: Any) -> tuple[Value, Value]:
        return c.potentiation, _with_spike(ops, pre)

    def step_traces(self, ops: Ops, c: SimpleNamespace, side: str, own: Any) -> Mapping[str, Value]:
        return {"trace": (c.pre_decay if side == "pre" else c.post_decay) * _with_spike(ops, own)}


def _with_spike(ops: Ops, side: Any) -> Value:
    return side.trace + ops.select(side.spikes, 1.0, 0.0)
