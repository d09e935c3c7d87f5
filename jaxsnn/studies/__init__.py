"""Whole studies that the experiments and the command both run."""
