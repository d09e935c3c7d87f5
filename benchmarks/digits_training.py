"""One Adam update of 700-256-128-20 at batch 256 × 100 steps, beside Spyx and snnTorch.

All sides start from the same weights and run the same neurons, surrogate and loss in float32.
"""

import importlib.util
import itertools
from collections.abc import Callable
from typing import Any

import harness
import numpy as np

SIZES = (700, 256, 128, 20)
BATCH, STEPS = 256, 100
DECAY, SLOPE, LEARNING_RATE = 0.9, 5.0, 1e-3
DENSITIES = (0.036, 0.1)  # input events per channel and step: the stand-in's mean, and a busier input
Call = Callable[[], float]  # makes one more update, and returns the loss before it


def problem(density: float) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    weights = [random.normal(0, m**-0.5, (m, n)).astype(np.float32) for m, n in itertools.pairwise(SIZES)]
    counts = random.poisson(density, (BATCH, STEPS, SIZES[0])).astype(np.uint8)
    return weights, counts, random.integers(SIZES[-1], size=BATCH)


def prepare_jaxsnn(density: float) -> Call:
    import jax
    import optax

    from jaxsnn import models, train

    weights, counts, labels = problem(density)
    net = models.spoken_digits_network("plain", classes=SIZES[-1])
    net = net.with_params({f"{name}.weights": w for name, w in zip(net.projections, weights, strict=True)})
    trainer = train.Trainer(net, "out", optax.adam(LEARNING_RATE))
    update, state, batch = train.ParallelUpdate(trainer, BATCH), trainer.init(), train.Batch(counts, labels)

    def call() -> float:
        nonlocal state
        state, metrics = jax.block_until_ready(update(state, batch))
        return float(metrics["loss"])

    return call


def prepare_spyx(density: float) -> Call:
    import jax
    import jax.numpy as jnp
    import optax
    import spyx
    from flax import nnx

    class ResetToZero(spyx.nn.LIF):
        """Spyx's own LIF subtracts the threshold, a step late."""

        def __call__(self, x: Any, v: Any) -> tuple[Any, Any]:
            u = DECAY * v + x
            spikes = self.spike(u - self.threshold)
            return spikes, u * (1 - jax.lax.stop_gradient(spikes))

    weights, counts, labels = problem(density)
    rngs, layers = nnx.Rngs(0), []
    for w in weights:
        layers.append(nnx.Linear(*w.shape, use_bias=False, kernel_init=lambda *_, w=w: jnp.asarray(w), rngs=rngs))
        layers.append(ResetToZero(w.shape[1:], DECAY, activation=spyx.axn.superspike(SLOPE), rngs=rngs))
    layers[-1] = spyx.nn.LI(SIZES[-1:], DECAY, rngs=rngs)
    graph, params, rest = nnx.split(spyx.nn.Sequential(*layers), nnx.PathContains("kernel"), ...)
    optimizer = optax.adam(LEARNING_RATE)

    def loss(params: Any, x: Any) -> Any:
        traces, _ = spyx.nn.run(nnx.merge(graph, params, rest), x)
        return optax.softmax_cross_entropy_with_integer_labels(traces.mean(0), labels).mean()

    @jax.jit
    def update(params: Any, moments: Any, x: Any) -> Any:
        value, gradients = jax.value_and_grad(loss)(params, x)
        steps, moments = optimizer.update(gradients, moments)
        return optax.apply_updates(params, steps), moments, value

    x, moments = jnp.asarray(counts.swapaxes(0, 1), jnp.float32), optimizer.init(params)

    def call() -> float:
        nonlocal params, moments
        params, moments, value = jax.block_until_ready(update(params, moments, x))
        return float(value)

    return call


def prepare_snntorch(density: float) -> Call:
    import snntorch
    import torch
    from snntorch import surrogate

    weights, counts, labels = problem(density)
    params = [torch.tensor(w, requires_grad=True) for w in weights]
    spike = surrogate.fast_sigmoid(SLOPE)
    hidden = [snntorch.Leaky(DECAY, spike_grad=spike, reset_mechanism="zero") for _ in weights[:-1]]
    readout = snntorch.Leaky(DECAY, reset_mechanism="none")
    optimizer = torch.optim.Adam(params, LEARNING_RATE)
    x, y = torch.tensor(counts.swapaxes(0, 1), dtype=torch.float32).contiguous(), torch.tensor(labels)

    def call() -> float:
        v = [layer.reset_mem() for layer in [*hidden, readout]]
        total = 0
        for signal in x:
            for index, layer in enumerate(hidden):
                signal, v[index] = layer(signal @ params[index], v[index])
            _, v[-1] = readout(signal @ params[-1], v[-1])
            total = total + v[-1]
        loss = torch.nn.functional.cross_entropy(total / STEPS, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return call


def with_losses(prepare: Callable[[float], Call], density: float) -> Callable[[], list[float]]:
    """The first call's list goes on to gather the losses of the later ones."""
    call, losses = prepare(density), []
    return lambda: losses.append(call()) or losses


def main() -> None:
    sides = {"jaxsnn": prepare_jaxsnn, "Spyx": prepare_spyx, "snnTorch": prepare_snntorch}
    for name in [name for name in sides if not importlib.util.find_spec(name.lower())]:
        print(f"{name} is not installed, so it is left out")
        del sides[name]
    for density in DENSITIES:
        timings = {name: harness.measure(with_losses, side, density, repeats=7) for name, side in sides.items()}
        for name, timing in timings.items():
            # The third loss follows two updates, so this checks the gradients and the optimiser too.
            np.testing.assert_allclose(timing.result[:3], timings["jaxsnn"].result[:3], rtol=1e-3, err_msg=name)
        harness.report(f"One update, {density} input events per channel and step", timings)


if __name__ == "__main__":
    main()
