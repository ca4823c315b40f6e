"""Looking up the rows of a table, as an embedding does."""

from __future__ import annotations

import math

from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host import known_within
from ndtensor._core.dispatch.modes import pooled
from ndtensor._core.dispatch.op import Rule, moves
from ndtensor._core.dtypes import int64
from ndtensor._core.memory.regions import read, write
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.operands import cast, common_place
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.indexing.searching import where

_TOO_LARGE = 2**62


def strict_indices(indices: Tensor) -> Tensor:
    """Negative indices made so large that a gather refuses them. It does not make a lazy device compute."""
    if known_within(indices, 0, math.inf):
        return indices
    return where(indices < 0, _TOO_LARGE, cast(indices, int64))


def _row_sums(rows: Tensor, indices: Tensor, count: int) -> Tensor:
    out = rows.new_zeros((count, *rows.shape[indices.ndim :]))
    write(out, (indices,), True, rows, accumulate=True)
    return out


_ROW_SUMS = Composite("row_sums", _row_sums, moves(lambda g, x2: read(g, (x2,), True)), None, replaceable=True)


def _table_vjp(g: Tensor, x2: Tensor, x_shape: tuple[int, ...], padding: int | None, by_count: bool) -> Tensor:
    """The engine rounds the sums of a half type."""
    if padding is not None:
        g = g.where((x2 != padding % x_shape[0]).reshape(x2.shape + (1,) * (g.ndim - x2.ndim)), False)
    out = _ROW_SUMS(widened(g), x2, count=x_shape[0])
    if by_count and g._kind.floating:
        counts = x2.new_zeros(x_shape[0], dtype=int64)
        write(counts, (x2,), True, 1, accumulate=True)
        return out / counts.clip(min=1)[:, None]
    return out


_LOOK_UP = Composite(
    "embedding",
    lambda table, indices, **_: read(table, (indices,), True),
    Rule(_table_vjp, reach=_table_vjp, cancels=True),
    None,
)


def look_up(name: str, table: Tensor, indices: Tensor, padding: int | None = None, by_count: bool = False) -> Tensor:
    """``table[indices]``. Row ``padding`` gets no gradient; with ``by_count`` a row gets the mean, not the sum."""
    if indices.ndim == 0:
        return look_up(name, table, indices[None], padding, by_count)[0]
    place = common_place(name, (table, indices))
    try:
        return _LOOK_UP(
            transfer(table, place), transfer(strict_indices(indices), place), padding=padding, by_count=by_count
        )
    except IndexError:
        raise IndexError(
            f"{name}: index out of range; the table has {len(table)} rows, "
            f"but the indices run from {int(pooled(indices.min(), 'min'))} to {int(pooled(indices.max(), 'max'))}"
        ) from None
