"""HDF5, through h5py. Dicts are groups."""

from __future__ import annotations

import functools
import io
import math
import shutil
import tempfile
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.convert import from_host
from ndtensor._core.devices import Place, cpu
from ndtensor._core.dtypes import DType
from ndtensor._core.tensor import Tensor
from ndtensor.serialization._api import Request
from ndtensor.serialization._errors import LoadError, extra, parsing, printable, truncated
from ndtensor.serialization._pieces import boxes
from ndtensor.serialization._source import Box, Extent, Host, Layout, Origin, RawArray, Source, lazy_tensor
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


def _fill(group: Any, contents: dict[str, Any]) -> None:
    for name, value in contents.items():
        if isinstance(value, dict):
            _fill(group.create_group(name, track_order=True), value)
        elif isinstance(value, Tensor):
            x, attributes = as_stored(value)
            dataset = group.create_dataset(name, x.shape, x.dtype)
            dataset.attrs.update(attributes)
            for box, host in boxes(x):
                dataset[box] = host
                del host
        elif isinstance(value, np.ndarray):
            text = np.array([str(each) for each in value.flat], object).reshape(value.shape)
            group.create_dataset(name, data=text, dtype=extra("h5py", "hdf5").string_dtype())
        else:
            group[name] = value


def prepare(obj: Any) -> Callable[[IO[bytes]], None]:
    h5py, flat = extra("h5py", "hdf5"), Flattened(obj, Style("HDF5", has_scalars=True, holds_array=is_text))

    def write_directly(file: IO[bytes]) -> None:
        try:
            with h5py.File(file, "w", track_order=True) as root:
                root.attrs[OUTLINE] = flat.outline
                _fill(root, flat.contents)
        except SystemError as error:  # h5py goes on writing after a failure, and Python may object to that first
            if isinstance(error.__cause__, OSError):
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


def _read_box(dataset: Any, dtype: DType, box: Box) -> Host:
    out = np.empty([part.stop - part.start for part in box], dtype)
    if out.size:
        try:
            with parsing(what := f"the dataset '{printable(str(dataset.name))}'"):
                dataset.read_direct(out, box or None)
        except LoadError:
            settings, is_known = dataset.id.get_create_plist(), extra("h5py", "hdf5").h5z.filter_avail
            for code in (settings.get_filter(at)[0] for at in range(settings.get_nfilters())):
                if not is_known(code):
                    raise LoadError(f"{what} needs the HDF5 filter {code}; `import hdf5plugin` adds most") from None
            raise
    return out


def _read_later(origin: Origin, name: str, dtype: DType, box: Box) -> Host:
    with origin.reopened() as file, extra("h5py", "hdf5").File(file, "r") as root:
        return _read_box(root[name], dtype, box)


class _Dataset(NamedTuple):
    """One that is not a plain run of bytes."""

    source: Source
    dataset: Any
    dtype: DType
    is_own: bool  # whether all its data is in this file

    def on(self, place: Place, /) -> Tensor:
        dataset, source = self.dataset, self.source
        source.budget.allow(math.prod(dataset.chunks or (0,)) * self.dtype.itemsize)
        if place.backend.lazy and source.path and not source.start and self.is_own:
            read = functools.partial(_read_later, source.origin, dataset.name, self.dtype)
            return lazy_tensor(place, read, dataset.shape, self.dtype, dataset.chunks)
        source.budget.spend(math.prod(dataset.shape) * self.dtype.itemsize)
        return from_host(_read_box(dataset, self.dtype, tuple(slice(0, n) for n in dataset.shape)), place)

    def now(self) -> Tensor:
        return self.on(cpu())


class _Reader:
    def __init__(self, source: Source, trusted: bool, root: Any) -> None:
        self._source, self._trusted, self._root = source, trusted, root
        self._h5py = extra("h5py", "hdf5")
        self._seen: dict[Any, Any] = {}
        self.attributes: list[str] = list(root.attrs)

    def _outside(self, name: str) -> None:
        if not self._trusted or self._source.path is None:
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
            if link not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
                self._outside(name)
            member = group.get(name) if link == h5py.h5l.TYPE_SOFT else group[name]  # a soft link may dangle
            if isinstance(member, h5py.Group | h5py.Dataset):
                if member.id not in self._seen:
                    self.attributes += member.attrs
                    is_group = isinstance(member, h5py.Group)
                    self._seen[member.id] = self.group(member, depth + 1) if is_group else self._dataset(member)
                contents[name] = self._seen[member.id]
            else:
                del contents[name]
        return contents

    def _dataset(self, dataset: Any) -> Any:
        source, stored = self._source, dataset.dtype
        is_own = not (dataset.is_virtual or dataset.external) and dataset.id.fileno == self._root.id.fileno
        if not is_own:
            self._outside(dataset.name)
        if dataset.shape is None:
            return None
        if not is_tensor_dtype(stored):
            source.budget.spend(dataset.size * max(stored.itemsize, 64 * stored.hasobject))
            has_strings = self._h5py.check_string_dtype(stored) is not None
            return (dataset.asstr("utf-8", "surrogateescape") if has_strings else dataset)[()]
        true_dtype = dataset.attrs.get(TRUE_DTYPE) if stored.name == "uint16" else None
        dtype, size = dtypes.as_dtype(stored.name, "load"), dataset.size * stored.itemsize
        if is_own and not (source.start or self._root.userblock_size) and dataset.id.get_storage_size() == size:
            start = dataset.id.get_offset()
            if start is not None and dataset.id.get_type() == self._h5py.h5t.py_create(stored, logical=True):
                source.check(start, size)
                layout = Layout(Extent(dataset.name, start, size), dtype, dataset.shape, not stored.isnative)
                return Leaf(RawArray(source, layout), true_dtype=true_dtype)
        return Leaf(_Dataset(source, dataset, dtype, is_own), true_dtype=true_dtype)


def load(source: Source, request: Request) -> Any:
    h5py = extra("h5py", "hdf5")
    file: Any = io.BytesIO(source.read(source.start, source.end - source.start)) if source.start else source.file
    if request.trusted and source.path:
        file = source.path  # links to other files are relative to it
    try:
        with parsing("its HDF5 structure"):
            root = h5py.File(file, "r")
    except LoadError as error:
        raise (truncated("it is shorter than its header says") if "truncated" in str(error) else error) from None
    with root:
        with parsing("its HDF5 structure"):
            reader = _Reader(source, request.trusted, root)
            contents, outline = reader.group(root, 0), root.attrs.get(OUTLINE)
        request.skipped(reader.attributes)
        return assemble(contents, outline, request.locator, grouped=True)
