"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Callable

from ndtensor._core import checks
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dispatch.modes import is_recording
from ndtensor._core.dtypes import bool_
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import tril
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn.linear import stacked_product
from ndtensor._ops.nn.softmax import softmax
from ndtensor._ops.shape.manipulation import concat
from ndtensor._transforms.checkpoint import checkpoint
from ndtensor._transforms.layers import in_loops, is_worthwhile

_MOST_SCORES, _FEWEST_QUERIES = 1 << 22, 64
"""In a block."""


def attention_weights(query: Tensor, key: Tensor, bias: Tensor | None, scale: float | None) -> Tensor:
    """``softmax(query @ key.mT * scale + bias)``. A query whose keys are all masked gets zeros."""
    scores = stacked_product(query * (1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale), key.mT)
    if bias is None:
        return softmax(scores, -1)
    checks.fits("attention mask", bias.shape, scores.shape)
    fully_masked = (bias == -math.inf).all(axis=-1, keepdims=True)
    can_look = fully_masked._kind.place.is_cpu and not is_recording()  # other devices would have to synchronize
    if can_look and not anywhere(fully_masked):
        return softmax(scores + bias, -1)
    return where(fully_masked, 0.0, softmax(scores + where(fully_masked, 0.0, bias), -1))


def _block(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    diagonal: int | None,
    scale: float | None,
    dropout: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """With a ``diagonal``, the first query sees the keys up to that one, and each later query one more."""
    if diagonal is not None:
        seen = tril(query.new_ones((query.shape[-2], key.shape[-2]), dtype=bool_), k=diagonal)
        causal = where(seen, query.new_zeros(()), -math.inf)
        bias = causal if bias is None else bias + causal
    weights = attention_weights(query, key, bias, scale)
    return stacked_product(dropout(weights) if dropout else weights, value)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    is_causal: bool,
    scale: float | None,
    dropout: Callable[[Tensor], Tensor] | None,
) -> Tensor:
    """The weights times the values. Many queries go block by block, and backward computes their weights again."""
    batch = checks.broadcast("attention", query.shape[:-2], key.shape[:-2])
    queries, keys, diagonal = query.shape[-2], key.shape[-2], 0 if is_causal else None
    scores = math.prod(batch) * keys  # for each query
    rows = max(_MOST_SCORES // max(scores, 1), _FEWEST_QUERIES)
    if rows >= queries or query._kind.backend.lazy:
        operands = {"query": query, "key": key, "value": value, "bias": bias}
        is_plain = dropout is None and not any(x is not None and is_recorded(x) for x in operands.values())
        if is_plain and is_worthwhile(query, scores * queries):
            if (out := in_loops(_block, _block, operands | {"diagonal": diagonal, "scale": scale})) is not None:
                return out  # type: ignore[no-any-return]
        return _block(query, key, value, bias, diagonal, scale, dropout)
    if bias is not None:
        checks.fits("attention mask", bias.shape, (*batch, queries, keys))
    parts = []
    for start in range(0, queries, rows):
        own, seen = slice(start, start + rows), slice(start + rows if is_causal else None)
        mask = bias if bias is None or bias.shape[-2:-1] != (queries,) else bias[..., own, :]
        mask = mask[..., seen] if mask is not None and mask.ndim else mask
        block = query[..., own, :], key[..., seen, :], value[..., seen, :], mask
        parts.append(checkpoint(_block, *block, start if is_causal else None, scale, dropout))
    return concat(parts, axis=-2)
