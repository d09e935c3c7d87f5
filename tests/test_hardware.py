import functools
import json
import re
import shutil
import subprocess
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from test_functions import WAVE, exp_as_documented

import jaxsnn as snn

BENCH = Path(__file__).parent.parent / "examples/lif_bench.v"


def layer(reset="zero", scale=1.0):
    r = np.random.default_rng(0)
    cells = snn.LIF(6, decay=r.uniform(0.5, 0.95, 6), bias=r.uniform(-0.1, 0.1, 6), threshold=0.7 * scale, reset=reset)
    feeds = {
        "in": snn.Dense("input", "layer", r.uniform(-1, 1, (5, 6)) * scale),
        "loop": snn.Dense("layer", "layer", r.uniform(-1, 1, (6, 6)) * scale, 1),
    }
    return snn.Network({"layer": cells}, feeds), r.random((2, 50, 5)) < 0.4


def read_hex(folder, layout):
    """The values that a hex file stands for."""
    words = [int(line, 16) for line in (folder / layout["file"]).read_text().splitlines()[1:]]
    assert max(words, default=0) < 2 ** layout["bits"]
    words = [w - (w >> (layout["bits"] - 1) << layout["bits"]) * layout["signed"] for w in words]
    return np.array([Fraction(w, 2 ** layout["fraction_bits"]) for w in words]).reshape(layout["shape"])


def interpolate(numbers, table, entries, x):
    index, past = divmod((x - Fraction(table["low"])) / Fraction(table["spacing"]), 1)
    return numbers.round(entries[index] * (1 - past) + entries[index + 1] * past)


def replay(folder):
    """Follow the manifest's rules with nothing but the exported files, and check every expected word."""
    m = json.loads((folder / "manifest.json").read_text())
    arrays = {key: read_hex(folder, layout) for key, layout in m["arrays"].items()}
    for key, words in np.load(folder / "words.npz").items():
        assert (arrays[key] * 2 ** m["arrays"][key]["fraction_bits"] == words).all()
    numbers = oracle.Integers(snn.Fixed(m["formats"]["state"], m["rounding"], m["overflow"]))
    calls = {
        "divide": lambda x, y: numbers.round(Fraction(x) / Fraction(y)),
        "exp": lambda x: numbers.round(exp_as_documented(x)),
    }
    for name, table in m.get("tables", {}).items():
        calls[name] = functools.partial(interpolate, numbers, table, arrays[table["entries"]])
    sent = {name: arrays[key] for name, key in m["inputs"].items()}
    state = {name: {key: list(arrays[a]) for key, a in p["start"].items()} for name, p in m["populations"].items()}
    sent |= {name: [] for name in state}
    for t in range(m["steps"]):
        for name in m["order"]:
            p = m["populations"][name]
            drive = {port: np.zeros(p["size"], object) for port in p["ports"]}
            for q in (q for q in m["projections"].values() if q["target"] == name):
                if q["kind"] == "Dense":
                    edges = [(i, j, w, q["delay"]) for (i, j), w in np.ndenumerate(arrays[q["weights"]])]
                else:
                    edges = zip(*(arrays[q[key]] for key in ("pre", "post", "weights", "delays")), strict=True)
                sums = [0] * p["size"]
                for i, j, w, d in edges:
                    sums[int(j)] += w * sent[q["source"]][int(t - d)][int(i)] if t >= d else 0
                drive[q["port"]] += [numbers.round(x) for x in sums]
            sent[name].append([])
            for j in range(p["size"]):
                scope = {
                    "round": numbers.round,
                    "fit": lambda x: numbers.fit(numbers.round(x)),
                    "c": SimpleNamespace(**{key: arrays[a][j] for key, a in p["operands"].items()}),
                    "state": SimpleNamespace(**{key: values[j] for key, values in state[name].items()}),
                    "inputs": SimpleNamespace(**{port: x[j] for port, x in drive.items()}),
                }
                scope |= calls
                exec("\n".join(p["step"]), scope)
                for key, values in state[name].items():
                    values[j] = scope[key]
                assert all(scope[key] == arrays[a][t, j] for key, a in p["expected"].items())
                sent[name][-1].append(scope[p["output"]])
    assert numbers.overflows == m["overflows"]
    return sent


@pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog")
@pytest.mark.parametrize(
    ("fixed", "reset", "scale"),
    [
        (snn.Fixed("Q16.16"), "zero", 30000),
        (snn.Fixed("Q2.7", "nearest", "wrap"), "subtract", 1),
        (snn.Fixed("Q2.4", "even", weights="Q1.6", coefficients="Q1.2"), "subtract", 0.9),
        (snn.Fixed("Q2.9", "zero", weights="Q2.3", coefficients="Q1.10"), "zero", 1),
    ],
    ids=str,
)
def test_a_verilog_layer_reproduces_the_vectors(tmp_path, fixed, reset, scale):
    net, spikes = layer(reset, scale)
    if fixed.coefficients.bits < 4:
        net = net.with_params({"layer.decay": 0.75})
    m = snn.export(net, spikes, tmp_path, fixed)
    assert m["overflows"] > 0 and np.load(tmp_path / "words.npz")["layer_spikes"].sum() > 20
    settings = {"SAMPLES": m["samples"], "STEPS": m["steps"], "CHANNELS": 5, "NEURONS": 6, "RESET": reset}
    settings |= {"ROUNDING": m["rounding"], "OVERFLOW": m["overflow"]}
    for role, key in ("STATE", "layer_v"), ("WEIGHT", "in_weights"), ("COEFFICIENT", "layer_decay"):
        settings |= {f"{role}_BITS": m["arrays"][key]["bits"], f"{role}_FRACTION": m["arrays"][key]["fraction_bits"]}
    flags = [f"-Plif_bench.{name}={json.dumps(value)}" for name, value in settings.items()]
    subprocess.run(["iverilog", "-g2012", "-o", "bench", *flags, BENCH], cwd=tmp_path, check=True)

    def bench():
        return subprocess.run(["vvp", "bench"], cwd=tmp_path, capture_output=True, text=True).stdout

    assert bench() == "PASS: 600 words\n"
    shutil.copy(tmp_path / "layer_threshold.hex", tmp_path / "layer_bias.hex")
    assert "FAIL" in bench()


def test_the_manifest_alone_is_enough_for_any_model_and_name(tmp_path):
    r = np.random.default_rng(1)
    names = ["../up\n`include", "Twin", "twin", "9 */ é"]
    models = [
        snn.CubaLIF(3, refractory=3, reset="subtract_late", strict=True, current_bias=0.05),
        snn.AdaptiveLIF(3, coupling=0.1, reset="subtract"),
        snn.Leaky(3, decay=0.6),
        snn.LIF(3, reset_value=-0.3, bias=0.3),
    ]
    projections = {
        f"{k}/": snn.Dense(source, target, r.uniform(-0.3, 0.9, (3, 3)))
        for k, (source, target) in enumerate(zip(["input", *names], names, strict=False))
    }
    projections["back"] = snn.Sparse(names[3], names[0], [2, 0, 1], [0, 0, 2], [-0.9, 0.4, -0.5], [3, 1, 2])
    net = snn.Network(dict(zip(names, models, strict=True)), projections)
    folder = tmp_path / "export"
    snn.export(snn.quantize(net, snn.Fixed("Q3.6", "even", weights="Q2.9")), r.uniform(-0.5, 1.5, (30, 3)), folder)
    assert np.sum(replay(folder)[names[3]]) > 10
    assert list(tmp_path.iterdir()) == [folder]
    for path in folder.glob("*.hex"):
        assert re.fullmatch(r"[a-z_][a-z0-9_]*", path.stem)
        assert re.fullmatch(r"//[\w :,\[\]]+\n([0-9a-f]+\n)+", path.read_text())


def test_the_manifest_tells_ports_apart(tmp_path):
    feeds = {port: snn.Dense("input", "fly", [[weight]], port=port) for port, weight in (("g", 5), ("u", 2))}
    snn.export(snn.Network({"fly": snn.models.FlyNeuron(1)}, feeds), np.ones((60, 1), bool), tmp_path, "Q10.10")
    assert np.sum(replay(tmp_path)["fly"]) > 1


