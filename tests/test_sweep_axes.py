"""Sweeps over formats, inputs, seeds and networks, with measures of one's own. Each row is checked by a lone run."""

import itertools

import jax.numpy as jnp
import numpy as np
import oracle
import pandas as pd
import pytest

import jaxsnn as snn
from jaxsnn.quant import own_measure
from jaxsnn.quant.sweep_columns import TileRunner

STEPS = 32
SPIKES = np.random.default_rng(0).random((2, STEPS, 3)) < 0.4


def network(seed=0, size=4):
    random = np.random.default_rng(seed)
    projections = {
        "in": snn.Dense("input", "h", random.normal(0.4, 0.4, (3, size)), delay=1),
        "on": snn.Sparse("h", "out", random.integers(size, size=6), random.integers(2, size=6), 0.6),
    }
    return snn.Network({"h": snn.LIF(size), "out": snn.LIF(2)}, projections)


NET = network()


def sweep(net=NET, inputs=SPIKES[0], grid=None, arithmetic="Q4.4", **options):
    return snn.sweep(net, inputs, grid, arithmetic, **{"steps": STEPS, "progress": False, **options})


def rate(net, spikes, arithmetic=None):
    return pytest.approx(oracle.run(net, spikes, *filter(None, [arithmetic]))[0]["h.spikes"].mean())


def test_formats_rules_networks_inputs_and_parameters_make_a_product():
    nets, inputs = [NET, network(1)], {"first": SPIKES[0], "second": SPIKES[1]}
    grid = {"h.decay": [0.6, 0.8, 0.93], "rounding": ["floor", "even"], "inputs": inputs}
    table = sweep(nets, None, grid, ["Q4.4", "Q4.2"], tile=2)
    varied = table[["network", "arithmetic", *grid]].itertuples(index=False, name=None)
    assert list(varied) == list(itertools.product([0, 1], ["Q4.4", "Q4.2"], *grid.values()))
    for row in table.to_dict("records"):
        net, spikes = nets[row["network"]].with_params({"h.decay": row["h.decay"]}), inputs[row["inputs"]]
        assert row["rate_h"] == rate(net, spikes, snn.Fixed(row["arithmetic"], row["rounding"]))
        assert row["reference_rate_h"] == rate(net, spikes)


def test_a_table_is_run_row_by_row_in_its_own_order():
    # No row has both the largest weights and the largest scale, which together would not fit the format.
    weights = NET.params()["in.weights"]
    rows = [
        {"arithmetic": name, "in.weights": weights * gain, "in.scale": scale}
        for name, gain, scale in [("Q4.4", 20, 0.05), ("float64", 1, 2), ("Q4.4", 0.1, 20), ("Q4.4", 1, 0.5)]
    ]
    table = sweep(grid=rows)
    pd.testing.assert_frame_equal(table, sweep(grid=pd.DataFrame(rows, index=[7, 5, 3, 1])))
    for given, row in zip(rows, table.to_dict("records"), strict=True):
        name = given.pop("arithmetic")
        assert row["arithmetic"] == name
        assert row["rate_h"] == rate(NET.with_params(given), SPIKES[0], name != "float64" and snn.Fixed(name))


@pytest.mark.parametrize(
    ("decays", "shape", "backend"), [(1, (3,), "kernel"), (1, (2, 3), "xla"), (16, (3,), "xla")], ids=str
)
def test_seeds_and_probabilities_give_what_a_lone_run_gives(decays, shape, backend):
    """With 16 configurations for each draw, a tile shares one encoder. With fewer, each has its own."""
    fmt, options = snn.Fixed("Q4.3", "stochastic"), {"steps": STEPS, "backend": backend}
    grid = {"input.probability": [0.2, 0.6], "h.decay": np.linspace(0.8, 0.9, decays)}
    table = sweep(NET, snn.Poisson(np.full(shape, 0.5), 9), grid, fmt, seed=[3, 2**32 - 1], **options)
    assert table["reference_spike_count"].nunique() > 2
    for row in table.to_dict("records")[::decays]:
        spikes = snn.Poisson(np.full(shape, row["input.probability"]), row["seed"])
        net = NET.with_params({"h.decay": row["h.decay"]})
        report = snn.compare(net, spikes, fmt, seed=row["seed"], **options)
        for name in "spike_count", "reference_spike_count", "first_divergence":
            assert row[name] == np.ravel(getattr(report, name))[row.get("sample", 0)]


