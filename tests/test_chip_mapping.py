"""Mapping float networks to chips, training for them, exporting, and the command."""

import json

import chip_oracles as oracles
import jax
import numpy as np
import optax
import pytest

import jaxsnn as snn
from jaxsnn.chips import Loihi, Xylo, map_network
from jaxsnn.cli.app import main

CHIPS = [Xylo("audio3"), Loihi()]
RASTER = np.random.default_rng(0).random((8, 60, 6)) < 0.3


def network(reset, hidden=12, **options):
    """Its decays are ones that both chips hold exactly."""
    random = np.random.default_rng(1)
    populations = {
        "hidden": snn.CubaLIF(hidden, **{"decay": 0.875, "current_decay": 0.75, "reset": reset, **options}),
        "out": snn.CubaLeaky(3, decay=0.75, current_decay=0.5),
    }
    projections = {
        "in": snn.Dense("input", "hidden", random.normal(0.02, 0.05, (6, hidden))),
        "rec": snn.Dense("hidden", "hidden", random.normal(0, 0.02, (hidden, hidden)), 1),
        "readout": snn.Dense("hidden", "out", random.normal(0, 0.3, (hidden, 3))),
    }
    return snn.Network(populations, projections)


def network_for(chip):
    return network("zero" if isinstance(chip, Loihi) else "subtract")


@pytest.mark.parametrize(("chip", "lags"), [(CHIPS[0], (0, 1)), (CHIPS[1], (1, 2))], ids=str)
def test_a_mapped_network_follows_the_float_one_at_its_lag(chip, lags):
    net = network_for(chip)
    mapped = map_network(net, chip)
    assert mapped.lags == {"hidden": lags[0], "out": lags[1]}
    exact, words = (snn.simulate(net, RASTER, each, record="out.v", mean="out.v") for each in ("float32", chip))
    real = words.traces["out.v"] * mapped.net.populations["out"].unit
    expected = exact.traces["out.v"][:, :50]
    errors = [np.linalg.norm(real[:, lag : lag + 50] - expected) / np.linalg.norm(expected) for lag in range(4)]
    assert np.argmin(errors) == lags[1]
    assert min(errors) < 0.25  # rounded weights move some spikes by a step
    np.testing.assert_allclose(words.means["out.v"], real.mean(1))
    assert not words.overflows.any()


@pytest.mark.parametrize("chip", CHIPS, ids=str)
def test_the_gain_makes_up_for_decays_that_the_chip_lacks(chip):
    readout = snn.CubaLeaky(2, decay=[0.83, 0.9], current_decay=[0.3, 0.66], bias=0.05)
    net = snn.Network({"out": readout}, {"in": snn.Dense("input", "out", [[0.5, -0.25]] * 4)})
    mapped = map_network(net, chip)
    v = snn.simulate(mapped.net, np.tile([True, False, False, False], (150, 1)), record="out.v").traces["out.v"]
    steady = (np.array([0.5, -0.25]) / [0.7, 0.34] + 0.05) / [0.17, 0.1]
    np.testing.assert_allclose(v[-1] * mapped.net.populations["out"].unit, steady, rtol=0.02)
    assert "out: the voltage's time constant moves" in str(mapped)


def test_a_shortcut_is_slowed_down_where_the_chip_can_and_reported_where_it_cannot():
    links = {"in": ("input", "a"), "ab": ("a", "b"), "skip": ("input", "b")}
    net = snn.Network({"a": snn.LIF(1), "b": snn.LIF(1)}, {n: snn.Dense(*ends, [[0.5]]) for n, ends in links.items()})
    on_loihi = map_network(net, "loihi")
    assert {name: p.delay for name, p in on_loihi.net.projections.items()} == {"in": 1, "ab": 1, "skip": 2}
    assert not on_loihi.changes
    changes = "\n".join(map_network(net, "xylo-imu").changes)
    assert "skip: arrives 1 step early" in changes
    assert "a: the reset 'zero' becomes 'subtract'" in changes


def lone(model, delay=0):
    return snn.Network({"n": model}, {"in": snn.Dense("input", "n", np.ones((2, model.size)), delay)})


