"""docs/numerics.md written out in Python's integers and fractions, sharing no code with the engine."""

from fractions import Fraction
from math import floor

import numpy as np

import jaxsnn as snn

ROUND = {
    "floor": floor,
    "nearest": lambda x: floor(x + Fraction(1, 2)),
    "even": round,
    "zero": int,
}


class Integers:
    def __init__(self, fmt, name=None):
        self.fmt, self.overflows, own = fmt, 0, dict(fmt.layers)
        fields = {"state": "state", "weight": "weights", "coefficient": "coefficients"}
        self.n = {role: own.get(f"{name}.{field}", getattr(fmt, field)) for role, field in fields.items()}
        self.step = Fraction(2) ** -self.n["state"].fraction_bits

    def encode(self, x, role="state"):
        scale = Fraction(2) ** self.n[role].fraction_bits
        return round(Fraction(float(x)) * scale) / scale

    def round(self, x):
        return ROUND[self.fmt.rounding](x / self.step) * self.step

    def fit(self, x):
        x, span = self.round(x), Fraction(2) ** self.n["state"].integer_bits
        low = -span / 2 if self.n["state"].signed else 0
        if low <= x < low + span:
            return x
        self.overflows += 1
        if self.fmt.overflow == "wrap":
            return (x - low) % span + low
        return low if x < low else low + span - self.step

    def word(self, x):
        return int(x / self.step)


class Reals:
    overflows = 0

    def encode(self, x, role="state"):
        return float(x)

    def round(self, x):
        return x

    fit = word = round


def edges_of(projection):
    weights = projection.weights if projection.scale is None else projection.weights * projection.scale
    if isinstance(projection, snn.Dense):
        return [(i, j, w, projection.delay) for (i, j), w in np.ndenumerate(weights)]
    delays = np.broadcast_to(projection.delay, weights.shape)
    return list(zip(projection.pre, projection.post, weights, delays.tolist(), strict=True))


def run(net, inputs, fmt=None, steps=None):
    """The traces by path and the overflow count. Populations step in the order of their dict."""
    at = {name: Integers(fmt, name) if fmt else Reals() for name in ["input", *net.populations, *net.projections]}
    sent = {name: [] for name in net.populations}
    if inputs is not None:
        real = inputs.dtype.kind == "f"
        sent["input"] = [[at["input"].encode(x) if real else int(x) for x in row] for row in inputs]
    edges = {
        name: [(i, j, at[name].encode(w, "weight"), d) for i, j, w, d in edges_of(p)]
        for name, p in net.projections.items()
    }
    v = {name: [0] * p.size for name, p in net.populations.items()}
    free_at = {name: [0] * p.size for name, p in net.populations.items()}
    traces = {}
    for t in range(steps or len(inputs)):
        for name, p in net.populations.items():
            ar, drive = at[name], [0] * p.size
            for key, projection in net.projections.items():
                if projection.target == name:
                    total = [0] * p.size
                    for i, j, w, d in edges[key]:
                        total[j] += w * sent[projection.source][t - d][i] if t >= d else 0
                    drive = [a + ar.round(b) for a, b in zip(drive, total, strict=True)]
            us, spikes = [], []
            for j in range(p.size):

                def own(values, j=j, size=p.size):
                    return np.broadcast_to(values, size)[j]

                free = t >= free_at[name][j]
                leak = ar.round(ar.encode(own(p.decay), "coefficient") * v[name][j])
                u = v[name][j] = ar.fit(leak + ar.encode(own(p.bias)) + drive[j]) if free else v[name][j]
                us.append(u)
                if isinstance(p, snn.LIF):
                    threshold = ar.encode(own(p.threshold))
                    spikes.append(int(free and (u > threshold if p.strict else u >= threshold)))
                    while 0 < spikes[-1] < p.max_spikes and (
                        u > (spikes[-1] + 1) * threshold if p.strict else u >= (spikes[-1] + 1) * threshold
                    ):
                        spikes[-1] += 1
                    if spikes[-1]:
                        v[name][j] = 0 if p.reset == "zero" else ar.fit(u - spikes[-1] * threshold)
                        free_at[name][j] = t + (0 if p.refractory is None else int(own(p.refractory)))
            sent[name].append(spikes or list(v[name]))
            traces.setdefault(f"{name}.u", []).append([ar.word(x) for x in us])
            traces.setdefault(f"{name}.v", []).append([ar.word(x) for x in v[name]])
            if spikes:
                traces.setdefault(f"{name}.spikes", []).append(spikes)
    return {path: np.array(rows) for path, rows in traces.items()}, sum(ar.overflows for ar in at.values())


def random_network(seed, scale=1.0, longer=0):
    """Three small populations with loops, delays, both projection types and every neuron option.

    Delays that are not 0 are so many steps `longer`.
    """
    r = np.random.default_rng(seed)
    sizes = {"input": 3, "c": 5, "a": 4, "b": 3}  # not in alphabetical order

    def lif(size):
        return snn.LIF(
            size,
            decay=r.uniform(0.3, 0.95, size),
            threshold=r.uniform(0.2, 0.9) * scale,
            bias=r.uniform(-0.1, 0.4, size) * scale,
            reset=str(r.choice(["zero", "subtract"])),
            strict=bool(r.integers(2)),
            refractory=r.integers(0, 5, size) if r.integers(2) else None,
        )

    def project(source, target, shortest):
        shape, delay = (sizes[source], sizes[target]), int(shortest + r.integers(4) * r.integers(2))
        delay += longer * (delay > 0)
        if r.integers(2):
            route = str(r.choice(["auto", "events"]))
            return snn.Dense(source, target, r.uniform(-0.7, 0.9, shape) * scale, delay, route=route)
        pre, post = r.integers(shape[0], size=9), r.integers(shape[1], size=9)
        delay = delay + r.integers(3, size=9) if r.integers(2) else delay
        route = str(r.choice(["auto", "segment_sum"]))
        return snn.Sparse(source, target, pre, post, r.uniform(-0.7, 0.9, 9) * scale, delay, route=route)

    middle = lif(4) if r.integers(3) else snn.Leaky(4, decay=0.4)
    pairs = [("input", "c", 0), ("c", "a", 0), ("a", "b", 0)]
    pairs += [pair for pair in [("c", "c", 2), ("a", "c", 1), ("b", "a", 3), ("input", "b", 0)] if r.integers(2)]
    projections = {f"{source}_{target}": project(source, target, shortest) for source, target, shortest in pairs}
    return snn.Network({"c": lif(5), "a": middle, "b": lif(3)}, projections, inputs={"input": 3})
