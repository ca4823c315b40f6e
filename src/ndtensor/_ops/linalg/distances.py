"""Pairwise distances."""

from __future__ import annotations

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.dispatch.host import known_within
from ndtensor._core.operands import common_dtype
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._ops.data_types import finfo
from ndtensor._ops.elementwise.arithmetic import root
from ndtensor._ops.linalg.norms import vector_norm
from ndtensor._ops.reductions.axes import unit_of

_MAX_NORM = 2.0**255  # its fourth power fits float64


@rounded_once
def cdist(x1: Tensor, x2: Tensor, p: float, by_product: bool) -> Tensor:
    """The ``p``-norm distance between each pair of rows. ``by_product`` uses a float64 matrix product if ``p`` is 2."""
    if p != 2 or not by_product:
        return vector_norm(x1[..., None, :] - x2[..., None, :, :], axis=-1, ord=p).contiguous()
    dtype, a, b = common_dtype("cdist", (x1, x2, 0.0)), x1.double(), x2.double()
    if dtype is dtypes.float64 and not (_norms_in_range(a) and _norms_in_range(b)):
        return _rescaled_distances(a, b)
    return _from_squared_norms(a.square().sum(-1)[..., None], b.square().sum(-1)[..., None, :], a @ b.mT).to(dtype)


def _from_squared_norms(left: Tensor, right: Tensor, products: Tensor) -> Tensor:
    return root((left + right - 2 * products).clip(0))


def _norms_in_range(rows: Tensor) -> bool:
    """Whether the norms of all rows are known to be 0 or well within range."""
    with np.errstate(over="ignore", under="ignore"):
        norms = vector_norm(rows.detach(), axis=-1)
    return known_within(norms.where(norms != 0, 1.0), 1 / _MAX_NORM, _MAX_NORM)


@np.errstate(under="ignore")
def _rescaled_distances(a: Tensor, b: Tensor) -> Tensor:
    """Scale each row by its own magnitude, and each pair by the larger of its two scales."""
    first, second = (unit_of(rows.detach().abs().clip(min=finfo(rows).smallest_normal), -1) for rows in (a, b))
    a, b, scale = a / first, b / second, first.maximum(second.mT)
    first, second = first / scale, second.mT / scale
    left, right = a.square().sum(-1)[..., None], b.square().sum(-1)[..., None, :]
    return _from_squared_norms(left * first * first, right * second * second, a @ b.mT * first * second) * scale
