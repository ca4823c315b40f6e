"""The product of a dense layer."""

from __future__ import annotations

import math

from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.dispatch.apply import plain_view
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import Rule, moves, unchanged
from ndtensor._core.dtypes import is_half
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.linalg.products import columns, matmul, times_transpose
from ndtensor._ops.shape.views import permute, reshape

_SWAP = (1, 0)


def _swapped(x: Tensor) -> Tensor:
    """The transpose of a matrix. With nothing recording, it needs none of a view's bookkeeping."""
    return permute(x, _SWAP) if enabled.get() else plain_view("permute_dims", x, _SWAP)


def _affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return matmul(x, _swapped(weight))
    if is_half(dtype := x._kind.dtype):  # the product is not rounded before the bias joins it
        return cast(_affine(widened(x), widened(weight), widened(bias)), dtype)
    return matmul(x, _swapped(weight)) + bias


def _by_input(g: Tensor, x2: Tensor, reached: Tensor | None) -> Tensor:
    return matmul(g, x2) if reached is None else times_transpose(g, _swapped(x2), reached)


def _by_weight(g: Tensor, x1: Tensor, reached: Tensor | None) -> Tensor:
    """It comes out in the weight's own layout, which keeps the optimizer's passes contiguous."""
    if reached is None:
        return matmul(_swapped(g), x1)
    return times_transpose(_swapped(g), _swapped(x1), _swapped(reached))


_AFFINE = Composite(
    "linear",
    _affine,
    Rule(_by_input, reach=lambda mask: mask.any(axis=-1, keepdims=True), cancels=True),
    Rule(_by_weight, reach=lambda mask: columns(mask).mT, cancels=True),
    moves(unchanged),
    holomorphic=True,
)


def affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``x @ weight.T + bias`` as one node, for checked operands of one kind."""
    if x.ndim == 2:
        return _AFFINE(x, weight, bias)
    *lead, width = x.shape
    return reshape(_AFFINE(reshape(x, (math.prod(lead), width)), weight, bias), (*lead, weight.shape[0]))
