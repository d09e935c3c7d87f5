"""What only the experiments use: their options, statistics and figures."""
