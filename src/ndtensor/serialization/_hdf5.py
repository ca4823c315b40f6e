"""HDF5 and netCDF4, through h5py. Dicts are groups.

Ctrl-C waits for each call of h5py, and for the release of its objects. One that came in a callback would be lost.
"""

from __future__ import annotations

import contextlib
import functools
import io
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.dtypes import DType
from ndtensor._core.interrupts import uninterrupted
from ndtensor._core.tensor import Tensor
from ndtensor.serialization._api import Request
from ndtensor.serialization._decoding import packing_of
from ndtensor.serialization._errors import LoadError, changed_during_load, extra, parsing, printable, truncated
from ndtensor.serialization._origins import Origin
from ndtensor.serialization._pieces import boxes
from ndtensor.serialization._source import Extent, Layout, RawArray, Source
from ndtensor.serialization._stand_ins import entry
from ndtensor.serialization._stored import Box, Host, Later, Stored
from ndtensor.serialization._trees import (
    MAX_DEPTH,
    OUTLINE,
    TRUE_DTYPE,
    Flattened,
    Leaf,
    Style,
    as_stored,
    assemble,
    is_tensor_dtype,
    is_text,
)

_FILTERS = {
    4: "szip", 307: "bzip2", 32001: "blosc", 32004: "lz4", 32008: "bitshuffle", 32013: "zfp", 32015: "zstd",
    32026: "blosc2",
}  # fmt: skip


@contextlib.contextmanager
def _holding() -> Iterator[list[Any]]:
    """A list for h5py's objects, the file first. The end of the block closes that, and lets go of them all."""
    held: list[Any] = []

    def release() -> None:
        try:
            if held:
                held[0].close()
        finally:
            held.clear()

    try:
        yield held
    finally:
        uninterrupted(release)


