"""What the losses share. ``reduction`` is "mean", "sum" or "none"; ``size_average`` and ``reduce`` are its old form."""

from __future__ import annotations

import warnings

from ndtensor._core import checks
from ndtensor._core.operands import cast, common_place
from ndtensor._core.tensor import Tensor
from ndtensor._core.transfers import transfer
from ndtensor._ops import statistical
from ndtensor._ops.statistical import widened
from ndtensor.torch._front import promoted
from ndtensor.torch.nn.functional._arguments import real, tensor

Flag = bool | None


def modernized(name: str, reduction: str, size_average: Flag = None, reduce: Flag = None) -> str:
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"
        warnings.warn(f"{name}: size_average and reduce are deprecated; use reduction={reduction!r}", stacklevel=4)
    return reduction


def reduction_of(name: str, reduction: str, size_average: Flag = None, reduce: Flag = None) -> str:
    reduction = modernized(name, reduction, size_average, reduce)
    checks.choice(name, "reduction", reduction, ("mean", "sum", "none", *["batchmean"] * (name == "kl_div")))
    return reduction


def reduced(losses: Tensor, how: str, count: Tensor | None = None) -> Tensor:
    if how == "none":
        return losses
    if how == "sum":
        return statistical.sum(losses)
    if count is None:
        return statistical.mean(losses)
    return cast(statistical.sum(widened(losses)) / cast(count, widened(losses).dtype), losses.dtype)


def weighted(name: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    checks.fits(name, tensor(name, weight, "the weight").shape, losses.shape)
    return losses * cast(weight, losses.dtype)


def together(name: str, *operands: Tensor) -> list[Tensor]:
    return promoted(name, *(tensor(name, x, "each input and target") for x in operands), floats=True)


def like_input(name: str, input: Tensor, target: Tensor) -> Tensor:
    if tensor(name, target, "the target").shape != real(name, input).shape:
        raise ValueError(f"{name}: the target size {target.shape} must be the same as the input size {input.shape}")
    return transfer(cast(target, input.dtype), common_place(name, (input, target)))
