"""Inputs, recordings and fingerprints."""

import hashlib

import jax
import numpy as np
import oracle
import pytest

import jaxsnn as snn

NET = oracle.random_network(4)
SPIKES = np.random.default_rng(0).random((3, 40, 3)) < 0.4
RELAY = snn.Network({"n": snn.LIF(3, decay=0)}, {"in": snn.Dense("input", "n", np.eye(3))})


def words(inputs, net=NET, **options):
    return snn.simulate(net, inputs, "Q16.16", record="b.v", **options).traces["b.v"]


def test_whole_numbers_give_one_result_in_any_dtype():
    counts = np.random.default_rng(0).poisson(1.0, (40, 3))
    expected = oracle.run(NET, counts, snn.Fixed("Q16.16"))[0]["b.v"]
    for dtype in np.uint8, np.int64, np.float16, np.float64:
        np.testing.assert_array_equal(words(counts.astype(dtype)), expected)
    traced = jax.jit(lambda net, x: words(x, net))(snn.quantize(NET, "Q16.16"), counts.astype(np.float32))
    np.testing.assert_array_equal(traced, expected)
    step, neuron = np.repeat(np.nonzero(counts), counts[counts > 0], axis=1)
    np.testing.assert_array_equal(words(snn.Events(step[::-1], neuron[::-1], counts.shape)), expected)


def test_a_batch_equals_its_samples():
    expected = [oracle.run(NET, x, snn.Fixed("Q16.16"))[0]["b.v"] for x in SPIKES]
    np.testing.assert_array_equal(words(SPIKES), expected)
    sample, step, neuron = np.nonzero(SPIKES)
    events = snn.Events(step, neuron, SPIKES.shape, sample)
    np.testing.assert_array_equal(words(events), expected)
    np.testing.assert_array_equal(events[1:3].to_dense(), SPIKES[1:3])


@pytest.mark.parametrize("arithmetic", ["Q16.16", "float64"])
def test_a_run_in_pieces_equals_the_whole_though_the_kind_of_input_changes(arithmetic):
    loop = snn.Sparse("b", "b", [0, 1], [1, 0], 0.5, delay=[2, 7])
    net = snn.Network({"b": snn.LIF(2)}, {"in": snn.Dense("input", "b", [[0.4, 0.7]], delay=3), "loop": loop})
    pieces = [np.ones((5, 1), bool), np.full((5, 1), 3), np.full((5, 1), 0.3), np.ones((5, 1), bool)]
    state, traces = None, []
    for piece in pieces:
        run = snn.simulate(net, piece, arithmetic, state=state, record="b.v")
        state, traces = run.state, [*traces, run.traces["b.v"]]
    expected = oracle.run(net, np.concatenate(pieces), snn.Fixed("Q16.16") if arithmetic[0] == "Q" else None)[0]
    np.testing.assert_allclose(np.concatenate(traces), expected["b.v"], rtol=1e-13)


def test_named_inputs_reach_their_targets_and_may_be_shared_by_a_batch():
    projections = {"x": snn.Dense("left", "n", [[1.0]]), "y": snn.Sparse("right", "n", [1], [0], 10.0)}
    net = snn.Network({"n": snn.Leaky(1, decay=0)}, projections, inputs=["left", "right"])
    run = snn.simulate(net, {"left": [[[1], [2]], [[3], [4]]], "right": [[9, 0, 9], [9, 1, 9]]}, record="n.v")
    assert run.traces["n.v"][..., 0].tolist() == [[1, 12], [3, 14]]


def test_poisson_draws_ignore_chunks_batches_pieces_and_precision():
    chance = np.array([0.0, 0.3, 1.0])
    expected = np.asarray(snn.Poisson(np.tile(chance, (4, 1)), seed=7).draw(600))
    assert expected.mean((0, 1)) == pytest.approx(chance, abs=0.03)
    assert (expected[0] != expected[1]).any()

    def relayed(source, **options):
        return snn.simulate(RELAY, source, record="n.spikes", **options)

    two = snn.Poisson(np.tile(chance, (2, 1)), seed=7, first_sample=2)
    np.testing.assert_array_equal(
        relayed(two, steps=600, chunk=7, arithmetic="float64").traces["n.spikes"], expected[2:]
    )
    first = relayed(snn.Poisson(chance, jax.random.key(7)), steps=300)
    second = relayed(snn.Poisson(chance, 7), steps=300, state=first.state)
    np.testing.assert_array_equal(np.concatenate([x.traces["n.spikes"] for x in (first, second)]), expected[0])
    traced = jax.jit(lambda p, seed: relayed(snn.Poisson(p, seed), steps=600).traces["n.spikes"])(chance, 7)
    np.testing.assert_array_equal(traced, expected[0])


def test_poisson_events_ignore_the_batch_and_the_length():
    chance = np.tile([0.0, 0.02, 0.5, 1.0], (3, 1))
    whole = snn.Events.poisson(chance, 5000, seed=1).to_dense()
    assert whole.mean((0, 1)) == pytest.approx(chance[0], rel=0.15)
    np.testing.assert_array_equal(snn.Events.poisson(chance[:1], 90, 1, first_sample=2).to_dense(), whole[2:, :90])


def test_means_and_counts_stop_at_each_length():
    run = snn.simulate(NET, SPIKES, "Q16.16", mean=["b.u", "c.spikes"], lengths=[40, 7, 22], chunk=16)
    for sample, length in enumerate([40, 7, 22]):
        traces, _ = oracle.run(NET, SPIKES[sample, :length], snn.Fixed("Q16.16"))
        np.testing.assert_array_equal(run.counts["c"][sample], traces["c.spikes"].sum(0))
        np.testing.assert_allclose(run.means["b.u"][sample], traces["b.u"].mean(0) / 65536, rtol=1e-14)
        np.testing.assert_allclose(run.means["c.spikes"][sample], traces["c.spikes"].mean(0))


def test_every_form_of_recording_has_the_documented_fingerprint():
    some = SPIKES[:, :, [2, 0]]
    header = np.array([3, 40, 2], "<i8").tobytes()
    train = hashlib.sha256(header + np.flatnonzero(some.transpose(1, 0, 2)).astype("<i8").tobytes())
    expected = hashlib.sha256(b"n.spikes\0" + train.digest()).hexdigest()
    runs = {
        form: snn.simulate(RELAY, SPIKES, record=snn.Record("n.spikes", [2, 0], form), chunk=7)
        for form in ("dense", "events", "digest")
    }
    assert {snn.fingerprint(run) for run in runs.values()} == {expected}
    np.testing.assert_array_equal(runs["events"].traces["n.spikes"].to_dense(), some)
    with pytest.raises(ValueError, match="no spikes were recorded"):
        snn.fingerprint(snn.simulate(RELAY, SPIKES))


@pytest.mark.parametrize("index", [slice(None, None, 2), slice(None, None, -1), 1])
def test_events_refuse_an_index_that_is_no_run_of_samples(index):
    with pytest.raises(ValueError, match="a run of samples"):
        snn.Events.poisson(np.full((4, 3), 0.5), 5)[index]
