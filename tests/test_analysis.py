"""Rates, intervals and spectra against closed forms and plain loops, and what `run.plot()` draws."""

import statistics

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import jaxsnn as snn
from jaxsnn import analysis

CLOCKS = snn.Network({"n": snn.LIF(3, decay=1.0, bias=[0.0, 0.25, 0.5])})  # silent, every 4th step, every 2nd
CELLS = snn.Network({"n": snn.Conductance(4, dt=0.2)}, {"in": snn.Dense("input", "n", [[0.05, 0.1, 0.2, 0.4]])})
DRIVE = np.random.default_rng(0).random((2, 300, 1)) < 0.3


@given(arrays(int, array_shapes(min_dims=2, max_dims=3, max_side=7), elements=st.integers(0, 2)), st.data())
def test_rasters_and_events_agree_with_plain_loops(raster, data):
    first, dt = data.draw(st.integers(0, raster.shape[-2] - 1)), 0.1
    *sample, step, neuron = (np.repeat(index, raster[raster > 0]) for index in np.nonzero(raster))
    events = snn.Events(step, neuron, raster.shape, *sample).padded(len(step) + 2)
    kept = raster[..., first:, :]

    def cv(train):
        gaps = np.diff([step for step, count in enumerate(train) for _ in range(count)]).tolist()
        return statistics.pstdev(gaps) / statistics.mean(gaps) if len(gaps) > 1 and any(gaps) else np.nan

    for spikes in raster, events:
        np.testing.assert_allclose(analysis.rates(spikes, dt, start=first * dt), kept.mean(-2) * 1e4)
        np.testing.assert_allclose(analysis.population_rate(spikes, dt, start=first * dt), kept.mean(-1) * 1e4)
        np.testing.assert_allclose(
            analysis.interval_cv(spikes, dt, start=first * dt), np.apply_along_axis(cv, -2, kept)
        )


def test_a_bernoulli_process_has_its_known_rate_cv_and_flat_spectrum():
    p, dt, neurons = 0.2, 0.5, 50
    spikes = np.random.default_rng(0).random((4, 5000, neurons)) < p
    assert analysis.rates(spikes, dt).mean() == pytest.approx(400, rel=0.01)
    assert analysis.interval_cv(spikes).mean() == pytest.approx((1 - p) ** 0.5, rel=0.01)
    # The rate's variance is spread evenly from 0 to 1,000 Hz.
    assert analysis.spectrum(spikes, dt).power.mean() == pytest.approx(p * (1 - p) / neurons * 2000**2 / 1000, rel=0.05)


def test_a_sine_has_its_power_at_its_frequency():
    rate = 100 + 30 * np.sin(2 * np.pi * 42 * np.arange(2000) / 2000)
    found = analysis.spectrum(snn.spikes_per_step(rate, 0.5)[:, None], 0.5)
    assert found.peak() == 42
    assert found.power.sum() * found.frequency_hz[1] == pytest.approx(30**2 / 2)


@pytest.mark.parametrize("form", ["dense", "events"])
def test_a_run_is_measured_by_population(form):
    run = snn.simulate(CLOCKS, steps=42, record=[snn.Record("n.spikes", form=form), "n.v"])
    assert analysis.rates(run, 2.0, start=4)["n"].tolist() == [0, 125, 250]
    np.testing.assert_array_equal(analysis.interval_cv(run)["n"], [np.nan, 0, 0])
    assert analysis.population_rate(run, 2.0, bin_ms=8)["n"] == pytest.approx([125] * 10)
    assert analysis.spectrum(run, 2.0, start=4)["n"].peak((100, 200)) == 125


