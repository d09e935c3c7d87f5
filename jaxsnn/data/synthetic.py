"""Random graphs shaped like FlyWire's, for timing at any size."""

import numpy as np

from jaxsnn.data.connectome import Connectome, run_starts

MAX_NEURONS = 20_000_000
MAX_EDGES = 500_000_000


def synthetic_connectome(neurons: int = 139_255, edges: int = 3_732_460, seed: int = 0) -> Connectome:
    """Generate a random graph shaped like FlyWire's.

    The constants are fitted to FlyWire: log-logistic degrees, with in and out correlated; five synapses
    plus a log-normal number; and a quarter of the neurons inhibitory, more often the hubs.

    Args:
        neurons: How many neurons. Their ids count from 0.
        edges: How many distinct pairs to connect. None is a self-loop.
        seed: The same seed gives the same graph.

    Returns:
        A `Connectome` with exactly those counts.
    """
    if not 2 <= neurons <= MAX_NEURONS:
        raise ValueError(f"neurons is {neurons:,}, expected 2 to {MAX_NEURONS:,}")
    most = min(neurons * (neurons - 1) // 2, MAX_EDGES)
    if not 0 <= edges <= most:
        raise ValueError(f"edges is {edges:,}, expected 0 to {most:,} for {neurons:,} neurons")
    rng = np.random.default_rng(seed)
    size, noise_in, noise_sign = rng.standard_normal((3, neurons))
    pairs = _draw_pairs(rng, _shares(size), _shares(size + noise_in), edges)
    pre, post = (pairs // neurons).astype(np.int32), (pairs % neurons).astype(np.int32)
    synapses = 5 + np.exp(1.385 + 1.28 * rng.standard_normal(edges, np.float32)).astype(np.int32)
    inhibition = 0.25 * size + noise_sign
    signs = np.where(inhibition > np.quantile(inhibition, 0.744), -1, 1).astype(np.int8)
    origin = f"synthetic graph with FlyWire-like statistics, seed {seed}"
    return Connectome(np.arange(neurons, dtype=np.int64), pre, post, synapses, signs[pre], origin)


def _shares(scores: np.ndarray) -> np.ndarray:
    """Log-logistic quantiles in the order of `scores`: unlike draws, they bound the largest hub."""
    ranks = scores.argsort().argsort() + 1
    return (ranks / (len(ranks) + 1 - ranks)) ** 0.52


def _draw_pairs(rng: np.random.Generator, out: np.ndarray, into: np.ndarray, edges: int) -> np.ndarray:
    """Ascending distinct values of pre × neurons + post."""
    neurons = len(out)
    pairs = np.zeros(0, np.int64)
    while missing := edges - len(pairs):
        pre, post = (
            np.repeat(np.arange(neurons, dtype=np.int32), rng.multinomial(missing, share / share.sum()))
            for share in (out, into)
        )
        rng.shuffle(post)
        drawn = np.sort((pre * np.int64(neurons) + post)[pre != post])
        pairs = np.concatenate([pairs, drawn])
        pairs.sort(kind="stable")  # merges the two ascending runs in linear time
        pairs = pairs[run_starts(pairs)]
        # Repeats are drawn again from flatter shares, or the hubs of a dense graph would never fill up.
        out, into = out**0.7, into**0.7
    return pairs
