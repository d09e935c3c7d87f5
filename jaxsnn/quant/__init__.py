"""Whether a network survives fixed point: agreement, sweeps, certificates and word lengths."""
