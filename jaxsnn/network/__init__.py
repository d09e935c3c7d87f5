"""What users describe: neurons, projections, networks and inputs."""
