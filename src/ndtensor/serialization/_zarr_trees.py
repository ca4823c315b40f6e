"""Where the files of a Zarr store lie: in a folder, in a zip archive, or at a URL.

A node's ``path`` is empty for the root, and otherwise ends in a slash.
"""

from __future__ import annotations

import abc
import bisect
import contextlib
import copy
import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from ndtensor.serialization._api import Request
from ndtensor.serialization._errors import LoadError, extra, parsing, printable, users_own
from ndtensor.serialization._origins import Listing, LocalOrigin, Origin, files_in, listing, spellings, version_of
from ndtensor.serialization._remote import Remote, RemoteOrigin
from ndtensor.serialization._source import Budget, Source
from ndtensor.serialization._zip import Archive

Opener: TypeAlias = Callable[[], AbstractContextManager[Any]]

MARKERS = ("zarr.json", ".zarray", ".zgroup")
_MOST_LISTED = 1000  # what an object store lists in one request


def is_store(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, name)) for name in MARKERS)


def root_in(archive: Archive) -> str | None:
    """The folder in a zip archive that is a store. An archiver may have included the store's own name."""
    folders = {name.removesuffix(last) for name in archive.entries if (last := name.rpartition("/")[2]) in MARKERS}
    root = min(folders, key=len, default=None)
    return root if root is not None and all(folder.startswith(root) for folder in folders) else None


def _fetching(fetch: Callable[[str, slice], bytes | None]) -> Any:
    from ndtensor.serialization._zarr_store import Fetching

    return Fetching(fetch)


def _under(names: list[str], path: str) -> list[str]:
    """The sorted names that start with a path, without it."""
    stop = bisect.bisect_left(names, path[:-1] + "0") if path else len(names)  # "0" follows "/"
    return [name[len(path) :] for name in names[bisect.bisect_left(names, path) : stop]]


def _folders(names: list[str]) -> list[str]:
    return sorted({name.partition("/")[0] for name in names if "/" in name})


class Tree(abc.ABC):
    budget: Budget

    @abc.abstractmethod
    def read(self, name: str) -> bytes | None:
        """A file, if it is there."""

    @abc.abstractmethod
    def children(self, path: str) -> list[str]:
        """The names that may be nodes of a group."""

    @abc.abstractmethod
    def files(self, path: str) -> list[str] | None:
        """The names of an array's files, if they can be listed."""

    @abc.abstractmethod
    def store(self, path: str) -> Any:
        """An array's files for zarr, while the load lasts."""

    @abc.abstractmethod
    def reopener(self, path: str, chunks: int) -> tuple[Origin, Opener] | None:
        """How any process can get at an array's files later."""

    def enter(self, path: str) -> None:  # noqa: B027
        """Raise if a node may not be read."""

    def has_changed(self) -> bool:
        """Whether what has been read may come from more than one version."""
        return False

    def document(self, name: str) -> Any:
        data = self.read(name)
        with parsing(f"'{printable(name)}'"):
            return None if data is None else json.loads(data)


def _local_store(folder: str) -> Any:
    return extra("zarr", "zarr").storage.LocalStore(folder, read_only=True)


def _open_folder(origin: LocalOrigin) -> AbstractContextManager[Any]:
    return contextlib.nullcontext(_local_store(origin.path))


class Folder(Tree):
    def __init__(self, path: str, request: Request) -> None:
        self._roots, self._request = spellings(path), request
        self._root = self._roots[0]
        self._found = listing(self._root)
        self._size = sum(status.st_size for status in files_in(self._found).values())
        self.budget = Budget(self._size, request.trusted)

    def _real(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._root, name))

    def read(self, name: str) -> bytes | None:
        if not os.path.isfile(self._real(name)):
            return None
        with open(self._real(name), "rb") as file:
            return file.read()

    def children(self, path: str) -> list[str]:
        return [name for name in sorted(os.listdir(self._real(path))) if is_store(self._real(path + name))]

    def enter(self, path: str) -> None:
        if os.path.islink(self._real(path)):
            self._request.opened(self._real(path))
            if not self._request.trusted:
                raise LoadError(f"'{printable(path[:-1])}' is a link; if you trust the store, pass weights_only=False")

    def files(self, path: str) -> list[str]:
        return [name for _, _, names in os.walk(self._real(path)) for name in names]

    def store(self, path: str) -> Any:
        return _local_store(self._real(path))

    def reopener(self, path: str, chunks: int) -> tuple[Origin, Opener]:
        folders = tuple(os.path.join(root, *path.split("/")[:-1]) for root in self._roots)
        origin = LocalOrigin.of(folders, listing(folders[0]), None if self._request.only_lists else self._size)
        return origin, functools.partial(_open_folder, origin)

    def has_changed(self) -> bool:
        def versions(found: Listing) -> dict[str, object]:
            return {name: version_of(status) for name, status in files_in(found).items()}

        return versions(listing(self._root)) != versions(self._found)


