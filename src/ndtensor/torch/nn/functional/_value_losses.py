"""Losses for values and distributions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable

from ndtensor._core import checks
from ndtensor._core.fusing import fuse
from ndtensor._core.tensor import Tensor
from ndtensor._ops.searching import where
from ndtensor.torch.nn.functional._arguments import real
from ndtensor.torch.nn.functional._reducing import Flag, reduced, reduction_of, together, weighted

__all__ = [
    "gaussian_nll_loss", "huber_loss", "kl_div", "l1_loss", "mse_loss", "poisson_nll_loss", "smooth_l1_loss",
]  # fmt: skip


@fuse
def _in_one_pass(formula: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    return formula(x - y)


def _of_gaps(name: str, input: Tensor, target: Tensor, formula: Callable[[Tensor], Tensor]) -> Tensor:
    x, y = together(name, input, target)
    if x.shape != y.shape:
        warnings.warn(
            f"{name}: the target's shape {y.shape} differs from the input's {x.shape}, so they are broadcast, "
            "which is likely a mistake",
            stacklevel=3,
        )
    return _in_one_pass(formula, x, y)


def _by_weight(name: str, losses: Tensor, weight: Tensor | None, how: str) -> Tensor:
    """A mean is then over the weights."""
    if weight is not None and weight.shape != losses.shape:
        raise ValueError(f"{name}: the weight must have the input's shape {losses.shape}, got {weight.shape}")
    return reduced(weighted(name, losses, weight), how, None if weight is None else weight.sum())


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
    return _of_gaps(name, input, target, lambda gaps: _by_weight(name, real(name, gaps).square(), weight, how))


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
    return _of_gaps("l1_loss", input, target, lambda gaps: _by_weight("l1_loss", gaps.abs(), weight, how))


def _huber(gaps: Tensor, delta: float) -> Tensor:
    sizes = gaps.abs()
    near = sizes < delta
    return where(near, where(near, gaps, 0.0).square() * 0.5, (sizes - 0.5 * delta) * delta)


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
    return _of_gaps(name, input, target, lambda gaps: reduced(_huber(gaps, beta) / beta if beta else gaps.abs(), how))


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared differences, continued as straight lines beyond ``delta``."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, got {delta}")
    name, how = "huber_loss", reduction_of("huber_loss", reduction)
    return _of_gaps(name, input, target, lambda gaps: reduced(weighted(name, _huber(gaps, delta), weight), how))


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """``target * (log(target) - input)``, for log-probabilities as input. "batchmean" is the mean divergence."""
    how, (x, y) = reduction_of("kl_div", reduction, size_average, reduce), together("kl_div", input, target)
    losses = y.exp() * (y - x) if log_target else y * where(y == 0, 1.0, y).log() - y * x
    return losses.sum() / (x.shape[0] if x.ndim else 1) if how == "batchmean" else reduced(losses, how)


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
    x, y = together("poisson_nll_loss", input, target)
    losses = x.exp() - y * x if log_input else x - y * (x + eps).log()
    if full:
        n = y.clip(min=1.0)
        losses = losses + where(y > 1, n * n.log() - n + (2 * math.pi * n).log() * 0.5, 0.0)
    return reduced(losses, how)


def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Minus the normal log-likelihood. ``var`` may lack the last axis, and counts as at least ``eps``."""
    name = "gaussian_nll_loss"
    x, y, var = together(name, input, target, var if isinstance(var, Tensor) else input.new_full((), var))
    var = var[..., None] if var.shape == x.shape[:-1] != x.shape else var
    checks.fits(name, var.shape, x.shape)
    if (var < 0).any():
        raise ValueError(f"{name}: var has a negative element")
    var = var.detach().clip(min=eps) + (var - var.detach())  # the floor does not stop the gradient
    losses = (var.log() + (x - y).square() / var + math.log(2 * math.pi) * full) * 0.5
    return reduced(losses, reduction_of(name, reduction))
