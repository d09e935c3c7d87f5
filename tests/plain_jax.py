"""The networks of `oracle.random_network` as one plain scan for JAX's own autodiff, with no code of the engine."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle

import jaxsnn as snn


def run(net, params, inputs):
    """One sample's u and spikes by path, [steps, neurons], with the default surrogate and the numbers of `params`."""
    sizes, depth = net.sizes, 1 + max(p.delays[-1] for p in net.projections.values())

    def step(carry, x):
        time, sent, v, free_at = carry[0], *map(dict, carry[1:])
        sent = {name: jnp.roll(past, 1, 0) for name, past in sent.items()}  # row d was sent d steps ago
        sent["input"], traces = sent["input"].at[0].set(x), {}
        for name, p in net.populations.items():
            u = params[f"{name}.decay"] * v[name] + params[f"{name}.bias"]
            for key, projection in net.projections.items():
                if projection.target == name:
                    pre, post, _, delay = map(np.array, zip(*oracle.edges_of(projection), strict=True))
                    u += (
                        jnp.zeros_like(u)
                        .at[post]
                        .add(params[f"{key}.weights"].ravel() * sent[projection.source][delay, pre])
                    )
            v[name] = output = u = jnp.where(time >= free_at[name], u, v[name])
            if isinstance(p, snn.LIF):
                excess = u - params[f"{name}.threshold"]
                fires = (excess > 0 if p.strict else excess >= 0) & (time >= free_at[name])
                soft = jnp.where(time >= free_at[name], excess / (1 + 5 * jnp.abs(excess)), 0)
                output = traces[f"{name}.spikes"] = fires + (soft - jax.lax.stop_gradient(soft))
                v[name] = jnp.where(fires, 0 if p.reset == "zero" else excess, u)
                free_at[name] = jnp.where(fires, time + (0 if p.refractory is None else p.refractory), free_at[name])
            sent[name], traces[f"{name}.u"] = sent[name].at[0].set(output), u
        return (time + 1, sent, v, free_at), traces

    sent = {name: jnp.zeros((depth, size)) for name, size in sizes.items()}
    v = {name: jnp.zeros(sizes[name]) for name in net.populations}
    return jax.lax.scan(step, (0, sent, v, jax.tree.map(lambda x: x.astype(int), v)), inputs.astype(float))[1]
