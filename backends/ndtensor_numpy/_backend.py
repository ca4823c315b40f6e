"""The backend class: picks the kernel for each name and dtype."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import asarray, ndarray

from ndtensor.backend import Array, Backend, Formula, Kernel
from ndtensor.backend._kernels import KernelClass, class_of
from ndtensor_numpy import (
    _buffers,
    _convolution,
    _creation,
    _elementwise,
    _fft,
    _fused,
    _indexing,
    _lapack,
    _linalg,
    _manipulation,
    _moments,
    _native,
    _normal,
    _pooling,
    _prod,
    _random,
    _reductions,
    _rows,
    _sorting,
    _sparse,
    _special,
    _tiles,
    _views,
    _vjps,
)
from ndtensor_numpy._half import is_half, through_float32
from ndtensor_numpy._tiles import LARGE

if TYPE_CHECKING:
    from ndtensor.backend._ir.executable import Executable
    from ndtensor.backend._ir.nodes import Program

_EXACT_CLASSES = (KernelClass.COPY, KernelClass.GATHER, KernelClass.VIEW)
_EXACT_KERNELS = ("astype", "linalg_trace", "where", "zero_unreached")
"""These and the classes above never round, or leave that to another kernel, so half types skip float32."""


def _as_arrays(function: Kernel) -> Kernel:
    """NumPy hands back scalars in place of 0-d arrays."""

    def kernel(*operands: Array, **options: Any) -> Array:
        result = function(*operands, **options)
        return tuple(map(asarray, result)) if isinstance(result, tuple) else asarray(result)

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

    @functools.cache  # noqa: B019 (a backend lives as long as the process)
    def kernel(self, name: str, dtype: np.dtype[Any]) -> Kernel:
        if name.startswith("special."):
            return _special.kernel(name, dtype)
        if elementwise := _elementwise.find(name, dtype):
            return _elementwise.kernel(name, *elementwise, dtype)
        kind = class_of(name)
        if is_half(dtype) and kind not in _EXACT_CLASSES and name not in _EXACT_KERNELS:
            return through_float32(self.kernel(name, np.dtype(np.float32)), dtype)
        if kind is KernelClass.FFT:
            return _fft.kernel(name.removeprefix("fft."))
        if name in _reductions.UFUNCS:
            return _reductions.kernel(name, dtype)
        found = super().kernel(name, dtype)
        if kind is KernelClass.SORT:
            found = _sorting.by_rows(name, found, dtype)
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

    address = staticmethod(_views.address)
    broadcast_to = staticmethod(_views.broadcast_to)
    cofactors = staticmethod(_vjps.cofactors)
    concat = staticmethod(_manipulation.concat)
    convolution = staticmethod(_convolution.convolution)
    convolution_weight = staticmethod(_convolution.weight_gradient)
    convolve = staticmethod(np.convolve)
    convolve_reached = staticmethod(_vjps.convolve_reached)
    copy = staticmethod(_manipulation.copy)
    create = staticmethod(_creation.create)
    cumulative_max = staticmethod(functools.partial(_reductions.running_extreme, np.maximum))
    cumulative_min = staticmethod(functools.partial(_reductions.running_extreme, np.minimum))
    cumulative_prod = staticmethod(_prod.cumulative_prod)
    cumulative_prod_vjp = staticmethod(_vjps.cumulative_prod_vjp)
    cumulative_sum = staticmethod(_reductions.cumulative_sum)
    draw = staticmethod(_random.draw)
    extent = staticmethod(_views.extent)
    gather = staticmethod(_indexing.gather)
    in_parts = staticmethod(_tiles.in_parts)
    index: Any = staticmethod(operator.getitem)
    linalg_cholesky = staticmethod(_lapack.cholesky)
    lu_factor = _lapack.if_installed(_lapack.lu_factor)
    matmul = staticmethod(_linalg.matmul)
    max_pool = staticmethod(_pooling.max_pool)
    max_pool_indices = staticmethod(_pooling.max_pool_indices)
    mean = staticmethod(_moments.mean)
    nonzero = staticmethod(_indexing.nonzero)
    normal_cdf = staticmethod(_normal.normal_cdf)
    offset = staticmethod(_views.offset)
    prod_vjp = staticmethod(_vjps.prod_vjp)
    read_only = staticmethod(_views.read_only)
    repeat = staticmethod(_manipulation.repeat)
    roll = staticmethod(_manipulation.roll)
    row_order = staticmethod(_lapack.row_order)
    row_sums = staticmethod(_rows.row_sums)
    scaled_norm = staticmethod(_moments.scaled_norm)
    scaled_variance = staticmethod(_moments.scaled_variance)
    scatter_add = staticmethod(_indexing.scatter_add)
    solve_triangular = _lapack.if_installed(_lapack.solve_triangular)
    stack = staticmethod(_manipulation.stack)
    sparse_matmul = staticmethod(_sparse.sparse_matmul)
    strided = staticmethod(_views.strided)
    strides: Any = staticmethod(operator.attrgetter("strides"))
    sum_pool = staticmethod(_pooling.sum_pool)
    tile = staticmethod(_manipulation.tile)
    unique_all = staticmethod(_unique(return_index=True, return_inverse=True, return_counts=True))
    unique_counts = staticmethod(_unique(return_counts=True))
    unique_inverse = staticmethod(_unique(return_inverse=True))
    unique_values = staticmethod(_unique())
    unpool = staticmethod(_pooling.unpool)
    view = staticmethod(_views.view)
    where = staticmethod(_elementwise.where)
    write = staticmethod(_indexing.write)

    # Not in the kernel table: the Dask backend runs these on its blocks.
    _central_sums = staticmethod(_moments.central_sums)
    _prod_summary = staticmethod(_vjps.prod_summary)
    _prod_vjp_from_summary = staticmethod(_vjps.prod_vjp_from_summary)
    _scaled_prod = staticmethod(_prod.scaled_prod)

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
        return self.kernel("sum", array.dtype)(line, axis=(line.ndim - 1,), keepdims=False)

    def update(self, name: str, array: Array, *operands: Array) -> None:
        if array.size < _indexing.DIRECT:
            array[...] = self.kernel(name, array.dtype)(array, *operands)
        elif not _indexing.update_directly(self._cached_step(name, array.dtype), array, operands):
            _indexing.assign(array, self.kernel(name, array.dtype)(array, *operands))

    def fused(self, formula: Formula, *inputs: Any) -> Sequence[Array]:
        if not any(type(x) is ndarray and x.ndim for x in inputs):  # a chunk of a lazy tensor may be that small
            return super().fused(formula, *inputs)
        return _fused.run(self, formula, *inputs)

    @functools.cache  # noqa: B019
    def _cached_step(self, name: str, dtype: np.dtype[Any]) -> Kernel:
        if found := _elementwise.find(name, dtype):
            return found[0]
        kernel = self.kernel(name, dtype)
        return lambda *operands, out: _elementwise.copy_to(kernel(*operands), out)

    def _smallest_fused_update(self) -> float:
        return self.fusing_size if _native.why_not() else min(_fused.SMALLEST_COMPILED, self.fusing_size)

    def _compile(self, program: Program) -> Executable | None:
        if _native.why_not():
            return None
        from ndtensor_numpy._native.executable import Native  # it imports llvmlite

        return Native(program)

    def _compiles(self) -> bool:
        return not _native.why_not()

    def _describe_compiler(self) -> dict[str, str]:
        if reason := _native.why_not():
            return {"generator": f"none ({reason}); programs run on NumPy's kernels"}
        from ndtensor_numpy._native.llvm import description

        return description()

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

    def empty_cache(self) -> None:
        _buffers.clear()
