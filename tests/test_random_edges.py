"""Random connections against the laws that they should follow, and times in ms against exact fractions."""

import itertools
import tracemalloc
from collections import Counter
from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxsnn as snn

RANGES = st.builds(lambda a, n, step: range(a, a + n, step), st.integers(0, 6), st.integers(1, 9), st.integers(1, 3))


def pairs(p):
    return list(zip(p.pre.tolist(), p.post.tolist(), strict=True))


@given(RANGES, RANGES, st.sampled_from("ab"), st.booleans(), st.integers(0, 99))
def test_edges_are_allowed_distinct_and_sorted(pre, post, target, self_connections, seed):
    def draw(**rule):
        return snn.Sparse.random("a", target, pre, post, 1.0, self_connections=self_connections, seed=seed, **rule)

    allowed = [(i, j) for i in pre for j in post if i != j or self_connections or target != "a"]
    assert pairs(draw(probability=1)) == allowed
    assert pairs(draw(probability=0)) == pairs(draw(probability=1e-300)) == []
    most = min(sum(j == each for _, j in allowed) for each in post)
    for degree in most // 2, most:
        assert Counter(draw(in_degree=degree).post.tolist()) == Counter(dict.fromkeys(post, degree))
    for p in draw(probability=0.4), draw(in_degree=most // 2):
        assert pairs(p) == sorted(set(pairs(p)) & set(allowed))
        assert p.order is None
    with pytest.raises(ValueError, match="in_degree"):
        draw(in_degree=most + 1)
    drawn = pairs(draw(total=40 * len(allowed)))
    assert (len(drawn), drawn, set(drawn)) == (40 * len(allowed), sorted(drawn), set(allowed))


def test_every_graph_has_the_probability_that_its_rule_gives():
    def graphs(*ends, **rule):
        return Counter(tuple(pairs(snn.Sparse.random("a", "a", *ends, 1.0, seed=s, **rule))) for s in range(1500))

    seen = graphs(2, 2, probability=0.3)
    assert len(seen) == 16
    assert (
        stats.chisquare(list(seen.values()), [1500 * 0.3 ** len(g) * 0.7 ** (4 - len(g)) for g in seen]).pvalue > 0.01
    )
    seen = graphs(4, range(1, 3), in_degree=2, self_connections=False)
    assert len(seen) == 9
    assert stats.chisquare(list(seen.values())).pvalue > 0.01
    seen = graphs(2, 2, total=2, self_connections=False)
    assert len(seen) == 3
    assert stats.chisquare(list(seen.values()), [375 * len(set(graph)) for graph in seen]).pvalue > 0.01


def test_a_seed_repeats_and_serves_several_projections():
    def draw(target="b", seed=0, **more):
        return snn.Sparse.random("a", target, 100, 100, **({"weights": 1.0} | more), probability=0.1, seed=seed)

    def delay(random, pre, post):
        return random.integers(1, 9, len(pre))

    first = draw(delay=delay)
    weighted = draw(delay=delay, weights=lambda random, pre, post: pre - post + random.random(len(pre)), port="x")
    assert pairs(first) == pairs(weighted) and sorted(pairs(first)) == pairs(draw())
    assert (np.diff(first.delay) >= 0).all() and first.order is None
    assert (first.delay == weighted.delay).all()
    assert (np.floor(weighted.weights) == first.pre - first.post).all()
    assert weighted.port == "x"
    assert (draw(delay=delay, weights=weighted.weights).weights == weighted.weights).all()
    with pytest.raises(ValueError, match="one number or a function"):
        draw(delay=first.delay)
    for other in draw(seed=1), draw(target="c"):
        assert 60 < len(set(pairs(first)) & set(pairs(other))) < 140  # a tenth of a tenth of the pairs


@pytest.mark.parametrize("rule", [{"probability": 1e-7}, {"in_degree": 100}])
def test_memory_follows_the_edges(rule):
    tracemalloc.start()
    p = snn.Sparse.random("a", "b", 10**9, 1000, 1.0, **rule)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(p.pre) == pytest.approx(10**5, rel=0.02)
    assert p.pre.max() > 0.999e9
    assert peak < 100 * 10**5


@given(st.lists(st.tuples(st.integers(0, 5) | st.just(2**27), st.integers(0, 3)), min_size=1))
def test_sparse_orders_its_edges_by_delay_and_source_and_keeps_ties(edges):
    pre, delay = zip(*edges, strict=True)
    p = snn.Sparse("a", "b", pre, [0] * len(pre), 1.0, delay)
    order = range(len(pre)) if p.order is None else p.order
    assert list(order) == sorted(range(len(pre)), key=lambda k: (delay[k], pre[k]))
    assert (p.delay == np.array(delay)).all()


def test_steps_are_those_of_exact_fractions():
    for dt, count in itertools.product(["0.1", "0.025", "0.3", "0.07", "1"], [0, 3, 7, 251, 123_456]):
        times = [float((count + part) * Fraction(dt)) for part in (0, Fraction(49, 100), Fraction(1, 2))]
        assert snn.steps_in(times[0], float(dt)) == count
        assert snn.steps_in(times, float(dt), nearest=True).tolist() == [count, count, count + 1]


@pytest.mark.parametrize("dt", [0.1, 0.025, 0.5])
def test_times_in_ms_mean_the_same_at_every_dt(dt):
    cell = snn.Leaky(1, decay=snn.decay_per_step(2.0, dt))
    net = snn.Network({"n": cell}, {"in": snn.Sparse("input", "n", [0], [0], 1.0, snn.steps_in(1.5, dt))})
    v = snn.simulate(net, snn.Events([0], [0], (snn.steps_in(5, dt), 1)), "float64", record="n.v").traces["n.v"][:, 0]
    assert v.argmax() * dt == pytest.approx(1.5)
    assert v[snn.steps_in(3.5, dt)] == pytest.approx(1 / np.e)
    second = snn.Events.poisson(snn.spikes_per_step(np.full(500, 40), dt), snn.steps_in(1000, dt))
    assert len(second) / 500 == pytest.approx(40, rel=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: snn.Sparse.random("a", "b", 5, 5, 1.0), "one of probability="),
        (lambda: snn.Sparse.random("a", "b", 5, 5, 1.0, probability=2), "from 0 to 1"),
        (lambda: snn.Sparse.random("a", "b", [1, 2], 5, 1.0, in_degree=1), "pre is a list"),
        (lambda: snn.Sparse.random("a", "b", 5, range(3, 3), 1.0, in_degree=1), r"post is range\(3, 3\)"),
        (lambda: snn.Sparse.random("a", "b", 10**7, 10**7, 1.0, probability=0.5), "connect fewer pairs"),
        (lambda: snn.steps_in([1.0, 0.25], 0.1), r"duration\[1\] is 0.25; expected a whole number of steps"),
        (lambda: snn.steps_in(-1, 0.1), "no negative time"),
        (lambda: jax.jit(lambda t: snn.steps_in(t, 0.1))(1.0), "is traced"),
        (lambda: snn.decay_per_step(-2, 0.1), "a positive number"),
        (lambda: snn.spikes_per_step(5, 0), "a positive dt"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
