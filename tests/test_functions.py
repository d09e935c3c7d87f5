"""Division, powers, comparisons, exp, log, tanh and tables in a neuron's step."""

import math
import operator
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

import jaxsnn as snn
from jaxsnn._util.computations import differences
from jaxsnn.arithmetic import exponential
from jaxsnn.arithmetic.stream import Key, Stream
from jaxsnn.quant.identity import describe_network

WAVE = snn.Table(np.sin, -4, 4, 1 / 8)
FORMATS = [
    snn.Fixed("Q16.16"),
    snn.Fixed("Q32.0", "even", coefficients="Q1.31"),
    snn.Fixed("Q1.31", "zero", coefficients="Q32.0"),
    snn.Fixed("Q6.26", "nearest", "wrap"),
    snn.Fixed("Q4.2", "even", coefficients="Q2.9"),
]


def horner(coefficients, x):
    y = 0
    for c in coefficients.tolist()[::-1]:
        y = (y * x >> 32) + c
    return y


def exp_as_documented(a):
    y = min(max(a, -32), 32) * Fraction(exponential.LOG2_E, 2**30)
    k, f = math.floor(y), math.floor(y % 1 * 2**32)
    return (1 + Fraction(horner(exponential.EXP_POLYNOMIAL, f) * f >> 32, 2**30)) * Fraction(2) ** k


def log_as_documented(a):
    k = a.numerator.bit_length() - a.denominator.bit_length()
    f = int((a / Fraction(2) ** k - 1) * 2**32)
    return Fraction(k * exponential.LN_2 + (horner(exponential.LOG_POLYNOMIAL, f - 2**31) * f >> 32), 2**30)


def tanh_as_documented(a):
    e = Fraction(math.floor(exp_as_documented(-2 * abs(a)) * 2**30), 2**30)
    return (1 - e) / (1 + e) * (-1 if a < 0 else 1)


def table_as_documented(table, a):
    low, high = map(Fraction, table.domain)
    index, past = divmod((min(max(a, low), high) - low) / Fraction(table.spacing), 1)
    entries = [*table.entries, 0]
    return (entries[index] * (1 - past) + entries[index + 1] * past) / Fraction(2) ** table.fraction_bits


def some_words(fmt, random, count):
    """The ends of the range, numbers around the powers of two, and others of every size."""
    edges = (2 ** np.arange(fmt.bits)[:, None] + np.arange(-1, 2)).ravel()
    sizes = np.r_[edges, edges, 2 ** random.uniform(0, fmt.bits - 1, count)].astype(np.int64)
    signs = np.r_[np.ones_like(edges), -np.ones_like(edges), random.choice([-1, 1], count)]
    return (sizes * signs).clip(fmt.low, fmt.high).astype(np.int32)


def in_fixed_point(fixed, compute, a, b=None):
    """The words and the overflows of `compute(ops, a, b)`, where a is a state and b a coefficient."""

    def run(a, b):
        stream = Stream(Key(np.uint32(0), np.uint32(0)), "", 0, jnp.arange(len(a)))
        ops = snn.Ops(fixed, {"overflows": jnp.zeros_like(a)}, 0, stream)
        return ops.store(compute(ops, ops.load(a), ops.load(b, "coefficient"))), ops.tallies["overflows"]

    return jax.device_get(jax.jit(run)(a, a if b is None else b))


@pytest.mark.parametrize("fixed", FORMATS, ids=str)
def test_words_and_overflows_equal_pythons_fractions(fixed):
    random, step = np.random.default_rng(0), Fraction(fixed.state.resolution)
    a = some_words(fixed.state, random, 600)
    a, b = np.r_[a, 0, 1, -1], np.r_[random.choice(some_words(fixed.coefficients, random, 600), len(a)), 0, 0, 0]
    most = 2**32 * step
    cases = [  # in a step; the exact result; whether the argument is outside the domain
        (lambda ops, x, y: x / y, lambda x, y: x / y if y else most if x >= 0 else -most, lambda x: False),
        (lambda ops, x, y: ops.exp(x), lambda x, y: exp_as_documented(x), lambda x: False),
        (lambda ops, x, y: ops.log(x), lambda x, y: log_as_documented(max(x, step)), lambda x: x <= 0),
        (lambda ops, x, y: ops.tanh(x), lambda x, y: tanh_as_documented(x), lambda x: False),
        (lambda ops, x, y: ops.lookup(WAVE, x), lambda x, y: table_as_documented(WAVE, x), lambda x: abs(x) > 4),
        (lambda ops, x, y: ops.minimum(x, y), min, lambda x: False),
        (lambda ops, x, y: ops.maximum(x, y), max, lambda x: False),
        (lambda ops, x, y: abs(x), lambda x, y: abs(x), lambda x: False),
    ]
    for number, (compute, exact, outside) in enumerate(cases):
        expected = []
        for x, y in zip(a.tolist(), b.tolist(), strict=True):
            numbers, result = oracle.Integers(fixed), exact(x * step, y * Fraction(fixed.coefficients.resolution))
            result = min(max(result, -most), most) if number < 2 else result
            expected.append((numbers.word(numbers.fit(numbers.round(result))), numbers.overflows + outside(x * step)))
        np.testing.assert_array_equal(np.transpose(in_fixed_point(fixed, compute, a, b)), expected, f"case {number}")


