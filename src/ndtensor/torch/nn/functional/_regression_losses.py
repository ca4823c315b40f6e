"""Losses for values and distributions."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable

from ndtensor._core import checks
from ndtensor._core.autocast import in_float32
from ndtensor._core.dispatch.host import anywhere, known_within
from ndtensor._core.dtypes import real_of
from ndtensor._core.operands import cast, unify
from ndtensor._core.tensor import Tensor
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn.huber import huber
from ndtensor._ops.nn.losses import weighed
from ndtensor._ops.reductions.rescaling import reduced_squares
from ndtensor._transforms.fuse import fuse
from ndtensor.torch.nn.functional._arguments import real
from ndtensor.torch.nn.functional._loss_helpers import Flag, apply_reduction, promote_operands, reduction_of, weighted

__all__ = [
    "gaussian_nll_loss", "huber_loss", "kl_div", "l1_loss", "mse_loss", "poisson_nll_loss", "smooth_l1_loss",
]  # fmt: skip

_LOG_TWO_PI = math.log(2 * math.pi)


@fuse
def _fused_on_difference(formula: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    return formula(x - y)


def _loss_of_differences(name: str, input: Tensor, target: Tensor, formula: Callable[[Tensor], Tensor]) -> Tensor:
    dtype, (x, y) = promote_operands(name, input, target)
    if x.shape != y.shape:
        warnings.warn(
            f"{name}: the target's shape {y.shape} differs from the input's {x.shape}, so they are broadcast, "
            "which is likely a mistake",
            stacklevel=3,
        )
    return cast(_fused_on_difference(formula, x, y), real_of(dtype))


def _weighted_reduction(name: str, losses: Tensor, weight: Tensor | None, how: str) -> Tensor:
    """A weighted mean divides by the sum of the weights."""
    if weight is not None and weight.shape != losses.shape:
        raise ValueError(f"{name}: the weight must have the input's shape {losses.shape}, got {weight.shape}")
    return apply_reduction(weighted(name, losses, weight), how, weight)


@in_float32
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared differences."""
    name = "mse_loss"
    how = reduction_of(name, reduction, size_average, reduce)

    def of_differences(differences: Tensor) -> Tensor:
        if weight is None and how != "mean":  # then the result overflows if a square does
            return apply_reduction(real(name, differences).square(), how)
        return reduced_squares(lambda squares: _weighted_reduction(name, squares, weight, how), real(name, differences))

    return _loss_of_differences(name, input, target, of_differences)


@in_float32
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute differences."""
    how = reduction_of("l1_loss", reduction, size_average, reduce)
    return _loss_of_differences(
        "l1_loss", input, target, lambda differences: _weighted_reduction("l1_loss", differences.abs(), weight, how)
    )


@in_float32
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute differences, rounded off to a parabola within ``beta`` of zero."""
    name = "smooth_l1_loss"
    how = reduction_of(name, reduction, size_average, reduce)
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta must be at least 0, got {beta}")
    loss = functools.partial(huber, delta=float(beta), divisor=float(beta)) if beta else Tensor.abs
    return _loss_of_differences(name, input, target, lambda differences: apply_reduction(loss(differences), how))


@in_float32
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared differences, continued as straight lines beyond ``delta``."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, got {delta}")
    name, how = "huber_loss", reduction_of("huber_loss", reduction)
    loss = functools.partial(huber, delta=float(delta), divisor=1.0)
    return _loss_of_differences(
        name, input, target, lambda differences: apply_reduction(weighted(name, loss(differences), weight), how)
    )


@fuse
def _kl_divergence(x: Tensor, y: Tensor, log_target: bool, how: str, is_finite: bool) -> Tensor:
    if log_target:
        is_zero = y == -math.inf
        probabilities, logs = where(is_zero, 0.0, y.exp()), where(is_zero, 0.0, y)
    else:
        probabilities, logs = y, where(y == 0, 1.0, y).log()
    losses = probabilities * (logs - x) if is_finite else weighed(probabilities, logs - x)
    if how != "batchmean":
        return apply_reduction(losses, how)
    batch, size = x.shape[0] if x.ndim else 1, math.prod(losses.shape)
    return losses.mean() * (size / batch) if size else losses.sum() / batch


@in_float32
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """``target * (log(target) - input)``, for log-probabilities as input. "batchmean" is the mean divergence."""
    name = "kl_div"
    how, (dtype, operands) = reduction_of(name, reduction, size_average, reduce), promote_operands(name, input, target)
    x, y = unify(name, operands)
    return cast(_kl_divergence(x, y, log_target, how, not x._kind.is_complex and known_within(x)), dtype)


@in_float32
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: Flag = None,
    eps: float = 1e-8,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the Poisson log-likelihood. ``full`` adds Stirling's form of ``log(target!)``."""
    how = reduction_of("poisson_nll_loss", reduction, size_average, reduce)
    dtype, operands = promote_operands("poisson_nll_loss", input, target)
    x, y = unify("poisson_nll_loss", operands)
    losses = x.exp() - weighed(y, x) if log_input else x - y * where((y == 0) & (x == -eps), 1.0, x + eps).log()
    if full:
        logs = (n := y.clip(min=1.0)).log()
        losses = losses + where(y > 1, n * (logs - 1) + (logs + _LOG_TWO_PI) * 0.5, 0.0)
    return cast(apply_reduction(losses, how), dtype)


@in_float32
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Minus the normal log-likelihood. ``var`` may lack the last axis, and counts as at least ``eps``."""
    name = "gaussian_nll_loss"
    given = [var] if isinstance(var, Tensor) else []
    how, (dtype, (x, y, *given)) = reduction_of(name, reduction), promote_operands(name, input, target, *given)
    var = given[0] if isinstance(var, Tensor) else x.new_full((), var)
    var = var[..., None] if var.shape == x.shape[:-1] != x.shape else var
    checks.fits(name, var.shape, x.shape)
    if anywhere(var < 0):
        raise ValueError(f"{name}: var has a negative element")
    var = var.detach().clip(min=eps) + (var - var.detach())  # the floor does not stop the gradient
    scores = (x - y) / (var.sqrt() * math.sqrt(2))
    spreads = ((var.log() + _LOG_TWO_PI * full) * 0.5).expand(scores.shape)
    return cast(
        reduced_squares(lambda squares: apply_reduction(squares, how), scores) + apply_reduction(spreads, how), dtype
    )
