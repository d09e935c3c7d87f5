"""The chips' rules as plain loops over Python's integers, random words for them, and the way to xylosim."""

import numpy as np

XYLO_PATHS = {
    "i": "hidden.i",
    "i2": "hidden.i2",
    "v": "hidden.v",
    "spikes": "hidden.spikes",
    "i_out": "out.i",
    "v_out": "out.v",
    "spikes_out": "out.spikes",
}


def random_xylo(seed, inputs=5, hidden=9, outputs=3, aliases=False):
    """Words from the whole of each range. Odd seeds have large shifts, and overflow."""
    random = np.random.default_rng(seed)
    wild = seed % 2

    def neurons(size, suffix):
        return {
            f"dash_mem{suffix}": random.integers(0, 16 if wild else 5, size),
            f"threshold{suffix}": random.integers(1, 32768 if wild else 900, size) // random.choice([1, 50], size) + 0,
            f"bias{suffix}": random.integers(-20000, 20000, size) // (1 if wild else 1000),
        }

    words = neurons(hidden, "") | neurons(outputs, "_out")
    words |= {name: words[name].clip(1) for name in ("threshold", "threshold_out")}
    for name, shape in {"in": (inputs, hidden, 2), "rec": (hidden, hidden, 2), "out": (hidden, outputs)}.items():
        words |= {f"w_{name}": random.integers(-128, 128, shape), f"shift_{name}": int(random.integers(3, 8)) * wild}
    words["dash_syn"] = random.integers(0, 16 if wild else 4, (hidden, 2))
    words["dash_syn_out"] = random.integers(1, 16 if wild else 4, outputs)
    words["alias"] = random.integers(-1, hidden, hidden) if aliases else np.full(hidden, -1)
    return words


