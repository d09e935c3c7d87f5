"""Plumbing that knows nothing of neurons: checks, pytrees, files, threads and hosts."""
