"""Refusing work that the machine's memory can't hold, before any of it is done."""

import psutil


class TooLarge(MemoryError, ValueError):
    pass


def check_memory(needed: int, what: str, advice: str) -> None:
    """Raise if `what` needs more bytes than are free."""
    if needed > (free := psutil.virtual_memory().available):
        raise TooLarge(f"{what} needs {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free; {advice}")
