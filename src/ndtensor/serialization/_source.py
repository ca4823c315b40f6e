"""Reading bytes from a file: at once and in parallel, through a map, or later from any process."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import math
import mmap
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from ndtensor._core.convert import from_host
from ndtensor._core.devices import Place
from ndtensor._core.dtypes import DType
from ndtensor._core.memory.geometry import c_strides
from ndtensor._core.tensor import Tensor
from ndtensor.backend import get_num_threads
from ndtensor.backend._locks import new_lock
from ndtensor.serialization._errors import (
    LoadError,
    changed_during_load,
    corrupt,
    parsing,
    printable,
    require,
    truncated,
)
from ndtensor.serialization._origins import LocalOrigin, Origin, spellings, version_of
from ndtensor.serialization._remote import Remote
from ndtensor.serialization._stored import Box, Host, Later, Stored
from ndtensor.serialization._threads import run_all

INFLATION_ALLOWANCE, INFLATION_RATIO = 512 << 20, 100
_STEP = 1 << 19  # read and summed while it is still in the cache
_SHARE = 16 << 20  # what one thread takes at a time
_HUGE_PAGES_FROM = 4 << 20
_POPULATE_WRITE = 23  # Linux's advice


class Extent(NamedTuple):
    """A run of a file's bytes. If ``packed`` is set, that many bytes in the file inflate to ``size``."""

    name: str
    start: int
    size: int
    crc: int | None = None
    packed: int | None = None

    def verify(self, crc: int) -> None:
        if self.crc is not None and crc != self.crc:
            raise corrupt(f"the checksum of '{printable(self.name)}' does not match its data")


def _times(a: int, b: int) -> int:
    """The product of two polynomials modulo that of CRC-32. The highest bit is the constant term."""
    product = 0
    for bit in range(31, -1, -1):
        product ^= b * (a >> bit & 1)
        b = b >> 1 ^ 0xEDB88320 * (b & 1)
    return product


