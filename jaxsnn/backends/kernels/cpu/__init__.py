"""Kernels on a CPU: vector code for each core, compiled by LLVM and called through XLA's foreign function interface."""
