"""The weights of scaled dot-product attention."""

from __future__ import annotations

import math

from ndtensor._core import checks
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.tensor import Tensor
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn.softmax import softmax


def attention_weights(query: Tensor, key: Tensor, bias: Tensor | None, scale: float | None) -> Tensor:
    """``softmax(query @ key.mT * scale + bias)``. A query whose keys are all masked gets zeros."""
    scores = (query * (1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale)) @ key.mT
    if bias is None:
        return softmax(scores, -1)
    checks.fits("attention mask", bias.shape, scores.shape)
    fully_masked = (bias == -math.inf).all(axis=-1, keepdims=True)
    if fully_masked._kind.place.is_cpu and not anywhere(fully_masked):  # other devices would have to synchronize
        return softmax(scores + bias, -1)
    return where(fully_masked, 0.0, softmax(scores + where(fully_masked, 0.0, bias), -1))
