"""Xylo beside xylosim, and Loihi beside brian2-loihi, at equal words.

The peers: pip install xylosim==0.1.3 brian2-loihi 'numpy<2.3'
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import measure, report

INPUTS, HIDDEN, OUTPUTS, STEPS, SAMPLES = 16, 256, 8, 1000, 16
FAN_OUT = 20  # on average, for each current, which fits Xylo Audio 2
INPUT_RATE = 0.1

Side = tuple[Callable[[], Any], Callable[[], list[np.ndarray]]]  # the timed run, and the words to compare


def raster() -> np.ndarray:
    return np.random.default_rng(0).random((SAMPLES, STEPS, INPUTS)) < INPUT_RATE


def weights(random: np.random.Generator, *currents: int) -> dict[str, np.ndarray]:
    present = random.random((HIDDEN, HIDDEN, *currents)) < FAN_OUT / HIDDEN
    w_in = random.integers(-100, 128, (INPUTS, HIDDEN, *currents))
    return {"w_in": w_in, "w_rec": random.integers(-64, 64, present.shape) * present}


def xylo_net() -> Any:
    import jaxsnn as snn

    random = np.random.default_rng(1)
    hidden = {"dash_mem": random.integers(2, 5, HIDDEN), "dash_syn": random.integers(1, 3, (HIDDEN, 2))}
    out = {"w_out": random.integers(-128, 128, (HIDDEN, OUTPUTS)), "dash_mem_out": 3, "dash_syn_out": 2}
    return snn.chips.xylo_network(**weights(random, 2), **hidden, **out, threshold=1000, threshold_out=2000)


def loihi_words() -> dict[str, Any]:
    """brian2-loihi equals Lava only for even weights and an exponent of 0."""
    even = {name: 2 * x for name, x in weights(np.random.default_rng(2)).items()}
    return {**even, "du": 2047, "dv": 512, "vth": 1000}


def ours(chip: str) -> Side:
    import jaxsnn as snn

    net, inputs = snn.chips.loihi_network(**loihi_words()) if chip == "loihi" else xylo_net(), raster()
    spikes = [f"{name}.spikes" for name in net.populations]

    def words() -> list[np.ndarray]:
        traces = snn.simulate(net, inputs, chip, record=[*spikes, "hidden.v"]).traces
        return [traces["hidden.spikes"], traces["hidden.v"]]

    return lambda: snn.simulate(net, inputs, chip, record=spikes), words


def xylosim(chip: str) -> Side:
    import jaxsnn as snn

    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from chip_oracles import xylosim_layer

    built, samples = xylosim_layer(snn.chips.Xylo("audio2").words(xylo_net())), raster().astype(int).tolist()

    def each(read: Callable[[Any], Any]) -> list[Any]:
        layer, found = built[0], []
        for sample in samples:
            layer.reset_all()
            layer.evolve(sample)
            found.append(read(layer))
        return found

    def words() -> list[np.ndarray]:
        return list(np.swapaxes(each(lambda x: [x.rec_recurrent_spikes, np.transpose(x.rec_v_mem)]), 0, 1))

    return lambda: each(lambda layer: None), words


def brian2_loihi(chip: str) -> Side:
    """All samples run as one network, so that they share Brian2's cost per step."""
    import brian2
    import brian2_loihi as loihi

    given = loihi_words()
    neurons = loihi.LoihiNeuronGroup(SAMPLES * HIDDEN, 1, given["vth"], decay_v=given["dv"], decay_I=given["du"] + 1)
    sample, step, channel = np.nonzero(raster())
    source = loihi.LoihiSpikeGeneratorGroup(SAMPLES * INPUTS, sample * INPUTS + channel, step)
    spikes = loihi.LoihiSpikeMonitor(neurons)
    network = loihi.LoihiNetwork(neurons, source, spikes)
    for group, matrix in (source, given["w_in"]), (neurons, given["w_rec"]):
        # Its generators fire at the start of a step, while Lava's input takes a step like any other projection.
        synapses = loihi.LoihiSynapses(group, neurons, int(group is source), sign_mode=loihi.synapse_sign_mode.MIXED)
        (pre, post), copies = np.nonzero(matrix), np.arange(SAMPLES)[:, None]
        synapses.connect(i=(pre + copies * len(matrix)).ravel(), j=(post + copies * HIDDEN).ravel())
        synapses.w = np.tile(matrix[pre, post], SAMPLES)
        network.add(synapses)
    voltages = brian2.StateMonitor(neurons, "v", record=True, when="end")
    network.add(voltages)
    network.store()

    def run(with_voltages: bool = False) -> None:
        network.restore()
        voltages.active = with_voltages
        network.run(STEPS)

    def words() -> list[np.ndarray]:
        run(with_voltages=True)
        fired = np.zeros((SAMPLES * HIDDEN, STEPS), bool)
        fired[spikes.i[:], np.rint(spikes.t_[:] * 1000).astype(int)] = True
        return [x.reshape(SAMPLES, HIDDEN, STEPS).swapaxes(1, 2) for x in (fired, voltages.v[:])]

    return run, words


def timed(side: Callable[[str], Side], chip: str) -> Callable[[], Any]:
    """The run. It returns the words, and a list that gets the CPU time of every call."""
    run, words = side(chip)
    found, cpu_seconds = [np.asarray(x, np.int32) for x in words()], []

    def call() -> Any:
        start = time.process_time()
        run()
        cpu_seconds.append(time.process_time() - start)
        return found, cpu_seconds

    return call


def main() -> None:
    for chip, peer in {"xylo-audio2": xylosim, "loihi": brian2_loihi}.items():
        timings = {"jaxsnn": measure(timed, ours, chip, repeats=10), peer.__name__: measure(timed, peer, chip)}
        (words, own_seconds), (expected, seconds) = (timing.result for timing in timings.values())
        np.testing.assert_array_equal(words, expected)
        report(f"{chip}: {HIDDEN} neurons, {STEPS:,} steps, {SAMPLES} samples", timings)
        print(f"Every spike and voltage is equal; {words[0].mean():.3f} spikes per neuron and step")
        print(
            f"CPU time: {min(own_seconds):.4f} s against {min(seconds):.4f} s, {min(seconds) / min(own_seconds):.1f}×"
        )


if __name__ == "__main__":
    main()
