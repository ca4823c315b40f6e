"""The chunk manager that xarray loads, by its entry point, for a tensor on a chunked device."""

from __future__ import annotations

import contextlib
import functools
from types import SimpleNamespace
from typing import Any

import numpy as np
from dask.array.optimization import fuse_slice
from xarray.namedarray.daskmanager import DaskManager
from xarray.namedarray.parallelcompat import ChunkManagerEntrypoint

from ndtensor._core import dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import asarray
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.tensor import Tensor
from ndtensor._ops import chunking, creation
from ndtensor._transforms.tiles import map_tiles
from ndtensor.backend._tiling import Tiling


def _refuse_options(name: str, options: dict[str, Any]) -> None:
    if given := [key for key, value in options.items() if value is not None and value is not False]:
        raise TypeError(f"{name}: a tensor does not take {given[0]}=; choose a scheduler with dask.config.set")


def _full(shape: Any, fill_value: Any, dtype: Any, chunks: Any, **options: Any) -> Tensor:
    _refuse_options("full_like", options)
    return creation.full(shape, fill_value, dtype=dtype, device="dask").rechunk(chunks)


def _fits(array: Any) -> bool:
    return bool(array.dtype.kind in "biufc" or array.dtype == dtypes.bfloat16)


def _unwrapped(name: str, x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)([_unwrapped(name, each) for each in x])
    if not isinstance(x, Tensor):
        return x
    if is_recorded(x):
        raise RuntimeError(
            f"xarray would hand the chunks of a tensor that requires grad to NumPy, in {name}, and lose its gradient; "
            "detach() it, give apply_ufunc dask='allowed', or use ndtensor.map_blocks"
        )
    return x.detach().unwrap()


def _wrapped(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_wrapped, x))
    return asarray(x) if _fits(x) else x


def _through_dask_array(name: str) -> Any:
    """A method that calls a NumPy function on the chunks."""

    def method(self: ChunkManager, *args: Any, **options: Any) -> Any:
        given = {key: _unwrapped(name, x) for key, x in options.items()}
        return _wrapped(getattr(DaskManager(), name)(*_unwrapped(name, args), **given))

    return method


def _write(target: Any, lock: Any, region: Any, tiling: Tiling, index: tuple[int, ...], x: Tensor) -> list[Tensor]:
    key = tuple([slice(part.start, part.stop) for part in tiling.box(index)])
    with lock:
        target[fuse_slice(region, key) if region else key] = to_host(x)
    return [x.new_ones((), dtype=dtypes.bool_)]


class ChunkManager(ChunkManagerEntrypoint[Any]):
    def __init__(self) -> None:
        self.array_cls = Tensor

    @property
    def array_api(self) -> Any:
        return SimpleNamespace(full=_full)

    def is_chunked_array(self, data: Any) -> bool:
        return isinstance(data, Tensor) and hasattr(data, "chunks")

    def chunks(self, data: Tensor) -> Any:
        return data.chunks

    def normalize_chunks(self, *args: Any, **options: Any) -> Any:
        return DaskManager().normalize_chunks(*args, **options)

    def get_auto_chunk_size(self) -> int:
        return DaskManager().get_auto_chunk_size()

    def from_array(self, data: Any, chunks: Any, **options: Any) -> Any:
        """A variable in a file stays there. One that no tensor can hold, such as dates, is loaded."""
        if isinstance(data, Tensor):
            _refuse_options("chunk", options)
            return asarray(data, device="dask").rechunk(chunks)
        return _wrapped(DaskManager().from_array(data, chunks, **options)) if _fits(data) else np.asarray(data)

    def rechunk(self, data: Tensor, chunks: Any, **options: Any) -> Tensor:
        _refuse_options("chunk", options)
        return data.rechunk(chunks)

    def compute(self, *data: Any, **options: Any) -> tuple[Any, ...]:
        _refuse_options("compute", options)
        done = iter(chunking.compute(*(x for x in data if isinstance(x, Tensor))))
        return tuple(next(done) if isinstance(x, Tensor) else x for x in data)

    def persist(self, *data: Any, **options: Any) -> tuple[Any, ...]:
        _refuse_options("persist", options)
        return tuple(x.persist() if isinstance(x, Tensor) else x for x in data)

    def store(  # type: ignore[override]
        self, sources: Any, targets: Any, *, lock: Any, compute: bool, flush: bool, regions: Any, **options: Any
    ) -> Any:
        """xarray flushes its files itself."""
        sources = [x.detach() for x in sources]
        if not compute or options:
            arrays = _unwrapped("store", sources)
            return DaskManager().store(arrays, targets, lock=lock, compute=compute, regions=regions, **options)
        written = []
        for x, target, region in zip(sources, targets, regions):
            tiling = Tiling.of(x.chunks)
            write = functools.partial(_write, target, lock or contextlib.nullcontext(), region, tiling)
            written += map_tiles(write, tuple(map(len, x.chunks)), [x], [tiling], [(dtypes.bool_, Tiling.whole(()))])
        chunking.compute(*written)
        return None

    apply_gufunc = _through_dask_array("apply_gufunc")
    blockwise = _through_dask_array("blockwise")
    map_blocks = _through_dask_array("map_blocks")
    reduction = _through_dask_array("reduction")
    scan = _through_dask_array("scan")
    shuffle = _through_dask_array("shuffle")

    def unify_chunks(self, *args: Any, **options: Any) -> Any:
        """The arguments are each tensor, followed by the names of its axes."""
        given = [x.detach() if isinstance(x, Tensor) else x for x in args]
        chunks, arrays = DaskManager().unify_chunks(*_unwrapped("unify_chunks", given), **options)
        return chunks, [x.rechunk(array.chunks) for x, array in zip(args[::2], arrays)]
