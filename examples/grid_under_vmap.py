"""A measure of your own over a new grid, in fixed point, under your own `jax.jit` and `jax.vmap`."""

import jax
import numpy as np

import jaxsnn as snn

net = snn.Network({"cell": snn.LIF(1, threshold=1.0)})
decays, biases = [0.8, 0.9, 0.99], [0.15, 0.3, 0.45, 0.6]

# The grid is encoded here, on the host: passing floats through jit would round them to float32 first.
nets, axes = snn.stack_grid(net, {"cell.decay": decays, "cell.bias": biases}, "Q8.8")


def first_spike(one: snn.Network) -> jax.Array:
    spikes = snn.simulate(one, steps=50, record="cell.spikes").traces["cell.spikes"][:, 0]
    return jax.numpy.where(spikes.any(), spikes.argmax(), -1)


latencies = np.reshape(jax.jit(jax.vmap(first_spike, (axes,)))(nets), (len(decays), len(biases)))
print("The step of the first spike, or -1, at the biases", biases)
for decay, row in zip(decays, latencies, strict=True):
    print(f"decay {decay}: {row}")
