"""A tensor's values on the host, a bounded piece at a time."""

from __future__ import annotations

import itertools
import math
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

import numpy as np

from ndtensor._core.dispatch.apply import plain_view
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.memory.layout import chunks_of
from ndtensor._core.tensor import Tensor
from ndtensor.backend import get_num_threads
from ndtensor.serialization._source import swap_bytes
from ndtensor.serialization._stored import Box, Host

PIECE = 8 << 20

progress: ContextVar[Callable[[int], object] | None] = ContextVar("ndtensor.progress", default=None)
"""Is told the size of each piece."""

scratch_folder: ContextVar[str | None] = ContextVar("ndtensor.scratch_folder", default=None)
"""Where there is room for a tensor that is larger than memory."""


def _cuts(shape: tuple[int, ...], chunks: Sequence[Sequence[int]] | None, room: int) -> list[list[slice]]:
    """Runs of whole chunks along each axis. A box grows from the back, to ``room`` elements or one chunk."""
    widths = [max(lengths) for lengths in chunks] if chunks else [1] * len(shape)
    found: list[list[slice]] = []
    for axis in reversed(range(len(shape))):
        most = max(room // math.prod(widths[:axis] + widths[axis + 1 :]), widths[axis])
        if chunks is None:
            edges = [*range(0, shape[axis], most), shape[axis]]
        else:
            edges = [0]
            for start, stop in itertools.pairwise([0, *itertools.accumulate(chunks[axis])]):
                if stop - edges[-1] > most:
                    edges.append(start)
            edges.append(shape[axis])
        found.insert(0, list(itertools.starmap(slice, itertools.pairwise(edges))))
        widths[axis] = max(part.stop - part.start for part in found[0])
        if len(found[0]) > 1:
            room = 0
    return found


def _cuts_of(x: Tensor) -> list[list[slice]]:
    chunks, room = chunks_of(x), PIECE // x.dtype.itemsize
    if chunks:  # enough of them to keep the workers busy
        room = max(room, math.prod(map(max, chunks)) * max(get_num_threads(), 2))
    return _cuts(x.shape, chunks or None, room)


def piece_shape(x: Tensor) -> tuple[int, ...]:
    """Chunks for a format that has them: the tensor's own, or pieces in C order."""
    if 0 in x.shape:
        return tuple(max(length, 1) for length in x.shape)
    chunks = chunks_of(x)
    return tuple(map(max, chunks)) if chunks else tuple(parts[0].stop for parts in _cuts_of(x))


def _fetch(x: Tensor, box: Box) -> Host:
    host = np.asarray(to_host(plain_view("index", x, (*box, ...))), order="C")
    if (report := progress.get()) is not None:
        report(host.nbytes)
    return host


def boxes(x: Tensor) -> Iterator[tuple[Box, Host]]:
    """Parts that cover a tensor, each with its values in C order. They must not be written to."""
    if 0 not in x.shape:
        for box in itertools.product(*_cuts_of(x)):
            yield box, _fetch(x, box)


def _as_bytes(host: Host) -> memoryview:
    if sys.byteorder == "big":
        swap_bytes(host := host.copy())
    return host.reshape(-1).view(np.uint8).data


def in_c_order(x: Tensor) -> Iterator[memoryview]:
    """The little-endian bytes of a tensor's elements."""
    if 0 in x.shape:
        return
    cuts = _cuts_of(x)
    last = max((axis for axis, parts in enumerate(cuts) if len(parts) > 1), default=0)
    if all(len(parts) == length for parts, length in zip(cuts[:last], x.shape)):
        for box in itertools.product(*cuts):
            yield _as_bytes(_fetch(x, box))
    else:
        yield from map(_as_bytes, _through_a_file(x, cuts))


def _through_a_file(x: Tensor, cuts: list[list[slice]]) -> Iterator[Host]:
    """For chunks that cut across rows. Taking rows from them would compute each chunk many times."""
    with tempfile.TemporaryFile(dir=scratch_folder.get()) as spool:
        starts = {}
        for box in itertools.product(*cuts):
            starts[tuple(part.start for part in box)] = spool.tell()
            spool.write(_fetch(x, box).reshape(-1).view(np.uint8).data)
        for run in itertools.product(*_cuts(x.shape, None, 4 * PIECE // x.dtype.itemsize)):
            out = np.empty([part.stop - part.start for part in run], x.dtype)
            met = [[p for p in parts if p.start < r.stop and r.start < p.stop] for parts, r in zip(cuts, run)]
            for box in itertools.product(*met):  # what a run takes from a box is a run of that box
                shared = [(max(p.start, r.start), min(p.stop, r.stop)) for p, r in zip(box, run)]
                first = 0
                for (low, _), part in zip(shared, box):
                    first = first * (part.stop - part.start) + low - part.start
                target = out[tuple(slice(low - r.start, high - r.start) for (low, high), r in zip(shared, run))]
                spool.seek(starts[tuple(part.start for part in box)] + first * x.dtype.itemsize)
                target[...] = np.frombuffer(spool.read(target.nbytes), x.dtype).reshape(target.shape)
            yield out
