"""What executes the scheduler's step: plain XLA, or kernels. `plan` chooses, and `selection` builds the choice."""
