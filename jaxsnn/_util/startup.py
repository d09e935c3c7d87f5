"""What the command and the experiments do before they run anything."""

import os
from contextlib import suppress
from typing import Any

import platformdirs

from jaxsnn._util import hosts

CACHE_BYTES = 2**28


def start() -> None:
    """Join a multi-host job if there is one, and keep compiled programs between runs."""
    import jax

    hosts.join()
    _set_default("jax_persistent_cache_min_compile_time_secs", 0.05, unset=1.0)
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return  # other programs may share the user's own folder, so nothing is evicted from it
    folder = platformdirs.user_cache_path("jaxsnn") / "xla"
    jax.config.update("jax_compilation_cache_dir", str(folder))
    _set_default("jax_compilation_cache_max_size", CACHE_BYTES, unset=-1)
    # A bounded cache stores nothing more once an entry lacks its time of last use, as those written without a
    # bound do. JAX reads an empty file as the oldest time.
    with suppress(OSError):
        names = {path.name for path in folder.iterdir()}
        for name in {name.removesuffix("cache") + "atime" for name in names if name.endswith("-cache")} - names:
            (folder / name).touch()


def _set_default(option: str, value: Any, unset: Any) -> None:
    """Set an option of JAX, unless the user has."""
    import jax

    if option.upper() not in os.environ and jax.config.values[option] == unset:
        jax.config.update(option, value)
