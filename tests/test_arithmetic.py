"""Fixed-point operations against Python's integers and APyTypes."""

from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from apytypes import APyFixed, OverflowMode, QuantizationMode
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsnn as snn

APY_ROUNDING = {
    "floor": QuantizationMode.TRN,
    "nearest": QuantizationMode.RND,
    "even": QuantizationMode.RND_CONV,
    "zero": QuantizationMode.TRN_ZERO,
}
APY_OVERFLOW = {"saturate": OverflowMode.SAT, "wrap": OverflowMode.WRAP}
ALL_FORMATS = [f"Q{m}.{n}" for m in range(1, 33) for n in range(33 - m)]


def words(fmt, random, count=48):
    """The ends of the range, and random words of every magnitude."""
    low, high = fmt.state.low, fmt.state.high
    ends = np.clip([low, low + 1, -1, 0, 1, high - 1, high, 1 << max(fmt.state.fraction_bits - 1, 0)], low, high)
    drawn = random.integers(low, high, count, endpoint=True) >> random.integers(fmt.state.bits, size=count)
    return np.where(random.random(count) < 0.4, random.choice(ends, count), drawn).astype(np.int32)


def multiply_add(fmt, *operands):
    """a·b + c·d − e as a model would compute it, and the overflows."""
    ops = snn.Ops(fmt, {"overflows": np.zeros(len(operands[0]), np.int32)}, 0)
    a, b, c, d, e = (ops.load(jnp.asarray(x)) for x in operands)
    return np.asarray(ops.store(a * b + c * d - e)), int(ops.tallies["overflows"].sum())


@pytest.mark.parametrize("rounding", APY_ROUNDING)
def test_every_format_equals_python_integers(rounding):
    random = np.random.default_rng(0)
    for index, name in enumerate(ALL_FORMATS):
        fmt = snn.Fixed(name, rounding, ["saturate", "wrap"][(index + len(rounding)) % 2])
        operands, ints = [words(fmt, random, 16) for _ in range(5)], oracle.Integers(fmt)
        values = [[Fraction(int(w), 2**fmt.state.fraction_bits) for w in x] for x in operands]
        exact = [ints.round(a * b) + ints.round(c * d) - e for a, b, c, d, e in zip(*values, strict=True)]
        expected = [ints.word(ints.fit(x)) for x in exact]
        got, overflows = multiply_add(fmt, *operands)
        assert (got.tolist(), overflows) == (expected, ints.overflows), fmt


@settings(max_examples=150)
@given(
    st.sampled_from(ALL_FORMATS),
    st.sampled_from(list(APY_ROUNDING)),
    st.sampled_from(list(APY_OVERFLOW)),
    st.integers(0, 999),
)
def test_products_and_sums_equal_apytypes(name, rounding, overflow, seed):
    fmt, random = snn.Fixed(name, rounding, overflow), np.random.default_rng(seed)
    m, n = fmt.state.integer_bits, fmt.state.fraction_bits
    operands = [words(fmt, random, 16) for _ in range(5)]
    for got, column in zip(multiply_add(fmt, *operands)[0], np.transpose(operands), strict=True):
        a, b, c, d, e = (APyFixed(int(w) % 2 ** (m + n), int_bits=m, frac_bits=n) for w in column)
        ab, cd = (x.cast(int_bits=70, frac_bits=n, quantization=APY_ROUNDING[rounding]) for x in (a * b, c * d))
        expected = (ab + cd - e).cast(int_bits=m, frac_bits=n, overflow=APY_OVERFLOW[overflow])
        assert int(got) % 2 ** (m + n) == expected.to_bits()


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("floor", [1, 2, -2, 88473]),
        ("nearest", [2, 3, -1, 88474]),
        ("even", [2, 2, -2, 88474]),
        ("zero", [1, 2, -1, 88473]),
    ],
)
def test_the_documented_products(rounding, expected):
    zero = np.zeros(4, np.int32)
    a, b = np.int32([32768, 32768, 32768, 58982]), np.int32([3, 5, -3, 98305])
    assert multiply_add(snn.Fixed("Q16.16", rounding), a, b, zero, zero, zero)[0].tolist() == expected


def test_encoding_rounds_float64_to_even_words():
    fmt = snn.Fixed("Q16.16")
    assert fmt.encode(np.array([0.5, 1.5, 2.5, -0.5, -1.5]) / 65536).tolist() == [0, 2, 2, 0, -2]
    assert fmt.encode(30000 + 3 / 65536) == 30000 * 65536 + 3  # float32 would lose the 3
    assert fmt.encode([-32768, 32768 - 2**-16]).tolist() == [-(2**31), 2**31 - 1]
    assert fmt.decode(fmt.encode(1.25)) == 1.25
    for value in 32768, np.nan, -np.inf, 1e308:
        with pytest.raises(ValueError, match=r"-32768 to|finite"):
            fmt.encode(value)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("dtype", [bool, np.int32, float])
def test_sums_stay_exact_far_past_32_bits(kind, dtype):
    fmt, random, sources = snn.Fixed("Q16.16", overflow="wrap"), np.random.default_rng(1), 3000
    weights = np.concatenate([np.full((sources, 1), 2**31 - 1), words(fmt, random, sources)[:, None]], axis=1)
    weights = np.concatenate([weights, np.repeat([[2**31 - 1], [-(2**31) + 2]], sources // 2, axis=0)], axis=1)
    signal = np.ones((1, sources), int) if dtype is bool else words(fmt, random, sources)[None]
    pre, post = np.indices(weights.shape).reshape(2, -1)
    projection = (
        snn.Dense("input", "a", weights / 65536)
        if kind == "dense"
        else snn.Sparse("input", "a", pre, post, weights.ravel() / 65536)
    )
    inputs = signal / 65536 if dtype is float else np.minimum(abs(signal.astype(int)), 2**31 - 1).astype(dtype)
    signal = signal if dtype is float else inputs.astype(int)
    run = snn.simulate(snn.Network({"a": snn.Leaky(3)}, {"in": projection}), inputs, fmt, record="a.v")
    exact = (signal.astype(object) @ weights.astype(object))[0] >> (16 if dtype is float else 0)
    assert run.traces["a.v"][0].tolist() == [(x + 2**31) % 2**32 - 2**31 for x in exact]
    assert run.overflows == sum(not -(2**31) <= x < 2**31 for x in exact) > 0
