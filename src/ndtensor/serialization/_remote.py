"""Files and folders at URLs, through fsspec."""

from __future__ import annotations

import hashlib
import io
import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, NamedTuple, TypeVar

from ndtensor.serialization._errors import changed, users_own

T = TypeVar("T")

_URL = re.compile(r"[a-zA-Z][\w+.-]+(://|::.*://)")
_VERSION_FIELDS = ("ETag", "etag", "generation", "Last-Modified", "LastModified", "last_modified", "mtime", "created")
_BUFFER = 1 << 16


def _version(details: Mapping[str, Any]) -> tuple[Any, ...]:
    """Each file system has its own name for what tells versions apart. Other fields vary from request to request."""
    return details.get("size"), next((str(details[name]) for name in _VERSION_FIELDS if details.get(name)), None)


class Remote(NamedTuple):
    """A path in one of fsspec's file systems."""

    system: Any
    path: str

    def joined(self, name: str) -> Remote:
        return Remote(self.system, f"{self.path.rstrip('/')}/{name}") if name else self

    def beside(self, name: str) -> Remote:
        return Remote(self.system, posixpath.join(posixpath.dirname(self.path), name))

    def details(self) -> dict[str, Any]:
        """Empty if nothing is there."""
        self.system.invalidate_cache(self.path)
        try:
            with users_own():
                return dict(self.system.info(self.path))
        except (FileNotFoundError, NotADirectoryError):
            return {}

    def files(self) -> dict[str, Any]:
        """The details of each file under a folder. Empty if the server does not list them."""
        self.system.invalidate_cache(self.path)
        with users_own():
            return dict(self.system.find(self.path, detail=True))

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        with users_own():  # a failure of the network says nothing about the file
            return bytes(self.system.cat_file(self.path, start=start, end=stop))

    def open(self) -> IO[bytes]:
        with users_own():
            return io.BufferedReader(_Ranges(self, self.system.info(self.path).get("size")), _BUFFER)

    def version(self, listed: bool = False) -> str:
        found = {name: _version(each) for name, each in self.files().items()} if listed else {}
        return hashlib.sha256(repr(sorted(found.items()) or _version(self.details())).encode()).hexdigest()

    def origin(self, listed: bool = False) -> RemoteOrigin:
        return RemoteOrigin(self, listed, self.version(listed))


class _Ranges(io.RawIOBase):
    """A file with a position of its own, which fetches only what is asked for. fsspec's own may share or read ahead."""

    def __init__(self, remote: Remote, size: int | None) -> None:
        self._remote, self._position = remote, 0
        self._whole = None if size else remote.read()
        self._size = size or len(self._whole or b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, out: Any, /) -> int:
        start, stop = self._position, min(self._position + len(out), self._size)
        if stop <= start:
            return 0
        if self._whole is None and len(data := self._remote.read(start, stop)) > stop - start:
            self._whole = data  # the server ignores ranges
        if self._whole is not None:
            data = self._whole[start:stop]
        out[: len(data)] = data
        self._position += len(data)
        return len(data)


class RemoteOrigin(NamedTuple):
    remote: Remote
    listed: bool
    version: str

    def open(self) -> IO[bytes]:
        return self.remote.open()

    def is_current(self) -> bool:
        return self.remote.version(self.listed) == self.version

    def guard(self, read: Callable[[], T], names: Sequence[str] = (), /) -> T:
        try:
            out = read()
        except Exception:
            if self.is_current():
                raise
        else:
            if self.is_current():
                return out
        raise changed(self.remote.path)


def is_url(name: str) -> bool:
    return _URL.match(name) is not None and not os.path.lexists(name)


def resolve(name: str, options: Mapping[str, Any] | None = None) -> str | Remote:
    """A path of this machine, if the name is one or is a ``file://`` URL."""
    if not is_url(name):
        if options:
            raise ValueError(f"load: storage_options apply only to a URL, and {name!r} is none")
        return name
    import fsspec
    from fsspec.implementations.local import LocalFileSystem

    system, path = fsspec.core.url_to_fs(name, **options or {})
    return str(path) if isinstance(system, LocalFileSystem) else Remote(system, path)
