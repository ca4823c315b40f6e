"""Reductions, scans, sorts, searches and set functions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ndtensor.backend._kernels.rules import Each, accumulated, boolean, int64, real, reduced, same_dtype, same_shape
from ndtensor.backend._kernels.spec import Fallback, KernelClass, KernelSpec

if TYPE_CHECKING:
    from ndtensor.backend._kernels.spec import Shape

_REDUCTION, _DYNAMIC, _OPTIONAL = KernelClass.REDUCTION, KernelClass.DYNAMIC_SHAPE, Fallback.COMPOSED
_OVER_AXES, _SORTING = "x, *, axis, keepdims", "x, *, axis, descending, stable"
_ONE_AXIS = "`axis` is one integer, or `None` for the flattened array."
_AFTER_NAN = "Whatever follows a NaN is NaN."
_UNKNOWN = (None,)


def _norm(x: Any, axis: tuple[int, ...], keepdims: bool, ord: float) -> list[Shape]:
    return [reduced(x, axis, keepdims), *[reduced(x, axis, True)] * 2]


def _variance(x: Any, centre: Any = None, *, axis: tuple[int, ...], keepdims: bool, **options: Any) -> list[Shape]:
    kept = reduced(x, axis, True)
    return [reduced(x, axis, keepdims), kept if centre is None else tuple(centre.shape), kept, kept, kept]


def _like_second(g: Any, x: Any, *others: Any, **options: Any) -> Shape:
    return tuple(x.shape)


ROWS = [
    KernelSpec("sum", _OVER_AXES, _REDUCTION, reduced, accumulated),
    KernelSpec("prod", _OVER_AXES, _REDUCTION, reduced, accumulated),
    KernelSpec("max", _OVER_AXES, _REDUCTION, reduced, same_dtype),
    KernelSpec("min", _OVER_AXES, _REDUCTION, reduced, same_dtype),
    KernelSpec("all", _OVER_AXES, _REDUCTION, reduced, boolean),
    KernelSpec("any", _OVER_AXES, _REDUCTION, reduced, boolean),
    KernelSpec("argmax", _OVER_AXES, _REDUCTION, reduced, int64, description=_ONE_AXIS),
    KernelSpec("argmin", _OVER_AXES, _REDUCTION, reduced, int64, description=_ONE_AXIS),
    KernelSpec(
        "mean", _OVER_AXES, _REDUCTION, reduced, same_dtype, _OPTIONAL,
        "For 32 bits or more. It is finite whenever the elements are.",
    ),
    KernelSpec("count_nonzero", "x", _REDUCTION, lambda x: (), int64, _OPTIONAL, "The count over all axes."),
    KernelSpec(
        "scaled_norm", "x, *, axis, keepdims, ord", _REDUCTION, _norm, real, _OPTIONAL,
        "The vector norm. Then `scale` and `total` with the axes kept, "
        "such that `sum(abs(x) ** ord)` is `scale ** ord * total`. `scale` may be read-only.",
    ),
    KernelSpec(
        "scaled_variance", "x, centre=None, *, axis, keepdims, freedom, root", _REDUCTION, _variance,
        Each(real, same_dtype, real, real, same_dtype), _OPTIONAL,
        "The sum of squares about the mean over `freedom`, or its root. Then, with the axes kept: `centre`, by default "
        "the rounded mean; a `scale`, which may be read-only; and in that unit the sum of squares and the exact mean "
        "less `centre`.",
    ),
    KernelSpec("cumulative_sum", "x, *, axis", KernelClass.SCAN, same_shape, accumulated),
    KernelSpec("cumulative_prod", "x, *, axis", KernelClass.SCAN, same_shape, accumulated),
    KernelSpec("cumulative_max", "x, *, axis", KernelClass.SCAN, same_shape, same_dtype, _OPTIONAL, _AFTER_NAN),
    KernelSpec("cumulative_min", "x, *, axis", KernelClass.SCAN, same_shape, same_dtype, _OPTIONAL, _AFTER_NAN),
    KernelSpec(
        "prod_vjp", "g, x, y, *, axis, tiny", KernelClass.SOFTMAX, _like_second, same_dtype, _OPTIONAL,
        "The gradient for `x`, where `y` is its product and `g` the cotangent. Both broadcast to `x`, which is not "
        "empty and has 32 bits or more. It is right at zeros too. Below `tiny`, `y` may have lost digits to underflow.",
    ),
    KernelSpec(
        "cumulative_prod_vjp", "g, x, y, reached=None, *, axis, tiny", KernelClass.SCAN, _like_second, same_dtype,
        _OPTIONAL,
        "The gradient for `x`, where `y` is its running product and `g` the cotangent. `x` and `tiny` are as in "
        "`prod_vjp`. A product that is not `reached` contributes 0 even if not finite.",
    ),
    KernelSpec("sort", _SORTING, KernelClass.SORT, same_shape, same_dtype),
    KernelSpec("argsort", _SORTING, KernelClass.SORT, same_shape, int64),
    KernelSpec(
        "order_statistics", "x, ranks, *, axis", KernelClass.SORT, _like_second, same_dtype, _OPTIONAL,
        "`take_along_axis(sort(x), ranks)`. The other axes have equal lengths, and no rank is negative or too large.",
    ),
    KernelSpec(
        "searchsorted", "x1, x2, *, side", KernelClass.SEARCH, lambda x1, x2, side: tuple(x2.shape), int64,
        description="Both operands are 1-D.",
    ),
    KernelSpec(
        "isin", "x1, x2, *, invert", KernelClass.SEARCH, same_shape, boolean,
        description="For every dtype, and not only integers.",
    ),
    KernelSpec("nonzero", "x", _DYNAMIC, lambda x: [_UNKNOWN] * len(x.shape), int64),
    KernelSpec("unique_values", "x", _DYNAMIC, lambda x: _UNKNOWN, same_dtype),
    KernelSpec("unique_counts", "x", _DYNAMIC, lambda x: [_UNKNOWN, _UNKNOWN], Each(same_dtype, int64)),
    KernelSpec("unique_inverse", "x", _DYNAMIC, lambda x: [_UNKNOWN, tuple(x.shape)], Each(same_dtype, int64)),
    KernelSpec(
        "unique_all", "x", _DYNAMIC, lambda x: [_UNKNOWN, _UNKNOWN, tuple(x.shape), _UNKNOWN],
        Each(same_dtype, int64, int64, int64),
    ),
]  # fmt: skip
