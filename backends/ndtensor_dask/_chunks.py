"""Arithmetic on chunk lengths."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

from ndtensor_dask import _settings

Ints: TypeAlias = tuple[int, ...]
Solid: TypeAlias = tuple[Ints, ...]
"""The block lengths along each axis. A length is 0 only on an empty axis."""

Chunks: TypeAlias = tuple[Ints | None, ...]
"""``None`` marks a *spread* axis: all its elements are equal, and one of them is stored."""

_SLIVER = 4
_MOST_PIECES = 32


def even(length: int, size: int) -> Ints:
    if length <= size:
        return (length,)
    count, rest = divmod(length, size)
    return (size,) * count + (rest,) * bool(rest)


def edges(lengths: Iterable[int]) -> Ints:
    return (0, *itertools.accumulate(lengths))


def slices(lengths: Iterable[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(edges(lengths))))


def ranges(lengths: Iterable[int]) -> list[range]:
    return list(itertools.starmap(range, itertools.pairwise(edges(lengths))))


def between(cuts: Iterable[int], length: int) -> Ints:
    """The lengths that cutting an axis at these places leaves."""
    return tuple(b - a for a, b in itertools.pairwise(sorted({0, *cuts, length}))) or (0,)


def block_size(chunks: Iterable[Ints | None]) -> int:
    """The elements in the largest block."""
    return math.prod([max(lengths) for lengths in chunks if lengths])


def room(itemsize: int, others: Iterable[Ints | None] = ()) -> int:
    """How many elements fit in a chunk of the set size, for each element of the other axes."""
    return max(_settings.chunk_size() // itemsize // (block_size(others) or 1), 1)


def filled(shape: Ints, chunks: Chunks, itemsize: int, nbytes: int | None = None) -> Solid:
    """Chunks for the axes that have none. Later axes stay whole if that leaves a fair number of rows."""
    free = [axis for axis, lengths in enumerate(chunks) if lengths is None]
    found = [lengths or (length,) for length, lengths in zip(shape, chunks)]
    if free and 0 not in shape:
        left = room(itemsize, chunks) if nbytes is None else max(nbytes // itemsize, 1)
        while free:
            axis = free.pop()
            rows = math.prod([shape[each] for each in free])
            if shape[axis] * min(rows, 64) > left:
                found[axis] = even(shape[axis], max(math.isqrt(left), left // rows))
            left = max(left // found[axis][0], 1)
    return tuple(found)


def automatic(shape: Ints, itemsize: int) -> Solid:
    return filled(shape, (None,) * len(shape), itemsize)


def bounded(chunks: Chunks, limit: int, fixed: Collection[int] = ()) -> Chunks:
    """The chunks, cut further until a block has at most ``limit`` elements."""
    found = list(chunks)
    while block_size(found) > limit:
        longest, axis = max(
            ((max(lengths), -axis) for axis, lengths in enumerate(found) if lengths and axis not in fixed),
            default=(1, 0),
        )
        if longest == 1:
            break
        found[-axis] = tuple(part for length in found[-axis] or () for part in even(length, (longest + 1) // 2))
    return tuple(found)


def halfway(old: Solid, new: Solid) -> Solid | None:
    """Chunks to go through, if every old block would otherwise be cut for a great many new ones."""
    merged = math.prod([max(len(a) // len(b), 1) for a, b in zip(old, new)])
    split = math.prod([max(len(b) // len(a), 1) for a, b in zip(old, new)])
    if min(merged, split) <= _MOST_PIECES:
        return None
    pairs = [sorted(pair, key=len) for pair in zip(old, new)]
    found = tuple([between(edges(b)[:: math.isqrt(len(b) // len(a))], sum(b)) for a, b in pairs])
    return None if found in (old, new) else found


def in_c_order(shape: Ints, chunks: Solid, size: int) -> Solid:
    """Chunks near the given ones, of about ``size`` elements at most, in which each block is one run of C order."""
    inner = math.prod(shape)
    for axis, length in enumerate(shape if inner else ()):
        inner //= length
        if inner <= size:
            rows, own = size // inner, chunks[axis]
            cut = own if max(own) <= 2 * rows else tuple(part for each in own for part in even(each, rows))
            return (*[(1,) * each for each in shape[:axis]], cut, *[(each,) for each in shape[axis + 1 :]])
    return chunks


def overlaps(bounds: Sequence[int], wanted: range) -> list[tuple[int, slice, int]]:
    """For each block that an ascending range touches: its number, the part of it taken, and how many elements."""
    found = []
    while wanted:
        block = bisect.bisect_right(bounds, wanted.start) - 1
        start = bounds[block]
        count = min(len(wanted), -((wanted.start - bounds[block + 1]) // wanted.step))
        whole = count == bounds[block + 1] - start
        part = slice(None) if whole else slice(wanted.start - start, wanted[count - 1] - start + 1, wanted.step)
        found.append((block, part, count))
        wanted = wanted[count:]
    return found


def centred(lengths: Ints | None, wanted: range) -> Ints | None:
    """For a slice that trims a few elements: the chunks that it would have if it took them from both ends alike.

    The shifted slices of a stencil meet in these, where each chunk needs only a halo from its neighbours.
    """
    if lengths is None or len(lengths) < 2 or wanted.step != 1:
        return None
    trimmed = sum(lengths) - len(wanted)
    if not trimmed or trimmed * _SLIVER > 2 * max(lengths):
        return None
    return between([cut for edge in edges(lengths) if 0 < (cut := edge - trimmed // 2) < len(wanted)], len(wanted))


def weighted_median(sizes: Iterable[int]) -> int:
    """The size of the part that the middle element lies in, with the parts in order of size."""
    bounds = edges(ordered := sorted(sizes) or [0])
    return ordered[bisect.bisect(bounds, bounds[-1] // 2, hi=len(ordered)) - 1]


def without_slivers(lengths: Ints) -> Ints:
    """Each chunk that is far shorter than most joins a neighbour, which is split again if it has grown too long."""
    usual, found = weighted_median(lengths), list[int]()
    for length in lengths:
        if found and min(length, found[-1]) * _SLIVER <= usual:
            joined = found.pop() + length
            found += [usual, joined - usual] if 2 * joined > 3 * usual else [joined]
        else:
            found.append(length)
    return tuple(found)


def _one_axis(spec: Any, length: int, present: Ints) -> Ints | None:
    if spec is None:
        return present
    if isinstance(spec, str) and spec == "auto":
        return None
    several = isinstance(spec, tuple | list)
    given = list(spec) if several else [spec]
    if any(isinstance(each, bool) or not hasattr(each, "__index__") for each in given):
        raise TypeError(f"the chunks of an axis must be a length, -1, 'auto', None or a tuple of lengths, got {spec!r}")
    lengths = [int(each) for each in given]
    if several and (sum(lengths) != length or min(lengths, default=0) < 0):
        raise ValueError(f"the chunks {spec} do not add up to the length of their axis, {length}")
    if not several and lengths[0] < 1 and lengths[0] not in (-1, length):
        raise ValueError(f"a chunk length must be positive, or -1 for the whole axis, got {spec}")
    return between(edges(lengths), length) if several else even(length, length if spec == -1 else lengths[0])


def parse(spec: Any, shape: Ints, present: Solid, itemsize: int) -> Solid:
    """The chunks that a user's ``chunks=`` means, in the spellings of ``dask.array``."""
    ndim = len(shape)
    if isinstance(spec, dict):
        if any(type(axis) is not int or not -ndim <= axis < ndim for axis in spec):
            raise ValueError(f"the keys of chunks must be axes of shape {shape}, got {list(spec)}")
        if len({axis % ndim for axis in spec}) < len(spec):
            raise ValueError(f"the keys of chunks name an axis twice: {list(spec)}")
        spec = [spec.get(axis, spec.get(axis - ndim)) for axis in range(ndim)]
    elif isinstance(spec, str) and spec != "auto":
        import dask.utils

        if (nbytes := dask.utils.parse_bytes(spec)) < 1:
            raise ValueError(f"the size of a chunk must be positive, got {spec!r}")
        return filled(shape, (None,) * ndim, itemsize, nbytes)
    elif not isinstance(spec, tuple | list):
        spec = [spec] * ndim
    elif ndim == 1 and len(spec) > 1:
        spec = [spec]
    if len(spec) != ndim:
        raise ValueError(f"chunks needs one entry for each axis of shape {shape}, got {spec}")
    return filled(shape, tuple(map(_one_axis, spec, shape, present)), itemsize)
