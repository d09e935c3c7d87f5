"""Pair-based spike-timing-dependent plasticity, as an objective for the ordinary training loop."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsnn._util.pytree import static
from jaxsnn.drivers.simulation import simulate
from jaxsnn.network.network import Network
from jaxsnn.train.dataset import Batch
from jaxsnn.train.objective import Metrics, Objective


class STDP(Objective):
    """With `optax.sgd`, each batch changes the `Dense` projections onto spiking populations by their mean STDP.

    A spike that arrives k ≥ 0 steps before its target fires adds exp(−k / `tau`) to the weight; one that
    arrives k > 0 steps after takes away exp(−k / `tau`). Each target's mean change is then removed, so its
    total weight stays as it is. Labels and the readout play no part. Inputs must be arrays.

    Args:
        readout: Any population of the network.
        arithmetic, backend, chunk: Those of the run, as in `Objective`.
        loss, penalty, dt_ms, steps: Inherited from `Objective`, and not used.
        tau: The time constant of the window, in steps.
    """

    tau: float = static(default=2.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.tau < math.inf:
            raise ValueError(f"tau is {self.tau}; expected a positive number of steps")

    def __call__(self, net: Network, batch: Batch) -> tuple[Array, Metrics]:
        spiking = [name for name, population in net.populations.items() if population.output == "spikes"]
        inputs = batch.inputs if isinstance(batch.inputs, dict) else {net.inputs[0].name: batch.inputs}
        if batch.lengths is not None or not all(hasattr(x, "astype") for x in inputs.values()):
            raise ValueError("STDP takes inputs as arrays of [samples, steps, channels], without lengths")
        record = [f"{name}.spikes" for name in spiking]
        run = simulate(
            net,
            inputs,
            self.arithmetic.without_gradients(),
            record=record,
            seed=batch.seeds,
            backend=self.backend,
            chunk=self.chunk,
        )
        spikes = inputs | {name: run.traces[f"{name}.spikes"] for name in spiking}
        shares = jnp.full(len(batch.labels), 1 / len(batch.labels)) if batch.shares is None else batch.shares
        loss = jnp.zeros(())
        for p in net.projections.values():
            if p.dense and p.source in spikes and p.target in spiking:
                lead = np.arange(run.steps) - np.arange(run.steps)[:, None] - p.delay  # [source step, target step]
                window = np.where(lead >= 0, 1, -1) * np.exp(-np.abs(lead) / self.tau)
                post = jnp.einsum("st,btj,b->bsj", window, spikes[p.target].astype(float), shares, precision="highest")
                change = jnp.einsum("bsi,bsj->ij", spikes[p.source].astype(float), post, precision="highest")
                loss -= jnp.vdot(p.weights, lax.stop_gradient(change - change.mean(0)), precision="highest")
        return loss, {f"{name}_rate": jnp.sum(shares * run.counts[name].mean(-1)) / run.steps for name in spiking}
