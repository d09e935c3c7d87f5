"""The `jaxsnn` command. It imports JAX, pandas and matplotlib only once a command runs, so --help is quick."""
