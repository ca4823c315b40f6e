"""Consecutive nests as one launch. Each block takes some rows through all of them, with a barrier after each.

That is how a reduction along rows fuses with what follows it. Nests that are all small make one row, for one block.
Nests that share nothing, such as the updates of different parameters, run side by side on blocks of their own.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from ndtensor.backend._ir.nests import Use
from ndtensor.backend._ir.nodes import Node
from ndtensor_cupy._native.kernel import MOST_WORDS, Code
from ndtensor_cupy._native.nests import GridNest

_MOST_NESTS, _MOST_OPERATIONS = 16, 400
_SHARED = 48 << 10
"""The shared memory that a kernel may declare, in bytes."""

_FEWEST_ROWS = 32
_LONGEST_ROW, _LARGEST_SMALL = 1 << 15, 1 << 12
"""In elements of one nest."""


def _words(nest: GridNest) -> int:
    """At most this many."""
    strides = sum([len({*each}) + 1 for _, each in nest.loops()])
    return len(nest.accesses) + strides + len(nest.reductions) + sum([x.op == "check" for x in nest.nodes]) + 10


class Band:
    def __init__(self, nest: GridNest) -> None:
        self.nests, self._uses = [nest], nest.uses()
        self._rows, self._are_apart = nest.extents[0], True  # 0 rows if they cannot go row by row

    def _common_rows(self, nests: list[GridNest], uses: list[Use]) -> int:
        rows, largest = math.gcd(self._rows, nests[-1].extents[0]), max([each.size for each in nests])
        if largest <= _LARGEST_SMALL:
            return 1
        if not self._rows or rows < _FEWEST_ROWS or largest > rows * _LONGEST_ROW:
            return 0
        if any(each.is_across or each.staged for each in nests):
            return 0
        return rows * all(old.allows(new, rows) for new in uses for old in self._uses)

    def add(self, nest: GridNest) -> bool:
        """True if the nest can join."""
        nests, uses = [*self.nests, nest], nest.uses()
        if len(nests) > _MOST_NESTS or sum(map(_words, nests)) > MOST_WORDS:
            return False
        if (
            sum([each.cost for each in nests]) > _MOST_OPERATIONS
            or sum([each.shared_bytes for each in nests]) > _SHARED
        ):
            return False
        rows = self._common_rows(nests, uses)
        are_apart = self._are_apart and all(old.is_apart_from(new) for new in uses for old in self._uses)
        are_apart = are_apart and all(each.wanted_parts() == 1 for each in nests)
        if rows or are_apart:
            self.nests, self._uses, self._rows, self._are_apart = nests, self._uses + uses, rows, are_apart
        return bool(rows or are_apart)

    def emit(self, by_value: Collection[int], checks: list[Node]) -> tuple[Code, int]:
        """The code, and the number of blocks."""
        code, rows, blocks = Code(any(nest.is_wide for nest in self.nests)), self._rows, 0
        if self._are_apart:
            for nest in self.nests:
                first, blocks = code.size(blocks), blocks - (-nest.items // nest.teams)
                with code.block(f"if ((I)blockIdx.x >= {first} && (I)blockIdx.x < {code.size(blocks)})"):
                    nest.emit(code, f"((I)blockIdx.x - {first})", nest.teams, by_value, checks)
            return code, blocks
        for nest in self.nests:
            if len(nest.extents) == 1 and rows > 1 and nest.extents[0] // rows % nest.pack:
                nest.pack = 1  # it would straddle two rows
        largest = max(self.nests, key=lambda nest: (nest.size, bool(nest.reductions)))
        each = min(-(-largest.teams * rows // largest.items), rows)  # the rows that give all of a block work
        for nest in self.nests:
            if nest is not self.nests[0]:
                code.add("__syncthreads();")
            with code.block():
                nest.emit(code, "(I)blockIdx.x", nest.items // rows * each, by_value, checks)
        return code, -(-rows // each)