def test_a_seed_sets_the_rounding_with_any_input():
    fmt = snn.Fixed("Q4.3", "stochastic")
    expected = [snn.simulate(NET, SPIKES, fmt, seed=seed).counts["h"].mean(-1) / STEPS for seed in range(3)]
    assert len(np.unique(expected, axis=0)) > 1
    table = sweep(NET, SPIKES, {}, fmt, seed=range(3), reference=False)
    assert table["rate_h"].tolist() == np.ravel(expected).tolist()
    alone = sweep(snn.quantize(NET, fmt), SPIKES, {}, [fmt], seed=2, reference=False)
    assert alone["rate_h"].tolist() == expected[2].tolist()
    assert not table.filter(regex="reference|identical|correlation").columns.size


def test_reseeded_encoders_stay_independent_beside_a_batch():
    projections = {name: snn.Dense(name, f"from_{name}", np.eye(3)) for name in "abc"}
    net = snn.Network({f"from_{name}": snn.LIF(3) for name in "abc"}, projections, inputs=list("abc"))
    inputs = {"a": snn.Poisson([0.5] * 3, 1), "b": snn.Poisson([0.5] * 3, 2), "c": SPIKES}
    table = sweep(net, inputs, seed=[0, 1, 2], reference=False)
    assert table["rate_from_a"].tolist() == [
        pytest.approx(float(snn.Poisson([0.5] * 3, seed).draw(STEPS).mean())) for seed in table["seed"]
    ]
    assert (table["rate_from_a"] != table["rate_from_b"]).any()
    assert table["rate_from_c"].tolist() == pytest.approx(SPIKES.mean((1, 2)).tolist() * 3)


def test_a_measure_sees_one_run_in_real_values(monkeypatch):
    def measure(run):
        return {
            "peak": run.traces["h.u"].max(),
            "latency": run.traces["out.spikes"].any(-1).argmax(),
            "level": run.means["h.v"][2],
            "rate_h": run.counts["h"].sum() / run.steps,
        }

    widths, columns = [], TileRunner.columns
    monkeypatch.setattr(TileRunner, "columns", lambda *given: widths.append(given[1].width) or columns(*given))
    monkeypatch.setattr(own_measure, "_RECORDED_BYTES", 1200)
    record = [snn.Record("h.u", neurons=[1, 3]), "out.spikes"]
    grid = {"h.decay": np.linspace(0.5, 0.9, 5)}
    table = sweep(NET, SPIKES, grid, measure=measure, record=record, mean="h.v", chunk=5)
    assert set(widths) == {1}
    for row in table.to_dict("records"):
        net = NET.with_params({"h.decay": row["h.decay"]})
        for prefix, fmt, unit in ("", [snn.Fixed("Q4.4")], 1 / 16), ("reference_", [], 1):
            traces, _ = oracle.run(net, SPIKES[row["sample"]], *fmt)
            assert row[f"{prefix}peak"] == pytest.approx(traces["h.u"][:, [1, 3]].max() * unit)
            assert row[f"{prefix}latency"] == traces["out.spikes"].any(-1).argmax()
            assert row[f"{prefix}level"] == pytest.approx(traces["h.v"][:, 2].mean() * unit)
            assert row[f"{prefix}rate_h"] == traces["h.spikes"].sum() / STEPS


