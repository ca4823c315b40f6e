"""Consecutive nests that are run together, a tile of rows at a time.

That is how a reduction along rows fuses with what follows it: the second loop finds its input in the cache. The tiles
and their sharing depend on shapes alone, so the number of threads changes no bit.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from ndtensor.backend._ir.nests import Address, Use
from ndtensor_numpy._native.nests import VectorNest

WORTH_SHARING = 20_000
"""In cycles."""

_TILE_CYCLES = 12_000
_FEWEST_ROWS = 8
_MOST_NESTS = 16
MOST_PARTS = 64
_MOST_PARTIALS = 16
_ALIGNED_STEPS = 32
_SMALLEST_TRANSIENT = 1 << 16


class Tiling(NamedTuple):
    rows: int
    grain: int  # tiles begin at multiples of it
    parts: int
    tiles: int  # in each part

    def shortest(self) -> int:
        return self.rows // self.grain // (self.parts * self.tiles) * self.grain


def _uses(nest: VectorNest) -> list[Use]:
    return nest.uses([node for node in nest.reductions if nest.needs_partials(node, 2, True)])


class Band:
    """With each nest come the sizes of the buffers that are ``new``: they hold nothing before it runs."""

    def __init__(self, nest: VectorNest, new: Mapping[Address, int]) -> None:
        self.nests, self.rows, self._uses = [nest], nest.extents[0], _uses(nest)
        self._born, self.dead = dict(new), set[Address]()

    def add(self, nest: VectorNest, new: Mapping[Address, int]) -> bool:
        """True if the nest can join, because each of its tiles needs only the same tile of the others."""
        rows, uses = math.gcd(self.rows, nest.extents[0]), _uses(nest)
        if rows < _FEWEST_ROWS or len(self.nests) >= _MOST_NESTS or nest.is_serial or self.nests[0].is_serial:
            return False
        if not all(old.allows(new, rows) for new in uses for old in self._uses):
            return False
        self._born |= {at: size for at, size in new.items() if not any(use.lies_in(at, size) for use in self._uses)}
        self.dead.difference_update(new)
        self.nests.append(nest)
        self.rows, self._uses = rows, self._uses + uses
        return True

    def mark_transients(self) -> None:
        """Find the buffers that matter neither before the band nor after it. A thread reuses one tile of each.

        Such a buffer was ``new`` at its first use in the band, and is ``dead``: released, and not given out again.
        """
        for start in self.dead.intersection(self._born):
            uses = [use for use in self._uses if use.lies_in(start, self._born[start])]
            if self._born[start] >= _SMALLEST_TRANSIENT and all(use.is_by_rows for use in uses):
                for use in uses:
                    use.nest.accesses[use.key] = use.access._replace(is_transient=True)

    def tiling(self) -> Tiling | None:
        """``None`` if each nest is to run whole."""
        cycles = sum([nest.cycles for nest in self.nests])
        if cycles < WORTH_SHARING or self.nests[0].is_serial:
            return None
        flat = [nest.extents[0] // self.rows for nest in self.nests if len(nest.extents) == 1]
        wanted = max(cycles // _TILE_CYCLES, 4)
        grain = max([_ALIGNED_STEPS // math.gcd(steps, _ALIGNED_STEPS) for steps in flat], default=1)
        while grain > 1 and self.rows // grain < min(wanted, 8):
            grain //= 2
        count = min(wanted, self.rows // grain)
        parts = min(count, MOST_PARTS)
        for nest in self.nests:
            for node in filter(nest.spans_rows, nest.reductions):
                parts = min(parts, _MOST_PARTIALS, max(nest.size // node.size // 32, 2))
        parts -= parts % 2 * (parts > 1)
        return Tiling(self.rows, grain, parts, count // parts)
