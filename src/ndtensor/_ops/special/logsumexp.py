"""``logsumexp`` with weights, signs or complex terms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndtensor._core import checks
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_tensor
from ndtensor._core.operands import FLOATING
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import narrowed, wide_tensors
from ndtensor._ops.data_types import finfo
from ndtensor._ops.elementwise.arithmetic import sign
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn import softmax
from ndtensor._ops.shape.views import broadcast_arrays, squeeze


@np.errstate(all="ignore")
def _weighted(x: Tensor, b: Tensor, axes: tuple[int, ...], return_sign: bool) -> tuple[Tensor, Tensor]:
    """The shift is a constant, so ties and zero weights need no case of their own in the gradient."""
    counts, ceiling = b != 0, math.log(finfo(x).max) - 1
    peak = where(counts, x.detach().real, -math.inf).max(axis=axes, keepdims=True) if x.size else x.real.sum(axes, True)
    peak = where(peak.isfinite(), peak, 0.0)
    shifted = x - peak
    terms = b * where(counts | (shifted.real < ceiling), shifted, ceiling).exp()
    is_peak = shifted == 0
    main, rest = (where(is_peak, *pair).sum(axis=axes, keepdims=True) for pair in ((terms, 0.0), (0.0, terms)))
    total, is_small = main + rest, rest.abs() < main.abs() / 2  # then the sum has lost the digits of the small terms
    lead = where(is_small, main, total)
    out = (lead.abs() if return_sign else lead).log() + where(is_small, rest / where(is_small, main, 1.0), 0.0).log1p()
    return (out.real if return_sign else out) + peak, sign(total)


def logsumexp(
    x: Tensor,
    /,
    *,
    axis: Axes | None = None,
    keepdims: bool = False,
    b: Operand | None = None,
    return_sign: bool = False,
) -> Any:
    """``log(sum(b * exp(x)))`` over axes, or over all, without overflow.

    With ``return_sign`` it gives the logarithm of the sum's absolute value, and the sum's sign.
    """
    x = as_tensor(x, "logsumexp", FLOATING)
    if b is None and not return_sign and not x._kind.is_complex:
        return softmax.logsumexp(x, axis=axis, keepdims=keepdims)
    operands, dtype = wide_tensors("logsumexp", (x, 1.0 if b is None else b), FLOATING)
    x, weights = broadcast_arrays(*operands)
    axes = checks.axes_of("logsumexp", axis, x.ndim)
    out, signs = (
        narrowed(y if keepdims else squeeze(y, axes), dtype) for y in _weighted(x, weights, axes, return_sign)
    )
    return (out, signs) if return_sign else out
