"""Memory, spikes and synaptic operations, against counts made synapse by synapse."""

import json

import numpy as np
import oracle
import pytest

import jaxsnn as snn
from jaxsnn.arithmetic.names import resolve
from jaxsnn.cli.app import main


def by_hand(net, inputs, fmt, lengths):
    """NeuroBench's counts: a product is effective where neither factor is 0, and an AC where inputs are 0 or ±1."""
    sent = {name: [] for name in net.sizes}
    for sample, length in zip(inputs, lengths, strict=True):
        traces = oracle.run(net, sample, fmt)[0]
        sent["input"] += list(sample[:length])
        for name, p in net.populations.items():
            sent[name] += list(traces[f"{name}.{p.output}"][:length])
    found = dict.fromkeys(["effective_acs", "effective_macs", "dense_operations"], 0)
    for p in net.projections.values():
        rows = np.array(sent[p.source])
        kind = "effective_acs" if np.isin(rows, [0, 1]).all() else "effective_macs"
        for pre, _, weight, _ in oracle.edges_of(p):
            found[kind] += np.count_nonzero(rows[:, pre]) * (oracle.Integers(fmt).encode(weight, "weight") != 0)
            found["dense_operations"] += len(rows)
    found["spikes"] = sum(np.sum(sent[name]) for name, p in net.populations.items() if p.output == "spikes")
    return {name: pytest.approx(count / len(inputs)) for name, count in found.items()}


@pytest.mark.parametrize(("seed", "kind"), [(0, "spikes"), (1, "events"), (2, "poisson"), (3, "reals")])
def test_operations_are_neurobenchs(seed, kind):
    net, r, lengths = oracle.random_network(seed), np.random.default_rng(seed), [9, 4, 7]
    fmt = snn.Fixed("Q8.8", weights="Q2.1")
    given = dense = (r.random((3, 9, 3)) < 0.4) * (r.uniform(0.1, 1, (3, 9, 3)) if kind == "reals" else True)
    if kind == "events":  # some of which repeat
        given = snn.Events(r.integers(9, size=40), r.integers(3, size=40), (3, 9, 3), r.integers(3, size=40))
        dense = given.to_dense()
    if kind == "poisson":
        given = snn.Poisson(r.random((3, 3)))
        dense = np.asarray(given.draw(9))
    found, expected = snn.cost(net, given, fmt, steps=9, lengths=lengths), by_hand(net, dense, fmt, lengths)
    assert {name: getattr(found, name) for name in expected} == expected


class Shared(snn.Projection):
    """Two sources reach two maps of two neurons. Each map has one weight."""

    shape = (2, 4)

    def product(self, signal, weights):
        return (weights[:, None] * signal[..., None, :]).reshape(*signal.shape[:-1], 4)


def small_network():
    populations = {"maps": snn.CubaLIF(4, threshold=[1, 1, 2, 2], refractory=5), "out": snn.Leaky(2)}
    read = snn.Dense("maps", "out", np.eye(4, 2), delay=3)
    return snn.Network(populations, {"in": Shared("input", "maps", [0.5, 0.0]), "read": read})


def test_memory_worked_out_on_paper():
    fmt = snn.Fixed("Q4.6", weights="Q2.2", coefficients="UQ0.7", layers={"out.state": "Q8.4", "in.weights": "UQ0.3"})
    found = snn.cost(small_network(), np.ones((5, 2), bool), fmt)
    assert (found.weights, found.weight_bits) == (10, 2 * 3 + 8 * 4)
    # Two thresholds and a bias, two decays, a refractory period; then the readout's bias and decay.
    assert found.parameter_bits == 3 * 10 + 2 * 7 + 3 + 12 + 7
    # v, i and a countdown from 4; three steps of spikes on their way; the readout's v.
    assert found.state_bits == 4 * (2 * 10 + 3) + 3 * 4 + 2 * 12
    assert found.dense_operations == 5 * (4 + 8)
    assert snn.cost(small_network()).weight_bits == 10 * 32


def test_info_run_and_evaluate_tell_the_same(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    net, inputs = oracle.random_network(0), np.random.default_rng(0).random((4, 9, 3)) < 0.5
    fmt = snn.Fixed("Q8.8", weights="Q2.3")
    expected = snn.cost(net, inputs, fmt)
    snn.save(snn.quantize(net, fmt), "net.snn")
    np.save("x.npy", inputs)
    main(["info", "net.snn", "--json"])
    info = json.loads(capsys.readouterr().out)
    assert (info["weight_bits"], info["state_bits"]) == (5 * info["weights"], expected.state_bits)
    main(["run", "net.snn", "--input", "x.npy", "--json"])
    assert json.loads(capsys.readouterr().out).items() >= expected.as_dict().items()
    assert snn.evaluate(net, inputs, [0, 1, 2, 0], fmt, decision="b").cost == expected


def test_weights_meet_the_pooled_values():
    """A 4 × 4 map has two spikes in one 2 × 2 window, and one in another. Each pooled value meets 4 taps of 9."""
    kernel, pooling = np.ones((2, 1, 3, 3)), snn.Pooling(2)
    kernel[1] = 0
    projections = {
        "conv": snn.Conv("input", "a", kernel, (1, 4, 4), padding=1, before=pooling, after=pooling),
        "linear": snn.Pool("input", "b", pooling, (1, 4, 4), weights=np.ones((4, 3))),
        "alone": snn.Pool("input", "c", pooling, (1, 4, 4)),
    }
    net = snn.Network({"a": snn.LIF(2), "b": snn.LIF(3), "c": snn.LIF(4)}, projections)
    found = snn.cost(net, np.isin(np.arange(16), [0, 1, 15])[None])
    assert (found.effective_acs, found.effective_macs, found.dense_operations) == (0, 2 * 4 + 2 * 3, 4 * 4 * 2 + 4 * 3)


@pytest.mark.parametrize(("chip", "state_bits"), [("xylo", 16), ("loihi", 24)])
def test_a_chip_has_its_own_widths(chip, state_bits):
    arithmetic = resolve(chip)
    assert (arithmetic.word_bits("weight"), arithmetic.word_bits("state")) == (8, state_bits)


def test_a_poisson_drive_does_not_widen_the_refractory_countdown():
    plain, driven = snn.Conductance(10), snn.Conductance(10, poisson_mean=1.0, poisson_weight=0.1)
    assert snn.cost(snn.Network({"n": driven})).state_bits == snn.cost(snn.Network({"n": plain})).state_bits


@pytest.mark.parametrize("chip", [snn.chips.Xylo(), snn.chips.Loihi()], ids=str)
def test_a_network_is_mapped_to_its_chip_once(chip, monkeypatch):
    projections = {"in": snn.Dense("input", "h", [[0.6, 0.0]]), "on": snn.Dense("h", "out", [[0.5], [0.5]])}
    net, inputs = snn.Network({"h": snn.LIF(2), "out": snn.Leaky(1)}, projections), np.ones((6, 1), bool)
    spikes = snn.simulate(net, inputs, chip).counts["h"].sum()
    map_network, mapped = type(chip).map, []
    monkeypatch.setattr(type(chip), "map", lambda *arguments: mapped.append(1) or map_network(*arguments))
    found = snn.cost(net, inputs, chip)
    assert (len(mapped), found.weight_bits, found.spikes, found.synaptic_operations) == (1, 32, spikes, 6 + spikes)