@pytest.mark.parametrize("net", [CELLS, snn.quantize(CELLS, "Q16.16")])
def test_rates_know_the_models_dt_and_each_samples_length(net):
    spikes = snn.simulate(net, DRIVE, record="n.spikes").traces["n.spikes"]
    expected = np.array([spikes[0].sum(0) / 0.060, spikes[1, :100].sum(0) / 0.020])
    assert expected.any(1).all()

    def rates(lengths):
        return analysis.rates(snn.simulate(net, DRIVE, lengths=lengths))["n"]

    for measure in rates, jax.jit(rates):
        np.testing.assert_allclose(measure(np.array([300, 100])), expected, rtol=1e-6)


def test_rates_work_under_vmap():
    def rates(bias):
        run = snn.simulate(CLOCKS.with_params({"n.bias": bias}), steps=44, record="n.spikes")
        return analysis.rates(run, 1, start=4)["n"].mean(), analysis.population_rate(run, 1, bin_ms=4)["n"].mean()

    np.testing.assert_allclose(jax.vmap(rates)(np.array([0.25, 0.5])), [[250, 500]] * 2, rtol=1e-6)


@pytest.mark.parametrize(("form", "arithmetic"), [("dense", "float32"), ("events", "Q16.16")])
def test_a_plot_has_the_chosen_sample_in_ms_and_mv(form, arithmetic, tmp_path):
    whole = snn.simulate(CELLS, DRIVE, "float64", record=["n.spikes", "n.g_e"]).traces
    state = snn.simulate(CELLS, DRIVE[:, :100], arithmetic).state
    record = [snn.Record("n.g_e", [3, 1]), snn.Record("n.spikes", [3, 2], form)]
    figure = snn.simulate(CELLS, DRIVE[:, 100:], state=state, record=record).plot(sample=1)
    figure.savefig(tmp_path / "run.png")
    raster, trace = figure.axes
    step, row = np.nonzero(whole["n.spikes"][1, 100:][:, [3, 2]])
    assert len(step) > 5
    np.testing.assert_allclose(raster.lines[0].get_xydata(), np.c_[20 + 0.2 * step, row])
    assert [raster.yaxis.get_major_formatter()(row) for row in (0, 1)] == ["3", "2"]
    np.testing.assert_allclose(trace.lines[1].get_ydata(), whole["n.g_e"][1, 100:, 1], atol=1e-3)
    assert [text.get_text() for text in trace.get_legend().get_texts()] == ["3", "1"]
    assert trace.get_xlabel() == "Time (ms)"


def test_a_plot_without_dt_is_in_steps_and_ends_with_its_sample():
    net = snn.Network(CLOCKS.populations, {"in": snn.Dense("input", "n", np.zeros((1, 3)))})
    (axis,) = snn.simulate(net, DRIVE[:, :9], record="n.spikes", lengths=[4, 9]).plot().axes
    assert axis.lines[0].get_xydata().tolist() == [[1, 2], [3, 1], [3, 2]]
    assert axis.get_xlabel() == "Step"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: analysis.rates(snn.simulate(CLOCKS, steps=42)), "pass dt="),
        (lambda: analysis.rates(np.zeros(5), 1), "has shape"),
        (lambda: analysis.rates(DRIVE, 1, start=300), "within the 300 steps"),
        (lambda: analysis.population_rate(DRIVE, 1, bin_ms=0), "bin_ms is 0"),
        (lambda: analysis.interval_cv(DRIVE * 0.5), "whole number"),
        (lambda: jax.jit(analysis.interval_cv)(DRIVE), "traced"),
        (lambda: analysis.interval_cv(snn.simulate(CLOCKS, steps=42)), "kept no spikes"),
        (lambda: analysis.spectrum(snn.simulate(CELLS, DRIVE, lengths=[1, 2], record="n.spikes")), "lengths"),
        (
            lambda: snn.simulate(CLOCKS, steps=42, record=snn.Record("n.spikes", form="digest")).plot(),
            "nothing to plot",
        ),
        (lambda: snn.simulate(CELLS, DRIVE, record="n.spikes").plot(sample=2), "sample is 2"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