def test_the_step_of_a_lif_reads_as_documented(tmp_path):
    net, _ = layer()
    manifest = snn.export(net, snn.Poisson(np.full(5, 0.5)), tmp_path, "Q16.16", steps=7)
    assert manifest["populations"]["layer"]["step"] == [
        "u = fit(round(c.decay * state.v) + c.bias + inputs.current)",
        "spikes = u >= c.threshold",
        "v = 0 if spikes else u",
    ]
    assert np.sum(replay(tmp_path)["input"]) > 5


def test_the_manifest_lists_functions_comparisons_and_tables(tmp_path):
    class Wavy(snn.AdEx):
        def step(self, ops, c, state, inputs):
            wave = ops.select(state.v < -60, ops.lookup(WAVE, state.v / 32), ops.maximum(state.w, 0.125))
            inputs.current = inputs.current + abs(wave) ** 2
            return super().step(ops, c, state, inputs)

    net = snn.Network({"n": Wavy(2, bias=[1, 3], dt=0.5)})
    manifest = snn.export(net, None, tmp_path, snn.Fixed("Q12.16", "even"), steps=80)
    assert np.sum(replay(tmp_path)["n"]) > 3
    assert {"exp", "divide", "table", "log", "random"} & manifest["rules"].keys() == {"exp", "divide", "table"}


def test_the_manifest_names_each_random_draw(tmp_path):
    net = snn.Network({"n": snn.CurrentLIF(2, noise=1, poisson_mean=2, poisson_weight=0.5)})
    manifest = snn.export(net, None, tmp_path, "Q16.16", steps=2)
    draws = [line.split(" = ")[1] for line in manifest["populations"]["n"]["step"] if "random" in line]
    assert draws == ["random.poisson(c.poisson_mean)", "random.normal()"]
    assert "random" in manifest["rules"]


def test_a_model_that_uses_jax_itself_is_exported_without_a_listing(tmp_path):
    class Winner(snn.Neuron):
        def step(self, ops, c, state, inputs):
            spikes = ops.fires(state.v + 0.5, 1.0)
            return {"v": ops.select(jnp.any(spikes, -1, keepdims=True), 0.0, state.v + 0.5), "spikes": spikes}

    manifest = snn.export(snn.Network({"w": Winner(1)}), None, tmp_path, "Q4.4", steps=4)
    assert manifest["populations"]["w"]["step"] is None
    assert (tmp_path / "w_v.hex").read_text().split()[-4:] == ["08", "00", "08", "00"]


def test_export_refuses_floats_and_leaves_a_strangers_manifest(tmp_path):
    net, spikes = layer()
    (tmp_path / "manifest.json").write_text("{}")
    for arithmetic, message in (None, "needs a fixed-point"), ("float32", "fixed-point"), ("Q8.8", "left alone"):
        with pytest.raises(ValueError, match=message):
            snn.export(net, spikes, tmp_path, arithmetic)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_a_new_export_removes_the_hex_files_of_the_earlier_one_and_no_others(tmp_path):
    net, spikes = layer()
    snn.export(net, spikes, tmp_path, "Q8.8")
    (tmp_path / "mine.hex").write_text("00")
    manifest = snn.export(net, spikes * 0.5, tmp_path, "Q8.8")
    assert "input_spikes" not in manifest["arrays"]
    assert {path.stem for path in tmp_path.glob("*.hex")} == {*manifest["arrays"], "mine"}


def test_under_stochastic_rounding_each_product_is_listed_once_and_in_order(tmp_path):
    class Reused(snn.Neuron):
        def step(self, ops, c, state, inputs):
            u = 0.5 * state.v + 0.75 * (0.25 * state.v)
            return {"u": u, "v": ops.select(ops.fires(u, 1.0), 0.0, u), "spikes": ops.fires(u, 1.0)}

    manifest = snn.export(snn.Network({"n": Reused(1)}), None, tmp_path, snn.Fixed("Q8.8", "stochastic"), steps=2)
    rounded = [line for line in manifest["populations"]["n"]["step"] if "round" in line]
    assert [line.rpartition("* ")[2] for line in rounded] == ["0.5)", "0.25)", "0.75)"]
