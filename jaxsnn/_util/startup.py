"""What the command and the experiments do before they run anything."""

import platformdirs

from jaxsnn._util import hosts


def start() -> None:
    """Join a multi-host job if there is one, and keep compiled programs between runs."""
    import jax

    hosts.join()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("jaxsnn") / "xla"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
