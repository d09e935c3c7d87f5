"""The kernel back end: the jaxpr of the scheduler's step, and that of its derivative, become one loop each.

XLA makes a pass over memory for every array that a step writes, and stacks what backpropagation needs. A kernel
makes one pass per population, and keeps a sample's state in the cache. docs/architecture.md has a map of this package.
"""