def _make(held: list[Any], create: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    uninterrupted(lambda: held.append(create(*arguments, **options)))
    return held[-1]


def _fill(held: list[Any], group: Any, contents: dict[str, Any]) -> None:
    for name, value in contents.items():
        if isinstance(value, dict):
            _fill(held, _make(held, group.create_group, name, track_order=True), value)
        elif isinstance(value, Tensor):
            x, attributes = as_stored(value)
            dataset = _make(held, group.create_dataset, name, x.shape, x.dtype)
            if attributes:
                uninterrupted(_annotate, dataset, attributes)
            for box, host in boxes(x):
                uninterrupted(dataset.__setitem__, box, host)
                del host
            uninterrupted(dataset.id.close)
        elif isinstance(value, np.ndarray):
            text = np.array([str(each) for each in value.flat], object).reshape(value.shape)
            _make(held, group.create_dataset, name, data=text, dtype=extra("h5py", "hdf5").string_dtype())
        else:
            uninterrupted(group.__setitem__, name, value)


def _annotate(node: Any, attributes: dict[str, str]) -> None:
    node.attrs.update(attributes)


def prepare(obj: Any) -> Callable[[IO[bytes]], None]:
    h5py, flat = extra("h5py", "hdf5"), Flattened(obj, Style("HDF5", has_scalars=True, holds_array=is_text))

    def write_directly(file: IO[bytes]) -> None:
        try:
            with _holding() as held:
                _make(held, h5py.File, file, "w", track_order=True)
                uninterrupted(_annotate, held[0], {OUTLINE: flat.outline})
                _fill(held, held[0], flat.contents)
        except SystemError as error:  # h5py goes on writing after a failure, and Python may object to that first
            if isinstance(error.__cause__, OSError | KeyboardInterrupt):
                raise error.__cause__ from None
            raise

    def write(file: IO[bytes]) -> None:
        if isinstance(file, io.BytesIO | io.BufferedRandom) and file.tell() == 0 and "a" not in _mode(file):
            write_directly(file)
            return
        with tempfile.TemporaryFile() as spool:  # HDF5 seeks, and reads what it has written
            write_directly(spool)
            spool.seek(0)
            shutil.copyfileobj(spool, file)
        file.seek(0, io.SEEK_END)

    return write


def _mode(file: IO[bytes]) -> str:
    return str(getattr(file, "mode", ""))


@contextlib.contextmanager
def _reading(dataset: Any) -> Iterator[None]:
    try:
        with parsing(what := f"the dataset '{printable(str(dataset.name))}'"):
            yield
    except LoadError:
        settings, is_known = dataset.id.get_create_plist(), extra("h5py", "hdf5").h5z.filter_avail
        for code, _, _, label in map(settings.get_filter, range(settings.get_nfilters())):
            if not is_known(code):
                name = _FILTERS.get(code) or printable(label.decode("latin1"), 40)
                known_as = f" ({name})" if name else ""
                raise LoadError(
                    f"{what} needs the HDF5 filter {code}{known_as}; `import hdf5plugin` adds most"
                ) from None
        raise


def _read_box(dataset: Any, dtype: DType, box: Box) -> Host:
    out = np.empty([part.stop - part.start for part in box], dtype)
    if out.size:
        with _reading(dataset):
            dataset.read_direct(out, box or None)
    return out


def _read_later(origin: Origin, name: str, dtype: DType, box: Box) -> Host:
    def read() -> Host:
        with origin.open() as file, extra("h5py", "hdf5").File(file, "r") as root:
            return _read_box(root[name], dtype, box)

    return origin.guard(lambda: uninterrupted(read))


class _Dataset(Stored):
    """One that is not a plain run of bytes. ``is_own`` is whether all its data is in this file."""

    def __init__(self, source: Source, dataset: Any, dtype: DType, is_own: bool) -> None:
        self._source, self._dataset, self._dtype, self._is_own = source, dataset, dtype, is_own
        self._name, self._shape, self._chunks = dataset.name, dataset.shape, dataset.chunks
        source.budget.allow(math.prod(self._chunks or (0,)) * dtype.itemsize)

    def host(self) -> Host:
        self._source.budget.spend(math.prod(self._shape) * self._dtype.itemsize)
        return uninterrupted(_read_box, self._dataset, self._dtype, tuple(slice(0, n) for n in self._shape))

    def later(self) -> Later | None:
        if not self._is_own or (origin := self._source.origin()) is None:
            return None
        read = functools.partial(_read_later, origin, self._name, self._dtype)
        return Later(read, self._shape, self._dtype, self._chunks)


_NO_DATA = object()


class _Reader:
    def __init__(self, source: Source, request: Request, root: Any) -> None:
        self._source, self._request, self._root = source, request, root
        self._h5py = extra("h5py", "hdf5")
        self._seen: dict[Any, Any] = {}
        self.attributes: list[str] = list(root.attrs)

    def _outside(self, name: str) -> None:
        if not self._request.trusted or self._source.path is None:
            raise LoadError(
                f"'{printable(str(name))}' refers to another file; if you trust it, load by path with "
                "weights_only=False"
            )

    def group(self, group: Any, depth: int) -> dict[str, Any]:
        if depth > MAX_DEPTH:
            raise LoadError(f"it is nested more than {MAX_DEPTH} deep, which is over the limit")
        h5py = self._h5py
        contents: dict[str, Any] = self._seen.setdefault(group.id, {})
        links = {name: group.id.links.get_info(name.encode() if type(name) is str else name).type for name in group}
        contents.update(dict.fromkeys(links))  # in the file's order, though soft links are followed last
        for name, link in sorted(links.items(), key=lambda item: item[1] == h5py.h5l.TYPE_SOFT):
            contents[name] = entry(self._request.stand_ins, self._member, group, name, link, depth)
            if contents[name] is _NO_DATA:
                del contents[name]
        return contents

    def _member(self, group: Any, name: str, link: int, depth: int) -> Any:
        h5py = self._h5py
        if link not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
            self._outside(name)
        if link == h5py.h5l.TYPE_EXTERNAL and group.get(name) is None:
            other = printable(str(group.get(name, getlink=True).filename))
            raise LoadError(f"'{printable(str(name))}' is a link into '{other}', which is missing or lacks it")
        member = group.get(name) if link == h5py.h5l.TYPE_SOFT else group[name]  # a soft link may dangle
        if not isinstance(member, h5py.Group | h5py.Dataset):
            return _NO_DATA
        if member.id not in self._seen:
            self.attributes += (names := list(member.attrs))
            is_group = isinstance(member, h5py.Group)
            self._seen[member.id] = self.group(member, depth + 1) if is_group else self._dataset(member, bool(names))
        return self._seen[member.id]

    def _report_files(self, dataset: Any) -> None:
        names = [each.file_name for each in dataset.virtual_sources()] if dataset.is_virtual else []
        self._request.opened(holder := dataset.file.filename)
        for name in {*names, *(name for name, _, _ in dataset.external or ())} - {"."}:
            self._request.opened(name)
            self._request.opened(os.path.join(os.path.dirname(holder), name))

    def _values(self, dataset: Any) -> Any:
        self._source.budget.spend(dataset.size * max(dataset.dtype.itemsize, 64 * dataset.dtype.hasobject))
        has_strings = self._h5py.check_string_dtype(dataset.dtype) is not None
        with _reading(dataset):
            return (dataset.asstr("utf-8", "surrogateescape") if has_strings else dataset)[()]

    def _dataset(self, dataset: Any, has_attributes: bool) -> Any:
        try:
            source, stored = self._source, dataset.dtype
        except (TypeError, ValueError) as error:
            what = f"the dataset '{printable(str(dataset.name))}'"
            raise LoadError(f"{what} has an HDF5 type that h5py does not read ({printable(str(error))})") from None
        is_own = not (dataset.is_virtual or dataset.external) and dataset.id.fileno == self._root.id.fileno
        if not is_own:
            self._outside(dataset.name)
            self._report_files(dataset)
        if dataset.shape is None:
            return None
        if not is_tensor_dtype(stored):
            return entry(self._request.stand_ins, self._values, dataset, is_tensor=False)
        true_dtype = dataset.attrs.get(TRUE_DTYPE) if stored.name == "uint16" else None
        dtype, size = dtypes.as_dtype(stored.name, "load"), dataset.size * stored.itemsize
        packing = packing_of(str(dataset.name).removeprefix("/"), dataset.attrs, dtype) if has_attributes else None
        if is_own and not (source.start or self._root.userblock_size) and dataset.id.get_storage_size() == size:
            start = dataset.id.get_offset()
            if start is not None and dataset.id.get_type() == self._h5py.h5t.py_create(stored, logical=True):
                source.check(start, size)
                layout = Layout(Extent(dataset.name, start, size), dtype, dataset.shape, not stored.isnative)
                return Leaf(RawArray(source, layout), true_dtype=true_dtype, packing=packing)
        return Leaf(_Dataset(source, dataset, dtype, is_own), true_dtype=true_dtype, packing=packing)


def _survey(source: Source, request: Request, root: Any) -> tuple[dict[str, Any], Any]:
    """The contents and the outline."""
    reader = _Reader(source, request, root)
    contents = reader.group(root, 0)
    request.skipped(reader.attributes)
    return contents, root.attrs.get(OUTLINE)


def load(source: Source, request: Request) -> Any:
    h5py = extra("h5py", "hdf5")
    file: Any = io.BytesIO(source.read(source.start, source.end - source.start)) if source.start else source.file
    if request.trusted and source.path:
        file = source.path  # links to other files are relative to it
    with _holding() as held:
        try:
            with parsing("its HDF5 structure"):
                _make(held, h5py.File, file, "r")
        except LoadError as error:
            raise (truncated("it is shorter than its header says") if "truncated" in str(error) else error) from None
        if isinstance(file, str) and not source.is_at_its_path():
            raise changed_during_load()
        with parsing("its HDF5 structure"):
            _make(held, _survey, source, request, held[0])
        return assemble(held[1][0], held[1][1], request, grouped=True)
