"""Shape, strides and offset: the description of a view that is the same on every device."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core.dtypes import DType


@functools.lru_cache(maxsize=256)
def c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(length, 1)
    return tuple(reversed(strides))


class Geometry(NamedTuple):
    """Strides and offset are in bytes, so that views of different dtypes compare."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def span(self) -> tuple[int, int]:
        """The first byte used, and the one after the last."""
        if 0 in self.shape:
            return self.offset, self.offset
        reaches = [(length - 1) * step for length, step in zip(self.shape, self.strides)]
        low = sum(reach for reach in reaches if reach < 0)
        return self.offset + low, self.offset + sum(reaches) - low + self.dtype.itemsize

    def steps_like(self, strides: tuple[int, ...]) -> bool:
        """Whether ``strides`` describe the same elements. The stride of an axis of length 1 is free."""
        return 0 in self.shape or all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, strides))

    def offsets(self) -> np.ndarray[Any, Any]:
        """The offset of every element."""
        total = np.asarray(self.offset)
        for length, step in zip(self.shape, self.strides):
            total = total[..., None] + np.arange(length) * step
        return total

    def overlaps(self) -> bool:
        """Whether two indices name one element."""
        if 0 in self.shape:
            return False
        covered = self.dtype.itemsize
        for step, length in sorted([(abs(s), n) for s, n in zip(self.strides, self.shape) if n > 1]):
            if step < covered:
                start, stop = self.span()
                count = math.prod(self.shape)
                crowded = step == 0 or count * self.dtype.itemsize > stop - start
                return crowded or np.unique(self.offsets()).size < count
            covered += step * (length - 1)
        return False

    def holds(self, other: Geometry) -> bool:
        """Whether every element of ``other`` lies in one of these."""
        if 0 in other.shape:
            return True
        (start, stop), (low, high), size = self.span(), other.span(), self.dtype.itemsize
        if low < start or high > stop:
            return False
        if math.prod(self.shape) * size == stop - start and not self.overlaps():
            return True
        wanted = other.offsets()
        last = wanted + other.dtype.itemsize - 1
        return bool(np.isin([wanted - (wanted - start) % size, last - (last - start) % size], self.offsets()).all())
