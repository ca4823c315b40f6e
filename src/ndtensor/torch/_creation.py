"""Creation functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import numpy as np

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.checks import Shape
from ndtensor._core.convert import _SEQUENCES, Operand, _leaf_types, as_operand, track
from ndtensor._core.convert import as_tensor as _as_tensor
from ndtensor._core.convert import asarray as _asarray
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dispatch.numbers import Number
from ndtensor._core.dtypes import COMPLEX, INTEGER, REAL, SCALAR_CATEGORY, DType, DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor._methods.constructors import as_numbers
from ndtensor._methods.defaults import default_for, get_default_dtype
from ndtensor._methods.defaults import memory_format as Format
from ndtensor._methods.memory import UntypedStorage, memory_order
from ndtensor._methods.shapes import sizes
from ndtensor._ops import creation
from ndtensor._ops.data_types import result_type
from ndtensor._ops.indexing.searching import nonzero
from ndtensor._ops.shape.manipulation import stack
from ndtensor.torch._front import store

__all__ = [
    "arange", "as_tensor", "asarray", "empty", "empty_like", "eye", "from_numpy", "frombuffer", "full", "full_like",
    "linspace", "logspace", "ones", "ones_like", "scalar_tensor", "tensor", "tril_indices", "triu_indices", "zeros",
    "zeros_like",
]  # fmt: skip


class Options(TypedDict, total=False):
    """The keywords that every creation function takes."""

    dtype: DTypeLike | None
    device: DeviceLike | None
    requires_grad: bool
    layout: devices.layout | None
    pin_memory: bool
    out: Tensor | None


Maker = Callable[[DType, Any], Tensor]
_KEYWORDS = frozenset(Options.__annotations__)


def make(name: str, maker: Maker, default: DType, options: Options) -> Tensor:
    """Call ``maker(dtype, device)`` and apply the other options. ``default`` is the dtype if none is given."""
    if not options:
        return maker(default, None)
    if not options.keys() <= _KEYWORDS:
        raise TypeError(f"{name}() got an unexpected keyword argument {min(options.keys() - _KEYWORDS)!r}")
    if options.get("layout") not in (None, devices.layout.strided):
        raise ValueError(f"{name}: the only layout is torch.strided, got {options['layout']!r}")
    dtype, device, out = options.get("dtype"), options.get("device"), options.get("out")
    if isinstance(out, Tensor):
        default, device = out.dtype, out.device if device is None else device
    made = maker(default if dtype is None else dtypes.as_dtype(dtype, name), device)
    if isinstance(out, Tensor) and dtype is not None and result_type(made.dtype, out.dtype) != out.dtype:
        raise TypeError(f"{name}: dtype is {made.dtype}, but out has the narrower {out.dtype}; leave dtype out")
    if options.get("pin_memory"):
        made = made.pin_memory()
    if out is not None:
        made = store(name, made, out)
    return track(made, name) if options.get("requires_grad") else made


def make_like(
    name: str, maker: Callable[[Shape, DType, Any], Tensor], x: Tensor, wanted: Format | None, options: Options
) -> Tensor:
    """``make`` with the shape of ``x``, and by default its dtype and device."""
    x = _as_tensor(x, name)

    def shaped(dtype: DType, device: Any) -> Tensor:
        device = x.device if device is None else device
        if wanted is None:
            return maker(x.shape, dtype, device)
        order = memory_order(name, x, wanted)
        return (
            maker([x.shape[at] for at in order], dtype, device).permute(tuple(map(order.index, range(x.ndim)))).detach()
        )

    return make(name, shaped, x.dtype, options)


def _dtype_of_numbers(name: str, data: Any) -> DType | None:
    """The dtype for data that holds Python numbers, which count as the default dtypes; otherwise ``None``."""
    kinds = _leaf_types(data, name) if isinstance(data, _SEQUENCES) else {data.__class__}
    if Number in kinds:  # each stands for a float of Python's or NumPy's
        return result_type(*{_dtype_of_numbers(name, item) or _as_tensor(item, name).dtype for item in data})
    if kinds <= SCALAR_CATEGORY.keys():
        return default_for(max(map(SCALAR_CATEGORY.__getitem__, kinds), default=REAL))
    if not isinstance(data, _SEQUENCES) or kinds.isdisjoint(SCALAR_CATEGORY):
        return None
    found = [_dtype_of_numbers(name, item) or _as_tensor(item, name).dtype for item in data]
    return result_type(*set(found))


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """A copy of ``data`` outside any graph. Python floats get the default dtype."""

    def copy(dtype: DType, device: Any) -> Tensor:
        wanted = _dtype_of_numbers("tensor", data) if options.get("dtype") is None else dtype
        return as_numbers("tensor", data, _asarray(data, dtype=wanted, device=device, copy=True, requires_grad=False))

    return make("tensor", copy, get_default_dtype(), options)


def asarray(
    obj: Any,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A tensor that shares the memory and the graph of ``obj`` where it can. A storage is read as ``dtype``."""
    if isinstance(obj, UntypedStorage):
        flat = from_numpy(obj._flat.numpy()) if obj._flat.is_cpu else obj._flat  # a slice may start at any byte
        obj = flat.view(get_default_dtype() if dtype is None else dtype)
    dtype = _dtype_of_numbers("asarray", obj) if dtype is None else dtype
    made = as_numbers("asarray", obj, _asarray(obj, dtype=dtype, device=device, copy=copy, requires_grad=requires_grad))
    return made.requires_grad_() if requires_grad else made


