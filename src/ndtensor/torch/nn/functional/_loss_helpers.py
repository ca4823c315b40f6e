"""Helpers for the losses. ``reduction`` is "mean", "sum" or "none"; ``size_average`` and ``reduce`` are its old form.

A loss takes its operands straight to the dtype that it computes in, which is never a half type, and rounds once.
"""

from __future__ import annotations

import warnings

from ndtensor._core import checks, dtypes
from ndtensor._core.dtypes import DType
from ndtensor._core.operands import cast, common_place, conform
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import working_dtype
from ndtensor._methods.defaults import get_default_dtype
from ndtensor._ops.reductions import standard
from ndtensor.torch._front import common_dtype
from ndtensor.torch.nn.functional._arguments import real, tensor

Flag = bool | None


def modernized(name: str, reduction: str, size_average: Flag = None, reduce: Flag = None) -> str:
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"
        warnings.warn(f"{name}: size_average and reduce are deprecated; use reduction={reduction!r}", stacklevel=5)
    return reduction


def reduction_of(name: str, reduction: str, size_average: Flag = None, reduce: Flag = None) -> str:
    reduction = modernized(name, reduction, size_average, reduce)
    if reduction != "mean":
        checks.choice(name, "reduction", reduction, ("mean", "sum", "none", *["batchmean"] * (name == "kl_div")))
    return reduction


def apply_reduction(losses: Tensor, how: str, weights: Tensor | None = None) -> Tensor:
    """With ``weights``, which the losses already include, a mean divides by their sum."""
    if how == "none":
        return losses
    if how == "sum":
        return standard.sum(losses)
    if weights is None:
        return standard.mean(losses)
    return standard.mean(losses) / standard.mean(cast(weights, losses.dtype))


def weighted(name: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    checks.fits(name, tensor(name, weight, "the weight").shape, losses.shape)
    return losses * cast(weight, losses.dtype)


def promote_operands(name: str, *operands: Tensor) -> tuple[DType, list[Tensor]]:
    """The dtype of the result, by PyTorch's promotion, and the operands in the dtype that is computed in."""
    dtype, *others = {tensor(name, x, "each input and target")._kind.dtype for x in operands}
    dtype = common_dtype(name, *operands) if others else dtype
    dtype = dtype if dtypes.category(dtype) >= dtypes.REAL else get_default_dtype()
    work = working_dtype(dtype)
    return dtype, [cast(x, work) for x in operands]


def like_input(name: str, input: Tensor, target: Tensor) -> list[Tensor]:
    """Both on one device, and in the dtype that the input is computed in."""
    if tensor(name, target, "the target").shape != real(name, input).shape:
        raise ValueError(f"{name}: the target size {target.shape} must be the same as the input size {input.shape}")
    kind = common_place(name, (input, target)).of(working_dtype(input.dtype))
    return [conform(input, kind), conform(target, kind)]