@pytest.mark.parametrize(
    ("net", "chip", "message"),
    [
        (network("subtract", 130), "xylo-audio3", r"130 hidden neurons that the input reaches \(at most 128\)"),
        (network("subtract", 70), "xylo-audio2", r"70 synapses from one hidden neuron to others \(at most 64\)"),
        (lone(snn.LIF(500)), "xylo-imu", r"500 hidden neurons \(at most 496\)"),
        (lone(snn.LIF(1), 2), "xylo-audio2", "has a delay of 2 steps; xylo-audio2 allows 0"),
        (lone(snn.LIF(1), 65), "loihi", "has a delay of 65 steps; loihi allows 64"),
        (lone(snn.LIF(1, refractory=5)), "loihi", "n.refractory is 5"),
        (lone(snn.LIF(1, threshold=-1)), "loihi", "n.threshold is -1"),
        (lone(snn.AdaptiveLIF(1)), "loihi", "has the model AdaptiveLIF"),
        (lone(snn.LIF(1)), "speck", "chip is 'speck'; expected one of 'xylo-audio2'"),
    ],
)
def test_what_a_chip_cannot_hold_is_refused(net, chip, message):
    with pytest.raises(ValueError, match=message):
        map_network(net, chip)


@pytest.mark.parametrize("chip", CHIPS, ids=str)
def test_a_comparison_in_kernels_equals_the_two_runs_apart(chip):
    edges = snn.Sparse.random("input", "a", 6, 5, 0.4, probability=0.5)
    projections = {"z": edges, "ab": snn.Dense("a", "b", np.full((5, 2), 0.3))}
    net = snn.Network({"a": snn.LIF(5), "b": snn.LIF(2)}, projections, {"input": 6})
    report = snn.compare(net, RASTER[0], chip, backend="kernel")
    for counts, arithmetic in (report.counts, chip), (report.reference_counts, "float64"):
        jax.tree.map(np.testing.assert_array_equal, counts, snn.simulate(net, RASTER[0], arithmetic).counts)
    assert report.counts["b"].all()


def test_a_sweep_maps_each_configuration_as_compare_does():
    net, thresholds = network("subtract"), [0.6, 1.3]
    total = lambda run: {"recorded": run.traces["hidden.spikes"].sum()}  # noqa: E731
    raster = RASTER[0].astype(np.uint8) * 9
    grid = {"hidden.threshold": thresholds}
    table = snn.sweep(net, raster, grid, "xylo-audio3", measure=total, record="hidden.spikes", progress=False)
    for threshold, row in zip(thresholds, table.itertuples(), strict=True):
        report = snn.compare(net.with_params({"hidden.threshold": threshold}), raster, "xylo-audio3")
        assert row.spike_count == row.recorded == report.spike_count
        assert row.decision == report.decision


@pytest.mark.parametrize(("chip", "backend"), [(CHIPS[0], "kernel"), (CHIPS[1], "xla")], ids=str)
def test_training_runs_the_chips_integers_and_learns(chip, backend, tmp_path):
    labels = RASTER[..., :3].sum(1).argmax(-1)
    objective = snn.train.Objective("out", chip.aware(), backend=backend)
    trainer = snn.train.Trainer(map_network(network_for(chip), chip).net, objective, optax.adam(1.0))
    update, state, losses = jax.jit(trainer.update), trainer.init(), []
    for _ in range(30):
        state, metrics = update(state, snn.train.Batch(RASTER, labels))
        losses.append(metrics["loss"])
    assert losses[-1] < 0.9 * losses[0]
    assert all(np.abs(state.params[path] - trainer.net.params()[path]).max() > 1 for path in trainer.trainable)

    paths = ["hidden.v", "hidden.spikes", "out.v"]
    aware = jax.jit(lambda params: snn.simulate(trainer.net.with_params(params), RASTER, chip.aware(), record=paths))
    snn.save(trainer.net.with_params(state.params), tmp_path / "trained.snn")
    exact = snn.simulate(snn.load(tmp_path / "trained.snn"), RASTER, record=paths)
    jax.tree.map(np.testing.assert_array_equal, aware(state.params).traces, exact.traces)


def test_a_float_network_must_be_mapped_before_it_is_trained():
    with pytest.raises(ValueError, match="map the float one on the host"):
        jax.jit(lambda net: snn.simulate(net, RASTER, Loihi().aware()))(network("zero"))