def as_tensor(data: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """``data`` as a tensor, without a copy if its dtype and device are right."""
    return asarray(data, dtype=dtype, device=device)


def from_numpy(ndarray: np.ndarray[Any, Any], /) -> Tensor:
    """A CPU tensor on the memory of a NumPy array."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(
            f"from_numpy: needs a NumPy array, got a {type(ndarray).__name__}; convert it with torch.tensor"
        )
    return _asarray(ndarray, device="cpu", copy=False)


def frombuffer(
    buffer: Any, *, dtype: DTypeLike, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A 1-D CPU tensor on the memory of a buffer, from ``offset`` bytes in."""
    flat = from_numpy(np.frombuffer(buffer, dtypes.as_dtype(dtype, "frombuffer"), count, offset))
    return flat.requires_grad_(requires_grad)


def _zeros(shape: Shape, dtype: DType, device: Any) -> Tensor:
    return creation.zeros(shape, dtype=dtype, device=device)


def _ones(shape: Shape, dtype: DType, device: Any) -> Tensor:
    return creation.ones(shape, dtype=dtype, device=device)


def _empty(shape: Shape, dtype: DType, device: Any) -> Tensor:
    return creation.empty(shape, dtype=dtype, device=device)


def make_sized(name: str, maker: Callable[[Shape, DType, Any], Tensor], shape: Shape, options: Options) -> Tensor:
    """``make`` with a shape, and by default the default dtype."""
    return make(name, lambda dtype, device: maker(shape, dtype, device), get_default_dtype(), options)


def zeros(*lengths: Shape, size: Shape | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros."""
    return make_sized("zeros", _zeros, sizes("zeros", lengths, size), options)


def ones(*lengths: Shape, size: Shape | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones."""
    return make_sized("ones", _ones, sizes("ones", lengths, size), options)


def empty(
    *lengths: Shape, size: Shape | None = None, memory_format: Format | None = None, **options: Unpack[Options]
) -> Tensor:
    """A tensor whose elements are not set."""
    shape = sizes("empty", lengths, size)
    if memory_format is None:
        return make_sized("empty", _empty, shape, options)
    return make_like("empty", _empty, empty(()).expand(shape), memory_format, options)


def full(size: Shape, fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """A tensor filled with one value, whose kind sets the dtype."""
    value = as_operand(fill_value, "full")
    default = default_for(_category(value))
    return make("full", lambda dtype, device: creation.full(size, value, dtype=dtype, device=device), default, options)


def zeros_like(input: Tensor, *, memory_format: Format | None = None, **options: Unpack[Options]) -> Tensor:
    """``zeros`` with the shape of ``input``, and by default its dtype and device."""
    return make_like("zeros_like", _zeros, input, memory_format, options)


def ones_like(input: Tensor, *, memory_format: Format | None = None, **options: Unpack[Options]) -> Tensor:
    """``ones`` with the shape of ``input``, and by default its dtype and device."""
    return make_like("ones_like", _ones, input, memory_format, options)


def empty_like(input: Tensor, *, memory_format: Format | None = None, **options: Unpack[Options]) -> Tensor:
    """``empty`` with the shape of ``input``, and by default its dtype and device."""
    return make_like("empty_like", _empty, input, memory_format, options)


def full_like(
    input: Tensor, fill_value: Operand, *, memory_format: Format | None = None, **options: Unpack[Options]
) -> Tensor:
    """``full`` with the shape of ``input``, and by default its dtype and device."""

    def filled(shape: Shape, dtype: DType, device: Any) -> Tensor:
        return creation.full(shape, fill_value, dtype=dtype, device=device)

    return make_like("full_like", filled, input, memory_format, options)


def scalar_tensor(s: Operand, **options: Unpack[Options]) -> Tensor:
    """A 0-d tensor, by default of the default dtype."""
    return make(
        "scalar_tensor", lambda dtype, device: full((), s, dtype=dtype, device=device), get_default_dtype(), options
    )


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """A matrix with ones on the diagonal."""
    return make(
        "eye", lambda dtype, device: creation.eye(n, m, dtype=dtype, device=device), get_default_dtype(), options
    )


def _category(x: Any) -> int:
    return x._kind.category if isinstance(x, Tensor) else SCALAR_CATEGORY[type(x)]


def _dtype_of_bounds(name: str, least: int, *bounds: Any) -> DType:
    for x in bounds:
        category = SCALAR_CATEGORY.get(type(x))
        least = max(least, _category(as_operand(x, name)) if category is None else category)
    return default_for(least)


def arange(
    start: Operand | None = None, end: Operand | None = None, step: Operand = 1, **options: Unpack[Options]
) -> Tensor:
    """Values from ``start`` up to but not including ``end``, ``step`` apart. With one bound, from 0 up to it."""
    first, last = (0, start) if end is None else (0 if start is None else start, end)
    if last is None:
        raise TypeError("arange: needs an end")
    default = _dtype_of_bounds("arange", INTEGER, first, last, step)
    counts = type(first) is type(last) is type(step) is int and (first, step) == (0, 1)

    def values(dtype: DType, device: Any) -> Tensor:
        if counts and dtype is dtypes.int64:  # the form that ``creation.arange`` is quick at
            return creation.arange(last, device=device)
        return creation.arange(first, last, step, dtype=dtype, device=device)

    return make("arange", values, default, options)


def _check_ends(name: str, ends: Callable[[], Tensor], dtype: DType) -> None:
    """Refuse a range that would wrap round in an integer dtype."""
    if dtypes.category(dtype) == INTEGER:
        limits = np.iinfo(dtype)
        for value in ends().tolist():
            if not limits.min - 1 < value < limits.max + 1:
                raise OverflowError(f"{name}: {value} does not fit in {dtype}; pass a wider dtype")


def linspace(start: Operand, end: Operand, steps: int, **options: Unpack[Options]) -> Tensor:
    """``steps`` evenly spaced values from ``start`` to ``end``."""

    def spaced(dtype: DType, device: Any) -> Tensor:
        if dtypes.category(dtype) >= REAL:
            return creation.linspace(start, end, steps, dtype=dtype, device=device)
        values = creation.linspace(start, end, steps, dtype=dtypes.float64, device=device)
        _check_ends(
            "linspace", lambda: creation.linspace(start, end, min(steps, 2), dtype=dtypes.float64, device="cpu"), dtype
        )
        return values.to(dtype)  # PyTorch rounds towards zero, NumPy down

    return make("linspace", spaced, _dtype_of_bounds("linspace", REAL, start, end), options)


def logspace(start: Operand, end: Operand, steps: int, base: float = 10.0, **options: Unpack[Options]) -> Tensor:
    """``base`` to the power of ``linspace(start, end, steps)``."""

    def powers(dtype: DType, device: Any) -> Tensor:
        wide = dtypes.complex128 if dtypes.category(dtype) == COMPLEX else dtypes.float64
        values: Tensor = base ** creation.linspace(start, end, steps, dtype=wide, device=device)
        _check_ends(
            "logspace",
            lambda: base ** creation.linspace(start, end, min(steps, 2), dtype=dtypes.float64, device="cpu"),
            dtype,
        )
        return values.to(dtype)

    return make("logspace", powers, _dtype_of_bounds("logspace", REAL, start, end), options)


def _triangle(name: str, row: int, col: int, keep: Callable[[Tensor], Tensor], options: Options) -> Tensor:
    def indices(dtype: DType, device: Any) -> Tensor:
        return stack(nonzero(keep(_ones(checks.shape_of(name, (row, col)), dtypes.bool_, device)))).to(dtype)

    return make(name, indices, dtypes.int64, options)


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows and the columns of a matrix's lower triangle."""
    return _triangle("tril_indices", row, col, lambda x: creation.tril(x, k=offset), options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows and the columns of a matrix's upper triangle."""
    return _triangle("triu_indices", row, col, lambda x: creation.triu(x, k=offset), options)
