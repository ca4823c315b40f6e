"""Which part of an array each call of ``map_blocks`` gets or gives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple


class Tiling(NamedTuple):
    """Along each axis: a range for each call, which may overlap the next, or one range that all the calls share."""

    chunks: tuple[tuple[int, ...], ...]  # of the array
    ranges: Sequence[Sequence[range]]

    @classmethod
    def of(cls, chunks: tuple[tuple[int, ...], ...]) -> Tiling:
        """One call for each chunk, even if it is empty."""
        edges = [itertools.accumulate(lengths, initial=0) for lengths in chunks]
        ranges = [list(itertools.starmap(range, itertools.pairwise(each))) for each in edges]
        return cls(tuple([tuple(filter(None, lengths)) or (0,) for lengths in chunks]), ranges)

    @classmethod
    def whole(cls, shape: Sequence[int]) -> Tiling:
        return cls.of(tuple(zip(shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(sum, self.chunks))

    @property
    def is_whole(self) -> bool:
        """If so, it may have any number of axes."""
        return all(len(each) == 1 for each in self.ranges)

    def position(self, index: Sequence[int]) -> tuple[int, ...]:
        return tuple([index[axis] if len(each) > 1 else 0 for axis, each in enumerate(self.ranges)])

    def box(self, index: Sequence[int]) -> list[range]:
        return [each[at] for each, at in zip(self.ranges, self.position(index))]

    def size(self, index: Sequence[int]) -> int:
        return math.prod(map(len, self.box(index)))
