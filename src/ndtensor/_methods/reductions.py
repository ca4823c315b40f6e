"""Reductions as methods. With ``axis=`` or ``keepdims=`` they follow NumPy's semantics, and otherwise PyTorch's."""

from __future__ import annotations

from typing import Any, NamedTuple, overload

from ndtensor._core import checks
from ndtensor._core.checks import Axes
from ndtensor._core.dtypes import DTypeLike, int64
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise import arithmetic
from ndtensor._ops.indexing import searching
from ndtensor._ops.indexing.gather import take_along_axis
from ndtensor._ops.reductions import standard
from ndtensor._ops.shape.views import squeeze


class _Unset:
    def __repr__(self) -> str:
        return "..."


UNSET: Any = _Unset()


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def resolve_axes(name: str, x: Tensor, dim: Any, keepdim: bool, axis: Any, keepdims: Any, out: None) -> dict[str, Any]:
    """Resolve a method's PyTorch-style or NumPy-style arguments to the op's ``axis`` and ``keepdims``."""
    if out is not None:  # NumPy's functions pass out=None when they call a method
        raise TypeError(f"{name}: out= is not supported; assign the result instead")
    if keepdim is not False and keepdim is not None:  # NumPy has dtype or out in this position
        checks.flag(name, "keepdim", keepdim)
    if (dim is not None and axis is not UNSET) or (keepdim and keepdims is not UNSET):
        raise TypeError(f"{name}: give dim and keepdim, or axis and keepdims, not both spellings of one")
    if dim is not None:
        if x.ndim == 0:  # PyTorch accepts dim 0 or -1 for a 0-d tensor
            checks.axes_of(name, dim, 1)
            dim = None
        elif isinstance(dim, tuple | list) and not dim and keepdims is UNSET and name not in ("all", "any"):
            dim = None  # to PyTorch, no axes means all of them
    return {"axis": dim if axis is UNSET else axis, "keepdims": keepdim if keepdims is UNSET else keepdims}


def accumulator(x: Tensor, dtype: DTypeLike | None, axis: Any = UNSET, keepdims: Any = UNSET) -> DTypeLike | None:
    """The dtype of a sum or product: PyTorch accumulates narrow unsigned integers in int64, and NumPy in uint64."""
    own = x._kind.dtype
    return int64 if own.kind == "u" and own.itemsize < 8 and dtype is None and axis is keepdims is UNSET else dtype


def cast_floating(name: str, x: Tensor, dtype: DTypeLike | None) -> Tensor:
    out = x if dtype is None else x.to(dtype=dtype)
    if dtype is not None and not out._kind.floating:
        raise TypeError(f"{name}: dtype must be floating-point, got {out.dtype}")
    return out


def sum(
    x: Tensor,
    /,
    dim: Axes | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    axis: Axes | None = UNSET,
    keepdims: bool = UNSET,
    out: None = None,
) -> Tensor:
    """The sum over axes, or over all."""
    if dim is None and dtype is None and out is None and axis is keepdims is UNSET and keepdim is False:
        if x._kind.floating:
            return standard.sum_of_all(x)
    total = standard.sum(
        x, dtype=accumulator(x, dtype, axis, keepdims), **resolve_axes("sum", x, dim, keepdim, axis, keepdims, out)
    )
    return total.contiguous() if type(total) is Tensor and total.ndim > 1 else total  # as `packed` does


def prod(
    x: Tensor,
    /,
    dim: Axes | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    axis: Axes | None = UNSET,
    keepdims: bool = UNSET,
    out: None = None,
) -> Tensor:
    """The product over axes, or over all."""
    return standard.prod(
        x, dtype=accumulator(x, dtype, axis, keepdims), **resolve_axes("prod", x, dim, keepdim, axis, keepdims, out)
    )


def mean(
    x: Tensor,
    /,
    dim: Axes | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    axis: Axes | None = UNSET,
    keepdims: bool = UNSET,
    out: None = None,
) -> Tensor:
    """The mean over axes, or over all."""
    return standard.mean(cast_floating("mean", x, dtype), **resolve_axes("mean", x, dim, keepdim, axis, keepdims, out))


def all(
    x: Tensor,
    /,
    dim: Axes | None = None,
    keepdim: bool = False,
    *,
    axis: Axes | None = UNSET,
    keepdims: bool = UNSET,
    out: None = None,
) -> Tensor:
    """Whether every element is true."""
    return standard.all(x, **resolve_axes("all", x, dim, keepdim, axis, keepdims, out))


def any(
    x: Tensor,
    /,
    dim: Axes | None = None,
    keepdim: bool = False,
    *,
    axis: Axes | None = UNSET,
    keepdims: bool = UNSET,
    out: None = None,
) -> Tensor:
    """Whether some element is true."""
    return standard.any(x, **resolve_axes("any", x, dim, keepdim, axis, keepdims, out))


