"""Sorting, which brings its axis into one block, and order statistics, which need not."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ndtensor_dask import _settings
from ndtensor_dask._blockwise import along, blockwise, combining, tree
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid, build
from ndtensor_dask._layout import inverse, regrid, solid, transpose
from ndtensor_dask._nodes import Block, BlockOp, TaskNode

_SHORTEST_CHUNK = 256
"""Selection loops over the lanes in Python."""


def _sorted_lanes(block: Block) -> Block:
    lanes = np.array(block, order="C").reshape(-1, block.shape[-1])
    lanes.sort()
    return lanes


def _sample(block: Block, count: int, seed: int) -> Block:
    return block[..., np.random.default_rng(seed).integers(block.shape[-1], size=count)]


def _pivots(*samples: Block) -> Block:
    return _sorted_lanes(np.concatenate(samples, axis=-1))


def _bucket_sizes(lane: Block, pivots: Block) -> Block:
    """Of a sorted lane: how many elements lie below the first pivot, equal it, lie between it and the next, ..."""
    ends = np.empty(2 * len(pivots) + 2, np.int64)
    ends[0], ends[-1] = 0, len(lane)
    ends[1:-1:2], ends[2:-1:2] = lane.searchsorted(pivots), lane.searchsorted(pivots, "right")
    np.maximum.accumulate(ends, out=ends)  # a pivot may repeat
    return ends[1:] - ends[:-1]


def _histogram(block: Block, pivots: Block) -> Block:
    return np.stack(list(map(_bucket_sizes, _sorted_lanes(block), pivots)))


class _Located(NamedTuple):
    """Each has a row for each lane."""

    pivots: Block
    buckets: Block  # of the ranks
    fetched: Block  # whether each bucket holds a rank, and lies between pivots
    places: Block  # of the ranks, among the elements of those buckets


def _locate(pivots: Block, sizes: Block, ranks: Block) -> _Located:
    ranks, ends = ranks.reshape(len(sizes), -1), sizes.cumsum(-1)
    buckets = np.stack([own.searchsorted(each, "right") for own, each in zip(ends, ranks)])
    fetched = np.zeros(sizes.shape, bool)
    np.put_along_axis(fetched, buckets, buckets % 2 == 0, -1)
    return _Located(pivots, buckets, fetched, ranks - np.take_along_axis((sizes * ~fetched).cumsum(-1), buckets, -1))


def _candidates(block: Block, located: _Located) -> list[Block]:
    lanes = zip(_sorted_lanes(block), located.pivots, located.fetched)
    return [lane[fetched.repeat(_bucket_sizes(lane, pivots))] for lane, pivots, fetched in lanes]


def _joined(*parts: list[Block]) -> list[Block]:
    return list(map(np.concatenate, zip(*parts)))


def _selected(shape: Ints, candidates: list[Block], located: _Located) -> Block:
    pivots, buckets, _, places = located
    out = np.take_along_axis(pivots, np.minimum(buckets // 2, pivots.shape[-1] - 1), -1)
    for row, lane, is_between, at in zip(out, candidates, buckets % 2 == 0, places):
        row[is_between] = np.sort(lane)[at[is_between]]
    return out.reshape(shape)


def _by_selection(x: Grid, ranks: Grid) -> Grid:
    """Three passes: draw pivots, count the elements between them, and fetch those of the buckets that hold a rank.

    With the root of the length as the number of pivots, a bucket has about that many elements too.
    """
    x, (*others, lengths) = solid(x)
    wanted, root = regrid(ranks, (*others, ranks.shape[-1:])), math.isqrt(x.shape[-1])
    sample, pivots_of = BlockOp("sample", _sample), BlockOp("pivots", _pivots, wide=True)
    count, add, locate = BlockOp("histogram", _histogram), combining(np.add), BlockOp("locate", _locate)
    fetch, join = BlockOp("candidates", _candidates), BlockOp("candidates", _joined, wide=True)
    select = BlockOp("select", _selected)

    def make(index: Ints, shape: Ints) -> TaskNode:
        def sized(nodes: Iterable[TaskNode], length: int) -> list[TaskNode]:
            for node in (found := list(nodes)):
                node.nbytes = math.prod(shape[:-1]) * length * 8
            return found

        blocks = [x.nodes[*index[:-1], at] for at in range(len(lengths))]
        samples = map(sample, blocks, [-(-length // root) for length in lengths], itertools.count())
        (pivots,) = sized([pivots_of(*sized(samples, root // len(blocks) + 1))], root)
        sizes = tree(add, sized([count(block, pivots) for block in blocks], 2 * root))
        (located,) = sized([locate(pivots, sizes, wanted.nodes[index])], 2 * root)
        candidates = sized([fetch(block, located) for block in blocks], shape[-1] * root // len(blocks) + 16)
        return select(shape, tree(join, candidates), located)

    return build(wanted.chunks, x.dtype, make).keep(for_good=True)


def _take(x: Block, ranks: Block) -> Block:
    return np.take_along_axis(x, ranks, -1)


def _suits_selection(x: Grid, ranks: int) -> bool:
    """Whether a lane is too long to gather, or selection is quicker than sorting and spilling all of them."""
    lengths, root, size = x.solid_chunks()[-1], math.isqrt(x.shape[-1]), _settings.chunk_size()
    is_too_long = x.shape[-1] * x.dtype.itemsize > min(size, _settings.gather_limit())
    is_quicker = x.nbytes > size and root > 4 * ranks and max(lengths) >= max(root, _SHORTEST_CHUNK)
    return len(lengths) > 1 and (is_too_long or is_quicker)


def order_statistics(x: Grid, ranks: Grid, axis: int) -> Grid:
    order = (*range(axis), *range(axis + 1, x.ndim), axis)
    x, ranks = transpose(x, order), transpose(ranks, order)
    if _suits_selection(x, ranks.shape[-1]):
        return transpose(_by_selection(x, ranks), inverse(order))
    ordered, others = along("sort", x, x.ndim - 1, descending=False, stable=True), range(x.ndim - 1)
    operands = (ordered, [*others, "all"]), (ranks, [*others, "rank"])
    found = blockwise(BlockOp("take", _take), x.dtype, [*others, "rank"], *operands, whole=["all", "rank"])
    return transpose(found, inverse(order))


BY_NAME = {name: functools.partial(along, name) for name in ("argsort", "sort")}
