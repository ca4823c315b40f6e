"""Dense products and look-up tables."""

from __future__ import annotations

from ndtensor._core import checks, dtypes
from ndtensor._core.autocast import lowered
from ndtensor._core.autograd.grad_mode import no_grad
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dispatch.modes import pooled
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.creation import arange
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.linalg.norms import vector_norm
from ndtensor._ops.nn.embedding import look_up
from ndtensor._ops.nn.linear import affine
from ndtensor._ops.sorting.sets import unique_values
from ndtensor._ops.sparse.tensor import SparseTensor
from ndtensor.torch.nn.functional._arguments import tensor, with_weights, with_wide_weights

__all__ = ["bilinear", "embedding", "linear", "one_hot"]


@lowered
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``input @ weight.T + bias``. The input may be a sparse matrix."""
    if type(input) is SparseTensor:  # type: ignore[comparison-overlap]
        return input @ weight.t() if bias is None else input @ weight.t() + bias
    dtype, (x, weight, bias) = with_weights("linear", input, weight, bias)
    shape = weight.shape
    if len(shape) not in (1, 2) or x.shape[-1:] != shape[-1:]:
        raise ValueError(
            f"linear: input of shape {x.shape} and a weight of shape {shape} cannot be multiplied; "
            "the last axis of the input must have in_features elements"
        )
    if len(shape) == 2 and (bias is None or bias.shape == shape[:1]):
        return cast(affine(x, weight, bias), dtype)
    out: Tensor = widened(x) @ widened(weight).t()
    if bias is not None:
        checks.fits("linear", bias.shape, out.shape)
        out = out + bias
    return cast(out, dtype)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``input1 @ weight[k] @ input2 + bias[k]`` for each output ``k``."""
    dtype, (first, weight, bias, second) = with_wide_weights("bilinear", input1, weight, bias, input2)
    if first.shape[:-1] != second.shape[:-1] or (*first.shape[-1:], *second.shape[-1:]) != weight.shape[1:]:
        raise ValueError(f"bilinear: shapes {first.shape} and {second.shape} do not fit a weight of {weight.shape}")
    return cast(linear((first[..., :, None] * second[..., None, :]).flatten(-2), weight.flatten(1), bias), dtype)


def _integers(name: str, x: Tensor) -> Tensor:
    if tensor(name, x)._kind.category != dtypes.INTEGER:
        raise TypeError(f"{name}: the indices must be integers, got {x.dtype}; cast them with .long()")
    return x


def _renorm_rows(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    used = unique_values(indices).to(weight.device)
    with no_grad():
        rows = widened(look_up("embedding", weight, used))
        norms = vector_norm(rows, axis=1, keepdims=True, ord=norm_type)
        weight[used] = cast(where(norms > max_norm, rows / (norms + 1e-7) * max_norm, rows), weight.dtype)


def padding_row(padding_idx: int | None, count: int) -> int | None:
    if padding_idx is None:
        return None
    if not -count <= checks.integer("embedding", "padding_idx", padding_idx) < count:
        raise ValueError(f"embedding: padding_idx {padding_idx} is out of range for {count} rows")
    return padding_idx % count


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of ``weight`` that ``input`` names. With ``max_norm``, longer ones are first shortened in place."""
    indices = _integers("embedding", input)
    if tensor("embedding", weight, "the weight").ndim != 2:
        raise ValueError(f"embedding: the weight must be 2-D, got shape {weight.shape}")
    if sparse and is_recorded(weight):
        raise ValueError("embedding: sparse gradients are not offered; use sparse=False")
    padding = padding_row(padding_idx, weight.shape[0])
    if max_norm is not None:
        _renorm_rows(weight, indices, max_norm, norm_type)
    return look_up("embedding", weight, indices, padding, scale_grad_by_freq)


def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """An int64 tensor with a new last axis that is 1 at each index. By default the largest index sets its length."""
    count, filled = checks.count("one_hot", "num_classes", num_classes, -1), _integers("one_hot", input).numel() > 0
    if count == -1 and not filled:
        raise ValueError("one_hot: an empty tensor needs num_classes")
    count = int(input.max()) + 1 if count == -1 else count
    if filled and anywhere((input.long() < 0) | (input.long() >= count)):
        low, high = int(pooled(input.min(), "min")), int(pooled(input.max(), "max"))
        raise ValueError(f"one_hot: the classes must be from 0 to {count - 1}, got values from {low} to {high}")
    return (input[..., None] == arange(count, device=input.device)).long()