def argmax(
    x: Tensor,
    /,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    axis: int | None = UNSET,
    keepdims: bool = UNSET,
    out: None = None,
) -> Tensor:
    """The index of the first largest element."""
    return searching.argmax(x, **resolve_axes("argmax", x, dim, keepdim, axis, keepdims, out))


def argmin(
    x: Tensor,
    /,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    axis: int | None = UNSET,
    keepdims: bool = UNSET,
    out: None = None,
) -> Tensor:
    """The index of the first smallest element."""
    return searching.argmin(x, **resolve_axes("argmin", x, dim, keepdim, axis, keepdims, out))


def _extreme(name: str, x: Tensor, dim: Any, keepdim: bool, axis: Any, keepdims: Any, out: None, largest: bool) -> Any:
    if isinstance(dim, Tensor):
        if keepdim or axis is not UNSET or keepdims is not UNSET or out is not None:
            raise TypeError(f"{name}: with another tensor it takes no further argument")
        return (arithmetic.maximum if largest else arithmetic.minimum)(x, dim)
    axes = resolve_axes(name, x, dim, keepdim, axis, keepdims, out)
    if dim is None or keepdims is not UNSET:
        return (standard.max if largest else standard.min)(x, **axes)
    at_least_1d = x if x.ndim else x[None]
    dim = checks.axis_of(name, dim, at_least_1d.ndim)
    indices = (searching.argmax if largest else searching.argmin)(at_least_1d, axis=dim, keepdims=True)
    found = take_along_axis(at_least_1d, indices, axis=dim), indices
    return ValuesAndIndices(*(part if keepdim and x.ndim else squeeze(part, dim) for part in found))


@overload
def max(x: Tensor, /, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def max(x: Tensor, /, dim: int, *, keepdims: bool) -> Tensor: ...
@overload
def max(
    x: Tensor, /, dim: Tensor | None = None, keepdim: bool = False, *, axis: Axes | None = ..., keepdims: bool = ...
) -> Tensor: ...
def max(
    x: Tensor,
    /,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    axis: Axes | None = UNSET,
    keepdims: bool = UNSET,
    out: None = None,
) -> Any:
    """The largest element. With ``dim``, the values and their indices; with a tensor, ``maximum``."""
    return _extreme("max", x, dim, keepdim, axis, keepdims, out, largest=True)


@overload
def min(x: Tensor, /, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def min(x: Tensor, /, dim: int, *, keepdims: bool) -> Tensor: ...
@overload
def min(
    x: Tensor, /, dim: Tensor | None = None, keepdim: bool = False, *, axis: Axes | None = ..., keepdims: bool = ...
) -> Tensor: ...
def min(
    x: Tensor,
    /,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    axis: Axes | None = UNSET,
    keepdims: bool = UNSET,
    out: None = None,
) -> Any:
    """The smallest element. With ``dim``, the values and their indices; with a tensor, ``minimum``."""
    return _extreme("min", x, dim, keepdim, axis, keepdims, out, largest=False)


def _correction(name: str, numpy_style: bool, unbiased: bool | None, *aliases: float | None) -> float:
    if unbiased is not None:
        checks.flag(name, "unbiased", unbiased)
    given = [each for each in (unbiased, *aliases) if each is not None]
    if len(given) > 1:
        raise TypeError(f"{name}: give only one of correction, unbiased and ddof")
    return given[0] if given else 0 if numpy_style else 1


def var(
    x: Tensor,
    /,
    dim: Axes | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    ddof: float | None = None,
    dtype: DTypeLike | None = None,
    axis: Axes | None = UNSET,
    keepdims: bool = UNSET,
    out: None = None,
) -> Tensor:
    """The variance. The correction is 1 by default, or 0 if ``axis`` or ``keepdims`` is given."""
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    resolved_ddof = _correction("var", axis is not UNSET or keepdims is not UNSET, unbiased, correction, ddof)
    return standard.var(
        cast_floating("var", x, dtype),
        correction=resolved_ddof,
        **resolve_axes("var", x, dim, keepdim, axis, keepdims, out),
    )


def std(
    x: Tensor,
    /,
    dim: Axes | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    ddof: float | None = None,
    dtype: DTypeLike | None = None,
    axis: Axes | None = UNSET,
    keepdims: bool = UNSET,
    out: None = None,
) -> Tensor:
    """The standard deviation. The correction is 1 by default, or 0 if ``axis`` or ``keepdims`` is given."""
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    resolved_ddof = _correction("std", axis is not UNSET or keepdims is not UNSET, unbiased, correction, ddof)
    return standard.std(
        cast_floating("std", x, dtype),
        correction=resolved_ddof,
        **resolve_axes("std", x, dim, keepdim, axis, keepdims, out),
    )
