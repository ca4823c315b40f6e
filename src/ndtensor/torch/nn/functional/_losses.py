"""Losses. ``reduction`` is "mean", "sum" or "none"; ``size_average`` and ``reduce`` are its old spelling."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

from ndtensor._core import checks, dtypes
from ndtensor._core.fusing import fuse
from ndtensor._core.operands import cast, common_place
from ndtensor._core.tensor import Tensor
from ndtensor._core.transfers import transfer
from ndtensor._ops import activations, likelihood, statistical
from ndtensor._ops.creation import arange
from ndtensor._ops.searching import where
from ndtensor._ops.statistical import widened
from ndtensor._ops.tables import strict_indices
from ndtensor._ops.views import moveaxis
from ndtensor.torch._front import promoted
from ndtensor.torch.nn.functional._activations import logsigmoid
from ndtensor.torch.nn.functional._arguments import per_channel, real, tensor
from ndtensor.torch.nn.functional._normalization import pairwise_distance

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cosine_embedding_loss", "cross_entropy",
    "gaussian_nll_loss", "hinge_embedding_loss", "huber_loss", "kl_div", "l1_loss", "margin_ranking_loss", "mse_loss",
    "multi_margin_loss", "multilabel_soft_margin_loss", "nll_loss", "poisson_nll_loss", "smooth_l1_loss",
    "soft_margin_loss", "triplet_margin_loss",
]  # fmt: skip

Flag = bool | None


def modernized(name: str, reduction: str, size_average: Flag = None, reduce: Flag = None) -> str:
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"
        warnings.warn(f"{name}: size_average and reduce are deprecated; use reduction={reduction!r}", stacklevel=4)
    return reduction


def _reduction(name: str, reduction: str, size_average: Flag = None, reduce: Flag = None) -> str:
    reduction = modernized(name, reduction, size_average, reduce)
    checks.choice(name, "reduction", reduction, ("mean", "sum", "none", *["batchmean"] * (name == "kl_div")))
    return reduction


def _reduced(losses: Tensor, how: str, count: Tensor | None = None) -> Tensor:
    if how == "none":
        return losses
    if how == "sum":
        return statistical.sum(losses)
    if count is None:
        return statistical.mean(losses)
    return cast(statistical.sum(widened(losses)) / cast(count, widened(losses).dtype), losses.dtype)


def _weighted(name: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    checks.fits(name, tensor(name, weight, "the weight").shape, losses.shape)
    return losses * cast(weight, losses.dtype)


def _together(name: str, *operands: Tensor) -> list[Tensor]:
    return promoted(name, *(tensor(name, x, "each input and target") for x in operands), floats=True)


@fuse
def _in_one_pass(formula: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    return formula(x - y)


def _of_gaps(name: str, input: Tensor, target: Tensor, formula: Callable[[Tensor], Tensor]) -> Tensor:
    x, y = _together(name, input, target)
    if x.shape != y.shape:
        warnings.warn(
            f"{name}: the target's shape {y.shape} differs from the input's {x.shape}, so they are broadcast, "
            "which is likely a mistake",
            stacklevel=3,
        )
    return _in_one_pass(formula, x, y)


def _like_input(name: str, input: Tensor, target: Tensor) -> Tensor:
    if tensor(name, target, "the target").shape != real(name, input).shape:
        raise ValueError(f"{name}: the target size {target.shape} must be the same as the input size {input.shape}")
    return transfer(cast(target, input.dtype), common_place(name, (input, target)))


def _by_weight(name: str, losses: Tensor, weight: Tensor | None, how: str) -> Tensor:
    """A mean is then over the weights."""
    if weight is not None and weight.shape != losses.shape:
        raise ValueError(f"{name}: the weight must have the input's shape {losses.shape}, got {weight.shape}")
    return _reduced(_weighted(name, losses, weight), how, None if weight is None else weight.sum())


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
    how = _reduction(name, reduction, size_average, reduce)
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
    how = _reduction("l1_loss", reduction, size_average, reduce)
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
    how = _reduction(name, reduction, size_average, reduce)
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta must be at least 0, got {beta}")
    return _of_gaps(name, input, target, lambda gaps: _reduced(_huber(gaps, beta) / beta if beta else gaps.abs(), how))


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared differences, continued as straight lines beyond ``delta``."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, got {delta}")
    name, how = "huber_loss", _reduction("huber_loss", reduction)
    return _of_gaps(name, input, target, lambda gaps: _reduced(_weighted(name, _huber(gaps, delta), weight), how))


def _class_weights(name: str, input: Tensor, weight: Tensor | None) -> Tensor | None:
    checks.at_least_dims(name, real(name, input).shape, 1)
    count = input.shape[min(input.ndim - 1, 1)]
    if weight is not None and tensor(name, weight, "the weight").shape != (count,):
        raise RuntimeError(f"{name}: needs one weight for each of {count} classes, got shape {weight.shape}")
    return None if weight is None else widened(cast(weight, input.dtype))


def _rows(name: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """A matrix with a row of scores for each target, and a vector of the targets, in one place."""
    if tensor(name, target, "the target")._kind.category != dtypes.INTEGER:
        raise TypeError(f"{name}: class indices must be integers, got {target.dtype}; cast them with .long()")
    shape = input._data.shape
    if target._data.shape != shape[:1] + shape[2:] if len(shape) > 1 else target.shape not in ((), (1,)):
        raise ValueError(
            f"{name}: input of shape {shape}, read as (batch, classes, ...), does not match a target of {target.shape}"
        )
    if len(shape) != 2:
        input = input[None] if len(shape) == 1 else moveaxis(input, 1, -1).reshape(target.size, shape[1])
        target = target.reshape(-1)
    place = common_place(name, (input, target))
    return transfer(widened(input), place), transfer(cast(target, dtypes.int64), place)


def _out_of_bounds(name: str, classes: Tensor, count: int) -> IndexError:
    wrong = classes[(classes < 0) | (classes >= count)]
    return IndexError(f"{name}: target {int(wrong[0])} is out of bounds for {count} classes")


def _of_classes(
    name: str, input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, how: str, smoothing: float = 0.0
) -> Tensor:
    scores, classes = _rows(name, input, target)
    counted: Any = classes != ignore_index
    if classes._kind.place.is_cpu and counted._data.all():  # elsewhere, to ask would be to wait for the device
        counted = None
    else:
        classes = where(counted, classes, 0)
    try:
        strict = strict_indices(classes)
        if name == "nll_loss":
            losses = -likelihood.pick(scores, strict)
        else:
            losses = likelihood.categorical_cross_entropy(scores, strict)
    except IndexError:
        raise _out_of_bounds(name, classes, scores.shape[1]) from None
    shares = counted
    if weight is not None:
        shares = weight[classes] if counted is None else where(counted, weight[classes], 0.0)
        losses = losses * shares
    if smoothing:
        logs = activations.log_softmax(scores, 1)
        losses = losses * (1 - smoothing) - (logs if weight is None else logs * weight).mean(axis=1) * smoothing
    if counted is not None:
        losses = where(counted, losses, 0.0)
    if how == "none":
        return cast(losses.reshape(target.shape if input.ndim > 1 else ()), input.dtype)
    return cast(_reduced(losses, how, None if shares is None else shares.sum()), input._kind.dtype)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    ignore_index: int = -100,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability of each target class, for input of shape (batch, classes, ...)."""
    how = _reduction("nll_loss", reduction, size_average, reduce)
    return _of_classes("nll_loss", input, target, _class_weights("nll_loss", input, weight), ignore_index, how)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    ignore_index: int = -100,
    reduce: Flag = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """``nll_loss(log_softmax(input))``. The target is class indices, or probabilities with the input's shape."""
    name = "cross_entropy"
    how, weight = _reduction(name, reduction, size_average, reduce), _class_weights(name, input, weight)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{name}: label_smoothing must be from 0 to 1, got {label_smoothing}")
    if not (tensor(name, target, "the target")._kind.floating and target.shape == input.shape):
        return _of_classes(name, input, target, weight, ignore_index, how, label_smoothing)
    if ignore_index >= 0:
        raise ValueError(f"{name}: ignore_index needs class indices as the target, not probabilities")
    axis = min(input.ndim - 1, 1)
    shares = target * (1 - label_smoothing) + label_smoothing / input.shape[axis] if label_smoothing else target
    terms = activations.log_softmax(input, axis) * shares
    if weight is not None:
        terms = terms * per_channel(cast(weight, terms.dtype), input.ndim)
    return _reduced(-terms.sum(axis=axis).contiguous(), how)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of probabilities. Each logarithm stops at -100, so that the loss is finite."""
    name = "binary_cross_entropy"
    how, target = _reduction(name, reduction, size_average, reduce), _like_input(name, input, target)
    operands = [widened(transfer(input, target._kind.place)), widened(target)]
    for at, (what, x) in enumerate(zip(("input", "target"), operands)):
        valid = (x >= 0) & (x <= 1)
        if x._kind.backend.lazy:  # a check would compute it
            operands[at] = where(valid, x, math.nan)
        elif not valid.all():
            raise RuntimeError(
                f"{name}: all elements of the {what} must be between 0 and 1; for raw scores use {name}_with_logits"
            )
    return cast(_reduced(_weighted(name, likelihood.binary_cross_entropy(*operands), weight), how), input.dtype)


@fuse
def _of_logits(name: str, x: Tensor, y: Tensor, weight: Tensor | None, pos_weight: Tensor | None, how: str) -> Tensor:
    logs = logsigmoid(x)
    if pos_weight is not None:
        logs = logs * (_weighted(name, y, pos_weight - 1) + 1)
    return _reduced(_weighted(name, (1 - y) * x - logs, weight), how)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """``binary_cross_entropy(sigmoid(input))``, without underflow. ``pos_weight`` scales the positive term."""
    name = "binary_cross_entropy_with_logits"
    how, y = _reduction(name, reduction, size_average, reduce), widened(_like_input(name, input, target))
    return cast(_of_logits(name, widened(input), y, weight, pos_weight, how), input.dtype)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """``target * (log(target) - input)``, for log-probabilities as input. "batchmean" is the mean divergence."""
    how, (x, y) = _reduction("kl_div", reduction, size_average, reduce), _together("kl_div", input, target)
    losses = y.exp() * (y - x) if log_target else y * where(y == 0, 1.0, y).log() - y * x
    return losses.sum() / (x.shape[0] if x.ndim else 1) if how == "batchmean" else _reduced(losses, how)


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
    how = _reduction("poisson_nll_loss", reduction, size_average, reduce)
    x, y = _together("poisson_nll_loss", input, target)
    losses = x.exp() - y * x if log_input else x - y * (x + eps).log()
    if full:
        n = y.clip(min=1.0)
        losses = losses + where(y > 1, n * n.log() - n + (2 * math.pi * n).log() * 0.5, 0.0)
    return _reduced(losses, how)


def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Minus the normal log-likelihood. ``var`` may lack the last axis, and counts as at least ``eps``."""
    name = "gaussian_nll_loss"
    x, y, var = _together(name, input, target, var if isinstance(var, Tensor) else input.new_full((), var))
    var = var[..., None] if var.shape == x.shape[:-1] != x.shape else var
    checks.fits(name, var.shape, x.shape)
    if (var < 0).any():
        raise ValueError(f"{name}: var has a negative element")
    var = var.detach().clip(min=eps) + (var - var.detach())  # the floor does not stop the gradient
    losses = (var.log() + (x - y).square() / var + math.log(2 * math.pi) * full) * 0.5
    return _reduced(losses, _reduction(name, reduction))