def test_every_axis_and_the_measure_resume_and_refuse_an_edit(tmp_path):
    gain = [2.0]
    poisson = [snn.Poisson([p] * 3) for p in (0.3, 0.5, 0.6)]
    call = {
        "net": [NET, network(1)],
        "grid": {"inputs": poisson[:2]},
        "arithmetic": ["Q4.4"],
        "seed": [1, 2, 3],
        "measure": lambda run: {"top": gain[0] * run.counts["h"].max()},
    }
    table = sweep(**call, folder=tmp_path, tile=2)
    lost, *kept = sorted(tmp_path.glob("tile-*"), reverse=True)
    lost.unlink()
    written = [path.stat().st_mtime_ns for path in kept]
    retyped = {"measure": lambda r: {"top": 2.0 * jnp.max(r.counts["h"])}}
    pd.testing.assert_frame_equal(sweep(**call | retyped, folder=tmp_path, tile=3), table)
    assert lost.exists() and written == [path.stat().st_mtime_ns for path in kept]
    edits = [
        ("network", {"net": [NET, network(2)]}),
        ("inputs", {"grid": {"inputs": poisson[::2]}}),
        ("arithmetic", {"arithmetic": ["Q4.5"]}),
        ("grid", {"seed": [1, 2, 4]}),
        ("reference", {"reference": False}),
        ("measure", {"measure": lambda run: {"other": 2.0 * run.counts["h"].max()}}),
        ("measure", {"measure": lambda run: {"top": 2.0 * run.counts["out"].max()}}),
        ("measure", {"measure": None}),
    ]
    for name, edit in edits:
        with pytest.raises(ValueError, match=rf"other settings \(.*{name}"):
            sweep(**call | edit, folder=tmp_path)
    gain[0] = 4.0
    with pytest.raises(ValueError, match=r"other settings \(measure\)"):
        sweep(**call, folder=tmp_path)
    assert sweep(**call, tile=2)["top"].tolist() == (2 * table["top"]).tolist()


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("the grid is empty", {"seed": None}),
        ("names 'seed' twice", {"grid": {"seed": [1]}}),
        ("a whole number below", {"seed": [0.5]}),
        ("one or more values", {"arithmetic": []}),
        ("one str for 'arithmetic'", {"grid": {"arithmetic": "Q4.4"}}),
        ("or one of", {"grid": {"seeds": [1]}}),
        ("like the first", {"grid": [{"h.decay": 0.5}, {"h.bias": 0.5}]}),
        ("network 1 has the populations", {"net": [NET, network(size=5)]}),
        ("expected one shape", {"grid": {"inputs": [SPIKES, SPIKES[0]]}}),
        ("no snn.Poisson", {"grid": {"input.probability": [0.5]}}),
        ("a probability per step", {"inputs": snn.Poisson([0.5] * 3), "grid": {"input.probability": [0.5, 20]}}),
        ("the range of Q2.4", {"arithmetic": ["Q8.8", "Q2.4"], "grid": {"h.threshold": [1, 3]}}),
        ("a fixed-point format", {"arithmetic": "float32", "grid": {"rounding": ["even"]}}),
        ("reference=False", {"margins": True, "reference": False}),
        ("pass measure=", {"record": "h.v"}),
        ("with record= or mean=", {"measure": lambda run: {"v": run.traces["h.v"].max()}}),
        ("expected one number", {"measure": lambda run: {"counts": run.counts["h"]}}),
        ("expected a dict", {"measure": lambda run: run.counts["h"].sum()}),
        ("needs jax.numpy", {"measure": lambda run: {"n": float(run.counts["h"].sum())}}),
        ("another name", {"measure": lambda run: {"silent": run.counts["h"].sum()}}),
        ("as events", {"measure": lambda run: {"one": 1}, "record": snn.Record("h.spikes", form="events")}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_refused(message, call):
    with pytest.raises(ValueError, match=message):
        sweep(**{"seed": [0]} | call)


def plastic(seed):
    rule = {"potentiation": 0.01, "depression": 0.01, "pre_decay": 0.9, "post_decay": 0.9, "highest": 1.0}
    edges = snn.STDP.random("n", "n", 6, 6, 0.2, probability=0.5, seed=seed, delay=1, **rule)
    return snn.Network({"n": snn.LIF(6, bias=0.3)}, {"loop": edges})


@pytest.mark.parametrize(
    ("nets", "measure"),
    [
        ([plastic(0), plastic(2)], lambda run: run.weights["loop"].mean()),
        (
            [snn.Network({"n": snn.Izhikevich(1, bias=30.0, dt=dt)}) for dt in (0.1, 0.5)],
            lambda run: snn.analysis.rates(run)["n"].mean(),
        ),
        (
            [snn.Network({"n": snn.LIF(1, bias=3.5, reset="subtract", max_spikes=most)}) for most in (1, 5)],
            lambda run: run.traces["n.spikes"].sum(),
        ),
    ],
    ids=["edges", "dt", "spikes"],
)
def test_a_measure_sees_each_network_as_it_is(nets, measure):
    options = {"steps": 40, "record": "n.spikes"}
    table = snn.sweep(nets, None, None, "float64", measure=lambda run: {"x": measure(run)}, reference=False, **options)
    expected = [measure(snn.simulate(net, None, "float64", **options)) for net in nets]
    assert table["x"].tolist() == pytest.approx(expected) and expected[0] != expected[1]


def test_each_network_decides_by_its_own_output():
    cells = {"a": snn.LIF(2, bias=[0.3, 0.1]), "b": snn.LIF(2, bias=[0.1, 0.9])}
    nets = [snn.Network(cells, {"p": snn.Dense(*ends, np.eye(2) / 50)}) for ends in ("ab", "ba")]
    assert snn.sweep(nets, None, None, "Q8.8", steps=30)["decision"].tolist() == [1, 0]
    with pytest.raises(ValueError, match="network 1 has no single output"):
        snn.sweep([nets[0], snn.Network(cells)], None, None, "Q8.8", steps=30)


def test_the_label_of_a_format_names_it_again():
    fixed = snn.Fixed("Q4.4", "nearest", "wrap", weights="Q1.3", layers={"n.state": "UQ3.5"})
    assert snn.init(snn.Network({"n": snn.LIF(1)}), str(fixed)).arithmetic == fixed
