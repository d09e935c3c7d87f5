"""What the files in fixtures/release_0_3 hold. Release 0.3.0 wrote them, so never write them again.

plain.snn is NET, and quantized.snn is NET in RULES. The rest came from these commands, with SPIKES in spikes.npy:

    jaxsnn run quantized.snn --input spikes.npy --record cuba.v --out run.npz --plot raster.png
    jaxsnn export quantized.snn --input spikes.npy --out export
    jaxsnn sweep plain.snn --input spikes.npy --grid lif.decay=0.5,0.9 --out sweep
"""

from pathlib import Path

import numpy as np

import jaxsnn as snn

FOLDER = Path(__file__).parent / "fixtures/release_0_3"
RULES = snn.Fixed("Q6.10", "nearest", weights="Q2.6")
SPIKES = np.arange(36).reshape(12, 3) % 5 < 3
NET = snn.Network(
    {
        "lif": snn.LIF(2, decay=[0.9, 0.7], threshold=0.8),
        "cuba": snn.CubaLIF(2, refractory=2, reset="subtract"),
        "out": snn.AdaptiveLIF(2, coupling=0.1),
    },
    {
        "in": snn.Dense("input", "lif", np.arange(6).reshape(3, 2) / 7, route="matrix"),
        "mid": snn.Sparse("lif", "cuba", [1, 0, 0], [0, 1, 0], [0.9, 1.3, -0.2], delay=[0, 3, 1]),
        "read": snn.Dense("cuba", "out", [[1.5, 0.25], [-0.5, 1.75]], 1, route="matrix"),
    },
)