@functools.lru_cache(maxsize=256)
def _shift(size: int) -> int:
    """The factor by which ``size`` more bytes multiply a checksum."""
    if size < 2:
        return 1 << (31 - 8 * size)
    half = _shift(size // 2)
    return _times(_times(half, half), _shift(size % 2))


@functools.cache
def _madvise() -> Any:
    """Not ``mmap.madvise``, which keeps the other threads waiting."""
    import ctypes

    function = ctypes.CDLL(None).madvise
    function.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    return function


def _fault_in(memory: memoryview) -> None:
    """Get fresh pages in one call, which costs less than a fault for each. A kernel that cannot just declines."""
    if sys.platform == "linux" and len(memory) >= _STEP // 4:
        address = np.frombuffer(memory, np.uint8).__array_interface__["data"][0]
        _madvise()(address - address % mmap.PAGESIZE, len(memory) + address % mmap.PAGESIZE, _POPULATE_WRITE)


class Budget:
    """How many bytes a file may unpack into."""

    def __init__(self, size: int, trusted: bool) -> None:
        self._limit = math.inf if trusted else INFLATION_ALLOWANCE + INFLATION_RATIO * size
        self._spent = 0

    def grow(self, size: int) -> None:
        """The file is larger by this much than was known."""
        self._limit += INFLATION_RATIO * size

    def spend(self, size: int) -> None:
        """What is refused costs nothing, so that it does not count against the other entries."""
        self.allow(self._spent + size)
        self._spent += size

    def allow(self, size: int) -> None:
        """Check what is needed only for a while."""
        if size > self._limit:
            raise LoadError(
                f"it would inflate to {size:,} bytes or more, over the limit of {self._limit:,} for a file of "
                "its size; if you trust it, pass weights_only=False"
            )


class Source:
    """An open file. Positions are those of the file object, and the content begins at ``start``."""

    def __init__(
        self,
        file: IO[bytes],
        location: str | Remote | None = None,
        *,
        mapped: bool = False,
        trusted: bool = True,
        only_lists: bool = False,
    ) -> None:
        self.file, self.location, self.mapped, self._only_lists = file, location, mapped, only_lists
        self.path = location if isinstance(location, str) else None
        self._status = os.fstat(file.fileno()) if self.path else None
        self.start = file.tell()
        file.seek(0, os.SEEK_END)
        self.end = file.tell()
        self.budget = Budget(self.end - self.start, trusted)
        self._positional = self.path is not None and hasattr(os, "preadv")
        self._step = _SHARE if isinstance(location, Remote) else _STEP  # each request takes time
        self._lock = new_lock()
        self._queue: list[tuple[Extent, memoryview]] = []
        # Not cached properties: in Python 3.11 their lock is the class's, and a forked child may find it held.
        self._origin: Origin | None = None
        self._map: mmap.mmap | None = None

    def origin(self) -> Origin | None:
        """The file as it is now, if it can be opened again."""
        if self._origin is None and isinstance(self.location, Remote):
            self._origin = self.location.origin()
        elif self._origin is None and self.path and self._status:
            size = None if self._only_lists else self._status.st_size
            with contextlib.suppress(FileNotFoundError):
                found = LocalOrigin.of(spellings(self.path), {"": self._status}, size)
                self._origin = found if self.is_at_its_path() else None
            if self._origin is None:
                raise changed_during_load()
        return self._origin

    def is_at_its_path(self) -> bool:
        """Whether opening the path again would give this same file."""
        assert self.path is not None and self._status is not None
        return os.path.exists(self.path) and os.path.samestat(os.stat(self.path), self._status)

    def was_written_to(self) -> bool:
        return self._status is not None and version_of(os.fstat(self.file.fileno())) != version_of(self._status)

    def map(self) -> mmap.mmap:
        if self._map is None:
            self._map = mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_COPY)
        return self._map

    def read_into(self, position: int, out: memoryview) -> None:
        while len(out):
            if self._positional:
                count = os.preadv(self.file.fileno(), [out], position)
            else:
                with self._lock:
                    self.file.seek(position)
                    if isinstance(self.file, io.BytesIO | io.FileIO | io.BufferedReader):
                        count = self.file.readinto(out)
                    else:
                        data = self.file.read(min(len(out), _STEP))
                        out[: (count := len(data))] = data
            if not count:
                raise truncated("it ends in the middle of its data")
            position, out = position + count, out[count:]

    def check(self, position: int, size: int) -> None:
        require(position >= self.start and size >= 0, "a position or a size in it is negative")
        if position + size > self.end:
            raise truncated(f"it has {self.end - self.start:,} bytes, but refers to {position + size - self.start:,}")

    def read(self, position: int, size: int) -> bytes:
        self.check(position, size)
        out = bytearray(size)
        self.read_into(position, memoryview(out))
        return bytes(out)

    def inflated(self, extent: Extent) -> Iterator[bytes]:
        """The bytes of a compressed extent, piece by piece."""
        assert extent.packed is not None
        inflater, left, crc = zlib.decompressobj(-zlib.MAX_WBITS), extent.size, 0
        wrong = f"'{printable(extent.name)}' does not inflate to its stated size"
        for at in range(0, extent.packed, _STEP):
            data = self.read(extent.start + at, min(_STEP, extent.packed - at))
            while not inflater.eof:
                with parsing(f"'{printable(extent.name)}'"):
                    piece = inflater.decompress(data, _STEP)
                if not piece:
                    break
                data, left, crc = inflater.unconsumed_tail, left - len(piece), zlib.crc32(piece, crc)
                require(left >= 0, wrong)
                yield piece
        require(not left, wrong)
        extent.verify(crc)

    def contents(self, extent: Extent) -> bytes:
        if extent.packed is not None:
            return b"".join(self.inflated(extent))
        data = self.read(extent.start, extent.size)
        extent.verify(zlib.crc32(data))
        return data

    def verify(self, extent: Extent) -> None:
        """Check a stored extent without keeping it. A compressed one is always read whole, and checked then."""
        if extent.packed is None and extent.crc is not None:
            crc = 0
            for at in range(0, extent.size, _STEP):
                crc = zlib.crc32(self.read(extent.start + at, min(_STEP, extent.size - at)), crc)
            extent.verify(crc)

    def promise(self, extent: Extent, out: Host) -> None:
        """Have ``settle`` fill a contiguous array with the last bytes of an extent. All of it is checked."""
        self._queue.append((extent, out.reshape(-1).view(np.uint8).data))

    def _inflate_into(self, extent: Extent, out: memoryview) -> None:
        at = len(out) - extent.size
        for piece in self.inflated(extent):
            out[max(at, 0) : max(at + len(piece), 0)] = piece[max(-at, 0) :]
            at += len(piece)

    def _read_share(self, extent: Extent, out: memoryview, first: int) -> int:
        position, part, crc = extent.start + extent.size - len(out) + first, out[first : first + _SHARE], 0
        for at in range(0, len(part), self._step):
            _fault_in(step := part[at : at + self._step])
            self.read_into(position + at, step)
            if extent.crc is not None:
                crc = zlib.crc32(step, crc)
        return crc

    def settle(self) -> None:
        """Read what has been promised."""
        queue, self._queue = self._queue, []
        jobs: list[Callable[[], Any]] = []
        for extent, out in queue:
            if extent.packed is None:
                jobs += [functools.partial(self._read_share, extent, out, at) for at in range(0, len(out), _SHARE)]
            else:
                jobs.append(functools.partial(self._inflate_into, extent, out))
        worth_threads = self.path is not None and sum(len(out) for _, out in queue) > _SHARE
        results = iter(run_all(jobs, min(get_num_threads(), 8) if worth_threads else 1))
        for extent, out in queue:
            if extent.packed is not None:
                next(results)
                continue
            crc = zlib.crc32(self.read(extent.start, extent.size - len(out))) if extent.size > len(out) else 0
            for at in range(0, len(out), _SHARE):
                crc = (crc and _times(crc, _shift(min(_SHARE, len(out) - at)))) ^ next(results)
            extent.verify(crc)


