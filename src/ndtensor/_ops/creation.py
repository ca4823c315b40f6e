"""Creation functions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.checks import Shape
from ndtensor._core.convert import Operand, as_operand, as_tensor, asarray, track
from ndtensor._core.devices import DeviceLike, Kind, Place
from ndtensor._core.dispatch.apply import KERNEL_ERRORS, create
from ndtensor._core.dispatch.modes import is_batched
from ndtensor._core.dtypes import REAL, SCALAR_CATEGORY, DType, DTypeLike, Scalar
from ndtensor._core.operands import COPY, common_dtype, common_place
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.shape.views import broadcast_to, expanded, reshaped

_HUGE_RANGE = 2.0**1023
"""A range this wide is computed at a quarter of its scale, since ``stop - start`` may overflow."""


def create_on(name: str, place: Place, dtype: DType, *args: Any, **options: Any) -> Tensor:
    try:
        return create(name, place.of(dtype), *args, **options)
    except KERNEL_ERRORS as error:
        raise type(error)(f"{name}: {error} (given {args} and {dtype})") from None


def _dtype(name: str, dtype: DTypeLike | None, category: int = REAL) -> DType:
    return dtypes.default_for(category) if dtype is None else dtypes.as_dtype(dtype, name)


def _track_if(name: str, out: Tensor, requires_grad: bool) -> Tensor:
    return track(out, name) if requires_grad else out


def _kind_like(name: str, x: Tensor, dtype: DTypeLike | None, device: DeviceLike | None) -> Kind:
    kind = x._kind
    if dtype is None and device is None:
        return kind
    place = kind.place if device is None else devices.place(device)
    return place.of(kind.dtype if dtype is None else dtypes.as_dtype(dtype, name))


def _allocate(name: str, kernel: str, kind: Kind, shape: tuple[int, ...], requires_grad: bool) -> Tensor:
    try:
        out = create(kernel, kind, shape)
    except KERNEL_ERRORS as error:
        raise type(error)(f"{name}: {error} (given shape {shape} and {kind.dtype})") from None
    return track(out, name) if requires_grad else out


def _create(name: str, shape: Shape, dtype: DTypeLike | None, device: DeviceLike | None, requires_grad: bool) -> Tensor:
    kind = devices.place(device).of(dtypes.get_default_dtype() if dtype is None else dtypes.as_dtype(dtype, name))
    return _allocate(name, name, kind, checks.shape_of(name, shape), requires_grad)


def _create_like(
    name: str, x: Tensor, dtype: DTypeLike | None, device: DeviceLike | None, requires_grad: bool
) -> Tensor:
    x = as_tensor(x, name)
    return _allocate(name, name.removesuffix("_like"), _kind_like(name, x, dtype, device), x.shape, requires_grad)


def empty(
    shape: Shape,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor whose elements are not set."""
    return _create("empty", shape, dtype, device, requires_grad)


