"""A CPU back end for the scheduler's step: its jaxpr, and that of its derivative, become one loop each.

XLA makes a pass over memory for every array that a step writes, and stacks what backpropagation needs.
A kernel makes one pass per population, and keeps a sample's state in the cache. Nothing here knows of neurons.
"""

CHECKPOINTS = "kernel checkpoints"  # their name for `jax.checkpoint`'s policies