def test_loihis_export_runs_in_the_integer_oracle(tmp_path):
    paths = snn.chips.export(network("zero", bias=0.01), tmp_path, "loihi", RASTER[0])
    words, traces = map(np.load, paths)
    own = {key: words[f"hidden.{key}"] for key in ("du", "dv", "vth", "bias_mant", "bias_exp")}
    for name in "in", "rec":
        weights = words[f"{name}.weights"].T
        own |= {f"w_{name}": weights, f"exp_{name}": words[f"{name}.weight_exp"], f"delay_{name}": 0 * weights}
        own[f"bits_{name}"] = words[f"{name}.num_weight_bits"]
    np.testing.assert_array_equal(oracles.loihi(own, RASTER[0])["hidden.v"], traces["hidden.v"])


def test_the_export_of_two_hidden_layers_runs_in_xylosim(tmp_path):
    pytest.importorskip("xylosim")
    random, sizes = np.random.default_rng(2), {"input": 6, "z": 5, "a": 7, "out": 3}
    links = [("input", "z"), ("z", "a"), ("a", "a"), ("a", "out")]
    projections = {s + t: snn.Dense(s, t, random.normal(0.1, 1, (sizes[s], sizes[t])), int(s == t)) for s, t in links}
    net = snn.Network({name: snn.CubaLIF(sizes[name]) for name in ("a", "z", "out")}, projections)
    words, traces = map(np.load, snn.chips.export(net, tmp_path, "xylo-audio2", RASTER[0]))
    vendor = oracles.xylosim(words, RASTER[0])
    np.testing.assert_array_equal(vendor["hidden.v"], np.hstack([traces["z.v"], traces["a.v"]]))
    np.testing.assert_array_equal(vendor["out.v"], traces["out.v"])
    assert snn.simulate(net, RASTER[0], "xylo-audio2").overflows


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    net, labels = network("zero"), np.arange(8) % 3
    snn.to_nir(net, 1e-3, "model.nir")
    np.savez("labelled.npz", inputs=RASTER, labels=labels)

    def command(name, *options):
        main([name, "model.nir", "--input", "labelled.npz", "--chip", "loihi", "--json", *options])
        return json.loads(capsys.readouterr().out)

    accuracy = snn.evaluate(net, RASTER, labels, "loihi").accuracy_fixed
    compared = command("compare")
    assert compared["accuracy_fixed"] == command("run", "--out", "run.npz")["accuracy"] == accuracy
    assert compared["mapping"]["lags"] == {"hidden": 1, "out": 2}
    for _ in range(2):
        assert command("export", "--out", "words")["files"] == ["words/loihi.npz", "words/loihi-traces.npz"]
    with pytest.raises(SystemExit, match="--chip has its own arithmetic"):
        command("run", "--format", "Q8.8")


@pytest.mark.parametrize(("strict", "spikes"), [(False, 6), (True, 0)])
def test_a_weight_that_equals_the_threshold_fires_on_loihi_as_in_float(strict, spikes):
    net = snn.Network({"n": snn.LIF(1, decay=0.0, strict=strict)}, {"in": snn.Dense("input", "n", [[1.0]])})
    x = (np.arange(20) % 3 == 0)[:, None] & (np.arange(20) < 18)[:, None]
    assert [snn.simulate(net, x, each).counts["n"][0] for each in ("float64", "loihi")] == [spikes] * 2


def test_the_gain_leaves_a_slow_neuron_near_its_rate():
    net = snn.Network({"n": snn.LIF(3, decay=[0.9, 0.9, 1.0])}, {"in": snn.Dense("input", "n", np.full((1, 3), 0.21))})
    wanted, found = (snn.simulate(net, np.ones((100, 1), bool), each).counts["n"] for each in ("float64", "loihi"))
    assert found == pytest.approx(wanted, rel=0.25)


def test_a_convolution_is_costed_and_reported_as_the_chip_stores_it():
    net = snn.Network({"n": snn.LIF(4)}, {"in": snn.Conv("input", "n", np.full((1, 1, 3), 0.3), (1, 6))})
    mapped = snn.chips.map_network(net, "loihi")
    assert snn.cost(net, arithmetic="loihi").weights == 12
    assert "shared weights" in str(mapped)


def test_learnt_delays_are_mapped_as_they_are_now():
    learnt = snn.LearntDelays("input", "n", np.full((2, 2), 0.5), np.ones(2), longest=4)
    assert snn.chips.map_network(snn.Network({"n": snn.LIF(2)}, {"in": learnt}), "loihi").lags == {"n": 0}


