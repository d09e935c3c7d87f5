"""Sums that many threads add to at once. They are made in integers, which give the same total in any order."""

from typing import Any

import numpy as np

from jaxsnn.backends.kernels.code import INDEX, vector_type
from jaxsnn.backends.kernels.gpu.crew import CrewMemory
from jaxsnn.backends.kernels.operations import convert

_INT32, _INT64, _FLOAT64 = map(np.dtype, (np.int32, np.int64, np.float64))
_UPPER_BITS, _LOWER_BITS = 16, 40  # the fraction bits of the two integers in which a float is added


class IntegerSums:
    """A sum of terms of `dtype` for each of `width` targets."""

    def __init__(self, memory: CrewMemory, width: int, dtype: np.dtype) -> None:
        self.code, self.dtype, self.floats = memory.code, dtype, dtype.kind == "f"
        self.whole = _INT64 if self.floats else _INT32
        self.buffers = [memory.take(width * self.whole.itemsize).pointer for _ in range(1 + self.floats)]

    def clear(self, target: Any) -> None:
        for buffer in self.buffers:
            self.code.write(vector_type(self.whole, 1)(None), buffer, target, self.whole)

    def add(self, target: Any, term: Any) -> None:
        code = self.code
        if self.floats:
            exact = self._scaled(convert(code, term, self.dtype, _FLOAT64), _UPPER_BITS)
            upper = code.intrinsic("roundeven", exact)
            lower = code.intrinsic("roundeven", self._scaled(code.fsub(exact, upper), _LOWER_BITS))
            parts = [convert(code, each, _FLOAT64, self.whole) for each in (upper, lower)]
        else:
            parts = [convert(code, term, self.dtype, self.whole)]
        for buffer, part in zip(self.buffers, (code.extract_element(x, INDEX(0)) for x in parts), strict=True):
            with code.if_then(code.icmp_signed("!=", part, part.type(0))):
                code.add_atomically(code.at(buffer, target, self.whole.itemsize), part)

    def total(self, target: Any) -> Any:
        code = self.code
        parts = [code.read(buffer, target, self.whole, 1) for buffer in self.buffers]
        if not self.floats:
            return convert(code, parts[0], self.whole, self.dtype)
        upper, lower = (convert(code, each, self.whole, _FLOAT64) for each in parts)
        total = self._scaled(code.fadd(upper, self._scaled(lower, -_LOWER_BITS)), -_UPPER_BITS)
        return convert(code, total, _FLOAT64, self.dtype)

    def _scaled(self, value: Any, bits: int) -> Any:
        return self.code.fmul(value, value.type([2.0**bits]))
