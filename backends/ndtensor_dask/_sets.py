"""Distinct values and look-ups."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ndtensor_dask import _chunks, _grid, _masks, _settings
from ndtensor_dask._blockwise import blockwise, cast, combining, fold
from ndtensor_dask._compute import compute
from ndtensor_dask._grid import Grid, build, mapped
from ndtensor_dask._layout import reshape, solid
from ndtensor_dask._nodes import Block, BlockOp, cpu, known, run_kernel

_BOOL, _INDEX = np.dtype(np.bool_), np.dtype(np.int64)
_RESULTS = {"all": (0, 1, 2, 3), "counts": (0, 3), "inverse": (0, 2), "values": (0,)}


def _flat(x: Grid) -> Grid:
    return reshape(x, (math.prod(x.shape),))


def _distinct(start: int, block: Block) -> tuple[Block, Block, Block]:
    values, first, _, counts = run_kernel("unique_all", block.dtype, block)
    return values, first + start, counts


def _how_many(block: Block) -> int:
    return len(run_kernel("unique_counts", block.dtype, block)[0])


def _renumbered(block: Block, numbers: Block) -> Block:
    result: Block = numbers[run_kernel("unique_all", block.dtype, block)[2]]
    return result


def _unique(what: str, x: Grid) -> Any:
    """The distinct values of each block are computed at once, and merged."""
    flat, (lengths,) = solid(_flat(x))
    blocks, entry = list(flat.nodes.values()), x.dtype.itemsize + 2 * _INDEX.itemsize
    if len(blocks) > 1 and sum(lengths) * entry > _settings.gather_limit():
        _settings.check_gather(sum(compute(list(map(BlockOp("unique", _how_many), blocks)))) * entry)
    local = compute(list(map(BlockOp("unique", _distinct), _chunks.edges(lengths), blocks)))
    candidates, firsts, tallies = map(np.concatenate, zip(*local))
    values, chosen, numbers, _ = run_kernel("unique_all", x.dtype, candidates)
    counts = np.zeros(len(values), _INDEX)
    np.add.at(counts, numbers, tallies)
    tables, op = _chunks.slices([len(each[0]) for each in local]), BlockOp("unique", _renumbered)
    inverse = build((lengths,), _INDEX, lambda index, _: op(blocks[index[0]], known(numbers[tables[index[0]]])))
    results = (
        _grid.from_host(values),
        _grid.from_host(firsts[chosen]),
        reshape(inverse, x.shape),
        _grid.from_host(counts),
    )
    return results[0] if what == "values" else tuple([results[at] for at in _RESULTS[what]])


def _against_each_block(op: BlockOp, combine: np.ufunc, dtype: np.dtype[Any], wanted: Grid, known: Grid) -> Grid:
    labels = range(wanted.ndim)
    partial = blockwise(op, dtype, [*labels, "k"], (wanted, labels), (_flat(known), "k"), collapsed="k")
    return fold(partial, (wanted.ndim,), combining(combine))


def _isin(x1: Grid, x2: Grid, invert: bool) -> Grid:
    found = _against_each_block(BlockOp("isin", cpu("isin", x1.dtype)), np.logical_or, _BOOL, x1, x2)
    return mapped(found, BlockOp("isin", np.logical_not)) if invert else found


def _count_before(side: str, wanted: Block, known: Block) -> Block:
    result: Block = run_kernel("searchsorted", known.dtype, known, wanted, side=side)
    return result


def _searchsorted(x1: Grid, x2: Grid, side: str) -> Grid:
    return _against_each_block(BlockOp("searchsorted", functools.partial(_count_before, side)), np.add, _INDEX, x2, x1)


BY_NAME = {
    **{f"unique_{what}": functools.partial(_unique, what) for what in _RESULTS},
    "isin": _isin,
    "nonzero": lambda x: _masks.nonzero(cast(x, _BOOL)),
    "searchsorted": _searchsorted,
}