def test_decisions_and_measures_undo_the_scale_that_a_chip_gives_each_neuron():
    """The last neuron has the highest voltage, and by its high threshold the smallest words."""
    cells = snn.LIF(3, decay=0.75, threshold=[1, 2, 4])
    net = snn.Network({"n": cells}, {"in": snn.Dense("input", "n", np.tile([0.08, 0.09, 0.1], (6, 1)))})
    means = snn.simulate(net, RASTER, "loihi", mean="n.v").means["n.v"]
    assert snn.compare(net, RASTER, "loihi", decision="n.v").decision.tolist() == means.argmax(-1).tolist() == [2] * 8

    def measure(run):
        return {"mean": run.means["n.v"][2], "of_trace": run.traces["n.v"].mean()}

    options = {"measure": measure, "mean": "n.v", "record": snn.Record("n.v", [2]), "decision": "n.v"}
    table = snn.sweep(net, RASTER, {"n.threshold": [[1, 2, 4], [4, 2, 8]]}, "loihi", progress=False, **options)
    assert table["same_decision"].all()
    np.testing.assert_allclose(table["mean"][:8], means[:, 2])
    np.testing.assert_allclose(table["of_trace"], table["mean"])
    np.testing.assert_allclose(table["mean"], table["reference_mean"], rtol=0.1)


def test_a_measure_sees_the_counts_of_each_population_on_a_chip():
    """In float only "out" fires several spikes in a step, and on Xylo only "hidden" does."""
    populations = {"hidden": snn.LIF(2, reset="subtract"), "out": snn.LIF(1, reset="subtract", max_spikes=3)}
    projections = {"in": snn.Dense("input", "hidden", [[0.9, 0.8]]), "on": snn.Dense("hidden", "out", [[0.1], [0.1]])}
    net, raster = snn.Network(populations, projections), np.full((10, 1), 5, np.uint8)

    def measure(run):
        return {"recorded": run.traces["hidden.spikes"].sum(), "counted": run.counts["hidden"].sum()}

    table = snn.sweep(net, raster, None, ["xylo"], measure=measure, record="hidden.spikes", progress=False)
    assert table["recorded"][0] == table["counted"][0] > 20


def test_an_export_without_inputs_removes_the_traces_of_the_earlier_words(tmp_path):
    net = snn.Network({"n": snn.LIF(1)}, {"in": snn.Dense("input", "n", [[0.5]])})
    words, traces = snn.chips.export(net, tmp_path, "loihi", np.ones((3, 1), bool))
    assert snn.chips.export(net.with_params({"n.decay": 0.5}), tmp_path, "loihi") == [*tmp_path.iterdir()] == [words]
    np.savez(traces, mine=[1])
    snn.chips.export(net, tmp_path, "loihi")
    assert np.load(traces)["mine"] == 1


def echo(projection, size):
    """Loihi's neurons that forget within a step, so that v is 64 times what arrives."""
    neurons = snn.chips.LoihiNeuron(size, du=4095, dv=4095, vth=100_000, sends="v")
    return snn.Network({"n": neurons}, {"in": projection})


def test_the_signs_of_one_configuration_leave_the_others_mantissas_alone():
    net = echo(snn.Sparse("input", "n", [0], [0], 5, delay=1), 1)
    nets, axes = snn.stack_grid(net, {"in.weights": [5.0, -7.0]}, "loihi")
    runs = jax.vmap(lambda net: snn.simulate(net, np.ones((2, 1), bool), record="n.v").traces["n.v"], (axes,))(nets)
    assert runs[:, 1, 0].tolist() == [5 * 64, -7 * 64]


def test_a_convolution_on_loihi_runs_with_the_mantissas_that_are_exported():
    net = echo(snn.Conv("input", "n", np.reshape([5.0, -7.0], (2, 1, 1, 1)), (1, 1, 1), delay=1), 2)
    v = snn.simulate(net, np.ones((2, 1), bool), record="n.v").traces["n.v"][1]
    assert (v // 64).tolist() == Loihi().words(net)["in.weights"].ravel().tolist() == [4, -8]
    overlapping = snn.Conv("input", "n", np.full((1, 1, 2), 200.0), (1, 3), delay=1, before=snn.Pooling(2, 1))
    with pytest.raises(ValueError, match="add up to more"):
        Loihi().words(echo(overlapping, 1))
