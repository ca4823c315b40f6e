"""The lowered op ``product``, for backends that generate their own matrix products."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ndtensor.backend._ir.nodes import Node, Type, viewed
from ndtensor.backend._ir.views import Shape, View

if TYPE_CHECKING:
    from ndtensor.backend._ir.lowering import Lowerer

Offsets: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
_MOST_WORK, _LONGEST_INNER = 1 << 28, 2048
"""Beyond these, BLAS is quicker."""


class Layout(NamedTuple):
    """Element ``[batch, i, k]`` lies ``starts[batch] + outer[i] + inner[k]`` after an operand's first.

    The outer axis is the first operand's rows, or the second's columns.
    """

    starts: Offsets
    outer: Offsets
    inner: Offsets


def offsets(shape: Shape, strides: Shape) -> Offsets:
    return np.array(View(shape, strides, 0).offsets(), np.int64, order="C").reshape(-1)


def layout(x: Node, outer: list[int], inner: list[int]) -> Layout:
    """For an operand whose remaining axes are the batch."""
    view = viewed(x)[1]
    batch = [axis for axis in range(len(x.shape)) if axis not in outer + inner]
    return Layout(*[offsets(*view.permuted(axes)[:2]) for axes in (batch, outer, inner)])


def contraction(lowerer: Lowerer, type: Type, operands: tuple[Node, ...], layouts: tuple[Layout, Layout]) -> Node:
    node = Node("product", type, operands, {"layouts": layouts})
    node.site = lowerer.site
    return node


def product(lowerer: Lowerer, a: Node, b: Node, type: Type) -> Node | None:
    """``matmul`` of operands with at least two axes."""
    if not lowerer.supports("product", type.dtype, type.dtype):
        return None
    if a.shape[-1] > _LONGEST_INNER or math.prod(type.shape) * a.shape[-1] > _MOST_WORK:
        return None
    if len(b.shape) == 2:
        a = lowerer.reshape(a, (a.size // a.shape[-1], a.shape[-1]))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (lowerer.broadcast(x, batch + x.shape[-2:]) for x in (a, b))
    rows, columns = [len(batch)], [len(batch) + 1]
    return contraction(lowerer, type, (a, b), (layout(a, rows, columns), layout(b, columns, rows)))


def with_row_added(lowerer: Lowerer, x: Any, row: Any) -> Node | None:
    """``x + row`` as one product, if ``x`` is a product that nothing else uses, and ``row`` a bias."""
    if type(x) is not Node or type(row) is not Node or x.op != "product" or len(x.operands) > 2 or x in lowerer.shared:
        return None
    columns = len(x.options["layouts"][1].outer)
    if row.dtype != x.dtype or not row.size == columns == x.shape[-1] or row.shape != x.shape[-1:]:
        return None
    return contraction(lowerer, x.type, (*x.operands, lowerer.contiguous(row)), x.options["layouts"])
