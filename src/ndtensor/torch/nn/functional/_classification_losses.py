"""Losses for scores of classes or labels."""

from __future__ import annotations

import math
from typing import Any

from ndtensor._core import checks, dtypes
from ndtensor._core.autocast import in_float32
from ndtensor._core.dispatch.host import anywhere, known_within
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.operands import cast, common_place, unify
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened, working_dtype
from ndtensor._ops.creation import arange
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn import activations, softmax
from ndtensor._ops.nn import losses as loss_ops
from ndtensor._ops.nn.embedding import strict_indices
from ndtensor._ops.reductions.rescaling import lane_unit
from ndtensor._ops.shape.views import moveaxis
from ndtensor._transforms.fuse import fuse
from ndtensor.torch.nn.functional._arguments import per_channel, real, tensor
from ndtensor.torch.nn.functional._loss_helpers import (
    Flag,
    apply_reduction,
    like_input,
    promote_operands,
    reduction_of,
    weighted,
)

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "multi_margin_loss",
    "multilabel_soft_margin_loss", "nll_loss", "soft_margin_loss",
]  # fmt: skip


def _class_weights(name: str, input: Tensor, weight: Tensor | None) -> Tensor | None:
    checks.at_least_dims(name, real(name, input).shape, 1)
    count = input.shape[min(input.ndim - 1, 1)]
    if weight is not None and tensor(name, weight, "the weight").shape != (count,):
        raise ValueError(f"{name}: needs one weight for each of {count} classes, got shape {weight.shape}")
    return None if weight is None else cast(weight, working_dtype(input.dtype))


