"""Arrays of words as text that Verilog's $readmemh loads."""

import re
from pathlib import Path

import numpy as np

from jaxsnn._util.files import atomic_path

_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_WORDS_AT_ONCE = 2**20


def write_hex(path: Path, words: np.ndarray, bits: int) -> None:
    """A word per line, in row-major order, as `bits` bits of two's complement."""
    shifts = np.arange(0, bits, 4, dtype=np.uint32)[::-1]
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        file.write(f"// {path.stem}: {list(words.shape)} words of {bits} bits\n".encode())
        flat = words.ravel()
        for first in range(0, len(flat), _WORDS_AT_ONCE):
            block = flat[first : first + _WORDS_AT_ONCE].astype(np.uint32) & np.uint32(2**bits - 1)
            lines = np.full((len(block), len(shifts) + 1), ord("\n"), np.uint8)
            lines[:, :-1] = _DIGITS[block[:, None] >> shifts[None] & 15]
            file.write(lines.data)


def is_hex_file(path: Path) -> bool:
    """Whether `write_hex` wrote the file, under this name."""
    if not path.is_file():
        return False
    with path.open(encoding="ascii", errors="replace") as file:
        return bool(re.match(rf"// {re.escape(path.stem)}: \[[\d, ]*\] words of \d+ bits\n", file.readline(1000)))
