"""Kernels on an NVIDIA GPU: the same graph of rows as on a CPU, with a thread for each entry of a row.

A *crew* of threads takes one sample through all steps. It is one block, or for a large graph the whole grid. Its
code is a series of *phases* with a barrier after each, and no thread keeps a value from one phase to the next. So a CPU
can run the same code, phase by phase and thread by thread, which is how it is tested.
"""
