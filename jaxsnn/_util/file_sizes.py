"""How much memory a file may ask for. A few bytes of a header can declare terabytes."""

from pathlib import Path

import psutil

from jaxsnn._util.files import PathLike

MAX_EXPANSION = 500  # a compressed run of zeros expands about 1,000 times


def check_unpacked_size(path: PathLike, size: int, always_allowed: int = 2**26) -> None:
    """Refuse a file whose content of `size` bytes is out of all proportion to it, or is more than the memory."""
    stored = Path(path).stat().st_size
    if size > (limit := max(always_allowed, MAX_EXPANSION * stored)):
        raise ValueError(
            f"{path} is damaged or too tightly packed: it declares {size:,} bytes, past the limit of {limit:,} "
            f"for a file of {stored:,}; if it is sound, save it without compression"
        )
    if size > (memory := psutil.virtual_memory().total):
        raise ValueError(f"{path} holds {size:,} bytes, more than this machine's memory of {memory:,}")
