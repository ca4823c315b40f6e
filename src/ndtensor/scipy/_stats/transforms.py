"""The transforms of Box and Cox and of Yeo and Johnson, with the right gradients at their special powers."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.stats

import ndtensor as xp
from ndtensor import special
from ndtensor._core import checks
from ndtensor._core.dispatch.host import raise_if
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._namesakes import ArrayLike, floats, namesake, refuse

_offered = namesake(scipy.stats)


def _operands(name: str, power: ArrayLike, data: ArrayLike, nan_policy: str = "propagate") -> list[Tensor]:
    checks.choice(name, "nan_policy", nan_policy, ("propagate", "raise", "omit"))
    if power is None:
        refuse(name, "lmbda=None", f"maximize {name}_llf with minimize, and pass the result")
    if nan_policy == "omit":
        refuse(name, "nan_policy='omit'", "drop the NaNs first")
    power, data = floats(name, power, data)
    if not data.size:
        refuse(name, "no data")
    if nan_policy == "raise":
        raise_if(data.isnan(), ValueError, f"{name}: the input contains NaN")
    return [power, data]


def _likelihood(power: Tensor, logarithms: Tensor, log_variance: Tensor, axis: Any, keepdims: bool) -> Tensor:
    out = ((power - 1) * logarithms).sum(
        axis=axis, keepdims=True
    ) - logarithms.size // log_variance.size / 2 * log_variance
    return out if keepdims else xp.squeeze(out, checks.axes_of("llf", axis, out.ndim))


@_offered
@np.errstate(divide="ignore", under="ignore")
def boxcox_llf(
    lmb: ArrayLike, data: ArrayLike, *, axis: Any = 0, keepdims: bool = False, nan_policy: str = "propagate"
) -> Tensor:
    """The log-likelihood of the power ``lmb``, if ``boxcox`` makes the data normal."""
    power, x = _operands("boxcox_llf", lmb, data, nan_policy)
    logarithms = xp.log(x)
    ends = [extreme(logarithms.detach(), axis=axis, keepdims=True) for extreme in (xp.max, xp.min)]
    shift = xp.where(power > 0, *ends)  # so that no power overflows
    variance = xp.var((logarithms - shift) * special.exprel(power * (logarithms - shift)), axis=axis, keepdims=True)
    return _likelihood(power, logarithms, xp.log(variance) + 2 * power * shift, axis, keepdims)


def _yeojohnson(power: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The transform, and what it is for the power 0 above zero and the power 2 below."""
    is_negative = x < 0
    sizes = xp.log1p(xp.where(is_negative, -x, x))
    logarithms = xp.where(is_negative, -sizes, sizes)
    return logarithms * special.exprel(xp.where(is_negative, 2 - power, power) * sizes), logarithms


@_offered
@np.errstate(divide="ignore")
def yeojohnson_llf(
    lmb: ArrayLike, data: ArrayLike, *, axis: Any = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> Tensor:
    """The log-likelihood of the power ``lmb``, if ``yeojohnson`` makes the data normal."""
    power, x = _operands("yeojohnson_llf", lmb, data, nan_policy)
    y, logarithms = _yeojohnson(power, x)
    return _likelihood(power, logarithms, xp.log(xp.var(y, axis=axis, keepdims=True)), axis, keepdims)


@_offered
def boxcox(x: ArrayLike, lmbda: ArrayLike = None, alpha: float | None = None, optimizer: Any = None) -> Tensor:
    """``(x**lmbda - 1) / lmbda``. The last two arguments are for finding ``lmbda``, which has no gradient."""
    power, data = _operands("boxcox", lmbda, x)
    return special.boxcox(data, power)


@_offered
def yeojohnson(x: ArrayLike, lmbda: ArrayLike = None) -> Tensor:
    """A power transform that takes numbers of either sign."""
    return _yeojohnson(*_operands("yeojohnson", lmbda, x))[0]