def _fetch_record(archive: Archive, folder: str, budget: Budget, key: str, part: slice) -> bytes | None:
    if folder + key not in archive.entries:
        return None
    extent = archive.extent(folder + key)
    start, stop, _ = part.indices(extent.size)
    if extent.packed is None and stop - start < extent.size:
        return archive.source.read(extent.start + start, max(stop - start, 0))
    budget.allow(extent.size)
    return archive.source.contents(extent)[part]


@functools.lru_cache(maxsize=4)
def _directory(origin: Origin) -> Archive:
    """Parsing it for each chunk would take longer than the chunk."""
    with origin.open() as file:
        return Archive(Source(file))


@contextlib.contextmanager
def _open_archive(origin: Origin, folder: str, budget: Budget) -> Iterator[Any]:
    archive = copy.copy(_directory(origin))
    with origin.open() as file:
        archive.source = Source(file)
        yield _fetching(functools.partial(_fetch_record, archive, folder, budget))


class Zipped(Tree):
    """zarr appends a record each time that it rewrites a file. The last one counts."""

    def __init__(self, archive: Archive, root: str) -> None:
        self._archive, self._root, self.budget = archive, root, archive.source.budget
        self._names = _under(sorted(archive.entries), root)

    def read(self, name: str) -> bytes | None:
        return _fetch_record(self._archive, self._root, self.budget, name, slice(None))

    def children(self, path: str) -> list[str]:
        return _folders(_under(self._names, path))

    def files(self, path: str) -> list[str]:
        return _under(self._names, path)

    def store(self, path: str) -> Any:
        return _fetching(functools.partial(_fetch_record, self._archive, self._root + path, self.budget))

    def reopener(self, path: str, chunks: int) -> tuple[Origin, Opener] | None:
        if (origin := self._archive.source.origin()) is None:
            return None
        return origin, functools.partial(_open_archive, origin, self._root + path, self.budget)


def _fetch_remote(folder: Remote, key: str, part: slice) -> bytes | None:
    try:
        data = folder.joined(key).read(part.start, part.stop)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    most = (part.stop or 0) - (part.start or 0)
    return data[part] if 0 < most < len(data) else data  # a server may ignore the range


def _open_remote(folder: Remote) -> AbstractContextManager[Any]:
    return contextlib.nullcontext(_fetching(functools.partial(_fetch_remote, folder)))


def marker_at(remote: Remote) -> Remote | None:
    """The file that makes a URL a store."""
    return next((each for each in map(remote.joined, MARKERS) if each.details().get("type") == "file"), None)


class AtUrl(Tree):
    """Nothing lists the whole store, which may have a billion chunks. Consolidated metadata spares the requests."""

    def __init__(self, root: Remote, marker: Remote, request: Request) -> None:
        self._root, self._origins = root, [marker.origin()]
        self.budget = Budget(0, request.trusted)
        self._known: Mapping[str, Any] = {}
        with parsing("its consolidated metadata"):
            if not marker.path.endswith("zarr.json"):
                self._known = (self.document(".zmetadata") or {}).get("metadata", {})
            elif inline := (top := self.document("zarr.json")).get("consolidated_metadata"):
                self._known = {f"{path}/zarr.json": each for path, each in inline["metadata"].items()}
                self._known["zarr.json"] = top
            self._names = sorted(self._known)

    def document(self, name: str) -> Any:
        return self._known.get(name) if self._known else super().document(name)

    def read(self, name: str) -> bytes | None:
        return _fetch_remote(self._root, name, slice(None))

    def children(self, path: str) -> list[str]:
        if self._known:
            return [name for name in _folders(_under(self._names, path)) if name not in ("", ".", "..")]
        folder = self._root.joined(path)
        try:
            with users_own():
                found = folder.system.ls(folder.path, detail=False)
        except FileNotFoundError:
            found = []
        if not found:  # not even the group's own file
            raise LoadError("the server does not list its arrays; name one, or add zarr.consolidate_metadata")
        names = {each.rstrip("/").rpartition("/")[2] for each in found}
        return sorted(name for name in names if not name.startswith(".") and name not in MARKERS)

    def files(self, path: str) -> list[str] | None:
        return list(self._root.joined(path).files()) or None

    def store(self, path: str) -> Any:
        folder = self._root.joined(path)
        self._origins.append(folder.origin(listed=True))
        self.budget.grow(sum(each.get("size") or 0 for each in folder.files().values()))
        return _fetching(functools.partial(_fetch_remote, folder))

    def reopener(self, path: str, chunks: int) -> tuple[Origin, Opener]:
        folder = self._root.joined(path)
        origin: RemoteOrigin | None = folder.origin(listed=True) if chunks <= _MOST_LISTED and folder.files() else None
        self._origins.append(origin := origin or (marker_at(folder) or folder).origin())
        return origin, functools.partial(_open_remote, folder)

    def has_changed(self) -> bool:
        return not all(origin.is_current() for origin in self._origins)