def test_the_polynomials_keep_their_error_bounds_for_every_fraction_length():
    words = some_words(snn.Fixed("Q32.0").state, np.random.default_rng(1), 20_000)
    for n in range(32):
        a = words / 2**n
        mantissa, power = map(np.asarray, exponential.exp(words, n))
        within = abs(a) <= exponential.EXP_END
        assert abs(np.ldexp(mantissa / 2**30, power)[within] / np.exp(a[within]) - 1).max() < exponential.EXP_ERROR
        low, high = (np.asarray(word, np.int64) for word in exponential.log(words, n).words)
        assert abs((high << 32 | low & 2**32 - 1)[a > 0] / 2**30 - np.log(a[a > 0])).max() < exponential.LOG_ERROR


@pytest.mark.parametrize("name", ["Q1.31", "Q2.30", "Q5.27", "Q16.16"])
def test_tanh_keeps_its_error_bound(name):
    fixed = snn.Fixed(name, "nearest")
    a = some_words(fixed.state, np.random.default_rng(2), 50_000)
    words, _ = in_fixed_point(fixed, lambda ops, x, y: ops.tanh(x), a)
    assert (
        abs(fixed.decode(words) - np.tanh(fixed.decode(a))).max() < exponential.EXP_ERROR + fixed.state.resolution / 2
    )


def test_the_plain_values_are_exact():
    assert (exp_as_documented(Fraction(0)), log_as_documented(Fraction(1)), tanh_as_documented(Fraction(0))) == (
        1,
        0,
        0,
    )


@pytest.mark.parametrize(
    ("compute", "exact"),
    [
        (lambda ops, x, y: -x / 3, -1 / 3),
        (lambda ops, x, y: ops.exp(x), math.e),
        (lambda ops, x, y: ops.log(x + 1), math.log(2)),
        (lambda ops, x, y: ops.tanh(x), math.tanh(1)),
        (lambda ops, x, y: ops.lookup(WAVE, x), math.sin(1)),
    ],
)
def test_stochastic_rounding_is_right_on_average(compute, exact):
    words, _ = in_fixed_point(snn.Fixed("Q4.3", "stochastic"), compute, np.full(40_000, 8, np.int32))
    assert set(words.tolist()) == {math.floor(8 * exact), math.ceil(8 * exact)}
    assert words.mean() == pytest.approx(8 * exact, abs=0.01)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 4e-7), ("float64", 8e-16)])
@pytest.mark.parametrize(
    ("name", "slope"), [("exp", np.exp), ("log", np.reciprocal), ("tanh", lambda a: np.cosh(a) ** -2)]
)
def test_floats_equal_numpys(name, slope, dtype, error):
    end = np.log(np.finfo(dtype).max) - 2
    a = np.r_[np.linspace(-end, end, 9001), np.geomspace(1e-20, 3, 4000), -np.geomspace(1e-20, 3, 4000)]
    a = np.r_[np.exp(a) if name == "log" else a, 0, -1, np.inf, -np.inf, np.nan].astype(dtype)
    ops = snn.Ops(snn.Float(dtype), {}, 0)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        both = jax.jit(lambda a: jax.jvp(lambda a: getattr(ops, name)(ops.load(a)).data, (a,), (jnp.ones_like(a),)))
        (found, found_slope), a = jax.device_get(both(a)), np.float64(a)
        np.testing.assert_allclose(found, getattr(np, name)(a), rtol=error)
        np.testing.assert_allclose(found_slope[:-5], slope(a[:-5]), rtol=error, atol=2 * error)