class _Pages:
    """Offers anonymous memory to NumPy. It hides the map, which would pass for a mapped file."""

    def __init__(self, size: int) -> None:
        self._memory = np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8)
        self.__array_interface__ = self._memory.__array_interface__


def _unfilled(shape: tuple[int, ...], dtype: DType) -> Host:
    """NumPy asks for huge pages, and on a virtual machine their first touch can cost more than the whole read."""
    size = math.prod(shape) * dtype.itemsize
    if size >= _HUGE_PAGES_FROM:
        with contextlib.suppress(OSError):  # NumPy reports a lack of memory better
            return np.asarray(_Pages(size)).view(dtype).reshape(shape)
    return np.empty(shape, dtype)


def swap_bytes(host: Host) -> None:
    """Turn the other byte order into this machine's, in place."""
    width = host.itemsize // 2 if host.dtype.kind == "c" else host.itemsize
    host.reshape(-1).view(f"u{width}").byteswap(inplace=True)


class Layout(NamedTuple):
    """An array in C order that fills the end of an extent."""

    extent: Extent
    dtype: DType
    shape: tuple[int, ...]
    swapped: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def start(self) -> int:
        return self.extent.start + self.extent.size - self.nbytes

    def read_box(self, source: Source, box: Box) -> Host:
        out = np.empty([part.stop - part.start for part in box], self.dtype)
        if out.shape == self.shape or self.extent.packed is not None:
            whole = out if out.shape == self.shape else np.empty(self.shape, self.dtype)
            source.promise(self.extent, whole)
            source.settle()
            out = whole if whole is out else whole[box].copy()
        elif out.size:
            cut = max(axis for axis, length in enumerate(self.shape) if out.shape[axis] != length)
            strides = c_strides(self.shape, self.dtype.itemsize)
            starts = itertools.product(*[range(p.start * s, p.stop * s, s) for p, s in zip(box[:cut], strides)])
            first, runs = self.start + box[cut].start * strides[cut], out.reshape(math.prod(out.shape[:cut]), -1)
            for offsets, run in zip(starts, runs.view(np.uint8)):
                source.read_into(first + sum(offsets), run.data)
        if self.swapped:
            swap_bytes(out)
        return out


def _read_later(origin: Origin, location: str | Remote, layout: Layout, box: Box) -> Host:
    def read() -> Host:
        with origin.open() as file:
            return layout.read_box(Source(file, location), box)

    return origin.guard(read)


class RawArray(Stored):
    """An array whose bytes lie in a file as they do in memory. ``shape_for_chunks`` may know a better shape."""

    def __init__(self, source: Source, layout: Layout, shape_for_chunks: Callable[[], Layout] | None = None) -> None:
        self.source, self.layout, self._shape_for_chunks = source, layout, shape_for_chunks

    def on(self, place: Place, /) -> Tensor:
        """On the CPU, the values are there only after ``source.settle()``."""
        return from_host(self._promised(), place) if place.is_cpu else super().on(place)

    def host(self) -> Host:
        out = self._promised()
        self.source.settle()
        return out

    def later(self) -> Later | None:
        if (origin := self.source.origin()) is None or self.source.location is None:
            return None
        layout, grain = self._shape_for_chunks() if self._shape_for_chunks else self.layout, None
        if layout.extent.packed is not None:
            self.source.budget.allow(layout.nbytes)
            grain = layout.shape
        read = functools.partial(_read_later, origin, self.source.location, layout)
        return Later(read, layout.shape, layout.dtype, grain)

    def verify(self) -> None:
        if (origin := self.source.origin()) is not None and self.layout.extent.crc is not None:
            with origin.open() as file:
                origin.guard(lambda: Source(file, self.source.location).verify(self.layout.extent))

    def _promised(self) -> Host:
        source, layout = self.source, self.layout
        if source.mapped and layout.extent.packed is None and layout.nbytes and not layout.swapped:
            return (
                np.frombuffer(source.map(), np.uint8, layout.nbytes, layout.start)
                .view(layout.dtype)
                .reshape(layout.shape)
            )
        source.budget.spend(layout.nbytes)
        out = _unfilled(layout.shape, layout.dtype)
        source.promise(layout.extent, out)
        if layout.swapped:
            source.settle()
            swap_bytes(out)
        return out
