"""Whole runs: `simulate`, and the loops that take a back end through all steps, on the host or under a trace."""