def xylo(words, raster):
    w = {name: np.asarray(x).tolist() for name, x in words.items()}
    hidden, outputs = len(w["threshold"]), len(w["threshold_out"])
    i, v, fired = [[0, 0] for _ in range(hidden)], [0] * hidden, [0] * hidden
    i_out, v_out = [[0] for _ in range(outputs)], [0] * outputs

    def sat(x):
        return max(-32768, min(32767, x))

    def leak(x, dash):
        return max(x >> dash, 1) if x > 0 else x >> dash

    def deliver(currents, counts, weights, shift):
        for count, row in zip(counts, weights, strict=True):
            for own, pair in zip(currents, row, strict=True):
                own[:] = [sat(x + count * (y << shift)) for x, y in zip(own, np.ravel(pair).tolist(), strict=True)]

    def update(currents, dashes, voltage, dash, bias, threshold, room):
        currents[:] = [x - leak(x, d) for x, d in zip(currents, dashes, strict=True)]
        lost = leak(voltage, dash)
        voltage = sat(voltage + sat(sat(sum(currents) + (lost if lost == -32768 else -lost)) + bias))
        count = max(0, min(room, voltage // threshold))
        return voltage - count * threshold, count

    rows = []
    for counts in raster.tolist():
        deliver(i, [min(count, 15) for count in counts], w["w_in"], w["shift_in"])
        deliver(i, fired, w["w_rec"], w["shift_rec"])
        deliver(i_out, fired, w["w_out"], w["shift_out"])
        fired, fired_out = [0] * hidden, [0] * outputs
        for n in range(hidden):
            own = (w[name][n] for name in ("dash_mem", "bias", "threshold"))
            v[n], count = update(i[n], w["dash_syn"][n], v[n], *own, 31 - fired[n])
            fired[n] += count
            if (target := w["alias"][n]) >= 0:
                fired[target] = min(31, fired[target] + fired[n])
        for n in range(outputs):
            own = (w[f"{name}_out"][n] for name in ("dash_mem", "bias", "threshold"))
            v_out[n], fired_out[n] = update(i_out[n], [w["dash_syn_out"][n]], v_out[n], *own, 1)
        rows.append([*np.transpose(i), list(v), fired, np.ravel(i_out), list(v_out), fired_out])
    return {path: np.array(trace) for path, trace in zip(XYLO_PATHS.values(), zip(*rows, strict=True), strict=True)}


def random_loihi(seed, inputs=5, hidden=7):
    random = np.random.default_rng(seed)
    words = {"du": random.integers(4096), "dv": random.integers(4096), "vth": random.integers(2 ** (9 + seed % 2 * 8))}
    words |= {
        "bias_mant": random.integers(-4096, 4096, hidden),
        "bias_exp": random.integers(0, 1 + seed % 2 * 7, hidden),
    }
    for name, sources in {"in": inputs, "rec": hidden}.items():
        low, high = [(-300, 300), (0, 300), (-300, 1)][random.integers(3)]
        words |= {
            f"w_{name}": random.integers(low, high, (sources, hidden)),
            f"exp_{name}": random.integers(5, 8) if seed % 2 else random.integers(-3, 2),
            f"bits_{name}": random.integers(3, 9),
            f"delay_{name}": random.integers(0, 3, (sources, hidden)),
        }
    return words


def loihi(words, raster):
    w = {name: np.asarray(x).tolist() for name, x in words.items()}
    hidden = len(w["bias_mant"])
    u, v, sent = [0] * hidden, [0] * hidden, {"in": raster.tolist(), "rec": []}

    def decay(x, rate):
        return (1 if x > 0 else -1) * (abs(x) * (4096 - rate) >> 12)

    def mantissa(name, x):
        bits = w[f"bits_{name}"]
        if words[f"w_{name}"].min() < 0 < words[f"w_{name}"].max():
            return max(-256, min(255, x)) >> (9 - bits) << (9 - bits)
        return (1 if x > 0 else -1) * (min(255, abs(x)) >> (8 - bits) << (8 - bits))

    def arriving(name, step, n):
        sums = [0] * min(step, 64)
        for source, delays in enumerate(w[f"delay_{name}"]):
            if delays[n] < step:
                sums[delays[n]] += sent[name][step - 1 - delays[n]][source] * mantissa(name, w[f"w_{name}"][source][n])
        return sum(x << 8 + w[f"exp_{name}"] >> 8 for x in sums)

    rows = []
    for step in range(len(raster)):
        fired = []
        for n in range(hidden):
            u[n] = decay(u[n], w["du"] + 1) + 64 * (arriving("in", step, n) + arriving("rec", step, n))
            u[n] += -(2**24) if u[n] > 2**23 else 2**24 if u[n] <= -(2**23) else 0
            level = decay(v[n], w["dv"]) + u[n] + (w["bias_mant"][n] << w["bias_exp"][n])
            level = max(1 - 2**23, min(2**23 - 1, level))
            fired.append(int(level > 64 * w["vth"]))
            v[n] = 0 if fired[n] else level
        sent["rec"].append(fired)
        rows.append([list(u), list(v), fired])
    return dict(zip(("hidden.i", "hidden.v", "hidden.spikes"), map(np.array, zip(*rows, strict=True)), strict=True))


def xylosim_layer(words):
    """The vendor's simulator from words under Rockpool's names, and its synapses, which it needs kept alive."""
    from xylosim.v2 import XyloLayer, XyloSynapse

    def synapses(matrix):
        return [[XyloSynapse(n, k, row[n, k]) for n, k in np.argwhere(row)] for row in np.atleast_3d(matrix)]

    hidden = len(words["threshold"])
    lists = ("threshold", "threshold_out", "bias", "bias_out", "dash_mem", "dash_mem_out")
    arguments = dict(
        synapses_in=synapses(words["weights_in"]),
        synapses_rec=synapses(words["weights_rec"]),
        synapses_out=[[]] * (hidden - len(words["weights_out"])) + synapses(words["weights_out"]),
        aliases=[[target] * (target >= 0) for target in np.asarray(words.get("alias", [-1] * hidden)).tolist()],
        has_bias=True,
        weight_shift_inp=int(words["weight_shift_in"]),
        weight_shift_rec=int(words["weight_shift_rec"]),
        weight_shift_out=int(words["weight_shift_out"]),
        dash_syns=np.stack([words["dash_syn"], words["dash_syn_2"]], 1).tolist(),
        dash_syns_out=words["dash_syn_out"][:, None].tolist(),
        name="xylo",
        **{name: words[name].tolist() for name in lists},
    )
    return XyloLayer(**arguments), arguments


def xylosim(words, raster):
    layer, _synapses = xylosim_layer(words)
    spikes = layer.evolve(raster.astype(int).tolist())
    by_neuron = map(np.transpose, (layer.rec_i_syn, layer.rec_i_syn2, layer.rec_v_mem))
    traces = (
        *by_neuron,
        layer.rec_recurrent_spikes,
        np.transpose(layer.rec_i_syn_out),
        np.transpose(layer.rec_v_mem_out),
    )
    return dict(zip(XYLO_PATHS.values(), map(np.array, (*traces, spikes)), strict=True))
