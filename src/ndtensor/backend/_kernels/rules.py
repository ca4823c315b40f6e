"""The shape and dtype rules that several families share. ``KernelSpec`` says how they are called."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from ndtensor.backend._kernels.spec import DType, DTypeRule, Shape

BOOL, INT64, UINT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.uint64)


def is_array(x: object) -> bool:
    return hasattr(x, "shape")


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule. An unknown length stays unknown, unless it meets a length other than 1."""
    out: list[int | None] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for at, length in enumerate(shape, len(out) - len(shape)):
            if out[at] == 1 or (out[at] is None and length != 1):
                out[at] = length
            elif length not in (1, None, out[at]):
                raise ValueError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(out)


def with_lengths(shape: Shape, lengths: dict[int, int | None]) -> Shape:
    """``shape`` with new lengths on some axes."""
    return tuple([lengths.get(axis, length) for axis, length in enumerate(shape)])


# Shape rules


def same_shape(x: Any, /, *operands: Any, **options: Any) -> Shape:
    return tuple(x.shape)


def broadcast(*operands: Any, **options: Any) -> Shape:
    return broadcast_shapes(*[tuple(x.shape) for x in operands if is_array(x)])


def reduced(x: Any, axis: tuple[int, ...] | int | None, keepdims: bool) -> Shape:
    axes = range(len(x.shape)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    return tuple([1 if at in axes else length for at, length in enumerate(x.shape) if keepdims or at not in axes])


# Dtype rules


def same_dtype(dtype: DType, /, *operands: Any, **options: Any) -> DType:
    return dtype


def boolean(dtype: DType, /, *operands: Any, **options: Any) -> DType:
    return BOOL


def int64(dtype: DType, /, *operands: Any, **options: Any) -> DType:
    return INT64


def real(dtype: DType, /, *operands: Any, **options: Any) -> DType:
    """The dtype of each part of a complex number. Any other dtype stays."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def complex_(dtype: DType, /, *operands: Any, **options: Any) -> DType:
    """The smallest complex dtype that holds a floating-point one."""
    return dtype if dtype.kind == "c" else np.dtype(f"c{2 * max(dtype.itemsize, 4)}")


def accumulated(dtype: DType, /, *operands: Any, **options: Any) -> DType:
    """Sums and products of booleans and integers have 64 bits."""
    return INT64 if dtype.kind in "bi" else UINT64 if dtype.kind == "u" else dtype


def given_dtype(bound: DType, /, *operands: Any, dtype: DType, **options: Any) -> DType:
    """The call's keyword ``dtype``."""
    return dtype


class Each:
    """The dtype rule of a kernel with several results: one rule for each."""

    def __init__(self, *rules: DTypeRule) -> None:
        self.rules = rules

    def __call__(self, dtype: DType, /, *operands: Any, **options: Any) -> list[DType]:
        return [rule(dtype) for rule in self.rules]