def computing(formula):
    """A neuron whose v is `formula(ops, input)`, which hears its input unchanged."""

    class Own(snn.Neuron):
        output = "v"

        def step(self, ops, c, state, inputs):
            return {"v": formula(ops, inputs.current)}

    return snn.Network({"n": Own(1)}, {"in": snn.Dense("input", "n", [[1.0]])})


def values_of(formula, x, arithmetic):
    v = snn.simulate(computing(formula), np.reshape(x, (-1, 1)), arithmetic, record="n.v").traces["n.v"][:, 0]
    return v if arithmetic == "float64" else snn.Fixed(arithmetic).decode(v)


@pytest.mark.parametrize(("arithmetic", "error"), [("float64", 1e-13), ("Q8.24", 2e-5)])
def test_powers(arithmetic, error):
    def formula(x):
        return x**0 + x**1 + (-x) ** 2 + (-x) ** 5.0 + x**-3 + x**0.5 + x**x + 2**x + np.float64(3) / x

    x = np.arange(8, 32) / 16
    np.testing.assert_allclose(values_of(lambda ops, x: formula(x), x, arithmetic), formula(x), rtol=0, atol=error)


@pytest.mark.parametrize("exponent", [0.5, -1.3, 2.7])
def test_a_fractional_power_keeps_its_error_bound(exponent):
    fixed = snn.Fixed("Q16.16")
    x = fixed.decode(fixed.encode(np.geomspace(1e-3, 40, 5000)))
    words, _ = in_fixed_point(fixed, lambda ops, a, b: a**exponent, fixed.encode(x))
    assert (abs(words - x**exponent * 2**16) <= x**exponent * (abs(exponent) + abs(np.log(x)) / 2 + 1) + 1).all()


@pytest.mark.parametrize("arithmetic", ["float64", "Q8.8"])
def test_comparisons_on_both_sides_of_a_number_and_at_it(arithmetic):
    relations = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne

    def code(select, x):
        straight = sum(select(relation(x, 1), 2.0**place, 0.0) for place, relation in enumerate(relations))
        return straight + select((np.float64(1) < x) | ~(x >= 1), 64.0, 0.0)

    x = np.array([1 - 2**-8, 1, 1 + 2**-8])
    assert values_of(lambda ops, x: code(ops.select, x), x, arithmetic).tolist() == code(np.where, x).tolist()


def mixture(ops, x):
    smooth = ops.exp(-abs(x)) / (2 + ops.tanh(x)) + ops.log(1 + x**2) * ops.lookup(WAVE, x)
    return ops.select(x > 0.3, smooth, ops.minimum(x, ops.maximum(x / 2, -0.4)))


def mixture_in_jax(x):
    knots = np.arange(-32, 33) / 8
    smooth = jnp.exp(-abs(x)) / (2 + jnp.tanh(x)) + jnp.log(1 + x**2) * jnp.interp(x, knots, np.sin(knots))
    return jnp.where(x > 0.3, smooth, jnp.minimum(x, jnp.maximum(x / 2, -0.4)))


class Mixing(snn.Neuron):
    output = "v"

    def step(self, ops, c, state, inputs):
        return {"v": mixture(ops, 0.5 * state.v + inputs.current)}


WEIGHTS = np.random.default_rng(3).uniform(-0.9, 1.4, (2, 21))
SPIKES = np.random.default_rng(4).random((2, 12, 2)) < 0.6
MIXING = snn.Network({"n": Mixing(21)}, {"in": snn.Dense("input", "n", WEIGHTS)})


@pytest.mark.parametrize("fixed", [snn.Fixed("Q12.20"), snn.Fixed("Q3.5", "stochastic")], ids=str)
def test_kernels_give_the_bits_of_xla(fixed):
    xla, kernel = (snn.simulate(MIXING, SPIKES, fixed, record="n.v", backend=name) for name in ("xla", "kernel"))
    np.testing.assert_array_equal(kernel.traces["n.v"], xla.traces["n.v"])
    assert len(np.unique(xla.traces["n.v"])) > 20


