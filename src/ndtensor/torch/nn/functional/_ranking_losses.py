"""Losses that rank or embed pairs and triples."""

from __future__ import annotations

from ndtensor._core.autocast import in_float32
from ndtensor._core.dtypes import real_of
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn.normalization import over_root_of_squares
from ndtensor.torch.nn.functional._arguments import real, tensor
from ndtensor.torch.nn.functional._loss_helpers import Flag, apply_reduction, promote_operands, reduction_of
from ndtensor.torch.nn.functional._normalization import pairwise_distance

__all__ = [
    "cosine_embedding_loss", "hinge_embedding_loss", "margin_ranking_loss", "triplet_margin_loss",
]  # fmt: skip


@in_float32
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """``input`` where the target is 1, and ``max(margin - input, 0)`` where it is -1."""
    how, x = reduction_of("hinge_embedding_loss", reduction, size_average, reduce), real("hinge_embedding_loss", input)
    x = widened(x)
    losses = where(target != -1, x, 0.0) + where(target != 1, (margin - x).clip(min=0.0), 0.0)
    return cast(apply_reduction(losses, how), input.dtype)


@in_float32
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
    how = reduction_of(name, reduction, size_average, reduce)
    dtype, (a, b, y) = promote_operands(name, input1, input2, target)
    if not a.ndim == b.ndim == y.ndim:
        raise ValueError(f"{name}: the shapes {a.shape}, {b.shape} and {y.shape} must have equally many axes")
    return cast(apply_reduction((margin - y * (a - b)).clip(min=0.0), how), dtype)


@in_float32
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
    how, (dtype, (a, b)) = reduction_of(name, reduction, size_average, reduce), promote_operands(name, input1, input2)
    if not a.ndim == b.ndim == tensor(name, target, "the target").ndim + 1:
        raise ValueError(f"{name}: inputs of shapes {a.shape} and {b.shape} need one axis more than {target.shape}")
    x, y = (over_root_of_squares(each, (each.ndim - 1,), 1e-12, 1) for each in (a, b))
    cosine = (x * y).sum(axis=-1)
    losses = where(target == 1, 1 - cosine, 0.0) + where(target == -1, (cosine - margin).clip(min=0.0), 0.0)
    return cast(apply_reduction(losses, how), dtype)


@in_float32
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
    how = reduction_of("triplet_margin_loss", reduction, size_average, reduce)
    if not margin > 0:
        raise ValueError(f"triplet_margin_loss: margin must be positive, got {margin}")
    dtype, (anchor, positive, negative) = promote_operands("triplet_margin_loss", anchor, positive, negative)
    far = pairwise_distance(anchor, negative, p, eps)
    far = far.minimum(pairwise_distance(positive, negative, p, eps)) if swap else far
    losses = (pairwise_distance(anchor, positive, p, eps) - far + margin).clip(min=0.0)
    return cast(apply_reduction(losses, how), real_of(dtype))
