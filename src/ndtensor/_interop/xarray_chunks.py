"""The chunk manager that xarray loads, by its entry point, for a tensor on a chunked device."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from xarray.namedarray.parallelcompat import ChunkManagerEntrypoint

from ndtensor._core.convert import asarray
from ndtensor._core.tensor import Tensor
from ndtensor._ops import chunking, creation


def _refuse_options(name: str, options: dict[str, Any]) -> None:
    if given := [key for key, value in options.items() if value is not None and value is not False]:
        raise TypeError(f"{name}: a tensor does not take {given[0]}=; choose a scheduler with dask.config.set")


def _full(shape: Any, fill_value: Any, dtype: Any, chunks: Any, **options: Any) -> Tensor:
    _refuse_options("full_like", options)
    return creation.full(shape, fill_value, dtype=dtype, device="dask").rechunk(chunks)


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
        from xarray.namedarray.daskmanager import DaskManager

        return DaskManager().normalize_chunks(*args, **options)

    def from_array(self, data: Any, chunks: Any, **options: Any) -> Tensor:
        _refuse_options("chunk", options)
        return asarray(data, device="dask").rechunk(chunks)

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

    def reduction(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError("xarray would reduce this tensor's chunks with NumPy; call load() first")

    def apply_gufunc(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError(
            "xarray would hand this tensor's chunks to NumPy; call load() first, or give apply_ufunc dask='allowed'"
        )
