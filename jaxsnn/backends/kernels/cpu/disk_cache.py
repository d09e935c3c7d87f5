"""Keeping kernels between processes, in JAX's compilation cache and within its limit."""

import zlib
from collections.abc import Callable
from contextlib import suppress

import jax
from jax._src.lru_cache import LRUCache


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The result of `build`, from the cache if it is there. A cache that can't be used only costs time."""
    options = jax.config.values
    if not (options["jax_compilation_cache_dir"] and options["jax_enable_compilation_cache"]):
        return build()
    cache, limit = None, options["jax_compilation_cache_max_size"]
    with suppress(OSError, RuntimeError):
        cache = LRUCache(options["jax_compilation_cache_dir"], max_size=limit) if limit else None
        if cache and (entry := cache.get(key)) is not None:
            # Entries are compressed for the sake of zlib's checksum: machine code that was cut short must never run.
            with suppress(zlib.error):
                return zlib.decompress(entry)
            (cache.path / f"{key}-cache").unlink()
    result = build()
    if cache:
        with suppress(OSError):
            cache.put(key, zlib.compress(result))
    return result
