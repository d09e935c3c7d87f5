"""Networks from and for other tools, in the Neuromorphic Intermediate Representation."""
