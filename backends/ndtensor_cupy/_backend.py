"""The backend class: picks the kernel for each name and dtype, and runs it on the GPU that holds its operands."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndtensor.backend import (
    Event,
    Formula,
    Kernel,
    Key,
    Seed,
    Window,
    WindowBackend,
    _bounds,
    get_backend,
    with_scalars,
)
from ndtensor.backend._kernels import COMPARISONS
from ndtensor_cupy import (
    _convolution,
    _creation,
    _devices,
    _elementwise,
    _facts,
    _fft,
    _indexing,
    _linalg,
    _manipulation,
    _random,
    _reductions,
    _sets,
    _sorting,
    _sparse,
    _transfers,
)
from ndtensor_cupy._library import cupy
from ndtensor_cupy._views import SINGLE, Native, adopt, dense, device_of, exported, is_half, native

if TYPE_CHECKING:
    from ndtensor.backend._ir.executable import Executable
    from ndtensor.backend._ir.nodes import Program

_ROUTINES = {
    **_fft.BY_NAME,
    **_linalg.BY_NAME,
    **_manipulation.BY_NAME,
    **_reductions.BY_NAME,
    **_sets.BY_NAME,
    **_sorting.BY_NAME,
}


def _native(x: Any) -> Any:
    return native(x) if type(x) is Window else [native(each) for each in x] if type(x) is list else x


def _on_windows(function: Kernel) -> Kernel:
    def kernel(*operands: Any, **options: Any) -> Any:
        first = operands[0]
        index = (first if type(first) is Window else first[0] if type(first) is list else operands[1]).buffer.index
        if options:
            options = {key: native(x) if type(x) is Window else x for key, x in options.items()}
        with _devices.current(index):
            result = function(*map(_native, operands), **options)
        return tuple([adopt(each, index) for each in result]) if isinstance(result, tuple) else adopt(result, index)

    return kernel


def _quick(ufunc: Kernel, scalar: Any, general: Kernel) -> Kernel:
    """A ufunc in one closure, for operands on the current GPU. ``scalar`` converts a float, if there is one."""
    get_device = cupy.cuda.runtime.getDevice

    def unary(x: Window) -> Any:
        if x._own is None or (index := x.buffer.index) != get_device():
            return general(x)
        return adopt(ufunc(x._own), index)

    def binary(x1: Any, x2: Any) -> Any:
        if type(x1) is Window and x1._own is not None and (index := x1.buffer.index) == get_device():
            other = x2._own if type(x2) is Window else scalar(x2) if scalar and type(x2) in (float, int) else None
            if other is not None:
                return adopt(ufunc(x1._own, other), index)
        return general(x1, x2)

    return unary if ufunc.nin == 1 else binary  # type: ignore[attr-defined]


def _through_float32(function: Kernel, dtype: np.dtype[Any]) -> Kernel:
    def narrow(result: Native) -> Native:
        if isinstance(result, tuple):
            return tuple(map(narrow, result))
        return result.astype(dtype) if result.dtype == SINGLE else result

    return lambda *operands, **options: narrow(function(*[x.astype(SINGLE) for x in operands], **options))


def _in_c_order(function: Kernel) -> Kernel:
    """CuPy sorts, scans and transforms along the last axis, and returns a transposed view, which has no flat view."""

    def kernel(*operands: Native, **options: Any) -> Any:
        result = function(*operands, **options)
        return tuple(map(dense, result)) if isinstance(result, tuple) else dense(result)

    return kernel


def _pooling_method(name: str) -> Kernel:
    def method(backend: CuPyBackend, *operands: Window, **options: Any) -> Any:
        from ndtensor_cupy import _pooling

        return backend._unless_empty(name, functools.partial(_pooling.run, backend, name), *operands, **options)

    return method


class CuPyBackend(WindowBackend):
    """Tensors in the memory of NVIDIA GPUs.

    Only the members of ``ndtensor.backend.Backend`` are public.
    """

    fusing_size = 1 << 20  # below this, deferring an op costs the host more than the GPU saves

    _launch_cost = 1 << 22

    def kernel(self, name: str, dtype: np.dtype[Any]) -> Kernel:
        own: Kernel | None = getattr(self, name.replace(".", "_"), None)
        return own if own and name != "expit" else _facts.tracking(name, dtype, self._routine(name, dtype))

    def _routine(self, name: str, dtype: np.dtype[Any]) -> Kernel:
        if name in _manipulation.EXACT:
            return with_scalars(self, name, dtype, _on_windows(_manipulation.EXACT[name]))
        widened = is_half(dtype) and name not in ("matmul", "nextafter")
        work = SINGLE if widened else dtype
        function = _ROUTINES.get(name) or _elementwise.find(name, work)
        if function is None:
            raise NotImplementedError(f"{name}: the cuda device has no such kernel; compute it on x.cpu()")
        function = _through_float32(function, dtype) if widened else function
        if name in _ROUTINES:
            return functools.partial(self._unless_empty, name, _on_windows(_in_c_order(function)))
        compares = name in COMPARISONS  # with the scalar as it would be stored
        general = with_scalars(self, name, dtype if compares else work, _on_windows(function))
        if not isinstance(function, cupy.ufunc):
            return general
        return _quick(function, dtype.type if dtype.kind == "f" else None, general)

    def _unless_empty(self, name: str, kernel: Kernel, *operands: Window, **options: Any) -> Any:
        """Where there are no elements to send, the CPU gives the result or the error. cuFFT, for one, has neither."""
        if any(x.size for x in operands):
            return kernel(*operands, **options)
        options = {key: np.zeros(x.shape, x.dtype) if type(x) is Window else x for key, x in options.items()}
        on_host, index = get_backend("cpu").kernel(name, operands[0].dtype), operands[0].buffer.index
        result = on_host(*[np.empty(x.shape, x.dtype) for x in operands], **options)
        if isinstance(result, tuple):
            return tuple(self.from_host(each, index) for each in result)
        return self.from_host(result, index)

    def astype(self, array: Window, dtype: np.dtype[Any]) -> Window:
        with device_of(array):
            value = native(array)
            if "V" in (array.dtype.kind, dtype.kind) and dtype != array.dtype and SINGLE not in (dtype, array.dtype):
                value = (value != 0 if dtype.kind == "b" else value).astype(SINGLE)  # not every pair has a cast
            out = adopt(value.astype(dtype, order="C"), array.buffer.index)
        return _facts.derived("astype", out, [array]) if array.dtype.kind in "iu" else out

    def copy(self, array: Window) -> Window:
        return self.astype(array, array.dtype)

    def update(self, name: str, array: Window, *operands: Any) -> None:
        function = None if is_half(array.dtype) else _elementwise.ufunc(name, array.dtype)
        if function is None:
            self.write(array, (...,), self.run(name, array, *operands))
            return
        others = [native(x) if type(x) is Window else np.asarray(x, array.dtype)[()] for x in operands]
        with device_of(array), _facts.writing(array):
            target = native(array)
            function(target, *others, out=target)  # CuPy copies an operand that overlaps the output

    # Generated kernels. Their modules are imported on first use, because listing the backends imports this one.

    def fused(self, formula: Formula, *inputs: Any) -> Sequence[Window]:
        from ndtensor_cupy import _fused

        return _fused.run(self, formula, *inputs)

    def _smallest_fused_update(self) -> float:
        return 1

    def _fused_each(self, formula: Formula, groups: Sequence[Sequence[Window]], scalars: Sequence[float]) -> None:
        from ndtensor_cupy import _fused

        _fused.run_each(self, formula, groups, scalars)

    def _compile(self, program: Program) -> Executable | None:
        from ndtensor_cupy._native.executable import Generated

        places = [node.place for node in program.nodes if not node.place.is_cpu]
        return Generated(program, places[0].index or 0) if places else None

    def _compiles(self) -> bool:
        return True

    def _describe_compiler(self) -> dict[str, str]:
        return {"generator": "CUDA C, through NVRTC"}

    def matmul_reached(self, gradient: Window, other: Window, reached: Window) -> Window:
        from ndtensor_cupy._native.products import mend

        if gradient.dtype.kind == "c" or min(gradient.ndim, other.ndim) < 2:
            return super().matmul_reached(gradient, other, reached)  # type: ignore[no-any-return]
        product: Window = self.run("matmul", gradient, other)
        operands = gradient, other, self.broadcast_to(reached, gradient.shape)
        if product.size:
            with device_of(product):
                mend(product, *[self.broadcast_to(x, product.shape[:-2] + x.shape[-2:]) for x in operands])
        return product

    max_pool, max_pool_indices = _pooling_method("max_pool"), _pooling_method("max_pool_indices")
    sum_pool, unpool = _pooling_method("sum_pool"), _pooling_method("unpool")
    convolution = _convolution.convolution
    sparse_matmul = staticmethod(_on_windows(_in_c_order(_sparse.sparse_matmul)))
    convolution_weight = _convolution.weight_gradient

    # Indexing

    def _on_export(self, array: Window) -> None:
        exported(array)

    def _known_bounds(self, array: Window) -> tuple[int, int] | None:
        return _facts.bounds(array)

    def _extremes(self, index: Window) -> tuple[int, int]:
        def read() -> tuple[int, int]:
            with device_of(index):
                least, most = cupy.stack([cupy.min(native(index)), cupy.max(native(index))]).get().tolist()
            return least, most

        return _facts.learn("bounds", index, read)

    def _nonzero(self, mask: Window) -> tuple[Window, ...]:
        return _facts.learn("nonzero", mask, functools.partial(super()._nonzero, mask))

    def gather(self, array: Window, key: Key) -> Window:
        return _indexing.gather(self, array, key)

    def write(self, array: Window, key: Key, value: Any) -> None:
        _indexing.write(self, array, key, value)

    def scatter_add(self, array: Window, key: Key, value: Any) -> None:
        _indexing.scatter_add(self, array, key, value)

    def create(self, name: str, index: int | None, /, *args: Any, **options: Any) -> Window:
        with _devices.current(index):
            out = adopt(_creation.BY_NAME[name](*args, **options), index or 0)
        found = _creation.bounds(name, *args) if out.dtype.kind in "iu" and out.size else None
        return _facts.remember(out, found and _bounds.of_result("copy", out.dtype, [found]))

    def draw(
        self, name: str, index: int | None, key: Seed, size: int, dtype: np.dtype[Any], *parameters: Any
    ) -> Window:
        with _devices.current(index):
            out = adopt(_random.draw(name, index or 0, key, size, dtype, *map(_native, parameters)), index or 0)
        if name in ("integers", "sample") and Window not in map(type, parameters):
            _facts.remember(out, (parameters[0] if name == "integers" else 0, parameters[-1] - 1))
        return out

    # Devices and transfer

    device_indices = staticmethod(_devices.indices)
    empty_cache = staticmethod(_devices.empty_cache)
    make_current = staticmethod(_devices.make_current)
    memory_allocated = staticmethod(_devices.memory_allocated)
    resolve_index = staticmethod(_devices.resolve)
    synchronize = staticmethod(_devices.synchronize)

    cuda_array_interface = staticmethod(_transfers.cuda_array_interface)
    empty_pinned = staticmethod(_transfers.empty_pinned)
    from_host = staticmethod(_transfers.from_host)
    is_pinned = staticmethod(_transfers.is_pinned)
    to_host = staticmethod(_transfers.to_host)
    unwrap = staticmethod(exported)
    wrap = staticmethod(_transfers.wrap)

    def owns(self, obj: object) -> bool:
        return hasattr(obj, "__cuda_array_interface__")

    def upload(self, host: np.ndarray[Any, Any], index: int | None) -> tuple[Window, Event | None]:
        return _transfers.upload(host, index or 0)

    def move(self, array: Window, index: int | None) -> Window:
        return _transfers.move(array, index or 0)

    def dlpack(self, array: Window, **options: Any) -> Any:
        return _transfers.dlpack(array, **options)

    def from_dlpack(self, obj: Any) -> Any:
        return _transfers.from_dlpack(obj)