def _flattened(name: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """A matrix with a row of scores for each target, and a vector of the targets, on one device."""
    if tensor(name, target, "the target")._kind.category != dtypes.INTEGER:
        raise TypeError(f"{name}: class indices must be integers, got {target.dtype}; cast them with .long()")
    shape = input.shape
    if target.shape != shape[:1] + shape[2:] if len(shape) > 1 else target.shape not in ((), (1,)):
        raise ValueError(
            f"{name}: input of shape {shape}, read as (batch, classes, ...), does not match a target of {target.shape}"
        )
    if len(shape) != 2:
        input = input[None] if len(shape) == 1 else moveaxis(input, 1, -1).reshape(target.numel(), shape[1])
        target = target.reshape(-1)
    place = common_place(name, (input, target))
    return transfer(widened(input), place), transfer(cast(target, dtypes.int64), place)


def _out_of_bounds(name: str, classes: Tensor, count: int) -> IndexError:
    wrong = classes[(classes < 0) | (classes >= count)]
    return IndexError(f"{name}: target {int(wrong[0])} is out of bounds for {count} classes")


def _class_index_loss(
    name: str,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    how: str,
    smoothing: float = 0.0,
    *,
    from_logits: bool,
) -> Tensor:
    scores, classes = _flattened(name, input, target)
    not_ignored: Any = None
    strict = classes
    if not (known_within(classes, max(ignore_index + 1, 0), math.inf) or known_within(classes, 0, ignore_index - 1)):
        not_ignored = classes != ignore_index
        strict = strict_indices(classes := where(not_ignored, classes, 0))
    try:
        if not from_logits:
            losses = -loss_ops.pick(scores, strict)
        elif how == "mean" and not_ignored is None and weight is None and not smoothing:
            return cast(loss_ops.categorical_cross_entropy(scores, strict, averaged=True), input._kind.dtype)
        else:
            losses = loss_ops.categorical_cross_entropy(scores, strict)
    except IndexError:
        raise _out_of_bounds(name, classes, scores.shape[1]) from None
    sample_weights = not_ignored
    if weight is not None:
        sample_weights = weight[classes] if not_ignored is None else where(not_ignored, weight[classes], 0.0)
        if how == "mean":  # a weighted mean is invariant to the scale of the weights
            scale = lane_unit(sample_weights, (0,))
            sample_weights, weight = sample_weights / scale, weight / scale if smoothing else weight
        losses = loss_ops.weighed(*unify(name, (sample_weights, losses)))
    if smoothing:
        logs = softmax.log_softmax(scores, 1)
        logs = logs if weight is None else loss_ops.weighed(*unify(name, (weight, logs)))
        losses = losses * (1 - smoothing) - logs.mean(axis=1) * smoothing
    if not_ignored is not None:
        losses = where(not_ignored, losses, 0.0)
    if how == "none":
        return cast(losses.reshape(target.shape if input.ndim > 1 else ()), input.dtype)
    return cast(apply_reduction(losses, how, sample_weights), input._kind.dtype)


@fuse
def _soft_target_loss(probabilities: Tensor, logs: Tensor, axis: int) -> Tensor:
    return -loss_ops.weighed(probabilities, logs).sum(axis=axis).contiguous()


@in_float32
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
    how = reduction_of("nll_loss", reduction, size_average, reduce)
    return _class_index_loss(
        "nll_loss", input, target, _class_weights("nll_loss", input, weight), ignore_index, how, from_logits=False
    )


@in_float32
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
    how, weight = reduction_of(name, reduction, size_average, reduce), _class_weights(name, input, weight)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{name}: label_smoothing must be from 0 to 1, got {label_smoothing}")
    if not (tensor(name, target, "the target")._kind.floating and target.shape == input.shape):
        return _class_index_loss(name, input, target, weight, ignore_index, how, label_smoothing, from_logits=True)
    if ignore_index >= 0:
        raise ValueError(f"{name}: ignore_index needs class indices as the target, not probabilities")
    axis, (dtype, (x, probabilities)) = min(input.ndim - 1, 1), promote_operands(name, input, target)
    probabilities = (
        probabilities * (1 - label_smoothing) + label_smoothing / x.shape[axis] if label_smoothing else probabilities
    )
    probabilities = probabilities if weight is None else probabilities * per_channel(cast(weight, x.dtype), x.ndim)
    probabilities, logs = unify(name, (probabilities, softmax.log_softmax(x, axis)))
    return cast(apply_reduction(_soft_target_loss(probabilities, logs, axis), how), dtype)


@in_float32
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
    how, operands = reduction_of(name, reduction, size_average, reduce), like_input(name, input, target)
    for at, (what, x) in enumerate(zip(("input", "target"), operands)):
        valid = (x >= 0) & (x <= 1)
        if x._kind.backend.lazy:  # a check would compute it
            operands[at] = where(valid, x, math.nan)
        elif anywhere(~valid):
            raise ValueError(
                f"{name}: all elements of the {what} must be between 0 and 1; for raw scores use {name}_with_logits"
            )
    return cast(apply_reduction(weighted(name, loss_ops.binary_cross_entropy(*operands), weight), how), input.dtype)


@fuse
def _logistic_loss(
    name: str, x: Tensor, y: Tensor, weight: Tensor | None, pos_weight: Tensor | None, how: str
) -> Tensor:
    if pos_weight is not None:
        checks.fits(name, tensor(name, pos_weight, "pos_weight").shape, x.shape)
        x, y, pos_weight = unify(name, (x, y, cast(pos_weight, x.dtype)))
    return apply_reduction(weighted(name, loss_ops.logistic_cross_entropy(x, y, pos_weight), weight), how)


@in_float32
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
    how, (x, y) = reduction_of(name, reduction, size_average, reduce), like_input(name, input, target)
    return cast(_logistic_loss(name, x, y, weight, pos_weight, how), input.dtype)


@fuse
def _soft_margin(x: Tensor, y: Tensor, how: str) -> Tensor:
    return apply_reduction(-loss_ops.log_expit(x * y), how)


@in_float32
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """``log(1 + exp(-target * input))``, for targets of 1 and -1."""
    how = reduction_of("soft_margin_loss", reduction, size_average, reduce)
    x, y = like_input("soft_margin_loss", input, target)
    return cast(_soft_margin(x, y, how), input.dtype)


@in_float32
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean over the last axis of ``binary_cross_entropy_with_logits``."""
    name = "multilabel_soft_margin_loss"
    how, (x, y) = reduction_of(name, reduction, size_average, reduce), like_input(name, input, target)
    return cast(apply_reduction(_logistic_loss(name, x, y, weight, None, "none").mean(axis=-1), how), input.dtype)


@in_float32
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
    how, weight = reduction_of(name, reduction, size_average, reduce), _class_weights(name, input, weight)
    checks.choice(name, "p", p, (1, 2))
    scores, classes = _flattened(name, input, target)
    try:
        own = loss_ops.pick(scores, strict_indices(classes))
    except IndexError:
        raise _out_of_bounds(name, classes, scores.shape[1]) from None
    is_own = arange(scores.shape[1], device=scores.device) == classes[:, None]
    losses = where(is_own, 0.0, activations.relu(scores - own[:, None] + margin) ** p).mean(axis=1)
    losses = losses if weight is None else losses * weight[classes]
    return cast(apply_reduction(losses.reshape(target.shape), how), input.dtype)