@pytest.mark.parametrize("backend", ["xla", "kernel"])
@pytest.mark.parametrize("arithmetic", ["float32", snn.Aware("Q12.20")], ids=str)
def test_gradients_equal_those_of_plain_jax(arithmetic, backend):
    def ours(weights):
        run = snn.simulate(MIXING.with_params({"in.weights": weights}), SPIKES, arithmetic, mean="n.v", backend=backend)
        return run.means["n.v"].sum()

    def plain(weights):
        currents = (SPIKES @ weights).swapaxes(0, 1)
        return jax.lax.scan(lambda v, x: (mixture_in_jax(0.5 * v + x),) * 2, 0 * currents[0], currents)[1].mean(0).sum()

    found, expected = (jax.tree.leaves(jax.jit(jax.value_and_grad(f))(WEIGHTS)) for f in (ours, plain))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


def test_an_overflow_stops_the_aware_gradient_and_leaves_it_finite():
    net = computing(lambda ops, x: ops.log(x) + 1 / x + ops.select(x > 50, 0.0, ops.exp(x)))

    def mean_v(x):
        return snn.simulate(net, x, snn.Aware("Q12.8"), mean="n.v").means["n.v"].sum()

    gradient = jax.grad(mean_v)(jnp.array([[0.0], [100.0], [1.0]]))
    np.testing.assert_allclose(3 * gradient[:, 0], [1, 1 / 100 - 1 / 100**2, math.e], rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        (lambda ops, x: jnp.exp(x), "ops.exp"),
        (lambda ops, x: np.tanh(x), "np.tanh .* use ops.tanh"),
        (lambda ops, x: math.log(x), "ops.log"),
        (lambda ops, x: jax.nn.sigmoid(x), "ops.lookup"),
        (lambda ops, x: np.sin(x), "ops.lookup"),
        (lambda ops, x: jnp.clip(x, 0, 1), "ops.minimum"),
        (lambda ops, x: jnp.where(x > 0, x, 0), "ops.select"),
        (lambda ops, x: np.where(True, x, 0), "ops.select"),
        (lambda ops, x: x if x > 0 else -x, "ops.select"),
        (lambda ops, x: x or 1.0, "ops.select"),
        (lambda ops, x: max(x, 0.0), "ops.maximum"),
        (lambda ops, x: x * (x > 0), "ops.select"),
        (lambda ops, x: (x > 0) * x, "ops.select"),
        (lambda ops, x: (-2) ** x, "positive base"),
        (lambda ops, x: ops.lookup(np.sin, x), "snn.Table"),
    ],
)
def test_a_mistake_in_a_step_names_the_operation_to_use(formula, advice):
    with pytest.raises(ValueError, match=advice) as caught:
        snn.simulate(computing(formula), [[0.5]])
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.sin, 1, 1), "low < high"),
        ((np.sin, 0, math.inf), "low < high"),
        ((np.sin, 0, 1, 0.1), "power of two"),
        ((np.sin, 0, math.pi), "multiples of its spacing"),
        ((np.sin, 0, 1, 2**-17), "at most 65,536"),
        ((lambda x: np.where(x, x, np.inf), 0, 1), "finite"),
        ((np.sum, 0, 1), "shape"),
    ],
)
def test_a_bad_table_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        snn.Table(*arguments)


def test_a_table_is_as_near_its_function_as_the_curvature_allows():
    x = np.linspace(-4, 4, 1001)
    error = abs(values_of(lambda ops, x: ops.lookup(WAVE, x), x, "Q4.28") - np.sin(x)).max()
    assert error < WAVE.spacing**2 / 8
    assert WAVE.deviation == pytest.approx(error, rel=0.01)


def test_another_function_or_table_is_another_neuron():
    tables = WAVE, snn.Table(np.cos, -4, 4, 1 / 8), snn.Table(np.sin, -4, 4, 1 / 8)
    formulas = [lambda ops, x: ops.exp(x), lambda ops, x: ops.log(x), lambda ops, x: 1 / x]
    formulas += [lambda ops, x, table=table: ops.lookup(table, x) for table in tables]
    *others, again = (describe_network(computing(formula)) for formula in formulas)
    assert [not differences(each, again) for each in others] == [False, False, False, True, False]
    assert len({str(each["neuron of 'n'"]["outputs"]) for each in others}) == len(others)


def test_the_search_for_bits_sees_a_large_result_within_a_step():
    search = snn.find_bits(computing(lambda ops, x: 1 / ops.exp(x)), [[6.0]], "decisions", fraction_bits=[12])
    assert search.state_range[1] == pytest.approx(math.exp(6))