def empty_like(
    x: Tensor,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """``empty`` with the shape of ``x``, and by default its dtype and device."""
    return _create_like("empty_like", x, dtype, device, requires_grad)


def zeros(
    shape: Shape,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of zeros."""
    return _create("zeros", shape, dtype, device, requires_grad)


def zeros_like(
    x: Tensor,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """``zeros`` with the shape of ``x``, and by default its dtype and device."""
    return _create_like("zeros_like", x, dtype, device, requires_grad)


def ones(
    shape: Shape,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of ones."""
    return _create("ones", shape, dtype, device, requires_grad)


def ones_like(
    x: Tensor,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """``ones`` with the shape of ``x``, and by default its dtype and device."""
    return _create_like("ones_like", x, dtype, device, requires_grad)


def full(
    shape: Shape,
    fill_value: Operand,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor filled with one value. A tensor as the value is broadcast, and stays in its graph."""
    lengths, value = checks.shape_of("full", shape), as_operand(fill_value, "full")
    if isinstance(value, Tensor):
        checks.fits("full", value.shape, lengths)
        out = COPY(broadcast_to(asarray(value, dtype=dtype, device=device), lengths))
    else:
        if dtype is None and isinstance(fill_value, np.generic):
            dtype = fill_value.dtype
        kind = devices.place(device).of(_dtype("full", dtype, SCALAR_CATEGORY[type(value)]))
        out = _constant("full", lengths, value, kind)
    return _track_if("full", out, requires_grad)


def _constant(name: str, shape: tuple[int, ...], value: Scalar, kind: Kind) -> Tensor:
    try:
        stored = np.array(value, kind.dtype).item()
        return create("full", kind, shape, stored)
    except KERNEL_ERRORS as error:
        raise type(error)(f"{name}: cannot fill a tensor of {kind.dtype} with {value}: {error}") from None


def full_like(
    x: Tensor,
    /,
    fill_value: Operand,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """``full`` with the shape of ``x``, and by default its dtype and device."""
    x = as_tensor(x, "full_like")
    kind, value = _kind_like("full_like", x, dtype, device), as_operand(fill_value, "full_like")
    if isinstance(value, Tensor):
        return full(x.shape, value, dtype=kind.dtype, device=kind.place.device, requires_grad=requires_grad)
    return _track_if("full_like", _constant("full_like", x.shape, value, kind), requires_grad)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix with ones on diagonal ``k``, which is above the main one if positive. By default it is square."""
    rows = checks.count("eye", "n_rows", n_rows)
    columns = rows if n_cols is None else checks.count("eye", "n_cols", n_cols)
    out = create_on("eye", devices.place(device), _dtype("eye", dtype), rows, columns, k=checks.integer("eye", "k", k))
    return _track_if("eye", out, requires_grad)


def _bounds(name: str, device: DeviceLike | None, *given: Any) -> tuple[list[Any], list[Any], Place]:
    """The bounds as scalars or 0-d tensors, the bounds as Python numbers, and the place of the result.

    If no bound is a tensor, the two lists are the same object. Under ``vmap``, ``linspace`` may get no numbers.
    """
    bounds = [as_operand(bound, name) for bound in given]
    tensors = [bound for bound in bounds if isinstance(bound, Tensor)]
    if not tensors:
        return bounds, bounds, devices.place(device)
    if any(x.ndim for x in tensors):
        raise ValueError(f"{name}: the bounds must be scalars, got shapes {[x.shape for x in tensors]}")
    place = common_place(name, tensors) if device is None else devices.place(device)
    if name == "linspace" and any(map(is_batched, tensors)):
        return bounds, [], place
    return bounds, [x.item() if isinstance(x, Tensor) else x for x in bounds], place


def _with_gradient(values: Tensor, *terms: tuple[Any, Tensor | float]) -> Tensor:
    """The same ``values``, made differentiable in each ``(bound, derivative)`` whose bound requires grad."""
    for bound, derivative in terms:
        if values._kind.floating and isinstance(bound, Tensor) and edge_of(bound):
            values = values + ((bound - bound.detach()) * derivative).to(values.device, values.dtype)
    return values


def arange(
    start: Operand,
    /,
    stop: Operand | None = None,
    step: Operand = 1,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Values from ``start`` up to but not including ``stop``, ``step`` apart. One bound alone is the stop."""
    if stop is None and dtype is None and type(start) is int and type(step) is int and step == 1 and 0 <= start < 2**53:
        return _track_if("arange", create_on("arange", devices.place(device), dtypes.int64, start), requires_grad)
    bounds, numbers, place = _bounds("arange", device, *((0, start) if stop is None else (start, stop)), step)
    if any(type(number) is complex or not math.isfinite(number) for number in numbers) or numbers[2] == 0:
        raise ValueError(f"arange: needs finite real numbers and a step that is not 0, got {tuple(numbers)}")
    wanted = _dtype("arange", dtype, max(dtypes.INTEGER, *(SCALAR_CATEGORY[type(number)] for number in numbers)))
    if dtypes.category(wanted) < REAL:
        if any(number != int(number) for number in numbers[::2]):
            raise ValueError(f"arange: {wanted} needs a whole start and step, got {numbers[0]} and {numbers[2]}")
        integers = range(int(numbers[0]), (math.ceil if numbers[2] > 0 else math.floor)(numbers[1]), int(numbers[2]))
        if wanted.kind != "b" and integers and not np.iinfo(wanted).min <= integers[-1] <= np.iinfo(wanted).max:
            raise OverflowError(f"arange: {integers[-1]} does not fit in {wanted}; pass a wider dtype")
        end = integers.start + len(integers) * integers.step  # NumPy divides in float64, and can come up one short
        out = create_on("arange", place, wanted, integers.start, end, integers.step)
    elif abs(numbers[1] - numbers[0]) >= _HUGE_RANGE:
        out = (create_on("arange", place, dtypes.float64, *[number / 4 for number in numbers]) * 4).to(wanted)
    else:  # NumPy would accumulate rounding errors in a narrow dtype
        out = create_on("arange", place, dtypes.float64, *numbers).to(wanted)
    if numbers is not bounds:
        out = _with_gradient(out, (bounds[0], 1.0), (bounds[2], create_on("arange", place, dtypes.float64, len(out))))
    return _track_if("arange", out, requires_grad)


def linspace(
    start: Operand,
    stop: Operand,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
    requires_grad: bool = False,
) -> Tensor:
    """``num`` evenly spaced values from ``start`` to ``stop``, or with ``endpoint=False`` to one step before it."""
    bounds, numbers, place = _bounds("linspace", device, start, stop)
    num = checks.count("linspace", "num", num)
    inferred = common_dtype("linspace", [dtypes.bool_, *bounds, 0.0])
    wanted = inferred if dtype is None else dtypes.as_dtype(dtype, "linspace")
    if inferred.kind == "c" and wanted.kind != "c":
        raise TypeError(f"linspace: complex bounds need a complex dtype, got {wanted}")
    if not numbers:
        fraction = create_on("linspace", place, dtypes.float64, 0, 1, num, endpoint=endpoint)
        out = bounds[0] + (bounds[1] / 2 - bounds[0] / 2) * fraction * 2
        out = out.where(fraction < 1, bounds[1])
        return _track_if("linspace", (out.floor() if wanted.kind in "iu" else out).to(wanted), requires_grad)
    if wanted.kind in "iu":
        limits = np.iinfo(wanted)
        last = numbers[1] if endpoint else numbers[1] - (numbers[1] - numbers[0]) / max(num, 1)
        for number in (numbers[0], last)[:num]:
            if not limits.min <= float(number) < limits.max + 1:
                raise OverflowError(f"linspace: {number} does not fit in {wanted}; pass a wider dtype")
    if wanted.kind not in "biu" and abs(numbers[1] / 4 - numbers[0] / 4) >= _HUGE_RANGE / 4:
        out = create_on("linspace", place, wanted, *[number / 4 for number in numbers], num, endpoint=endpoint) * 4
    else:
        out = create_on("linspace", place, wanted, *numbers, num, endpoint=endpoint)
    if numbers is not bounds:
        fraction = create_on("linspace", place, dtypes.float64, 0, 1, num, endpoint=endpoint)
        out = _with_gradient(out, (bounds[0], 1 - fraction), (bounds[1], fraction))
    return _track_if("linspace", out, requires_grad)


def meshgrid(*arrays: Tensor, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """A grid for each vector, which repeats its values along the axes of the others.

    With ``indexing="ij"`` the axes are in the order of the vectors. ``"xy"`` swaps the first two.
    """
    checks.choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    vectors = [as_tensor(x, "meshgrid") for x in arrays]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = tuple([element_count(vectors[axis]) for axis in axes])
    aligned = [reshaped(x, (shape[axis], *[1] * (len(axes) - 1 - axis))) for x, axis in zip(vectors, axes)]
    return tuple([COPY(expanded(x, shape)) for x in aligned])


def _triangle(name: str, x: Tensor, k: int, keeps: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The elements for which ``keeps(column, row + k)`` holds, and zeros. Narrow indices compare faster."""
    x, k = as_tensor(x, name), checks.integer(name, "k", k)
    checks.at_least_dims(name, shape := x.shape, 2)
    (height, width), place = shape[-2:], x._kind.place
    k, dtype = min(max(k, -height), width), dtypes.int16 if height + width < 2**15 else dtypes.int64
    rows = reshaped(create_on("arange", place, dtype, k, height + k, 1), (height, 1))
    return where(keeps(create_on("arange", place, dtype, width), rows), x, 0.0 if x._kind.floating else False)


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """A copy with zeros above diagonal ``k`` of the last two axes. A positive ``k`` is above the main one."""
    return _triangle("tril", x, k, operator.le)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """A copy with zeros below diagonal ``k`` of the last two axes. A positive ``k`` is above the main one."""
    return _triangle("triu", x, k, operator.ge)
