"""Scaled dot-product attention."""

from __future__ import annotations

import functools
import math

from ndtensor._core import dtypes
from ndtensor._core.autocast import lowered
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn import attention
from ndtensor._ops.shape.manipulation import repeat
from ndtensor.torch._front import promoted
from ndtensor.torch.nn.functional._arguments import real, tensor
from ndtensor.torch.nn.functional._dropout import dropout, probability

__all__ = ["scaled_dot_product_attention"]

_NAME = "scaled_dot_product_attention"


def additive(name: str, mask: Tensor, like: Tensor, true_attends: bool) -> Tensor:
    """A mask as an additive bias for the scores."""
    if tensor(name, mask, "a mask").dtype != dtypes.bool_:
        return cast(real(name, mask, "a mask that is not boolean"), like.dtype)
    zero = mask.new_zeros((), dtype=like.dtype)
    return where(mask, zero, -math.inf) if true_attends else where(mask, -math.inf, zero)


def attention_weights(query: Tensor, key: Tensor, bias: Tensor | None, dropout_p: float, scale: float | None) -> Tensor:
    return dropout(attention.attention_weights(query, key, bias, scale), dropout_p)


def attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, is_causal: bool, dropout_p: float, scale: float | None
) -> Tensor:
    drop = functools.partial(dropout, p=dropout_p) if probability("dropout", dropout_p) else None
    return attention.attention(q, k, v, bias, bool(is_causal), scale, drop)


def _repeat_heads(shared: Tensor, query: Tensor) -> Tensor:
    if min(shared.ndim, query.ndim) < 3 or query.shape[-3] % shared.shape[-3]:
        raise ValueError(f"{_NAME}: with enable_gqa, the heads of {shared.shape} must divide those of {query.shape}")
    return repeat(shared, query.shape[-3] // shared.shape[-3], axis=-3)


@lowered
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """``softmax(query @ key.mT * scale + mask) @ value``. A boolean mask is true where attention is allowed."""
    operands = promoted(_NAME, *(real(_NAME, x, "each of query, key and value") for x in (query, key, value)))
    q, k, v = map(widened, operands)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"{_NAME}: the shapes {q.shape}, {k.shape} and {v.shape} do not line up as "
            "(..., L, E), (..., S, E) and (..., S, V)"
        )
    if enable_gqa:
        k, v = _repeat_heads(k, q), _repeat_heads(v, q)
    bias = None if attn_mask is None else additive(_NAME, attn_mask, q, true_attends=True)
    return cast(attend(q, k, v, bias, is_causal, dropout_p, scale).contiguous(), operands[0].dtype)
