"""Whether a file or a folder still holds what it held when it was loaded, in this process or on another machine.

A stamp (inode, size and times) settles the usual case with one ``stat``. But a hard link, a ``chmod`` and a worker's
own copy all change the stamp and keep the data. Then a fingerprint decides, once for each new stamp.
"""

from __future__ import annotations

import bisect
import contextlib
import errno
import hashlib
import itertools
import os
import platform
import stat
import sys
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import IO, NamedTuple, Protocol, TypeAlias, TypeVar

from ndtensor.serialization._errors import LoadError, changed

T = TypeVar("T")
Listing: TypeAlias = dict[str, os.stat_result]

HASHED_WHOLE = 16 << 20
_SAMPLE, _SAMPLES = 16 << 10, 64
_CLOCK_TICK = 0.02
_ATTEMPTS = 5
_MOST_REMEMBERED = 1 << 14


class Origin(Hashable, Protocol):
    """A file or a folder as it was when it was loaded. It pickles."""

    def open(self) -> IO[bytes]:
        """The file that is there now."""

    def guard(self, read: Callable[[], T], names: Sequence[str] = (), /) -> T:
        """What ``read`` gives, unless the data has changed. In a folder, it looks only at the files in ``names``."""


def listing(path: str) -> Listing:
    """The status of a path, under the name ``""``, and of all that is in it. What vanishes meanwhile is left out."""
    names = [""]
    for folder, folders, files in os.walk(path):
        inner = "" if folder == path else os.path.relpath(folder, path).replace(os.sep, "/") + "/"
        names += [inner + name for name in (*folders, *files)]
    found = {}
    for name in sorted(names):
        with contextlib.suppress(OSError):
            found[name] = os.stat(_inside(path, name))
    return found


def spellings(path: str) -> tuple[str, ...]:
    """The real path, and then the path as it was given. A worker may have other links and another working folder."""
    return tuple(dict.fromkeys([os.path.realpath(path), os.path.abspath(path), path]))


def files_in(found: Listing) -> Listing:
    return {name: status for name, status in found.items() if stat.S_ISREG(status.st_mode)}


def version_of(status: os.stat_result) -> tuple[int, ...]:
    """What changes when a file is replaced or written to, but not when it is linked or given away."""
    return status.st_ino, status.st_size, status.st_mtime_ns


def _inside(path: str, name: str) -> str:
    return os.path.join(path, name) if name else path


def _changed_at(status: os.stat_result) -> int:
    """On Windows, ``st_ctime`` is when the file was created."""
    return status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns


class _Stamp(NamedTuple):
    """In a folder, a file that is written or removed later is newer than ``newest``, or makes its own folder newer."""

    own: tuple[int, ...]
    newest: int

    @classmethod
    def of(cls, found: Listing) -> _Stamp:
        newest = max(map(_changed_at, found.values()))
        # File times move in ticks, so a write in the same tick as the last one would go unseen.
        if 0 < (left := _CLOCK_TICK - (time.time_ns() - newest) / 1e9) <= 2 * _CLOCK_TICK:
            time.sleep(left)
        return cls((*version_of(found[""]), found[""].st_ctime_ns), newest)

    def holds(self, path: str, names: Sequence[str]) -> bool:
        steps = {step for name in names for step in itertools.accumulate(name.split("/"), os.path.join)}
        for step in steps:
            with contextlib.suppress(OSError):
                if _changed_at(os.stat(os.path.join(path, step))) > self.newest:
                    return False
        try:
            status = os.stat(path)
        except OSError:
            return False
        return (*version_of(status), status.st_ctime_ns) == self.own


def _digest(values: Iterable[object]) -> bytes:
    return hashlib.sha256(repr(list(values)).encode()).digest()


