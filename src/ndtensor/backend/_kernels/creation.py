"""Creation functions, random draws and transfers: the kernels that are told which device to use."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

from ndtensor.backend._kernels.rules import given_dtype, same_shape
from ndtensor.backend._kernels.spec import Fallback, KernelClass, KernelSpec, as_method

if TYPE_CHECKING:
    from ndtensor.backend._contract import Backend, Kernel
    from ndtensor.backend._kernels.spec import DType, Shape, ShapeRule

_TRANSFER, _DEFAULT = KernelClass.TRANSFER, Fallback.DEFAULT


def through_create(backend: Backend, name: str, dtype: DType, index: int | None) -> Kernel:
    return functools.partial(backend.create, name, index)


def through_draw(backend: Backend, name: str, dtype: DType, index: int | None) -> Kernel:
    distribution = name.removeprefix("random.")
    return lambda *arguments: backend.draw(distribution, index, *arguments)  # a plugin's tests may patch `draw` later


def _to_device(backend: Backend, name: str, dtype: DType, index: int | None) -> Kernel:
    method = getattr(backend, name)
    return lambda array: method(array, index)


def _given_shape(shape: Shape, *fill_value: Any, dtype: DType) -> Shape:
    return tuple(shape)


def _range(start: Any, stop: Any = None, step: Any = 1, *, dtype: DType) -> Shape:
    start, stop = (0, start) if stop is None else (start, stop)
    if dtype.kind in "biu":
        return (max(-((start - stop) // step), 0),)
    steps = (stop - start) / step
    underflowed = steps == 0 and stop != start and math.copysign(1, steps) > 0
    return (max(math.ceil(steps), int(underflowed)),)


def _drawn_shape(key: Any, size: int, dtype: DType, *parameters: Any) -> Shape:
    return (size,)


def _drawn_dtype(bound: DType, key: Any, size: int, dtype: DType, *parameters: Any) -> DType:
    return dtype


def _kept(bound: DType, x: Any) -> DType:
    dtype: DType = x.dtype
    return dtype


def _creation(name: str, signature: str, shape: ShapeRule) -> KernelSpec:
    return KernelSpec(name, signature, KernelClass.CREATION, shape, given_dtype, _DEFAULT, "", through_create)


def _draws(names: str, parameters: str = "", description: str = "") -> list[KernelSpec]:
    signature = f"key, size, dtype, {parameters}" if parameters else "key, size, dtype"
    row = signature, KernelClass.RANDOM, _drawn_shape, _drawn_dtype, _DEFAULT, description, through_draw
    return [KernelSpec(f"random.{name}", *row) for name in names.split()]


ROWS = [
    _creation("empty", "shape, *, dtype", _given_shape),
    _creation("ones", "shape, *, dtype", _given_shape),
    _creation("zeros", "shape, *, dtype", _given_shape),
    _creation("full", "shape, fill_value, *, dtype", _given_shape),
    _creation("eye", "n_rows, n_cols, *, k, dtype", lambda n_rows, n_cols, k, dtype: (n_rows, n_cols)),
    _creation("arange", "start, stop=None, step=1, *, dtype", _range),
    _creation("linspace", "start, stop, num, *, endpoint, dtype", lambda start, stop, num, endpoint, dtype: (num,)),
    *_draws("random standard_cauchy standard_exponential standard_normal"),
    *_draws("gumbel laplace logistic", description="With location 0 and scale 1."),
    *_draws("standard_gamma", "shape"),
    *_draws("chisquare standard_t", "df"),
    *_draws("beta", "a, b"),
    *_draws("integers", "low, high", "`high` is excluded."),
    *_draws("binomial negative_binomial", "n, p"),
    *_draws("geometric", "p"),
    *_draws("poisson", "lam"),
    *_draws("sample", "count", "Distinct integers below `count`, in random order."),
    KernelSpec(
        "from_host", "host", _TRANSFER, same_shape, _kept, Fallback.REQUIRED,
        "A NumPy array's values on a device. The method also gets the device's index.", _to_device,
    ),
    KernelSpec(
        "to_host", "x", _TRANSFER, same_shape, _kept, Fallback.REQUIRED, "The values as a NumPy array.", as_method
    ),
    KernelSpec(
        "move", "x", _TRANSFER, same_shape, _kept, _DEFAULT,
        "A copy on another of the backend's devices. The method also gets that device's index.", _to_device,
    ),
]  # fmt: skip
