"""The backend class: turns windows into grids for each kernel, and results back."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ndtensor.backend import Array, HostCall, Kernel, Key, Seed, Window, WindowBackend
from ndtensor.backend._kernels import KernelClass, class_of
from ndtensor.backend._tiling import Tiling
from ndtensor_dask import (
    _chunks,
    _compute,
    _convolution,
    _creation,
    _elementwise,
    _fft,
    _fused,
    _grid,
    _halos,
    _host_call,
    _linalg,
    _manipulation,
    _moments,
    _pooling,
    _random,
    _reductions,
    _sets,
    _sorting,
    _transfers,
    _views,
    _vjps,
)
from ndtensor_dask._blockwise import cast
from ndtensor_dask._indexing import AdvancedIndex
from ndtensor_dask._layout import broadcast, regrid
from ndtensor_dask._nodes import Block, BlockOp, DType
from ndtensor_dask._views import fresh, read

_BY_NAME: dict[str, Any] = {
    **_manipulation.BY_NAME,
    **_fft.BY_NAME,
    **_linalg.BY_NAME,
    **_reductions.BY_NAME,
    **_sets.BY_NAME,
    **_sorting.BY_NAME,
    "astype": cast,
}
_DLPACK_CPU = (1, 0)


def _as_grid(x: Any) -> Any:
    return read(x) if type(x) is Window else list(map(_as_grid, x)) if type(x) is list else x


def _on_windows(function: Kernel) -> Kernel:
    def kernel(*operands: Any, **options: Any) -> Any:
        result = function(*map(_as_grid, operands), **{name: _as_grid(x) for name, x in options.items()})
        return tuple(map(fresh, result)) if isinstance(result, tuple) else fresh(result)

    return kernel


def _summary(lengths: tuple[int, ...]) -> str:
    runs = [(length, len(list(group))) for length, group in itertools.groupby(lengths)]
    if len(runs) > 4:
        return f"{len(lengths)} of up to {max(lengths)}"
    return " + ".join(f"{count} x {length}" if count > 1 else str(length) for length, count in runs)


class DaskBackend(WindowBackend):
    """Lazy tensors in chunks.

    Only the members of ``ndtensor.backend.Backend`` are public.
    """

    lazy = True
    fusing_size = 1 << 16

    fused = staticmethod(_on_windows(_fused.fused))
    cofactors = staticmethod(_on_windows(_linalg.cofactors))
    convolution = staticmethod(_on_windows(_convolution.convolution))
    convolution_weight = staticmethod(_on_windows(_convolution.weight_gradient))
    cumulative_max = staticmethod(_on_windows(functools.partial(_reductions.running, "max")))
    cumulative_min = staticmethod(_on_windows(functools.partial(_reductions.running, "min")))
    cumulative_prod_vjp = staticmethod(_on_windows(_vjps.cumulative_prod_vjp))
    max_pool = staticmethod(_on_windows(functools.partial(_pooling.pool, "max_pool")))
    max_pool_indices = staticmethod(_on_windows(_pooling.max_pool_indices))
    mean = staticmethod(_on_windows(_moments.mean))
    order_statistics = staticmethod(_on_windows(_sorting.order_statistics))
    prod_vjp = staticmethod(_on_windows(_vjps.prod_vjp))
    scaled_norm = staticmethod(_on_windows(_moments.scaled_norm))
    scaled_variance = staticmethod(_on_windows(_moments.scaled_variance))
    sum_pool = staticmethod(_on_windows(functools.partial(_pooling.pool, "sum_pool")))
    unpool = staticmethod(_on_windows(_pooling.unpool))

    def kernel(self, name: str, dtype: DType) -> Kernel:
        if name in _BY_NAME:
            return _on_windows(_BY_NAME[name])
        if class_of(name) is KernelClass.ELEMENTWISE and name != "zero_unreached":  # its default is one `where`
            return _on_windows(functools.partial(_elementwise.run, name, dtype))
        return super().kernel(name, dtype)

    def owns(self, obj: object) -> bool:
        return isinstance(obj, getattr(sys.modules.get("dask.array"), "Array", ()))

    def wrap(self, obj: Any) -> tuple[Array, None]:
        return fresh(_transfers.from_dask(obj)), None

    def unwrap(self, array: Window) -> Any:
        return _transfers.to_dask(read(array))

    def _collection(self, array: Window) -> Any:
        return _transfers.collection(array)

    def from_host(self, host: Block, index: int | None) -> Window:
        return fresh(_grid.from_host(host))

    def borrow(self, read: Callable[[], Block], index: int | None) -> Window:
        return fresh(_grid.borrowed(read))

    def from_reader(
        self, read: Kernel, shape: _chunks.Ints, dtype: DType, grain: _chunks.Ints | None, index: int | None
    ) -> Window:
        if 0 in shape:
            return fresh(_grid.constant(0, shape, dtype))
        grid = _grid.generated(shape, dtype, BlockOp("load", read))
        if grain and grid.remake is not None:
            counts = tuple([-(-length // unit) for length, unit in zip(shape, grain)])
            grains = _chunks.automatic(counts, math.prod(grain) * dtype.itemsize)
            grid = grid.remake(tuple([_chunks.even(n, each[0] * unit) for n, each, unit in zip(shape, grains, grain)]))
        return fresh(grid)

    def to_host(self, array: Window) -> Block:
        return _compute.to_host([read(array)])[0]

    def to_host_all(self, arrays: Sequence[Window]) -> list[Block]:
        return _compute.to_host(list(map(read, arrays)))

    def dlpack_device(self, array: Window) -> tuple[int, int]:
        return _DLPACK_CPU

    def dlpack(self, array: Window, **options: Any) -> Any:
        if options["copy"] is not False:
            return self.to_host(array).__dlpack__(**options)
        try:
            shared = _views.share(array)
        except ValueError as error:
            raise BufferError(f"__dlpack__: copy=False needs the storage in one block, but {error}") from None
        return shared.__dlpack__(**options)

    def create(self, name: str, index: int | None, /, *args: Any, **options: Any) -> Window:
        return fresh(_creation.BY_NAME[name](*args, **options))

    def draw(self, name: str, index: int | None, key: Seed, size: int, dtype: DType, *parameters: Any) -> Window:
        return fresh(_random.draw(name, key, size, dtype, *map(_as_grid, parameters)))

    def host_call(self, index: int | None, /, *operands: Window, call: HostCall) -> Any:
        return _on_windows(_host_call.host_call)(*operands, call=call)

    def chunks(self, array: Window) -> _chunks.Solid:
        return _views.chunks(array)

    def rechunk(self, array: Window, chunks: Any) -> Window:
        grid = read(array)
        return fresh(regrid(grid, _chunks.parse(chunks, grid.shape, grid.solid_chunks(), grid.dtype.itemsize)))

    def persist(self, array: Window) -> Window:
        return fresh(_compute.persist(read(array)))

    def _map_tiles(
        self,
        function: Callable[..., Sequence[Block]],
        counts: tuple[int, ...],
        operands: Sequence[tuple[Window, Tiling]],
        results: Sequence[tuple[DType, Tiling]],
    ) -> list[Window]:
        return list(map(fresh, _halos.map_tiles(function, counts, [(read(x), own) for x, own in operands], results)))

    def copy(self, array: Window) -> Window:
        return fresh(read(array))

    def gather(self, array: Window, key: Key) -> Window:
        return fresh(AdvancedIndex(self, array, key).read())

    def _put(self, array: Window, key: Key, value: Array, accumulate: bool) -> None:
        grid = read(value) if type(value) is Window else _grid.constant(value, (), array.dtype)
        if Window in map(type, key):
            selection = AdvancedIndex(self, array, key)
            with array.buffer.lock:
                selection.write(grid, accumulate)
            return
        part = self.index(array, key)
        grid = broadcast(grid, part.shape)
        with array.buffer.lock:
            _views.update(part, "add", grid) if accumulate else _views.assign(part, grid)

    def write(self, array: Window, key: Key, value: Array) -> None:
        self._put(array, key, value, accumulate=False)

    def scatter_add(self, array: Window, key: Key, value: Array) -> None:
        self._put(array, key, value, accumulate=True)

    def update(self, name: str, array: Window, *operands: Array) -> None:
        others = list(map(_as_grid, operands))
        with array.buffer.lock:
            _views.update(array, name, *others)

    def format(self, array: Window, prefix: str) -> str:
        return f"shape={array.shape}, chunks=({', '.join(map(_summary, self.chunks(array)))})"

    def html(self, array: Window) -> str | None:
        from dask.array.svg import svg

        return str(svg(self.chunks(array))) if array.size and array.ndim else None
