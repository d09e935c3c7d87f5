"""The physical neuron models as Brian2 runs them. Run this file to record its results anew."""

from pathlib import Path

import numpy as np

RECORDED = Path(__file__).parent / "fixtures/brian2_neurons.npz"
STEPS, EVERY = 2000, 20

# Voltages, times and currents are plain numbers in mV, ms and nA. `inputs` has each port's variable and weight.
CASES = {
    "CurrentLIF": {
        "equations": """dv/dt = (-65 - v + 2 * (i_e + i_i + bias)) / (20*ms) : 1 (unless refractory)
            di_e/dt = -i_e / (5*ms) : 1
            di_i/dt = -i_i / (10*ms) : 1""",
        "options": {"threshold": "v >= -50", "reset": "v = -60", "method": "exact"},
        "refractory": 5,
        "inputs": {"excitatory": ("i_e", 1.62), "inhibitory": ("i_i", -0.9), "voltage": ("v", 0.5)},
        "start": {"v": [-65, -55, -51], "i_e": [0, 3, 0], "i_i": [0, 0, -2]},
        "each": {"bias": [6, 9, 14]},
        "dt": 0.1,
    },
    "Izhikevich": {  # regular, intrinsically bursting, chattering, fast, low-threshold and resonating
        "equations": """dv/dt = (0.04*v**2 + 5*v + 140 - w + bias + pulse) / ms : 1
            dw/dt = a * (b*v - w) / ms : 1""",
        "options": {"threshold": "v >= 30", "reset": "v = c; w += d", "method": "euler"},
        "inputs": {"current": ("pulse", 3.0), "voltage": ("v", 0.5)},
        "start": {"v": [-65, -70, -65, -65, -64, -62], "w": [-13, -14, -13, -13, -16, -16]},
        "each": {
            "a": [0.02, 0.02, 0.02, 0.1, 0.02, 0.1],
            "b": [0.2, 0.2, 0.2, 0.2, 0.25, 0.26],
            "c": [-65, -55, -50, -65, -65, -65],
            "d": [8, 4, 2, 2, 2, 2],
            "bias": [10, 10, 10, 5, 10, 1],
        },
        "dt": 0.1,
    },
    "AdEx": {
        "equations": """
            dv/dt = (0.03*(-70.6-v) + 0.06*exp((v+50.4)/2) - w + bias + pulse) / (0.281*ms) : 1 (unless refractory)
            dw/dt = (0.004 * (v + 70.6) - w) / (144*ms) : 1""",
        "options": {"threshold": "v >= -40.4", "reset": "v = reset; w += 0.0805", "method": "euler"},
        "refractory": 1,
        "inputs": {"current": ("pulse", 0.5), "voltage": ("v", 0.2)},
        "start": {"v": [-70.6, -60, -55], "w": [0, 0.1, 0]},
        "each": {"bias": [0.7, 1.0, 0.8], "reset": [-70.6, -70.6, -47.4]},
        "dt": 0.1,
    },
    "HodgkinHuxley": {
        "equations": """
            dv/dt = (120*m**3*h*(50-v) + 36*n**4*(-77-v) + 0.3*(-54.387-v) + bias + pulse) / ms : 1
            dm/dt = (0.1*(v+40) / (1-exp(-(v+40)/10)) * (1-m) - 4*exp(-(v+65)/18) * m) / ms : 1
            dh/dt = (0.07*exp(-(v+65)/20) * (1-h) - h / (1+exp(-(v+35)/10))) / ms : 1
            dn/dt = (0.01*(v+55) / (1-exp(-(v+55)/10)) * (1-n) - 0.125*exp(-(v+65)/80) * n) / ms : 1""",
        "options": {"threshold": "v >= 0", "refractory": "v >= 0", "method": "exponential_euler"},
        "inputs": {"current": ("pulse", 4.0), "voltage": ("v", 0.1)},
        "start": {"v": [-65, -70, -60], "m": [0.05, 0.03, 0.1], "h": [0.6, 0.7, 0.4], "n": [0.32, 0.25, 0.4]},
        "each": {"bias": [8, 15, 40]},
        "dt": 0.025,
    },
}


def arrivals(port):
    """Whether a spike reaches the port, in each step."""
    return np.arange(STEPS) % {"excitatory": 13, "inhibitory": 29, "current": 7, "voltage": 37}[port] == 3


def run(name):
    """The spikes as [steps, neurons], and v at the end of every so many steps."""
    import brian2 as b2

    b2.prefs.codegen.target = "numpy"
    case = CASES[name]
    b2.defaultclock.dt = dt = case["dt"] * b2.ms
    equations = "\n".join([case["equations"], *(f"{key} : 1 (constant)" for key in case["each"]), "pulse : 1"])
    options = case["options"] | ({"refractory": case["refractory"] * b2.ms} if "refractory" in case else {})
    arriving = {port: b2.TimedArray(arrivals(port) * weight, dt) for port, (_, weight) in case["inputs"].items()}
    cells = b2.NeuronGroup(len(case["start"]["v"]), equations, namespace=arriving, **options)
    cells.set_states(case["start"] | case["each"])
    for port, (variable, _) in case["inputs"].items():
        when = "after_groups" if variable == "v" else "before_groups"
        cells.run_regularly(f"{variable} {'=' if variable == 'pulse' else '+='} {port}(t)", when=when)
    spikes, voltages = b2.SpikeMonitor(cells), b2.StateMonitor(cells, "v", True, when="end")
    b2.Network(cells, spikes, voltages).run(STEPS * dt, namespace={})
    fired = np.zeros((STEPS, len(cells)), bool)
    fired[np.rint(spikes.t / dt).astype(int), spikes.i[:]] = True
    return {f"{name}.spikes": fired, f"{name}.v": voltages.v[:].T[::EVERY]}


if __name__ == "__main__":
    np.savez_compressed(RECORDED, **{key: x for name in CASES for key, x in run(name).items()})
