"""Networks and the scheduler that runs them."""
