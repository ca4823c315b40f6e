"""Pairwise distances."""

from __future__ import annotations

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.operands import common_dtype
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._ops.data_types import finfo
from ndtensor._ops.elementwise.arithmetic import root
from ndtensor._ops.linalg.norms import vector_norm
from ndtensor._ops.reductions.axes import unit_of
from ndtensor._ops.reductions.rescaling import known_within

_MODERATE = 2.0**255  # its fourth power fits float64


@rounded_once
def cdist(x1: Tensor, x2: Tensor, p: float, by_product: bool) -> Tensor:
    """The ``p``-norm distance between each pair of rows. ``by_product`` uses a float64 matrix product if ``p`` is 2."""
    if p != 2 or not by_product:
        return vector_norm(x1[..., None, :] - x2[..., None, :, :], axis=-1, ord=p).contiguous()
    dtype, a, b = common_dtype("cdist", (x1, x2, 0.0)), x1.double(), x2.double()
    if dtype is dtypes.float64 and not (_fit(a) and _fit(b)):
        return _rescaled_distances(a, b)
    return _distances(a.square().sum(-1)[..., None], b.square().sum(-1)[..., None, :], a @ b.mT).to(dtype)


def _distances(left: Tensor, right: Tensor, products: Tensor) -> Tensor:
    return root((left + right - 2 * products).clip(0))


def _fit(rows: Tensor) -> bool:
    """Whether the lengths of all rows are known to be 0 or well within range."""
    with np.errstate(over="ignore", under="ignore"):
        lengths = vector_norm(rows.detach(), axis=-1)
    return known_within(lengths.where(lengths != 0, 1.0), 1 / _MODERATE, _MODERATE)


@np.errstate(under="ignore")
def _rescaled_distances(a: Tensor, b: Tensor) -> Tensor:
    """Each row has a unit of its own, and each pair the larger of its two."""
    first, second = (unit_of(rows.detach().abs().clip(min=finfo(rows).smallest_normal), -1) for rows in (a, b))
    a, b, unit = a / first, b / second, first.maximum(second.mT)
    first, second = first / unit, second.mT / unit
    left, right = a.square().sum(-1)[..., None], b.square().sum(-1)[..., None, :]
    return _distances(left * first * first, right * second * second, a @ b.mT * first * second) * unit
