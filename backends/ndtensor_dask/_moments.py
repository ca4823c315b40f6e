"""Means, variances and norms. Each block is rescaled by itself if need be, so none takes a pass to find a scale."""

from __future__ import annotations

import functools
import math

import numpy as np

from ndtensor.backend import Kernel, _scaled
from ndtensor_dask import _blockwise
from ndtensor_dask._blockwise import elementwise
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid
from ndtensor_dask._nodes import Block, BlockOp, DType, run_kernel
from ndtensor_dask._reductions import finished, folded

_Parts = tuple[Block, ...]


def _count(x: Grid, axis: Ints) -> int:
    return math.prod([x.shape[at] for at in axis])


def _without(axis: Ints, scale: Block, total: Block, *rest: Block) -> _Parts:
    return tuple([each.squeeze(axis) for each in (np.broadcast_to(scale, total.shape), total, *rest)])


def _results(
    name: str, finish: Kernel, parts: Grid, dtypes: list[DType], x: Grid, axis: Ints, keepdims: bool
) -> tuple[Grid, ...]:
    """The result, and then the residuals, which keep their axes."""
    found = elementwise(BlockOp(name, finish), parts.dtype, parts)
    return tuple(
        [finished(_blockwise.part(found, at, each), x, axis, keepdims or at > 0) for at, each in enumerate(dtypes)]
    )


def _sums(axis: Ints, shrink: float, block: Block) -> _Parts:
    """The sum, and the same shrunk so far that it stays finite."""
    add = functools.partial(run_kernel, "sum", block.dtype, axis=axis, keepdims=False)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        total = add(block)
    with np.errstate(over="ignore", under="ignore"):  # NumPy's complex product may report an overflow that is none
        return total, total * shrink if np.isfinite(total).all() else add(block * shrink)


def _join_sums(totals: Block, shrunk: Block) -> _Parts:
    with np.errstate(over="ignore", invalid="ignore"):
        total = totals.sum(0)
    return total, shrunk.sum(0)


def _quotient(count: int, shrink: float, sums: _Parts) -> _Parts:
    total, shrunk = sums
    sound = np.isfinite(total)
    return (
        np.asarray(np.where(sound, total, shrunk) / np.where(sound, count, count * shrink).astype(total.real.dtype)),
    )


def mean(x: Grid, axis: Ints, keepdims: bool) -> Grid:
    shrink = _scaled.headroom(count := _count(x, axis))
    sums = folded(x, axis, BlockOp("mean", functools.partial(_sums, axis, shrink)), _join_sums)
    return _results("mean", functools.partial(_quotient, count, shrink), sums, [x.dtype], x, axis, keepdims)[0]


def _power_sum(axis: Ints, ord: float, block: Block) -> _Parts:
    with np.errstate(over="ignore", under="ignore"):  # the block's own norm is not used
        return _without(axis, *run_kernel("scaled_norm", block.dtype, block, axis=axis, keepdims=True, ord=ord)[1:])


def _joined(ord: float, *parts: Block) -> _Parts:
    return _scaled.joined(np, ord, *parts)


def _norm(ord: float, parts: _Parts) -> _Parts:
    return np.asarray(_scaled.norm_from(np, parts[0], parts[1], ord)), *parts


def scaled_norm(x: Grid, axis: Ints, keepdims: bool, ord: float) -> tuple[Grid, ...]:
    parts = folded(x, axis, BlockOp("norm", functools.partial(_power_sum, axis, ord)), functools.partial(_joined, ord))
    return _results("norm", functools.partial(_norm, ord), parts, [np.finfo(x.dtype).dtype] * 3, x, axis, keepdims)


def _central_sums(axis: Ints, block: Block, centre: Block) -> _Parts:
    return _without(axis, *run_kernel("_central_sums", block.dtype, block, centre, axis=axis))


def _variance(count: int, freedom: float, root: bool, parts: _Parts) -> _Parts:
    scale, (total, offset) = parts[0], _scaled.about_mean(np, parts[1], parts[2], count)
    return tuple(map(np.asarray, (_scaled.spread_from(np, scale, total, freedom, root), scale, total, offset)))


def scaled_variance(
    x: Grid, centre: Grid | None = None, *, axis: Ints, keepdims: bool, freedom: float, root: bool
) -> tuple[Grid, ...]:
    centre = mean(x, axis, True) if centre is None else centre
    parts = folded(
        x, axis, BlockOp("var", functools.partial(_central_sums, axis)), functools.partial(_joined, 2), centre
    )
    finish, real = functools.partial(_variance, _count(x, axis), freedom, root), np.finfo(x.dtype).dtype
    out, *residuals = _results("var", finish, parts, [real, real, real, x.dtype], x, axis, keepdims)
    return out, centre, *residuals
