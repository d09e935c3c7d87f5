"""Bad input is refused with a message that names it."""

import numpy as np
import pytest

import jaxsnn as snn

W = np.ones((2, 3))
NET = snn.Network({"a": snn.LIF(3)}, {"in": snn.Dense("input", "a", W)})
X = np.zeros((5, 2), bool)


def net(**projections):
    return snn.Network({"a": snn.LIF(3), "b": snn.LIF(3)}, projections)


CASES = {
    r"decay has shape \(2,\); expected one number or shape \(3,\)": lambda: snn.LIF(3, decay=[0.1, 0.2]),
    r"threshold\[1\] is nan": lambda: snn.LIF(2, threshold=[1, np.nan]),
    "reset is 'soft'; expected one of 'zero'": lambda: snn.LIF(2, reset="soft"),
    "strict is 'no'": lambda: snn.LIF(2, strict="no"),
    "run it under jax.vmap": lambda: snn.simulate(snn.stack_grid(NET, {"a.decay": [0.1, 0.2, 0.3]})[0], X),
    "size is 0": lambda: snn.LIF(0),
    "refractory is 1.5": lambda: snn.LIF(2, refractory=1.5),
    "decay must be real numbers": lambda: snn.LIF(2, decay="0.9"),
    r"weights\[0, 0\] is inf": lambda: snn.Dense("a", "b", [[np.inf]]),
    "delay is -1": lambda: snn.Dense("a", "b", W, delay=-1),
    r"'p' has weights of shape \(2, 3\); expected \(3, 3\)": lambda: net(p=snn.Dense("a", "b", W)),
    "source of projection 'p' is 'aa'": lambda: net(p=snn.Dense("aa", "b", W)),
    "target of projection 'p' is 'input'": lambda: net(p=snn.Dense("a", "input", W)),
    "port of projection 'p' is 'g'": lambda: net(p=snn.Dense("input", "b", W, port="g")),
    r"'p': post\[1\] is 3; expected an index in the range 0 to 2 of 'b'": lambda: net(
        p=snn.Sparse("a", "b", [0, 1], [0, 3], 1)
    ),
    r"pre\[0\] is -1": lambda: snn.Sparse("a", "b", [-1], [0], 1),
    r"pre\[0\] is 4294967296": lambda: snn.Sparse("a", "b", [2**32], [0], 1),
    "an entry per edge": lambda: snn.Sparse("a", "b", [0, 1], [0, 1], [1, 2, 3]),
    "loop 'a' → 'b' → 'a' has no delay": lambda: net(
        p=snn.Dense("a", "b", np.eye(3)), q=snn.Dense("b", "a", np.eye(3))
    ),
    "loop 'a' → 'a' has no delay": lambda: net(p=snn.Sparse("a", "a", [0, 1], [1, 0], 1, delay=[0, 2])),
    "name 'a' is used for a population and also": lambda: net(a=snn.Dense("input", "b", W)),
    "'Q20.20' is not a fixed-point format": lambda: snn.Fixed("Q20.20"),
    "rounding is 'up'": lambda: snn.Fixed("Q8.8", rounding="up"),
    "arithmetic is 'float16'": lambda: snn.simulate(NET, X, "float16"),
    r"a.threshold is 1.0; expected the range of Q1.7, -1 to 0.9921875": lambda: snn.quantize(NET, "Q1.7"),
    r"input 'input'\[0, 0\] is 300.5; expected the range of Q8.8": lambda: snn.simulate(NET, X + 300.5, "Q8.8"),
    r"has shape \(2, 5\); expected \[steps, 2\]": lambda: snn.simulate(NET, X.T),
    r"input 'input'\[0, 0\] is nan": lambda: snn.simulate(NET, X + np.nan),
    "expects \\['input'\\]": lambda: snn.simulate(NET, None, steps=5),
    "pass steps=": lambda: snn.simulate(net(), None),
    "steps is 4; expected one length": lambda: snn.simulate(NET, X, steps=4),
    "population of 'c.v' in record": lambda: snn.simulate(NET, X, record="c.v"),
    "is 'w'; expected one of 'spikes', 'u', 'v'": lambda: snn.simulate(NET, X, record="a.w"),
    r"neurons of 'a.v'\[0\] is 3": lambda: snn.simulate(NET, X, record=snn.Record("a.v", [3])),
    r"recording 'n.v' needs 40,000.0 GB": lambda: snn.simulate(
        snn.Network({"n": snn.LIF(10**4)}), steps=10**9, record="n.v"
    ),
    "the state is in Q8.8, and this run in float32": lambda: snn.simulate(
        NET, X, "float32", state=snn.init(NET, "Q8.8")
    ),
    "in the state, b.v has shape": lambda: snn.simulate(NET, X, state=snn.init(net())),
    "quantized to Q8.8": lambda: snn.compare(snn.quantize(NET, "Q8.8"), X, "Q8.8"),
    r"step\[0\] is 5": lambda: snn.Events([5], [0], (5, 2)),
    "a probability per step": lambda: snn.Poisson([100.0]),
    "path is 'a.decays'": lambda: snn.sweep(NET, X, {"a.decays": [1]}),
    "path is 'a.reset'": lambda: snn.sweep(NET, X, {"a.reset": [1]}),
    "a list of one or more values": lambda: snn.sweep(NET, X, {"a.decay": 0.5}),
    "a.threshold is 500.0; expected the range of Q8.8": lambda: snn.sweep(NET, X, {"a.threshold": [1, 500]}, "Q8.8"),
    "the limit is": lambda: snn.sweep(NET, X, dict.fromkeys(["a.decay", "a.bias", "a.threshold"], range(1000))),
    "decision is 'out'": lambda: snn.compare(NET, X, decision="out"),
}


@pytest.mark.parametrize("message", CASES)
def test_refused(message):
    with pytest.raises(ValueError, match=message):
        CASES[message]()
