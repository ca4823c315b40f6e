"""The backend class: picks the kernel for each name and dtype."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import asarray, ndarray

from ndtensor.backend import SEGMENT, Array, Backend, Formula, Kernel, Seed, draw_on_host
from ndtensor_numpy import (
    _buffers,
    _convolution,
    _creation,
    _elementwise,
    _fused,
    _memory,
    _moments,
    _normal,
    _pool,
    _pooling,
    _prod,
    _products,
    _rearranging,
    _reductions,
    _rows,
    _shortcuts,
    _softmax,
    _special_functions,
    _tiles,
)
from ndtensor_numpy._half import is_half, through_float32
from ndtensor_numpy._tiles import LARGE

# These never round, or leave that to another kernel, so half types need no detour through float32.
_MOVERS = frozenset(
    {"astype", "broadcast_to", "concat", "copy", "gather", "index", "permute_dims", "repeat", "roll", "stack"}
    | {"linalg_trace", "tile", "view", "where", "zero_unreached"}
)


def _as_arrays(function: Kernel) -> Kernel:
    """NumPy hands back scalars in place of 0-d arrays."""

    def kernel(*operands: Array, **options: Any) -> Array:
        result = function(*operands, **options)
        return tuple(map(asarray, result)) if isinstance(result, tuple) else asarray(result)

    return kernel


def _fourier(name: str) -> Kernel:
    along_one, along_many = getattr(np.fft, name[:-1]), getattr(np.fft, name)

    def kernel(x: Array, s: Sequence[int], axes: Sequence[int], norm: str) -> Array:
        if not x.shape[last := axes[-1]]:  # NumPy's irfft would pad this with whatever is in memory
            x = np.zeros((*x.shape[:last], 1, *x.shape[last + 1 :]), x.dtype)
        return along_one(x, s[0], axes[0], norm) if len(axes) == 1 else along_many(x, s, axes, norm)

    return kernel


def _unique(**wanted: bool) -> Kernel:
    return functools.partial(np.unique, equal_nan=False, **wanted)


class NumPyBackend(Backend):
    """Tensors in host memory."""

    fusing_size = 1 << 19  # below this, the intermediate values stay in the cache anyway

    @property
    def namespace(self) -> Any:
        import array_api_compat.numpy  # slow to import, and the common kernels do without it

        return array_api_compat.numpy

    def kernel(self, name: str, dtype: np.dtype[Any]) -> Kernel:
        if name.startswith("special."):
            return _special_functions.kernel(name, dtype)
        if elementwise := _elementwise.find(name, dtype):
            return _elementwise.kernel(name, *elementwise, dtype)
        if is_half(dtype) and name not in _MOVERS:
            return through_float32(self.kernel(name, np.dtype(np.float32)), dtype)
        if name.startswith("fft."):
            return _fourier(name.removeprefix("fft."))
        if name in _reductions.UFUNCS:
            return _reductions.kernel(name, dtype)
        found = super().kernel(name, dtype)
        return found if hasattr(self, name) else _as_arrays(found)

    def owns(self, obj: object) -> bool:
        return isinstance(obj, ndarray)

    def direct_size(self, dtype: np.dtype[Any]) -> int:
        return 0 if is_half(dtype) else LARGE

    def wrap(self, obj: Any) -> tuple[Array, None]:
        return asarray(obj), None

    def from_host(self, host: Array, index: int | None) -> Array:
        return host

    def to_host(self, array: Array) -> Any:
        return array

    address = staticmethod(_memory.address)
    broadcast_to = staticmethod(_memory.broadcast_to)
    central_sums = staticmethod(_moments.central_sums)
    concat = staticmethod(_rearranging.concat)
    convolution = staticmethod(_convolution.convolution)
    convolution_weight = staticmethod(_convolution.weight_gradient)
    copy = staticmethod(_rearranging.copy)
    create = staticmethod(_creation.create)
    cross_entropy_terms = staticmethod(_softmax.cross_entropy_terms)
    cumulative_prod = staticmethod(_prod.cumulative_prod)
    cumulative_sum = staticmethod(_reductions.cumulative_sum)
    exponentials = staticmethod(_softmax.exponentials)
    extent = staticmethod(_memory.extent)
    gather = staticmethod(_rearranging.gather)
    in_parts = staticmethod(_tiles.in_parts)
    index: Any = staticmethod(operator.getitem)
    matmul = staticmethod(_products.matmul)
    max_pool = staticmethod(_pooling.max_pool)
    max_pool_indices = staticmethod(_pooling.max_pool_indices)
    mean = staticmethod(_moments.mean)
    nonzero = staticmethod(_rearranging.nonzero)
    normal_cdf = staticmethod(_normal.normal_cdf)
    offset = staticmethod(_memory.offset)
    read_only = staticmethod(_memory.read_only)
    repeat = staticmethod(_rearranging.repeat)
    roll = staticmethod(_rearranging.roll)
    row_sums = staticmethod(_rows.row_sums)
    scaled_norm = staticmethod(_moments.scaled_norm)
    scaled_prod = staticmethod(_prod.scaled_prod)
    scaled_variance = staticmethod(_moments.scaled_variance)
    scatter_add = staticmethod(_memory.scatter_add)
    softmax_vjp = staticmethod(_softmax.softmax_vjp)
    stack = staticmethod(_rearranging.stack)
    strided = staticmethod(_memory.strided)
    strides: Any = staticmethod(operator.attrgetter("strides"))
    sum_pool = staticmethod(_pooling.sum_pool)
    tile = staticmethod(_rearranging.tile)
    unique_all = staticmethod(_unique(return_index=True, return_inverse=True, return_counts=True))
    unique_counts = staticmethod(_unique(return_counts=True))
    unique_inverse = staticmethod(_unique(return_inverse=True))
    unique_values = staticmethod(_unique())
    unpool = staticmethod(_pooling.unpool)
    view = staticmethod(_memory.view)
    where = staticmethod(_elementwise.where)
    write = staticmethod(_memory.write)

    def is_writable(self, array: Array) -> bool:
        writable: bool = array.flags.writeable
        return writable

    def permute_dims(self, array: Array, axes: tuple[int, ...]) -> Array:
        return array.transpose(axes)

    def astype(self, array: Array, dtype: np.dtype[Any]) -> Array:
        return _tiles.copy(array, dtype)

    def clip(self, array: Array, low: float, high: float) -> Array:
        if array.size < LARGE:
            return asarray(array.clip(low, high))
        return _tiles.apply(ndarray.clip, array.dtype, array, low, high)

    def count_nonzero(self, array: Array) -> Array:
        return asarray(np.count_nonzero(array), np.int64)

    def argmax(self, array: Array, axis: int | None, keepdims: bool) -> Array:
        return asarray(array.argmax(axis, keepdims=keepdims))

    def argmin(self, array: Array, axis: int | None, keepdims: bool) -> Array:
        return asarray(array.argmin(axis, keepdims=keepdims))

    def linalg_eig(self, array: Array) -> tuple[Array, ...]:
        dtype = np.promote_types(array.dtype, np.complex64)  # NumPy's are real when they happen to be
        return tuple(part.astype(dtype) for part in np.linalg.eig(array))

    def linalg_eigvals(self, array: Array) -> Array:
        return np.linalg.eigvals(array).astype(np.promote_types(array.dtype, np.complex64))

    def linalg_trace(self, array: Array, offset: int) -> Array:
        line = array.diagonal(offset and min(max(offset, -array.shape[-2]), array.shape[-1]), -2, -1)
        return self._cached_kernel("sum", array.dtype)(line, axis=(line.ndim - 1,), keepdims=False)

    def update(self, name: str, array: Array, *operands: Array) -> None:
        if array.size < _memory.DIRECT:
            array[...] = self._cached_kernel(name, array.dtype)(array, *operands)
        elif not _memory.update_directly(self._cached_step(name, array.dtype), array, operands):
            _memory.assign(array, self._cached_kernel(name, array.dtype)(array, *operands))

    @functools.cache  # noqa: B019 (a backend lives as long as the process)
    def _cached_kernel(self, name: str, dtype: np.dtype[Any]) -> Kernel:
        return self.kernel(name, dtype)

    def fused(self, formula: Formula, *inputs: Any) -> Sequence[Array]:
        if not any(type(x) is ndarray and x.ndim for x in inputs):  # a chunk of a lazy tensor may be that small
            return super().fused(formula, *inputs)
        return _fused.run(self._cached_step, formula, *inputs)

    @functools.cache  # noqa: B019
    def _cached_step(self, name: str, dtype: np.dtype[Any]) -> Kernel:
        if name in ("astype", "where"):
            return _shortcuts.where if name == "where" else _elementwise.copy_to
        if found := _elementwise.find(name, dtype):
            return found[0]
        kernel = self.kernel(name, dtype)
        return lambda *operands, out: _elementwise.copy_to(kernel(*operands), out)

    def vecdot(self, x1: Array, x2: Array) -> Array:
        return asarray(np.vecdot(x1, x2))

    def zero_unreached(self, gradient: Array, reached: Array) -> Array:
        if np.count_nonzero(np.isfinite(gradient)) == gradient.size:
            return gradient
        return _elementwise.where(reached, gradient, 0.0)

    def matmul_reached(self, gradient: Array, other: Array, reached: Array) -> Array:
        product = self.matmul(gradient, other)
        finite = np.isfinite(min(product, other, key=np.size))  # a flaw in `other` would show in the product
        return product if finite.all() else super().matmul_reached(gradient, other, reached)

    def draw(self, name: str, index: int | None, key: Seed, size: int, dtype: np.dtype[Any], *parameters: Any) -> Array:
        if size < LARGE or name == "sample":
            return draw_on_host(name, key, 0, size, dtype, *parameters)
        out = _buffers.empty((size,), dtype)

        def fill(start: int) -> None:
            part = slice(start, start + SEGMENT)
            own = [x[part] if type(x) is ndarray else x for x in parameters]
            out[part] = draw_on_host(name, key, start, len(out[part]), dtype, *own)

        _pool.run(fill, range(0, size, SEGMENT))
        return out

    def empty_cache(self) -> None:
        _buffers.clear()
