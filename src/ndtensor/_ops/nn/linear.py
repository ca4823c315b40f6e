"""The affine map of a linear layer."""

from __future__ import annotations

import math

from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.dispatch.apply import plain_view
from ndtensor._core.dispatch.op import Rule, moves, unchanged
from ndtensor._core.dtypes import is_half
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._core.widening import widened
from ndtensor._ops.linalg.products import columns, matmul, times_transpose
from ndtensor._ops.shape.views import permute, reshape
from ndtensor._transforms.layers import Layer, is_worthwhile

_FEWEST_ROWS, _MOST_WORK = 16, 1 << 28


def _transpose(x: Tensor) -> Tensor:
    """``x.mT``. With grad mode off, it skips the bookkeeping of a view."""
    axes = (1, 0) if (ndim := x.ndim) == 2 else (*range(ndim - 2), ndim - 1, ndim - 2)
    return permute(x, axes) if enabled.get() else plain_view("permute_dims", x, axes)


def _affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return matmul(x, _transpose(weight))
    if is_half(dtype := x._kind.dtype):  # round once, after adding the bias
        return cast(_affine(widened(x), widened(weight), widened(bias)), dtype)
    return matmul(x, _transpose(weight)) + bias


def _input_vjp(g: Tensor, x2: Tensor, reached: Tensor | None) -> Tensor:
    return matmul(g, x2) if reached is None else times_transpose(g, _transpose(x2), reached)


def _weight_vjp(g: Tensor, x1: Tensor, reached: Tensor | None) -> Tensor:
    """The result has the weight's memory layout, so that the optimizer works on contiguous arrays."""
    if reached is None:
        return matmul(_transpose(g), x1)
    return times_transpose(_transpose(g), _transpose(x1), _transpose(reached))


def _size(x: Tensor, outputs: int) -> int:
    """BLAS is as quick for a few rows, and quicker for a very large product."""
    work = element_count(x) * outputs
    return work >> 7 if x.shape[-2] >= _FEWEST_ROWS and work <= _MOST_WORK else 0


_AFFINE = Layer(
    "linear",
    _affine,
    Rule(_input_vjp, reach=lambda mask: mask.any(axis=-1, keepdims=True), cancels=True),
    Rule(_weight_vjp, reach=lambda mask: columns(mask).mT, cancels=True),
    moves(unchanged),
    holomorphic=True,
    size=lambda operands: _size(operands[0], operands[1].shape[-2]),
)


def affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``x @ weight.T + bias`` as one graph node, for checked operands of one dtype and device."""
    if x.ndim == 2:
        return _AFFINE(x, weight, bias)
    *batch, width = x.shape
    return reshape(_AFFINE(reshape(x, (math.prod(batch), width)), weight, bias), (*batch, weight.shape[0]))


def stacked_product(x1: Tensor, x2: Tensor) -> Tensor:
    """``x1 @ x2`` inside a layer, where generated code may compute it."""
    if x1._kind is x2._kind and x1.shape[:-2] == x2.shape[:-2] and is_worthwhile(x1, _size(x1, x2.shape[-1])):
        return _AFFINE(x1, x2.mT, None)
    return matmul(x1, x2)