def _content_digest(path: str, files: Listing, samples: int | None) -> bytes:
    """Of the names, the sizes, and all bytes or evenly spread samples that include the first and the last."""
    names, sizes = list(files), [status.st_size for status in files.values()]
    found, ends = hashlib.sha256(_digest(zip(names, sizes))), list(itertools.accumulate(sizes))
    runs = [(at, 0, size) for at, size in enumerate(sizes)]
    if samples is not None:
        runs = []
        for position in ((sum(sizes) - 1) * n // (samples - 1) for n in range(samples) if any(sizes)):
            at = bisect.bisect(ends, position)
            runs.append((at, max(min(position - ends[at], -_SAMPLE) + sizes[at], 0), _SAMPLE))
    for at, start, size in runs:
        with open(_inside(path, names[at]), "rb") as file:
            file.seek(start)
            for done in range(0, size, 1 << 18):
                found.update(file.read(min(size - done, 1 << 18)))
    return found.digest()


class _Fingerprint(NamedTuple):
    content: bytes
    samples: int | None  # None if all of the content counts
    mtimes: bytes
    inodes: bytes  # with their links, permissions and owners
    ctime: int
    disk: tuple[str, int]
    taken: int

    @classmethod
    def of(cls, path: str, found: Listing, samples: int | None) -> _Fingerprint:
        statuses = (files := files_in(found)).values()
        return cls(
            _content_digest(path, files, samples),
            samples,
            _digest(each.st_mtime_ns for each in statuses),
            _digest((each.st_ino, each.st_nlink, each.st_mode, each.st_uid, each.st_gid) for each in statuses),
            max(map(_changed_at, statuses), default=0),
            (platform.node(), found[""].st_dev),
            time.time_ns(),
        )

    def admits(self, later: _Fingerprint) -> bool:
        """Samples miss a small edit, so with them the times must rule one out as well."""
        if later.content != self.content or self.samples is None:
            return later.content == self.content
        was_elsewhere = later.disk != self.disk and later.ctime < self.taken
        if later.mtimes != self.mtimes:  # with the same inodes it is a mount, whose server's clock may be behind
            return was_elsewhere and later.inodes != self.inodes
        # If nothing else accounts for a new ctime, it may be a write whose mtime was put back.
        return was_elsewhere or later.inodes != self.inodes or later.ctime == self.ctime


# What this process last saw. The next change is judged from there, so that one link does not excuse later writes.
_confirmed: dict[LocalOrigin, tuple[_Stamp, _Fingerprint | None]] = {}


class LocalOrigin(NamedTuple):
    paths: tuple[str, ...]
    stamp: _Stamp
    fingerprint: _Fingerprint | None

    @classmethod
    def of(cls, paths: tuple[str, ...], found: Listing, total: int | None) -> LocalOrigin:
        """``total`` is the size of all that is being loaded. Without it nothing is read, and only the stamp counts."""
        stamp = _Stamp.of(found)
        if total is None:
            return cls(paths, stamp, None)
        size = sum(status.st_size for status in files_in(found).values())
        samples = None if total <= HASHED_WHOLE or size <= 4 * _SAMPLE else max(_SAMPLES * size // total, 4)
        return cls(paths, stamp, _Fingerprint.of(paths[0], found, samples))

    @property
    def path(self) -> str:
        """Where the data is on this machine."""
        return next(filter(os.path.exists, self.paths), self.paths[0])

    def open(self) -> IO[bytes]:
        return open(self.path, "rb", buffering=0)

    def guard(self, read: Callable[[], T], names: Sequence[str] = (), /) -> T:
        stamp, fingerprint = _confirmed.get(self, (self.stamp, self.fingerprint))
        for _ in range(_ATTEMPTS):
            if stamp.holds(self.path, names):
                try:
                    out = read()
                except Exception:
                    if stamp.holds(self.path, names):
                        raise
                else:
                    if stamp.holds(self.path, names):
                        return out
            if len(_confirmed) >= _MOST_REMEMBERED:
                _confirmed.clear()
            stamp, fingerprint = _confirmed[self] = self._confirm(fingerprint)
        raise changed(self.path)

    def _confirm(self, before: _Fingerprint | None) -> tuple[_Stamp, _Fingerprint]:
        """The present stamp and fingerprint, if the data is the same."""
        found = listing(self.path)
        if "" not in found:
            raise changed(self.path, "A cluster's workers need it under the same path")
        if before is None:
            raise changed(self.path)
        stamp = _Stamp.of(found)
        try:
            now = _Fingerprint.of(self.path, found, before.samples)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR):
                raise changed(self.path) from None
            raise
        if not before.admits(now):
            raise self._refusal(now.content == before.content)
        return stamp, now._replace(taken=before.taken)

    def _refusal(self, samples_agree: bool) -> LoadError:
        advice = "It is too large to compare whole, so its times count: copy it before the load, or with `cp -p`"
        return changed(self.path, advice if samples_agree else "")