def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """``log(1 + exp(-target * input))``, for targets of 1 and -1."""
    how = _reduction("soft_margin_loss", reduction, size_average, reduce)
    return _reduced(-logsigmoid(input * _like_input("soft_margin_loss", input, target)), how)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean over the last axis of ``binary_cross_entropy_with_logits``."""
    how = _reduction("multilabel_soft_margin_loss", reduction, size_average, reduce)
    return _reduced(binary_cross_entropy_with_logits(input, target, weight, reduction="none").mean(axis=-1), how)


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """The hinge loss of each wrong class against the target class, to the power ``p``, over the number of classes."""
    name = "multi_margin_loss"
    how, weight = _reduction(name, reduction, size_average, reduce), _class_weights(name, input, weight)
    checks.choice(name, "p", p, (1, 2))
    scores, classes = _rows(name, input, target)
    try:
        own = likelihood.pick(scores, strict_indices(classes))
    except IndexError:
        raise _out_of_bounds(name, classes, scores.shape[1]) from None
    is_own = arange(scores.shape[1], device=scores.device) == classes[:, None]
    losses = where(is_own, 0.0, activations.relu(scores + (margin - own[:, None])) ** p).mean(axis=1)
    losses = losses if weight is None else losses * weight[classes]
    return cast(_reduced(losses.reshape(target.shape), how), input.dtype)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """``input`` where the target is 1, and ``max(margin - input, 0)`` where it is -1."""
    how, x = _reduction("hinge_embedding_loss", reduction, size_average, reduce), real("hinge_embedding_loss", input)
    return _reduced(where(target != -1, x, 0.0) + where(target != 1, (margin - x).clip(min=0.0), 0.0), how)


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """``max(margin - target * (input1 - input2), 0)``."""
    name = "margin_ranking_loss"
    how, (a, b, y) = _reduction(name, reduction, size_average, reduce), _together(name, input1, input2, target)
    if not a.ndim == b.ndim == y.ndim:
        raise ValueError(f"{name}: the shapes {a.shape}, {b.shape} and {y.shape} must have equally many axes")
    return _reduced((margin - y * (a - b)).clip(min=0.0), how)


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """``1 - cosine`` where the target is 1, and ``max(cosine - margin, 0)`` where it is -1."""
    name = "cosine_embedding_loss"
    how, (a, b) = _reduction(name, reduction, size_average, reduce), _together(name, input1, input2)
    if not a.ndim == b.ndim == tensor(name, target, "the target").ndim + 1:
        raise ValueError(f"{name}: inputs of shapes {a.shape} and {b.shape} need one axis more than {target.shape}")
    x, y = widened(a), widened(b)
    cosine = (x * y).sum(axis=-1) / (((x * x).sum(axis=-1) + 1e-12) * ((y * y).sum(axis=-1) + 1e-12)).sqrt()
    losses = where(target == 1, 1 - cosine, 0.0) + where(target == -1, (cosine - margin).clip(min=0.0), 0.0)
    return cast(_reduced(losses, how), a.dtype)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """By how much the negative fails to be ``margin`` further from the anchor than the positive."""
    how = _reduction("triplet_margin_loss", reduction, size_average, reduce)
    if not margin > 0:
        raise ValueError(f"triplet_margin_loss: margin must be positive, got {margin}")
    far = pairwise_distance(anchor, negative, p, eps)
    far = far.minimum(pairwise_distance(positive, negative, p, eps)) if swap else far
    return _reduced((margin + pairwise_distance(anchor, positive, p, eps) - far).clip(min=0.0), how)
